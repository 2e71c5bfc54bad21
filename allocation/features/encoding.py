"""Turns plain JSON into columns of numbers, the same way in serving, learning and replay.

A column never changes its meaning, and new ones only ever join at the end. So a row gives the
same numbers when it is undone as when it was learnt.
"""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from allocation.base.types import Floats, Ints, PolicyError
from allocation.features import schema
from allocation.features.schema import MAX_COLUMNS, AnyFeature, column_names, text_of

HOUR, UNIT_CTR, VECTOR = "_hour", "_unit_ctr", "x"
BLANK = "no context"
MAX_VALUE, MAX_DEPTH, MAX_NAME = 1e15, 4, 200
HASHED_COLUMNS = 8
# A number is counted from its first value if that is FAR out, as times are, since squares could not
# hold its spread; or if it first appears after LATE impressions, which did not mean it to be 0.
FAR, LATE = 1e6, 200

Entries = list[tuple[int, float]]


class Encoder:
    """Encodes records as the columns `names`. Those in `scaled` have a declared scale."""

    names: list[str]
    scaled: list[int]
    # The impressions behind the model so far.
    learnt = 0.0

    def entries(self, record: Mapping[str, Any], grow: bool) -> Entries:
        raise NotImplementedError

    def identities(self) -> list[str]:
        """A text for each column, equal between encoders exactly when it holds the same numbers."""
        raise NotImplementedError

    def state(self) -> Any:
        return None

    def raw(self, x: Floats) -> Floats:
        """Encoded rows with numbers as they were given, where the columns' names imply that."""
        return x

    def encode_known(self, records: Sequence[Any] | Floats) -> Floats | None:
        """As `encode`, or None if learning from these records would add a column."""
        return self.encode(records)

    def encode(self, records: Sequence[Any] | Floats, grow: bool = False) -> Floats:
        """One row for each record: an object, a vector or None. `grow` admits new columns."""
        found = [self.entries(as_record(record), grow) for record in records]
        matrix = np.zeros((len(found), len(self.names)))
        for row, entries in zip(matrix, found, strict=True):
            for column, value in entries:
                row[column] += value
        return matrix


class Declared(Encoder):
    """Encodes the fields that a schema lists."""

    def __init__(self, features: Sequence[AnyFeature]) -> None:
        self.names, self.scaled = [], []
        self._parts: list[tuple[AnyFeature, int, dict[str, int]]] = []
        for feature in features:
            values = feature.values if isinstance(feature, schema.OneHot) else []
            places = {text_of(value): place for place, value in enumerate(values)}
            self._parts.append((feature, len(self.names), places))
            if isinstance(feature, schema.Number) and feature.scale != 1:
                self.scaled.append(len(self.names))
            self.names += column_names(feature)

    def identities(self) -> list[str]:
        return [
            name if _is_plain(feature) else f"{name} {feature!r}"
            for feature, _, _ in self._parts
            for name in column_names(feature)
        ]

    def entries(self, record: Mapping[str, Any], grow: bool) -> Entries:
        return [
            (start + place, value)
            for feature, start, places in self._parts
            for place, value in _declared_entries(feature, places, record)
        ]


def _is_plain(feature: AnyFeature) -> bool:
    if isinstance(feature, schema.Number):
        return feature == schema.Number(feature.field)
    return isinstance(feature, schema.OneHot | schema.Vector)


def _declared_entries(
    feature: AnyFeature, places: dict[str, int], record: Mapping[str, Any]
) -> Entries:
    """A feature's columns and values. A field that is missing or of the wrong type sets none."""
    match feature:
        case schema.OneHot():
            texts = _texts(_find(record, feature.field))
            texts = texts if isinstance(feature, schema.MultiHot) else texts[:1]
            return [(places[text], 1.0) for text in texts if text in places]
        case schema.Number() if (number := _number(_find(record, feature.field))) is not None:
            if feature.transform:
                transform = math.log1p if feature.transform == "log" else math.sqrt
                number = math.copysign(transform(abs(number)), number)
            return [(0, _clipped((number - feature.mean) / feature.scale))]
        case schema.Bins() if (number := _number(_find(record, feature.field))) is not None:
            return [(bisect_right(feature.edges, number), 1.0)]
        case schema.Hash():
            texts = _texts(_find(record, feature.field))
            return [(_hashed(text, feature.size), 1.0) for text in texts]
        case schema.Cross():
            parts = ["\1".join(_texts(_find(record, field))) for field in feature.fields]
            return [(_hashed("\0".join(parts), feature.size), 1.0)] if all(parts) else []
        case schema.Vector() if isinstance(vector := _find(record, feature.field), list | tuple):
            return list(enumerate(_number(value) or 0.0 for value in vector[: feature.size]))
        case schema.TimeOfDay() if (hour := _number(record.get(HOUR))) is not None:
            return [(0, math.sin(hour * math.tau / 24)), (1, math.cos(hour * math.tau / 24))]
        case schema.UnitCtr():
            rate = _number(record.get(UNIT_CTR))
            return [(1, 1.0)] if rate is None else [(0, math.sqrt(max(rate, 0.0)))]
    return []


class Inferred(Encoder):
    """Encodes with no schema: numbers as they are, and texts one-hot at first, then hashed."""

    def __init__(self, limit: int, values_per_field: int, state: Any = None) -> None:
        self.limit, self.values_per_field = limit, values_per_field
        self._origins: list[float]
        self._values: dict[str, int]
        self.names, self._origins, self._values = state or ([], [], {})
        self._missed = False
        self.scaled = []
        self._columns = {name: column for column, name in enumerate(self.names)}
        self._note_vector()

    def state(self) -> Any:
        return self.names, self._origins, self._values

    def identities(self) -> list[str]:
        return [f"{n} from {o}" if o else n for n, o in zip(self.names, self._origins, strict=True)]

    def raw(self, x: Floats) -> Floats:
        return x + np.array(self._origins, np.float64)

    def encode_known(self, records: Sequence[Any] | Floats) -> Floats | None:
        self._missed = False
        x = self.encode(records)
        return None if self._missed else x

    def encode(self, records: Sequence[Any] | Floats, grow: bool = False) -> Floats:
        if self.plain_vector and len(records) and not isinstance(records[0], dict):
            try:
                matrix = np.array(records, np.float64)
            except (TypeError, ValueError, OverflowError):
                pass
            else:
                if matrix.shape[1:] == (len(self.names),) and np.vdot(matrix, matrix) < MAX_VALUE:
                    return matrix
        return super().encode(records, grow)

    def entries(self, record: Mapping[str, Any], grow: bool) -> Entries:
        found: Entries = []
        self._walk("", record, grow, found, 0)
        if not record and self.names:
            self._value(BLANK, 1.0, grow, found)
        return found

    def _walk(
        self, path: str, record: Mapping[str, Any], grow: bool, found: Entries, depth: int
    ) -> None:
        for key, value in record.items():
            field = f"{path}{key}"
            if isinstance(value, str):
                self._text(field, value, grow, found)
            elif isinstance(value, dict):
                if depth < MAX_DEPTH:
                    self._walk(f"{field}.", value, grow, found, depth + 1)
            elif isinstance(value, list | tuple | np.ndarray):
                for place, part in enumerate(value[:MAX_COLUMNS]):
                    if isinstance(part, str):
                        self._text(field, part, grow, found)
                    else:
                        self._value(f"{field}[{place}]", part, grow, found)
            else:
                self._value(field, value, grow, found)

    def _value(self, name: str, value: object, grow: bool, found: Entries) -> None:
        if (number := _number(value)) is not None:
            column = self._columns.get(name)
            if column is None:
                late = self.learnt > LATE and number not in (0, 1)
                column = self._add(name, number if late or abs(number) > FAR else 0.0, grow)
            if column is not None:
                found.append((column, number - (origin := self._origins[column])))
                # The rows that lack such a number, as all earlier ones do, need their own level.
                if origin and "[" not in name.removesuffix("[0]"):
                    self._value(f"{name} is given", 1.0, grow, found)

    def _text(self, field: str, text: str, grow: bool, found: Entries) -> None:
        name = f"{field}={text[:MAX_NAME]}"
        column = self._columns.get(name)
        if column is None:
            if (values := self._values.get(field, 0)) >= self.values_per_field:
                name = f"{field}#{_hashed(text, HASHED_COLUMNS)}"
                column = self._columns.get(name)
            if column is None and (column := self._add(name, 0.0, grow)) is not None:
                self._values[field] = values + 1
        if column is not None:
            found.append((column, 1.0))

    def _add(self, name: str, origin: float, grow: bool) -> int | None:
        if len(self.names) >= self.limit or len(name) > 2 * MAX_NAME or not name.isprintable():
            return None
        if not grow:
            self._missed = True
            return None
        self._columns[name] = len(self.names)
        self.names.append(name)
        self._origins.append(origin)
        self._note_vector()
        return self._columns[name]

    def _note_vector(self) -> None:
        """Note whether a bare vector of the right length is its own encoding."""
        places = [f"{VECTOR}[{place}]" for place in range(len(self.names))]
        self.plain_vector = self.names == places and not any(self._origins)


def as_record(context: object) -> Mapping[str, Any]:
    """A context as a mapping, in which a bare vector is the field `x`."""
    if context is None:
        return {}
    if isinstance(context, dict | Mapping):
        return context
    try:
        vector = np.array(context, np.float64)
    except (TypeError, ValueError, OverflowError):
        vector = np.array(math.nan)
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise PolicyError("context", "Expected an object, or a flat list of finite numbers.")
    return {VECTOR: vector.tolist()}


def distinct(contexts: Sequence[Any] | Floats | None, size: int) -> tuple[Any, Ints]:
    """Each context once, in order, and each row's. A slate's rows share one object, for example."""
    if contexts is None:
        return [None], np.zeros(size, np.int64)
    if isinstance(contexts, np.ndarray):
        return contexts, np.arange(size)
    listed = list(contexts)
    _, first, index = np.unique(np.fromiter(map(id, listed), np.int64, size), True, True)
    order = np.argsort(first)
    return [listed[row] for row in first[order].tolist()], np.argsort(order)[index]


def _find(record: Mapping[str, Any], field: str) -> Any:
    if field in record:
        return record[field]
    head, _, rest = field.partition(".")
    inner = record.get(head)
    return _find(inner, rest) if isinstance(inner, dict) else None


def _number(value: object) -> float | None:
    if isinstance(value, float | int | np.number | np.bool_) and value == value:
        return _clipped(value)
    return None


def _clipped(value: Any) -> float:
    return float(value if -MAX_VALUE < value < MAX_VALUE else MAX_VALUE * (1 if value > 0 else -1))


def _texts(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return list(dict.fromkeys(map(text_of, value[:MAX_COLUMNS])))
    return [] if value is None else [text_of(value)]


def _hashed(text: str, size: int) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace")) % size
