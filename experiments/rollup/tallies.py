"""Counts of what was shown, by time, position and item."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from experiments.core import sql
from experiments.logs.definition import Definition
from experiments.models import Series
from experiments.rollup.attribution import Change, Showing
from experiments.rollup.sums import ITEM_TALLY, SLOT_TALLY, SumTable

SOURCE_TALLY = SumTable("source_tally", ("hour", "bucket", "source"), ("shown", "y"))
_HOURS = "unnest(ARRAY[date_trunc('hour', (r->>0)::timestamptz, 'UTC'), '-infinity']) AS hour"

_SLOTS = SLOT_TALLY.add("""
    SELECT (r->>0)::timestamptz, r->>1, r->>2, (r->>3)::smallint, (r->>4)::bigint,
        (r->>5)::float8, (r->>6)::float8, (r->>7)::bigint, (r->>8)::bigint, (r->>9)::bigint,
        (r->>10)::float8
    FROM jsonb_array_elements(%(rows)s) AS r""")
_ITEMS = ITEM_TALLY.add(f"""
    SELECT hour, r->>3 AS item, r->>1 AS bucket, r->>2 AS arm,
        sum((r->>4)::bigint) AS shown, sum((r->>5)::float8) AS y
    FROM jsonb_array_elements(%(rows)s) AS r, {_HOURS}
    GROUP BY 1, 2, 3, 4""")
_SOURCES = SOURCE_TALLY.add(f"""
    SELECT hour, r->>1 AS bucket, r->>3 AS source,
        sum((r->>4)::bigint) AS shown, sum((r->>5)::float8) AS y
    FROM jsonb_array_elements(%(rows)s) AS r, {_HOURS}
    GROUP BY 1, 2, 3""")


def signed(changes: Iterable[Change]) -> Iterator[tuple[int, Showing]]:
    """Each change as the old showing taken away and the new one added."""
    for old, new in changes:
        if old and not old.miss:
            yield -1, old
        if new and not new.miss:
            yield 1, new


def add(series: Series, definition: Definition, changes: list[Change]) -> None:
    groups: dict[tuple[datetime, str, str], list[tuple[int, Showing]]] = defaultdict(list)
    for sign, showing in signed(changes):
        groups[definition.slice_of(showing.at), showing.bucket, showing.arm].append((sign, showing))
    slot_rows: list[tuple[Any, ...]] = []
    item_rows: list[tuple[Any, ...]] = []
    source_rows: list[tuple[Any, ...]] = []
    for group, showings in groups.items():
        slots, items = _count(showings)
        slot_rows += [(*group, position, *sums) for position, sums in slots.items() if any(sums)]
        item_rows += [(*group, item, *sums) for item, sums in items.items() if any(sums)]
        source_rows += [(*group, source, *sums) for source, sums in _by_source(showings).items()]
    for query, rows in ((_SLOTS, slot_rows), (_ITEMS, item_rows), (_SOURCES, source_rows)):
        if rows:
            sql.execute(query, {"series": series.pk, "rows": sql.as_json(rows)})


def _by_source(showings: list[tuple[int, Showing]]) -> dict[str, list[float]]:
    sources: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for sign, showing in showings:
        for slot, source in enumerate(showing.sources or ()):
            if source is not None:
                sources[source][0] += sign
                sources[source][1] += sign * showing.rewards[slot] if showing.rewards else 0
    return sources


def _count(
    showings: list[tuple[int, Showing]],
) -> tuple[dict[int, list[float]], dict[str, list[float]]]:
    slots: dict[int, list[float]] = defaultdict(lambda: [0] * len(SLOT_TALLY.sums))
    items: dict[str, list[float]] = defaultdict(lambda: [0, 0])
    for sign, showing in showings:
        positions = showing.positions or range(1, len(showing.items) + 1)
        for position, item in zip(positions, showing.items, strict=True):
            slots[position][0] += sign
            items[item][0] += sign
        for position, item, y in zip(positions, showing.items, showing.rewards or (), strict=False):
            slots[position][1] += sign * y
            slots[position][2] += sign * y * y
            items[item][1] += sign * y
        whole = slots[positions[0]]
        whole[3] += sign
        whole[4] += sign * bool(showing.y)
        if showing.distance is not None:
            whole[5] += sign
            whole[6] += sign * showing.distance
    return slots, items
