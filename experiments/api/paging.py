"""Lists come a page at a time."""

from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

from django.db.models import QuerySet
from msgspec import Meta, Struct

T = TypeVar("T")


class Paging(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


class Page(Struct, Generic[T]):
    count: int
    results: list[T]


def page_of(rows: QuerySet[Any], paging: Paging, view: Callable[[Any], T]) -> Page[T]:
    return Page(
        rows.count(), [view(row) for row in rows[paging.offset : paging.offset + paging.limit]]
    )
