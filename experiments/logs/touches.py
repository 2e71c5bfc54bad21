"""The queue of units to recompute. Whatever changes a log notes its units in the same commit."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from experiments.core import sql

EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)
CHUNK = 20_000


class Touch(NamedTuple):
    project_id: int | None
    experiment_id: int | None
    series_id: int | None
    since: datetime
    due: datetime | None
    units: list[str]
    created_at: datetime


def touch(
    units: Sequence[str] = (),
    *,
    project_id: int | None = None,
    phase_id: int | None = None,
    series_id: int | None = None,
    since: datetime = EARLIEST,
    due: datetime | None = None,
    created_at: datetime | None = None,
) -> None:
    """With no units, it only has the phase looked at again.

    A touch that is passed on keeps its `created_at`, or results would seem newer than they are.
    """
    where = {"project": project_id, "phase": phase_id, "series": series_id, "created": created_at}
    for start in range(0, len(units) or 1, CHUNK):
        sql.execute(
            """INSERT INTO touch (project_id, phase_id, series_id, since, due, units, created_at)
               VALUES (%(project)s, %(phase)s, %(series)s, %(since)s, %(due)s, %(units)s::text[],
                   coalesce(%(created)s, clock_timestamp()))""",
            where | {"since": since, "due": due, "units": list(units[start : start + CHUNK])},
        )


def touch_query(
    query: str, params: sql.Params, *, series_id: int, since: datetime, bulk: bool, chunk: int
) -> int:
    """Touch the units that `query` selects, for one series of `%(phase)s`, and count them."""
    count = sql.value(
        f"""
        WITH added AS (
            INSERT INTO touch (phase_id, series_id, since, bulk, units)
            SELECT %(phase)s, %(series)s, %(since)s, %(bulk)s, array_agg(unit)
            FROM (SELECT unit, (row_number() OVER (ORDER BY unit) - 1) / {chunk} AS chunk
                  FROM ({query}) found) numbered
            GROUP BY chunk ORDER BY chunk
            RETURNING size)
        SELECT sum(size) FROM added""",
        {**params, "series": series_id, "since": since, "bulk": bulk},
    )
    return int(count or 0)


def claim(
    phase_id: int | None, now: datetime, *, limit: int, bulk_of: list[int] | None = None
) -> list[Touch]:
    """Take the oldest touches, up to about `limit` units. A rollback gives them back.

    They are live ones, or with `bulk_of`, lots of a pass over all the units of those series.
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
    return [Touch(*row) for row in found]


def absorbed_until(phase_id: int, project_id: int, now: datetime) -> datetime:
    """All that was logged before this time is in the phase's sums."""
    oldest: datetime | None = sql.value(
        "SELECT min(created_at) FROM touch WHERE NOT bulk AND size > 0 "
        "AND (phase_id = %(phase)s OR (phase_id IS NULL AND project_id = %(project)s))",
        {"phase": phase_id, "project": project_id},
    )
    return min(oldest or now, now)
