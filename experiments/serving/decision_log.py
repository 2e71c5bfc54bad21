"""Writes decisions, and reads back what a unit has been shown and has clicked."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct

from allocation import Seen
from experiments.logs.appending import appending
from experiments.serving.database import Connection
from experiments.serving.exposure_log import ids_of
from experiments.serving.http import encode

# How many of a unit's latest decisions, and of its clicks, make up its history.
HISTORY = 1000


class DecisionRow(Struct, gc=False):
    id: str
    phase: int
    at: float
    version: int | None
    unit: str
    bucket: str
    arms: list[str]
    probabilities: list[float]
    candidates: Raw | None
    context: Raw | None
    sources: Sequence[str | None] | None = None


class HistoryQuery(Struct, gc=False):
    unit: str
    project: int
    experiment: int
    phases: list[int]
    names: list[str]


_ADD = appending(
    "decision",
    """id, phase_id, at, model_version, unit, bucket, arms, probabilities, candidates, context,
    sources""",
    """SELECT id, phase, to_timestamp(at), version, unit, bucket, arms, probabilities,
        candidates, context, sources
    FROM json_to_recordset(%(rows)s::json) AS d(
        id uuid, phase bigint, at float8, version bigint, unit text, bucket text, arms text[],
        probabilities float8[], candidates json, context json, sources text[])""",
)

HISTORY_QUERIES = """ROWS FROM (json_to_recordset(%(rows)s::json) AS (
        unit text COLLATE "C", project bigint, experiment bigint, phases bigint[], names text[]))
    WITH ORDINALITY AS r(unit, project, experiment, phases, names, place)"""

_HISTORY = f"""
SELECT
    (SELECT json_agg(json_build_array(d.id, d.arms))
     FROM {ids_of("r")} AS ids(unit), unnest(r.phases) AS phases(id),
     LATERAL (SELECT id, arms FROM decision WHERE phase_id = phases.id AND unit = ids.unit
              ORDER BY at DESC LIMIT {HISTORY}) d),
    (SELECT json_agg(json_build_array(e.decision_id, e.arm, e.item))
     FROM {ids_of("r")} AS ids(unit), unnest(r.names) AS names(name),
     LATERAL (SELECT decision_id, arm, item FROM event
              WHERE unit = ids.unit AND project_id = r.project AND name = names.name
                  AND coalesce(experiment_id, r.experiment) = r.experiment
              ORDER BY at DESC LIMIT {HISTORY}) e)
FROM {HISTORY_QUERIES}
ORDER BY r.place"""


async def write_decisions(connection: Connection, decisions: list[DecisionRow]) -> list[None]:
    await connection.execute(f"WITH {_ADD} SELECT", {"rows": encode(decisions).decode()})
    return [None] * len(decisions)


async def read_histories(connection: Connection, queries: list[HistoryQuery]) -> list[Seen]:
    cursor = await connection.execute(_HISTORY, {"rows": encode(queries).decode()})
    return [_seen(dict(shown or ()), clicks or []) for shown, clicks in await cursor.fetchall()]


def _seen(decisions: dict[str, list[str]], events: list[list[Any]]) -> Seen:
    impressions = Counter(arm for arms in decisions.values() for arm in arms)
    clicks: Counter[str] = Counter()
    for decision_id, arm, item in events:
        shown = decisions.get(decision_id, [])
        clicks.update({arm, item} - {None} or (shown if len(shown) == 1 else ()))
    earned = sum(min(count, impressions[arm]) for arm, count in clicks.items())
    return Seen(impressions, clicks, earned / impressions.total() if impressions else None)
