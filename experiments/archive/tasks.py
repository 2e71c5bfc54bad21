"""Partitions ahead, retention, and logs that a live experiment turns out to need."""

import logging
from collections.abc import Callable
from typing import Any

from celery import shared_task
from django.conf import settings
from django.utils import timezone

from experiments import sql
from experiments.archive import partitions, restoring, retention
from experiments.services.errors import Refused

logger = logging.getLogger(__name__)

SCHEDULE: dict[str, dict[str, Any]] = {
    "archive-partition": {"task": "experiments.archive.partition", "schedule": 600.0},
    "archive-retain": {"task": "experiments.archive.retain", "schedule": 3600.0},
    "archive-fetch": {"task": "experiments.archive.fetch", "schedule": 15.0},
}


@shared_task(name="experiments.archive.partition")
def partition() -> None:
    _alone("partition", lambda: partitions.make_ahead(timezone.now()))


@shared_task(name="experiments.archive.retain")
def retain() -> None:
    if settings.ARCHIVE:
        _alone("retain", retention.run)


@shared_task(name="experiments.archive.fetch")
def fetch() -> None:
    _alone("fetch", restoring.fetch_needed)


def _alone(name: str, work: Callable[[], object]) -> None:
    try:
        sql.run_alone(f"archive {name}", work)
    except Refused as error:
        logger.warning("The archive's %s task will try again. %s", name, error)
