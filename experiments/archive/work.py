"""The jobs that people start: bringing logs back, and erasing a unit."""

from experiments.archive import erasure, restoring
from experiments.core.audit import Actor
from experiments.core.errors import Conflict
from experiments.core.jobs import OPEN, Progress, job_start
from experiments.logs import spans
from experiments.models import Experiment, Job, Project

RESTORE, ERASE = "archive", "erase"


def restore_start(*, experiment: Experiment, actor: Actor) -> Job:
    if under_way := experiment.jobs.filter(kind=RESTORE, state__in=OPEN).first():
        return under_way
    if not spans.missing(experiment.phases.all()).exists():
        raise Conflict("key", "All of this experiment's logs are in the database.")
    return job_start(
        project=experiment.project,
        experiment=experiment,
        kind=RESTORE,
        params={"actor": actor.label},
        user=actor.user,
    )


def run_archive(job: Job, progress: Progress) -> dict[str, int]:
    assert job.experiment is not None
    restored = restoring.bring_back(job.experiment, Actor(job.params["actor"]), progress)
    return {f"{log}s": restored[log] for log in ("decision", "event")}


def erase_start(*, project: Project, unit: str, actor: Actor) -> Job:
    # As an upload, since that is deleted however the job ends, and a job's `params` are kept.
    upload = ("unit", erasure.checked(unit).encode())
    params = {"actor": actor.label}
    return job_start(project=project, kind=ERASE, params=params, user=actor.user, upload=upload)


def run_erase(job: Job, progress: Progress) -> dict[str, int]:
    unit, actor = bytes(job.upload.data).decode(), Actor(job.params["actor"])
    return erasure.unit_erase(project=job.project, unit=unit, actor=actor, progress=progress)
