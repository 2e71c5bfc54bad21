"""Additive sums for ridge regressions, with a half-life or a sliding window."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from allocation.base.types import Floats, Ints

WINDOW_SLICES = 4
NEW = -1


class RegressionSums(NamedTuple):
    """Per group: impressions, Σ reward², Σ reward · x and Σ weight · x xᵀ."""

    shown: Floats
    reward_sq: Floats
    target: Floats
    gram: Floats


def packed_size(columns: int) -> int:
    return 1 + (columns + 1) * (columns + 2) // 2


@lru_cache(maxsize=16)
def _places(columns: int) -> Ints:
    """Where each entry of the moments of (reward, x) lies: after the count, by lower triangle."""
    i, j = np.indices((columns + 1, columns + 1))
    high, low = np.maximum(i, j), np.minimum(i, j)
    places: Ints = 1 + high * (high + 1) // 2 + low
    return places


class Moments:
    """A packed row of sums for each group, such as an arm, and each slice of the window."""

    def __init__(self, window: float | None, half_life: float | None) -> None:
        self.window, self.half_life = window, half_life
        self.groups, self.columns = 0, 1
        self.clock = 0.0
        self.slices: dict[int, Floats] = {}

    @property
    def copies(self) -> int:
        return WINDOW_SLICES + 1 if self.window else 1

    def advance(self, now: float) -> None:
        if self.half_life:
            for packed in self.slices.values():
                packed *= 0.5 ** (max(now - self.clock, 0.0) / self.half_life)
        self.clock = max(now, self.clock)
        self.slices = {n: packed for n, packed in self.slices.items() if self._current(n)}

    def split(self, at: Floats, sums: Floats) -> list[tuple[Floats, Ints, Floats]]:
        """For each slice that these rows fall in: its moments, the rows, and their aged sums."""
        at = np.minimum(at, self.clock)
        if self.half_life:
            sums = sums * 0.5 ** ((self.clock - at) / self.half_life)
        if not self.window:
            return [(self._slice(0), np.arange(len(at)), np.ascontiguousarray(sums))]
        number = (at * WINDOW_SLICES // self.window).astype(np.int64)
        rows = {n: np.flatnonzero(number == n) for n in np.unique(number).tolist()}
        return [
            (self._slice(n), own, sums.take(own, 1)) for n, own in rows.items() if self._current(n)
        ]

    def _current(self, number: int) -> bool:
        """A slice goes when it is half out of the window, so that errors fall on both sides."""
        window = self.window
        return not window or (number + 0.5) * window / WINDOW_SLICES > self.clock - window

    def _slice(self, number: int) -> Floats:
        if number not in self.slices:
            self.slices[number] = np.zeros((self.groups, packed_size(self.columns)))
        return self.slices[number]

    def keep_groups(self, sources: Ints) -> None:
        """Make group i what group `sources[i]` was, or empty where that is NEW."""
        if not np.array_equal(sources, np.arange(self.groups)):
            for number, packed in self.slices.items():
                self.slices[number] = np.pad(packed, ((0, 1), (0, 0)))[sources]
        self.groups = len(sources)

    def keep_columns(self, sources: Ints) -> None:
        """Make column i what column `sources[i]` was. A NEW one reads as 0 in all earlier rows."""
        if np.array_equal(sources, np.arange(self.columns)):
            return
        old = np.pad(_places(self.columns), (0, 1), constant_values=NEW)
        order = np.append(0, np.where(sources == NEW, NEW, sources + 1))
        places = np.append(0, old[np.ix_(order, order)][np.tril_indices(len(order))])
        for number, packed in self.slices.items():
            self.slices[number] = np.pad(packed, ((0, 0), (0, 1))).take(places, 1)
        self.columns = len(sources)

    def sums(self) -> RegressionSums:
        packed = sum(self.slices.values(), np.zeros((self.groups, packed_size(self.columns))))
        places = _places(self.columns)
        target, gram = packed.take(places[0, 1:], 1), packed.take(places[1:, 1:], 1)
        return RegressionSums(packed[:, 0], packed[:, 1], target, gram)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"slices": list(self.slices.items())}

    def restore(self, state: dict[str, Any]) -> None:
        self.groups, self.columns, self.clock = state["groups"], state["columns"], state["clock"]
        if state["window"] == self.window:
            self.slices = dict(state["slices"])
            return
        newest = math.floor(self.clock * WINDOW_SLICES / self.window) if self.window else 0
        for _, packed in state["slices"]:
            self._slice(newest)[:] += packed


def grown(old: int, new: int) -> Ints:
    """Sources that keep the first `new` of `old` places, and add any that are lacking."""
    places = np.arange(new)
    return np.where(places < old, places, NEW)
