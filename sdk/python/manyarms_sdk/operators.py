"""What a targeting condition can test, and how each test reads an attribute."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final, Literal

import msgspec

from manyarms_sdk.limits import MAX_ID_LENGTH

Test = Callable[[Any], bool]
ValueKind = Literal["text", "list", "number", "version", "none"]
Version = tuple[tuple[int, ...], bool, tuple[tuple[bool, int, str], ...]]

_VERSION = re.compile(r"v?(\d+(?:\.\d+)*)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII)


def as_text(value: object) -> str | None:
    """A single value as the text it is compared by, so that 17, 17.0 and "17" are equal."""
    if type(value) is str:
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if type(value) is int:
        return str(value)
    if type(value) is float:
        if not math.isfinite(value):
            return None
        return str(int(value)) if value.is_integer() else repr(value)
    if value is None or isinstance(value, list | tuple | set | frozenset | dict):
        return None
    # An enum, UUID or date reads in process as it would after a trip to the server.
    return as_text(msgspec.to_builtins(value, enc_hook=to_plain))


def to_plain(value: object) -> object:
    """The JSON stand-in for a type that msgspec does not know, such as a NumPy number."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


def as_number(value: object) -> float | None:
    if type(value) is int:
        return value
    try:
        number = value if type(value) is float else float(as_text(value) or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def as_version(value: object) -> Version | None:
    text = as_text(value)
    return _parse_version(text) if text and len(text) <= MAX_ID_LENGTH else None


@lru_cache(maxsize=1024)
def _parse_version(text: str) -> Version | None:
    """A key that sorts by Semantic Versioning's precedence, with 1.2 equal to 1.2.0."""
    match = _VERSION.fullmatch(text)
    if match is None:
        return None
    numbers = [int(part) for part in match[1].split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    labels = match[2].split(".") if match[2] else []
    ranks = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in labels)
    return tuple(numbers), not labels, ranks


def _text(value: object) -> str:
    text = as_text(value)
    if text is None:
        raise ValueError("must be text, a number, true or false")
    if "\0" in text or (not text.isascii() and re.search("[\ud800-\udfff]", text)):
        raise ValueError("must not contain a NUL character or a lone surrogate")
    return text


def _texts(value: object) -> frozenset[str | None]:
    if not isinstance(value, list) or not value:
        raise ValueError("must be a list with at least one value")
    try:
        return frozenset(map(_text, value))
    except ValueError as error:
        raise ValueError(f"each value {error}") from None


def _one_of(value: object) -> Test:
    wanted = _texts(value)
    return lambda found: (found if type(found) is str else as_text(found)) in wanted


def _none_of(value: object) -> Test:
    unwanted = _texts(value) | {None}
    return lambda found: (found if type(found) is str else as_text(found)) not in unwanted


def _has_any(value: object) -> Test:
    wanted = _texts(value)

    def test(found: object) -> bool:
        members = found if isinstance(found, list | tuple | set | frozenset) else (found,)
        return not wanted.isdisjoint(map(as_text, members))

    return test


def _comparing(
    read: Callable[[object], Any], expected: str, holds: Callable[[Any, Any], bool]
) -> Callable[[object], Test]:
    def build(value: object) -> Test:
        bound = read(value)
        if bound is None:
            raise ValueError(f"must be {expected}")
        return lambda found: (seen := read(found)) is not None and holds(seen, bound)

    return build


def _number(holds: Callable[[Any, Any], bool]) -> Callable[[object], Test]:
    return _comparing(as_number, "a number", holds)


def _version(holds: Callable[[Any, Any], bool]) -> Callable[[object], Test]:
    return _comparing(as_version, 'a version such as "2.10.1"', holds)


def _part(holds: Callable[[str, str], bool]) -> Callable[[object], Test]:
    return lambda value: _comparing(as_text, "text", holds)(_text(value))


@dataclass(frozen=True, slots=True)
class Operator:
    """A condition's test. `words` follow the attribute's name; `takes` is the input to show."""

    words: str
    takes: ValueKind
    build: Callable[[object], Test] = field(repr=False)


OPERATORS: Final[dict[str, Operator]] = {
    "eq": Operator("is", "text", lambda value: _one_of([_text(value)])),
    "ne": Operator("is not", "text", lambda value: _none_of([_text(value)])),
    "in": Operator("is one of", "list", _one_of),
    "not_in": Operator("is none of", "list", _none_of),
    "has_any": Operator("includes any of", "list", _has_any),
    "lt": Operator("is less than", "number", _number(operator.lt)),
    "lte": Operator("is at most", "number", _number(operator.le)),
    "gt": Operator("is more than", "number", _number(operator.gt)),
    "gte": Operator("is at least", "number", _number(operator.ge)),
    "version_eq": Operator("is version", "version", _version(operator.eq)),
    "version_lt": Operator("is before version", "version", _version(operator.lt)),
    "version_lte": Operator("is at most version", "version", _version(operator.le)),
    "version_gt": Operator("is after version", "version", _version(operator.gt)),
    "version_gte": Operator("is at least version", "version", _version(operator.ge)),
    "starts_with": Operator("starts with", "text", _part(str.startswith)),
    "ends_with": Operator("ends with", "text", _part(str.endswith)),
    "contains": Operator("contains", "text", _part(operator.contains)),
    "exists": Operator("is set", "none", lambda _: lambda found: found is not None),
    "not_exists": Operator("is not set", "none", lambda _: lambda found: found is None),
}
