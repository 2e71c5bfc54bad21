"""Metrics with a window after each showing: a decision, or an event that lists items."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from allocation.base.diversity import entropy, list_distance
from experiments.catalogue.arms import categories_of, described
from experiments.core import sql
from experiments.logs.definition import ORIGIN, Definition, Kind
from experiments.logs.dirty import LATEST
from experiments.logs.event_sql import EventSql
from experiments.models import Phase, Series
from experiments.rollup import tallies
from experiments.rollup.attribution import (
    Change,
    Showing,
    UnitEvent,
    UnitHistory,
    credit,
    listing_of,
)
from experiments.rollup.scope import SCOPE, Scope, Standing
from experiments.rollup.sums import HEAVY_EVENTS, store_units

COLUMNS = ", ".join(Showing.__struct_fields__)
_RECORD = """unit text, at timestamptz, seq bigint, bucket text, arm text, items text[],
    positions smallint[], context text, sources text[], rewards float8[], y float8, d float8,
    distance float8, miss smallint"""
_WANTED = "json_to_recordset(%(wanted)s) AS w(id text, unit text, since timestamptz)"


class Unit(NamedTuple):
    unit: str
    bucket: str
    arm: str
    standing: int
    ids: list[str]
    exposed_at: datetime
    since: datetime


def recompute(
    series: Series, definition: Definition, scope: Scope
) -> tuple[list[str], list[Change]]:
    """Bring these units up to date. Returns those with very many events, and what changed.

    A change at some time can only alter showings from one window before it, so older ones stay.
    """
    params = scope.params | {"series": series.pk, "window": definition.window}
    found = sql.rows(f"WITH {SCOPE} SELECT unit, bucket, arm, standing, ids, at FROM scope", params)
    units = [Unit._make((*row, since)) for row in found if (since := scope.since[row[0]]) < LATEST]
    old = _stored(units, params)
    counted = [unit for unit in units if unit.standing == Standing.ENROLLED]
    decisions, events = _logs(definition, scope.phase, counted, params)
    fresh = [
        showing
        for unit in counted
        for showing in showings_of(definition, unit, decisions[unit.unit], events[unit.unit])
    ]
    heavy = [unit for unit in events if len(events[unit]) + len(decisions[unit]) > HEAVY_EVENTS]
    return heavy, settle(series, definition, scope, fresh, old)


def settle(
    series: Series,
    definition: Definition,
    scope: Scope,
    fresh: list[Showing],
    old: dict[tuple[str, int], Showing],
) -> list[Change]:
    """Put attributed showings in place of the old ones, and bring the sums into line."""
    params = scope.params | {"series": series.pk}
    if definition.sticky and scope.phase.switches:
        fresh = [showing for showing in fresh if scope.phase.was_serving(showing.at)]
    _finish(fresh, definition, series, scope)
    changes: list[Change] = []
    for showing in fresh:
        if (before := old.pop((showing.unit, showing.seq), None)) != showing:
            changes.append((before, showing))
    changes += [(showing, None) for showing in old.values()]
    _store(changes, params)
    tallies.add(series, definition, changes)
    _sum_closed(series, definition, scope, params)
    return changes


def _stored(units: list[Unit], params: sql.Params) -> dict[tuple[str, int], Showing]:
    wanted = [{"unit": unit.unit, "since": unit.since} for unit in units]
    found = sql.rows(
        f"""SELECT s.* FROM {_WANTED} CROSS JOIN LATERAL (
                SELECT {COLUMNS} FROM showing
                WHERE series_id = %(series)s AND unit = w.unit AND at >= w.since - %(window)s
                OFFSET 0) s""",
        {**params, "wanted": sql.as_json(wanted)},
    )
    return {(row[0], row[2]): Showing(*row) for row in found}


def _logs(
    definition: Definition, phase: Phase, units: list[Unit], params: sql.Params
) -> tuple[dict[str, list[tuple[Showing, str]]], dict[str, list[UnitEvent]]]:
    """Enough of each unit's past to attribute every event since one window before the change."""
    wanted = [{"id": id_, "unit": u.unit, "since": u.since} for u in units for id_ in u.ids]
    events_query, decisions_query, own = log_queries(definition, phase, _WANTED)
    params = {**params, **own, "wanted": sql.as_json(wanted)}
    events = defaultdict(list)
    for row in sql.rows(events_query, params):
        events[row[0]].append(UnitEvent._make(row[1:]))
    decisions = defaultdict(list)
    for row in [] if definition.sticky else sql.rows(decisions_query, params):
        decisions[row[0]].append(decision_of(row))
    return decisions, events


def log_queries(
    definition: Definition, phase: Phase, wanted: str
) -> tuple[str, str, dict[str, Any]]:
    """For the events and the decisions of the ids in `wanted`. Spark runs these texts too."""
    source = EventSql(definition)
    names = [*definition.events, definition.impression_event, definition.after_event]
    events = f"""
        SELECT w.unit, e.* FROM {wanted} CROSS JOIN LATERAL (
            SELECT at, seq, name, ({source.y})::float8 AS y, ({source.d})::float8 AS d,
                experiment_id IS NOT NULL AS named, decision_id::text AS decision, arm, item, items
            FROM event ev
            WHERE ev.unit = w.id AND {source.named([name for name in names if name])}
                AND {source.ours} AND at >= w.since - 3 * %(window)s::interval AND at < %(ended)s
                AND {source.outside_pauses(phase)}
            OFFSET 0) e
        ORDER BY e.at, e.name <> %(after)s, e.seq"""
    decisions = f"""
        SELECT w.unit, d.* FROM {wanted} CROSS JOIN LATERAL (
            SELECT at, seq, bucket, '' AS arm, arms, positions,
                {"context" if definition.is_reward else "NULL"}::text AS context, sources,
                id::text AS id
            FROM decision
            WHERE phase_id = %(phase)s AND unit = w.id AND at >= w.since - 4 * %(window)s::interval
            OFFSET 0) d
        ORDER BY d.at, d.seq"""
    own = {"after": definition.after_event, "window": definition.window}
    return events, decisions, source.params | own


def decision_of(row: tuple[Any, ...]) -> tuple[Showing, str]:
    return Showing(*row[:-1]), row[-1]


def showings_of(
    definition: Definition,
    unit: Unit,
    decisions: list[tuple[Showing, str]],
    events: list[UnitEvent],
) -> Iterable[Showing]:
    # What a unit did long before it was enrolled is not even a miss.
    oldest = max(unit.since, unit.exposed_at) - definition.window
    if not events and not definition.impression_event:
        return [showing for showing, _ in decisions if showing.at >= oldest]
    history = UnitHistory(decisions, definition.window)
    if definition.impression_event:
        history = UnitHistory(_listings(definition, unit, history, events), definition.window)
    misses = [
        Showing(unit.unit, event.at, -event.seq, unit.bucket, "", [], miss=int(miss))
        for event, miss in credit(definition, history, events)
    ]
    return [showing for showing in history.showings + misses if showing.at >= oldest]


def _listings(
    definition: Definition, unit: Unit, decisions: UnitHistory, events: list[UnitEvent]
) -> Iterator[tuple[Showing, str | None]]:
    for event in events:
        if event.name == definition.impression_event and event.at >= unit.exposed_at:
            showing = listing_of(event, unit.unit, unit.bucket, unit.arm, decisions)
            if showing is not None:
                yield showing, event.decision_id


def _finish(showings: list[Showing], definition: Definition, series: Series, scope: Scope) -> None:
    """From what each showing was credited with, to its share of the metric."""
    kind = definition.kind
    shortest = 1 if kind == Kind.LIST_CATEGORIES else 2
    shown = {item for s in showings if len(s.items) >= shortest for item in s.items}
    categories, vectors = described(scope.phase.experiment, shown) if shown else ({}, {})
    for showing in showings:
        if showing.miss:
            continue
        items = showing.items
        showing.distance = list_distance(items, categories, vectors) if len(items) > 1 else None
        if kind == Kind.CTR:
            showing.y, showing.d = float(sum(showing.rewards or ())), float(len(items))
        elif kind == Kind.CONVERSION:
            showing.y, showing.d = min(showing.y, 1.0), 1.0
        elif kind == Kind.ILAD:
            showing.y, showing.d = showing.distance or 0.0, float(showing.distance is not None)
        elif kind == Kind.LIST_CATEGORIES:
            names = {name for item in items for name in categories.get(item) or ["\0" + item]}
            showing.y, showing.d = float(len(names)), 1.0
        else:
            d = showing.d if kind == Kind.RATIO else 1.0
            showing.y, showing.d = definition.capped(showing.y, d, series.cap)
            if series.cap is not None and showing.rewards:
                showing.rewards = [min(reward, series.cap) for reward in showing.rewards]


def _store(changes: list[Change], params: sql.Params) -> None:
    if gone := [{"unit": old.unit, "at": old.at, "seq": old.seq} for old, _ in changes if old]:
        sql.execute(
            """DELETE FROM showing WHERE ctid = ANY(ARRAY(
                SELECT s.ctid
                FROM json_to_recordset(%(rows)s) AS g(unit text, at timestamptz, seq bigint)
                CROSS JOIN LATERAL (
                    SELECT ctid FROM showing
                    WHERE series_id = %(series)s AND unit = g.unit AND at = g.at AND seq = g.seq
                    LIMIT 1) s))""",
            {**params, "rows": sql.as_json(gone)},
        )
    if new := [showing for _, showing in changes if showing]:
        sql.execute(
            f"INSERT INTO showing (series_id, {COLUMNS}) "
            f"SELECT %(series)s, * FROM json_to_recordset(%(rows)s) AS r({_RECORD})",
            {**params, "rows": sql.as_json(new)},
        )


def _sum_closed(series: Series, definition: Definition, scope: Scope, params: sql.Params) -> None:
    """A unit's row is the sum of its closed showings, in the bucket that it was enrolled in."""
    params = {**params, "closed": series.closed_until, "origin": ORIGIN}
    own = "series_id = %(series)s AND unit = s.unit"
    # Not `miss = 0`, which would offer the planner the index by time.
    closed = "miss < 1 AND at < %(closed)s AND bucket = s.bucket"
    y, d, entropies = "v.y", "v.d", ""
    if definition.kind == Kind.READER_ENTROPY:
        params["entropies"] = sql.as_json(_entropies(scope, f"{own} AND {closed}", params))
        entropies = """LEFT JOIN json_to_recordset(%(entropies)s) AS r(unit text, bits float8)
            ON r.unit = s.unit"""
        y, d = "coalesce(r.bits, 0)", "(r.bits IS NOT NULL)::int"
    store_units(
        f"""{SCOPE},
        fresh AS MATERIALIZED (
            SELECT s.unit, s.epoch_id, s.bucket, s.arm, %(origin)s::timestamptz AS slice,
                s.standing + ({d} > 0 OR {y} <> 0)::int AS standing,
                {y}::float8 AS y, {d}::float8 AS d, 0::float8 AS x,
                v.late::int, v.unmatched::int, NULL::jsonb AS bins, 0 AS events
            FROM scope s CROSS JOIN LATERAL (
                SELECT coalesce(sum(y) FILTER (WHERE {closed}), 0) AS y,
                    coalesce(sum(d) FILTER (WHERE {closed}), 0) AS d,
                    count(*) FILTER (WHERE miss = 1) AS late,
                    count(*) FILTER (WHERE miss = 2) AS unmatched
                FROM showing WHERE {own}) v
            {entropies})""",
        params,
    )


def _entropies(scope: Scope, condition: str, params: sql.Params) -> list[dict[str, object]]:
    found = sql.rows(
        f"""WITH {SCOPE}
        SELECT s.unit, c.items, c.counts FROM scope s CROSS JOIN LATERAL (
            SELECT array_agg(item) AS items, array_agg(shown) AS counts
            FROM (SELECT item, count(*) AS shown FROM showing, unnest(items) AS item
                  WHERE {condition} GROUP BY item ORDER BY item) counted) c
        WHERE c.items IS NOT NULL""",
        params,
    )
    categories = categories_of(scope.phase.experiment, {i for _, items, _ in found for i in items})
    return [
        {"unit": unit, "bits": entropy(counts, [categories.get(item, ()) for item in items])}
        for unit, items, counts in found
    ]
