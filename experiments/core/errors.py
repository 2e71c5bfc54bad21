"""Why a change is refused, in terms of the request's own fields."""

from typing import TypeVar

import msgspec

from manyarms_sdk.decoding import Invalid, decode

T = TypeVar("T")


class Refused(Exception):
    """`field` is a path such as `buckets[1].policy.floor`."""

    status = 400

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.field = field
        self.message = message


class Conflict(Refused):
    """Sound in itself, but not in the experiment's present state."""

    status = 409


class NeedsRestart(Conflict):
    """It would corrupt this run's results, and a restart can take it."""


def parse(data: object, kind: type[T]) -> T:
    """JSON, as bytes or as plain values, checked against `kind` and safe to store."""
    try:
        return decode(data if isinstance(data, bytes) else msgspec.json.encode(data), kind)
    except Invalid as error:
        raise Refused(error.field, error.message) from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Refused("body", f"It must be JSON ({error}).") from None


def require_distinct(field: str, keys: list[str]) -> None:
    seen: set[str] = set()
    for index, key in enumerate(keys):
        if key in seen:
            raise Refused(f"{field}[{index}].key", f"{key!r} is listed twice.")
        seen.add(key)
