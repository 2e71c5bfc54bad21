"""Every Celery task, and when it runs. Tasks find their work in the database, so a lost or doubled
message is harmless. Those named `experiments.live.*` have a queue of their own.

A frequent task is sent only when `pending` sees work for it, so new kinds of work go there too."""

from typing import Any

from celery import shared_task

from experiments import jobs, sql
from experiments.archive import tasks as archive
from experiments.items import tasks as items
from experiments.measuring import housekeeping, loop, results
from experiments.models import Job
from experiments.ranking import tasks as ranking
from experiments.recall import tasks as recall
from experiments.services import automation

ABSORB_SECONDS = 0.5

SCHEDULE: dict[str, dict[str, Any]] = {
    "absorb": {"task": "experiments.live.absorb", "schedule": ABSORB_SECONDS},
    "results": {"task": "experiments.results", "schedule": 1.0},
    "resume": {"task": "experiments.resume", "schedule": 3.0},
    "emails": {"task": "experiments.reports.send", "schedule": 3.0, "args": ["email"]},
    "webhooks": {"task": "experiments.reports.send", "schedule": 3.0, "args": ["webhook"]},
    "prune": {"task": "experiments.reports.prune", "schedule": 3600.0},
    "tidy": {"task": "experiments.tidy", "schedule": 60.0},
    "forget": {"task": "experiments.forget_event_ids", "schedule": 3600.0},
    **items.SCHEDULE,
    **recall.SCHEDULE,
    **ranking.SCHEDULE,
    **archive.SCHEDULE,
}


@shared_task(name="experiments.live.absorb")
def absorb() -> None:
    loop.absorb(ABSORB_SECONDS, paced=True)


@shared_task(name="experiments.results")
def compute_results() -> None:
    results.compute_due()
    automation.act()


@shared_task(name="experiments.run_job")
def run_job(job_id: int) -> None:
    jobs.job_run(job_id)


@shared_task(name="experiments.resume")
def resume() -> None:
    """Pick up jobs that had to wait or lost their worker, and models that need a refit."""
    for pk in (
        Job.objects.filter(state__in=jobs.OPEN).order_by("pk").values_list("pk", flat=True)[:8]
    ):
        jobs.send(pk)
    sql.run_alone("refit", loop.refit_stale)


@shared_task(name="experiments.tidy")
def tidy() -> None:
    sql.run_alone("tidy", housekeeping.tidy)


@shared_task(name="experiments.forget_event_ids")
def forget_event_ids() -> None:
    housekeeping.forget_event_ids()
