from typing import Any

from celery import shared_task

from experiments import sql
from experiments.recall.models import Shelf
from experiments.recall.shelves import recalling

SCHEDULE: dict[str, dict[str, Any]] = {
    "recall": {"task": "experiments.recall.build", "schedule": 3.0}
}


@shared_task(name="experiments.recall.build")
def build() -> None:
    if recalling().exists() or Shelf.objects.exists():
        from experiments.recall.work import build_due  # Polars and SciPy are slow to import.

        sql.run_alone("recall", build_due)
