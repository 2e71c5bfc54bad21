"""Plain SQL on Django's connection, for the logs and sums, which have no models."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from django.db import connection

Params = Mapping[str, Any]


class Lock(IntEnum):
    """What an advisory lock guards."""

    SUMS = 1
    RESULTS = 2
    JOB = 3
    HOUSEKEEPING = 4


def execute(query: str, params: Params | None = None) -> int:
    with connection.cursor() as cursor:
        cursor.execute(query, params)
        return int(cursor.rowcount)


def rows(query: str, params: Params | None = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(query, params)
        return list(cursor.fetchall())


def value(query: str, params: Params | None = None) -> Any:
    """The first column of the first row, or None."""
    found = rows(query, params)
    return found[0][0] if found else None


def batches(query: str, params: Params, size: int = 20_000) -> Iterator[list[tuple[Any, ...]]]:
    """Rows through a server-side cursor, so memory does not grow with the table."""
    with connection.chunked_cursor() as cursor:
        cursor.execute(query, params)
        while batch := cursor.fetchmany(size):
            yield list(batch)


def lock(kind: Lock, key: int, *, wait: bool = True) -> bool:
    """Hold a lock until the transaction ends. False if it is taken and `wait` is off."""
    function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
    taken = value(f"SELECT {function}(%(key)s)", {"key": kind << 56 | key})
    return wait or bool(taken)
