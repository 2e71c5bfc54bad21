"""A cache of what is derived from each arm, since most candidates come again and again."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from allocation.base.types import Arm

T = TypeVar("T")
MAX_KEPT = 50_000


class ArmCache(Generic[T]):
    """Derives an arm's value again only if its features or categories change. Thread-safe."""

    def __init__(self, derive: Callable[[list[Arm]], Sequence[T]]) -> None:
        self._derive = derive
        self._kept: dict[str, tuple[Arm, T]] = {}

    def of(self, arms: Sequence[Arm]) -> list[T]:
        if len(self._kept) > MAX_KEPT:
            self.clear()
        kept, fresh = self._kept, []
        found: list[Any] = []
        for place, arm in enumerate(arms):
            old, value = kept.get(arm.key) or (None, None)
            if old is not arm and not (
                old and old.features == arm.features and old.categories == arm.categories
            ):
                fresh.append(place)
            found.append(value)
        if fresh:
            for place, value in zip(fresh, self._derive([arms[p] for p in fresh]), strict=True):
                found[place], kept[arms[place].key] = value, (arms[place], value)
        return found

    def clear(self) -> None:
        self._kept = {}
