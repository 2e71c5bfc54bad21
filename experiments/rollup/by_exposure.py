"""Metrics with one window per unit, which opens at its exposure."""

from datetime import timedelta
from typing import Any

from experiments.core import sql
from experiments.logs.definition import COVARIATE_DAYS, ORIGIN, Definition, Kind
from experiments.logs.dirty import EARLIEST, LATEST
from experiments.logs.event_sql import EventSql
from experiments.models import Phase, Series
from experiments.rollup.scope import SCOPE, Scope
from experiments.rollup.sums import store_units
from experiments.stats.quantiles import GROWTH, SMALLEST

# As `stats.bin_of`.
_BIN = f"""CASE WHEN abs(ev.value) <= {SMALLEST} THEN 0
    ELSE (sign(ev.value) * ceil(ln(abs(ev.value) / {SMALLEST}) / ln({GROWTH}::float8)))::int END"""
_HISTOGRAM = """(SELECT jsonb_object_agg(bin, k)
    FROM (SELECT bin, count(*) AS k FROM unnest(m.bins) AS bin GROUP BY 1) counted)"""


def recompute(series: Series, definition: Definition, scope: Scope) -> list[str]:
    """Bring these units' rows up to date, and return those with very many events."""
    query, params = values_query(definition, series.cap, scope.phase)
    return store(series, definition, f"WITH {SCOPE} {query}", scope.params | params)


def store(series: Series, definition: Definition, values: str, params: sql.Params) -> list[str]:
    """`values` selects the columns of `values_query`."""
    with_bins = definition.kind == Kind.QUANTILE
    fresh = f"""
        fresh AS MATERIALIZED (
            SELECT unit, epoch_id, bucket, arm, date_bin(%(slice)s, at, %(origin)s) AS slice,
                standing, y, d, x, late, unmatched, events,
                {_HISTOGRAM if with_bins else "NULL::jsonb"} AS bins
            FROM ({values}) m)"""
    own = {"series": series.pk, "origin": ORIGIN, "slice": definition.slice}
    return store_units(fresh, {**params, **own}, with_bins=with_bins)


def values_query(
    definition: Definition, cap: float | None, phase: Phase
) -> tuple[str, dict[str, Any]]:
    """The values of the units in `scope`. Spark runs this text too: see `spark.dialect`."""
    events = EventSql(definition)
    measured = f"ev.unit = ANY(s.ids) AND {events.named(definition.events)} AND ev.at < %(ended)s"
    opens = "s.at + %(start)s" if definition.start_seconds else "s.at"
    counted, gate = f"{events.ours} AND {events.outside_pauses(phase)}", ""
    if definition.after_event:
        gate = f"""CROSS JOIN LATERAL (
            SELECT coalesce(min(ev.at), %(never)s) AS at FROM event ev
            WHERE ev.unit = ANY(s.ids) AND {events.named([definition.after_event])}
                AND {counted} AND ev.at >= s.at) gate"""
        opens = f"greatest({opens}, gate.at)"
    inside = f"{counted} AND ev.at >= {opens} AND ev.at < s.at + %(window)s"
    named_early = "ev.at < s.at AND ev.at >= %(restarted)s AND ev.experiment_id = %(experiment)s"
    # Only the exposed id's own past: whether a unit later signs in may depend on its arm.
    before = (
        "ev.at < s.at AND ev.unit = s.unit AND ev.experiment_id IS DISTINCT FROM %(experiment)s"
    )

    def total(amount: str, condition: str) -> str:
        return f"coalesce(sum({amount}) FILTER (WHERE {condition}), 0)::float8"

    cap = 1.0 if definition.binary else cap
    y, d, x = "v.y", "v.d" if definition.has_denominator else "1", "v.x"
    if cap is not None:
        y, x = "least(v.y, %(cap)s)", "least(v.x, %(cap)s)"
        if definition.kind == Kind.RATIO:
            d = "CASE WHEN v.y > %(cap)s THEN v.d * %(cap)s / v.y ELSE v.d END"
    has_value = "(v.d > 0 OR v.y <> 0)" if definition.has_denominator else "true"
    bins = "NULL::int[]"
    if definition.kind == Kind.QUANTILE:
        bins = f"array_agg({_BIN}) FILTER (WHERE {inside} AND ev.value IS NOT NULL)"

    query = f"""
        SELECT s.unit, s.epoch_id, s.bucket, s.arm, s.at,
            s.standing + (s.standing = 2 AND {has_value})::int AS standing,
            ({y})::float8 AS y, (CASE WHEN s.standing = 2 THEN {d} ELSE 0 END)::float8 AS d,
            ({"0" if definition.has_denominator else x})::float8 AS x,
            v.late::int AS late, v.unmatched::int AS unmatched, v.bins, v.events
        FROM scope s {gate}
        CROSS JOIN LATERAL (
            SELECT {total(events.y, inside)} AS y, {total(events.y, before)} AS x,
                {total(events.d, inside) if definition.has_denominator else 1} AS d,
                count(*) FILTER (WHERE ev.at >= s.at + %(window)s AND {events.ours}) AS late,
                count(*) FILTER (WHERE {named_early}) AS unmatched,
                count(ev.at) AS events, {bins} AS bins
            FROM event ev
            WHERE s.standing = 2 AND {measured} AND ev.at >= s.at - %(lookback)s) v"""
    return query, events.params | {
        "cap": cap,
        "never": LATEST,
        "restarted": phase.started_at if phase.run > 1 else EARLIEST,
        "window": definition.window,
        "start": timedelta(seconds=definition.start_seconds),
        "lookback": timedelta(days=COVARIATE_DAYS),
    }
