"""Long work that someone asked for: queued, run by a worker, with progress and cancel."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any

import msgspec
from celery import current_app
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from experiments import sql
from experiments.models import Experiment, Job, Project, Upload
from experiments.services.errors import Refused

logger = logging.getLogger(__name__)

# Kind to `module:function`. It is called with the job and a `Progress`, and returns the result.
HANDLERS = {
    "breakdown": "experiments.measuring.breakdown:run",
    "import": "experiments.imports.job:run",
    "items-file": "experiments.items.work:run_file",
    "embedding": "experiments.items.work:run_training",
    "ranker": "experiments.ranking.work:run_training",
    "archive": "experiments.archive.work:run_archive",
    "erase": "experiments.archive.work:run_erase",
    "replay": "experiments.lab.work:run_replay",
    "replay-part": "experiments.lab.work:run_part",
    "simulation": "experiments.lab.work:run_simulation",
}
# The worker's other threads stay free for results and mail.
SLOTS = 2
MAX_UPLOAD_BYTES = 256 * 2**20
OPEN = (Job.State.QUEUED, Job.State.RUNNING)

Progress = Callable[[float], None]


class Cancelled(Exception):
    pass


@transaction.atomic
def job_start(
    *,
    project: Project,
    kind: str,
    params: dict[str, Any],
    experiment: Experiment | None = None,
    user: User | None = None,
    upload: tuple[str, bytes] | None = None,
) -> Job:
    job = Job.objects.create(
        project=project, experiment=experiment, kind=kind, params=params, created_by=user
    )
    if upload:
        Upload.objects.create(job=job, name=upload[0], data=upload[1])
    transaction.on_commit(lambda: send(job.pk), robust=True)
    return job


def send(job_id: int) -> None:
    current_app.send_task("experiments.run_job", [job_id])


def job_cancel(job: Job) -> None:
    _finish(job, state=Job.State.CANCELLED)


def job_run(job_id: int) -> None:
    with ExitStack() as held:
        if not held.enter_context(sql.alone(f"job {job_id}")):
            return
        job = Job.objects.filter(pk=job_id, state__in=OPEN).first()
        if job and job.state == Job.State.RUNNING:
            _finish(job, state=Job.State.FAILED, error="The worker stopped. Please try again.")
        elif job and any(held.enter_context(sql.alone(f"slot {slot}")) for slot in range(SLOTS)):
            _execute(job)


def _execute(job: Job) -> None:
    running = Job.objects.filter(pk=job.pk, state__in=OPEN)
    running.update(state=Job.State.RUNNING)
    reported = 0.0

    def progress(share: float) -> None:
        nonlocal reported
        if time.monotonic() - reported > 0.25:
            reported = time.monotonic()
            # On a connection of its own, so that it shows while the work is in a transaction.
            if not sql.aside(lambda: running.update(progress=share)):
                raise Cancelled

    try:
        result = msgspec.to_builtins(resolve_name(HANDLERS[job.kind])(job, progress))
        _finish(job, state=Job.State.DONE, progress=1.0, result=result)
    except Cancelled:
        pass
    except Refused as error:
        _finish(job, state=Job.State.FAILED, error=str(error))
    except Exception:
        logger.exception("Job %s failed", job.pk)
        _finish(job, state=Job.State.FAILED, error="It failed unexpectedly. The log says why.")


def _finish(job: Job, **fields: Any) -> None:
    Job.objects.filter(pk=job.pk, state__in=OPEN).update(finished_at=timezone.now(), **fields)
    Upload.objects.filter(job=job).delete()
