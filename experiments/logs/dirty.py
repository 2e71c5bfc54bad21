"""The queue of dirty units: those whose logs have changed since their sums were last computed.

It is the table `touch`. A log's serial id would not do as a cursor, since ids commit out of order.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from experiments.core import sql

EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)
CHUNK = 20_000


class DirtyUnits(NamedTuple):
    """One entry of the queue. `since` is the earliest time in what changed."""

    project_id: int | None
    experiment_id: int | None
    series_id: int | None
    since: datetime
    due: datetime | None
    units: list[str]
    created_at: datetime


def marking(owner: str, rows: str) -> str:
    """SQL that queues `rows`, whose columns are those of `owner`, then `since` and the units."""
    return f"INSERT INTO touch ({owner}, since, units) {rows}"


def mark_dirty(
    units: Sequence[str] = (),
    *,
    project_id: int | None = None,
    phase_id: int | None = None,
    series_id: int | None = None,
    since: datetime = EARLIEST,
    due: datetime | None = None,
    created_at: datetime | None = None,
) -> None:
    """Queue these units to be recomputed. With none, the phase is only looked at again.

    An entry that is passed on keeps its `created_at`, or results would seem newer than they are.
    """
    where = {"project": project_id, "phase": phase_id, "series": series_id, "created": created_at}
    insert = marking(
        "project_id, phase_id, series_id, due, created_at",
        """VALUES (%(project)s, %(phase)s, %(series)s, %(due)s,
            coalesce(%(created)s, clock_timestamp()), %(since)s, %(units)s::text[])""",
    )
    for start in range(0, len(units) or 1, CHUNK):
        chunk = list(units[start : start + CHUNK])
        sql.execute(insert, where | {"since": since, "due": due, "units": chunk})


def mark_dirty_from(
    query: str, params: sql.Params, *, series_id: int, since: datetime, bulk: bool, chunk: int
) -> int:
    """Queue the units that `query` selects, for one series of `%(phase)s`, and count them."""
    insert = marking(
        "phase_id, series_id, bulk",
        f"""SELECT %(phase)s, %(series)s, %(bulk)s, %(since)s, array_agg(unit)
            FROM (SELECT unit, (row_number() OVER (ORDER BY unit) - 1) / {chunk} AS chunk
                  FROM ({query}) found) numbered
            GROUP BY chunk ORDER BY chunk""",
    )
    count = sql.value(
        f"WITH added AS ({insert} RETURNING size) SELECT sum(size) FROM added",
        {**params, "series": series_id, "since": since, "bulk": bulk},
    )
    return int(count or 0)


def claim(
    phase_id: int | None, now: datetime, *, limit: int, bulk_of: list[int] | None = None
) -> list[DirtyUnits]:
    """Take the oldest entries, up to about `limit` units. A rollback gives them back.

    They are live ones, or with `bulk_of`, batches of a pass over all the units of those series.
    """
    mine = "phase_id IS NULL" if phase_id is None else "phase_id = %(phase)s"
    mine += " AND NOT bulk" if bulk_of is None else " AND bulk AND series_id = ANY(%(series)s)"
    found = sql.rows(
        f"""
        WITH free AS (
            SELECT id, size FROM touch
            WHERE {mine} AND (due IS NULL OR due <= %(now)s)
            ORDER BY id LIMIT least(%(limit)s, 5000) FOR UPDATE SKIP LOCKED)
        DELETE FROM touch WHERE id = ANY(ARRAY(
            SELECT id FROM (SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM free) f
            WHERE before < %(limit)s))
        RETURNING project_id, experiment_id, series_id, since, due, units, created_at""",
        {"phase": phase_id, "now": now, "series": bulk_of, "limit": limit},
    )
    return [DirtyUnits(*row) for row in found]


def absorbed_until(phase_id: int, project_id: int, now: datetime) -> datetime:
    """The time before which all that was logged is in the phase's sums."""
    oldest: datetime | None = sql.value(
        "SELECT min(created_at) FROM touch WHERE NOT bulk AND size > 0 "
        "AND (phase_id = %(phase)s OR (phase_id IS NULL AND project_id = %(project)s))",
        {"phase": phase_id, "project": project_id},
    )
    return min(oldest or now, now)
