from typing import Any

from celery import shared_task
from django.utils import timezone

from experiments import sql
from experiments.items import upkeep, versions

SCHEDULE: dict[str, dict[str, Any]] = {
    "embeddings": {"task": "experiments.items.keep_up", "schedule": 5.0},
    "artifacts": {"task": "experiments.items.prune", "schedule": 300.0},
}


@shared_task(name="experiments.items.keep_up")
def keep_up() -> None:
    sql.run_alone("embeddings", lambda: upkeep.keep_up(timezone.now()))


@shared_task(name="experiments.items.prune")
def prune() -> None:
    sql.run_alone("artifacts", versions.prune)
