"""Long work that someone asked for: queued, run by a worker, with progress and cancel."""

from collections.abc import Callable
from typing import Any

from celery import current_app
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from experiments.models import Experiment, Job, Project, Upload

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
    job_finish(job, state=Job.State.CANCELLED)


def job_finish(job: Job, **fields: Any) -> None:
    Job.objects.filter(pk=job.pk, state__in=OPEN).update(finished_at=timezone.now(), **fields)
    Upload.objects.filter(job=job).delete()
