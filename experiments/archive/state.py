"""The archive as the dashboard, the API and the command show it."""

from datetime import datetime
from typing import Literal

from django.conf import settings
from django.db.models import Count, Max, Min, Sum
from django.utils import timezone
from msgspec import Struct

from experiments.archive import retention
from experiments.core import sql
from experiments.logs import spans
from experiments.logs.partitions import LOGS, Partition, partitions_of
from experiments.models import Experiment, Project
from experiments.models.archive import LastRun, LogFile
from experiments.rollup import parking

# The cause may name another project's file.
ASK_THE_OPERATOR = "Whoever runs this site can see why with the command: manyarms archive status"


class PartitionState(Struct):
    """One partition, which all projects share. `needed_by` is this project's experiments."""

    log: str
    start: datetime | None
    end: datetime | None
    size: int
    state: Literal["empty", "recent", "needed", "due"]
    needed_by: list[str]
    needed_elsewhere: int


class Archived(Struct):
    log: str
    files: int
    rows: int
    size: int
    first_at: datetime
    last_at: datetime


class Absent(Struct):
    """An experiment with logs in the archive, and how much would be brought back for it."""

    key: str
    rows: int
    changes_waiting: bool


class ArchiveState(Struct):
    """The archive and the partitions, with sizes in bytes. With no `location` it is off."""

    location: str | None
    after_days: int
    last_run_at: datetime | None
    error: str | None
    partitions: list[PartitionState]
    archived: list[Archived]
    experiments: list[Absent]


def state_of(project: Project | None) -> ArchiveState:
    """The archive's state for one project, or for the whole site."""
    now, last = timezone.now(), LastRun.objects.first()
    used = spans.needed(now)
    listed = spans.files_of(project.pk) if project else LogFile.objects.filter(listed=True)
    error = (ASK_THE_OPERATOR if project else last.error) if last and last.error else None
    totals = (
        listed.filter(lost=False)
        .values_list("log")
        .annotate(Count("pk"), Sum("rows"), Sum("size"), Min("first_at"), Max("last_at"))
    )
    archived = [Archived(*row) for row in totals.order_by("-log")]
    return ArchiveState(
        location=settings.ARCHIVE or None,
        after_days=settings.ARCHIVE_AFTER_DAYS,
        last_run_at=last.at if last else None,
        error=error,
        partitions=[
            _described(one, project, used, now) for log in LOGS for one in partitions_of(log)
        ],
        archived=archived,
        experiments=_absent(project) if listed.exists() else [],
    )


def _described(
    partition: Partition, project: Project | None, used: list[spans.Span], now: datetime
) -> PartitionState:
    old = partition.end is not None and partition.end <= retention.cutoff(now)
    empty = partition.empty
    holders = retention.holders(partition, used) if old and not empty else set()
    ours = sorted(one.key for one in holders if project is None or one.project_id == project.pk)
    return PartitionState(
        log=partition.log,
        start=partition.start,
        end=partition.end,
        size=sql.value("SELECT pg_total_relation_size(%(name)s)", {"name": partition.name}),
        state="empty" if empty else "needed" if holders else "due" if old else "recent",
        needed_by=ours,
        needed_elsewhere=len(holders) - len(ours),
    )


def _absent(project: Project | None) -> list[Absent]:
    experiments = project.experiments.all() if project else Experiment.objects.all()
    waiting, found = set(parking.parked_phases()), []
    for experiment in experiments.prefetch_related("phases", "metrics").order_by("-pk"):
        phases = experiment.phases.all()
        if rows := spans.missing(phases).aggregate(total=Sum("rows"))["total"]:
            found.append(Absent(experiment.key, rows, any(one.pk in waiting for one in phases)))
    return found
