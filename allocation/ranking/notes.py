"""What a ranker writes into a decision's logged context, to learn from later."""

from collections.abc import Mapping
from typing import Any

import msgspec

from allocation.base.similarity import EMBEDDED
from allocation.base.types import Arm
from allocation.features.encoding import as_record

KEY = "_ranker"


class Note(msgspec.Struct, omit_defaults=True):
    # From `model`: its version, the unit's latest clicks, and what the request said of shown arms.
    version: int | None = None
    recent: list[str] = []
    arms: dict[str, Arm] = {}
    scores: dict[str, float] = {}
    # From `dueling`: the perturbation, and 1 for each arm that it placed or -1 for the ranker's.
    direction: dict[str, float] = {}
    teams: dict[str, int] = {}


def without_note(context: object) -> dict[str, Any]:
    return {name: value for name, value in as_record(context).items() if name != KEY}


def with_note(record: Mapping[str, Any], note: Note) -> dict[str, Any] | None:
    # Encoders skip an object inside a list, so other policies can learn from this log unharmed.
    written = msgspec.to_builtins(note, enc_hook=lambda value: value.tolist())
    return {**record, KEY: [written]} if written else dict(record) or None


def note_of(context: object) -> Note:
    """The note in a logged context; a blank one if the caller put something else there."""
    try:
        return msgspec.convert(as_record(context).get(KEY) or [{}], tuple[Note])[0]
    except msgspec.ValidationError:
        return Note()


def record_of(arm: Arm) -> dict[str, Any]:
    """An arm's categories and features, as an encoder takes them."""
    record = dict(as_record(arm.features))
    # Its axes change when the embedding is retrained, and a ranker's weights would not follow.
    record.pop(EMBEDDED, None)
    return record | {"category": arm.categories} if arm.categories else record
