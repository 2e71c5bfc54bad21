"""Moves old partitions to the archive.

A partition is copied in short statements, so no snapshot stays open for long. A trigger notes the
rows that arrive meanwhile. One commit then lists the files and swaps the partition for a new one
that holds only those rows, so a kill at any point leaves each row in exactly one place.
"""

import logging
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from experiments.archive import files, ownership
from experiments.archive.store import ArchiveError, Store
from experiments.core import sql
from experiments.core.errors import Refused
from experiments.logs import partitions, spans
from experiments.logs.partitions import LOGS, Partition
from experiments.models import Experiment, Phase
from experiments.models.archive import LastRun, LogFile

logger = logging.getLogger(__name__)

# How much of a table is held in memory, and goes into one file.
LOT_BYTES = 32 * 2**20
# Long values are stored apart and compressed, by about this much.
TOAST_GROWTH = 5
PROBE = "write-test"
# Writers wait while the swap puts the late rows back.
MOST_LATE_ROWS = 2000

_SHAPE = """
    SELECT pg_relation_filenode(oid), pg_relation_size(oid),
        coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0), current_setting('block_size')::int
    FROM pg_class WHERE oid = %(name)s::regclass"""
_TRIGGER = f"""SELECT oid FROM pg_trigger
    WHERE tgrelid = %(name)s::regclass AND tgname = '{files.TRIGGER}'"""
_TOO_MANY_LATE = "SELECT true FROM late_row OFFSET %(most)s LIMIT 1"


class _NotNow(Exception):
    """The partition stays until a later run."""


def cutoff(now: datetime) -> datetime:
    return now - timedelta(days=settings.ARCHIVE_AFTER_DAYS)


def holders(partition: Partition, used: list[spans.Span]) -> set[Experiment]:
    """The experiments for which this partition stays."""
    return {
        span.phase.experiment
        for span in used
        if (first := span.first_in(partition.log)) and partition.overlaps(first, span.last)
    }


def run(progress: Callable[[float], None] = lambda share: None) -> Counter[str]:
    """Archive all that is old enough and not needed. Returns the rows moved, by log."""
    try:
        with files.our_turn():
            moved = _run(ownership.to_change(), progress)
            files.delete_unlisted()
    except Refused as error:
        _record(error.message)
        raise
    except Exception:
        _record("It failed unexpectedly. The log says why.")
        raise
    _record("")
    return moved


def _record(error: str) -> None:
    LastRun.objects.update_or_create(pk=1, defaults={"at": timezone.now(), "error": error})


def _run(store: Store, progress: Callable[[float], None]) -> Counter[str]:
    now = timezone.now()
    used = spans.in_use(now)
    due = [
        one
        for log in LOGS
        for one in partitions.partitions_of(log)
        if one.end and one.end <= cutoff(now) and not holders(one, used) and not one.empty
    ]
    if due:
        # A store that refuses us must fail here, before there are files to account for.
        store.put(PROBE, b"")
        store.delete(PROBE)
    moved: Counter[str] = Counter()
    for done, partition in enumerate(due):
        try:
            moved[partition.log] += _archive(
                store, partition, lambda share, done=done: progress((done + share) / len(due))
            )
        except _NotNow:
            files.sweep()
    for log in LOGS:
        partitions.merge_empty(log, cutoff(now))
    return moved


def _archive(store: Store, partition: Partition, progress: Callable[..., None]) -> int:
    log, name = partition.log, partition.name

    def watch() -> None:
        sql.execute(
            f"CREATE TRIGGER {files.TRIGGER} AFTER INSERT ON {name} "
            "FOR EACH ROW EXECUTE FUNCTION note_late_row()"
        )

    partitions.exclusively(log, watch)
    ((node, size, toasted, block),) = sql.rows(_SHAPE, {"name": name})
    blocks, trigger = size // block, sql.value(_TRIGGER, {"name": name})
    step = max(LOT_BYTES * blocks // max(size + TOAST_GROWTH * toasted, 1), 1)
    written = []
    for first in range(0, blocks, step):
        written += copy_blocks(store, partition, first, first + step)
        progress(min((first + step) / blocks, 1))

    def check() -> None:
        if holders(partition, spans.in_use(timezone.now())):
            raise _NotNow

    def swap() -> None:
        if sql.value(_TOO_MANY_LATE, {"most": MOST_LATE_ROWS}):
            logger.warning("Too many rows reached %s during its copy. It stays for now.", name)
            raise _NotNow
        if sql.value(_SHAPE, {"name": name}) != node:
            raise ArchiveError(f"{name} was rewritten while it was being copied, so it stays.")
        listed = LogFile.objects.filter(pk__in=[file.pk for file in written]).update(listed=True)
        # A pooler that does not keep sessions would let a second run in, and it sweeps first.
        if listed != len(written) or sql.value(_TRIGGER, {"name": name}) != trigger:
            raise ArchiveError(f"Another run interfered with the copy of {name}, so it stays.")
        sql.execute(f"DROP TABLE {name}")
        partitions.create(partition)
        sql.execute(
            f"WITH late AS (DELETE FROM late_row RETURNING content::{log} AS whole) "
            f"INSERT INTO {name} SELECT (whole).* FROM late"
        )

    ownership.require(store)
    partitions.exclusively(log, swap, check)
    return sum(file.rows for file in written)


def copy_blocks(store: Store, partition: Partition, first: int, end: int) -> list[LogFile]:
    """The rows of these blocks, in a file for each project."""
    import polars as pl

    from experiments.archive import frames

    columns = frames.columns_of(partition.log)
    query = f"""SELECT {", ".join(columns)} FROM {partition.name} t
        WHERE ctid >= '({first},0)' AND ctid < '({end},0)'
            AND NOT EXISTS (SELECT FROM late_row WHERE seq = t.seq)"""
    frame = frames.from_lines(sql.rows(frames.as_lines(query, columns)), columns)
    owner = pl.col("project_id")
    if partition.log == "decision":
        projects = dict(Phase.objects.values_list("pk", "experiment__project_id"))
        owner = pl.col("phase_id").replace_strict(projects, default=0, return_dtype=pl.Int64)
    written = [
        files.write(store, partition.log, project_id, rows.select(*columns))
        for (project_id,), rows in frame.sort("unit", "at").group_by(owner.alias("owner"))
    ]
    # Read back from the store, and turned into rows as a restore would: the database compares.
    copy = pl.concat([frame.clear(), *(files.read(store, file) for file in written)])
    if frames.fingerprint_of(copy, columns) != frames.fingerprint(query, {}):
        raise ArchiveError(f"The copy of {partition.name} differs from it, so it stays.")
    return written
