"""What runs inside Spark's executors: the site's own attribution and lab, with no database.

Spark imports this module before Django is set up, so each function imports what it needs.
"""

import os
import pickle
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import django
import msgspec
from django.apps import apps

from allocation.lab import ReplayReport, replay
from manyarms_sdk.errors import Refused


def _set_up() -> None:
    if not apps.ready:
        os.environ["DJANGO_SETTINGS_MODULE"] = "manyarms.settings"
        django.setup()


def batches_in(folder: Path, size: int) -> Iterator[list[bytes]]:
    """The lines that Spark wrote, in order."""

    def lines() -> Iterator[bytes]:
        for part in sorted(folder.glob("part-*")):
            with part.open("rb") as file:
                yield from file

    source = lines()
    while batch := list(islice(source, size)):
        yield batch


def attribute(stored_definition: dict[str, Any], rows: Iterable[Any]) -> Iterator[str]:
    """Each unit with its showings, as a line of JSON."""
    _set_up()
    from experiments.logs.definition import Definition
    from experiments.logs.dirty import EARLIEST
    from experiments.rollup.attribution import UnitEvent
    from experiments.rollup.by_showing import Unit, decision_of, showings_of
    from experiments.rollup.scope import Standing

    definition = msgspec.convert(stored_definition, Definition)
    for row in rows:
        at = row.at.astimezone(UTC)
        unit = Unit(row.unit, row.bucket, row.arm, row.standing, row.ids, at, EARLIEST)
        decisions = [decision_of(one) for one in _in_order(row.decisions)]
        events = [UnitEvent._make(one[1:]) for one in _in_order(row.events)]
        counted = unit.standing == Standing.ENROLLED
        showings = list(showings_of(definition, unit, decisions, events)) if counted else []
        yield msgspec.json.encode([unit.unit, showings]).decode()


def _in_order(rows: list[Any] | None) -> Iterator[tuple[Any, ...]]:
    """Sort rows by their last column, and give Spark's local times their zone."""
    for row in sorted(rows or (), key=lambda row: row[-1]):
        yield tuple(v.astimezone(UTC) if isinstance(v, datetime) else v for v in row[:-1])


def replay_share(
    source: bytes, folder: Path, columns: list[str], pace: dict[str, Any], specs: list[Any]
) -> ReplayReport | Refused:
    """Replay some of a grid's policies over the whole log. `source` is from our own driver."""
    _set_up()
    from experiments.lab.sources import BATCH

    batches = (
        [tuple(map(msgspec.json.decode(line).get, columns)) for line in batch]
        for batch in batches_in(folder, BATCH)
    )
    try:
        return replay(pickle.loads(source).read(batches), specs, **pace)
    except Refused as error:
        # Raised here, it would be retried, and reach the user inside a Java trace.
        return error
