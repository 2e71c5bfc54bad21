"""A sparse table of sums per (second, position, arm)."""

from typing import NamedTuple

import numpy as np

from allocation.base.types import Floats, Ints, Mask

_ARM_BITS, _POSITION_BITS = 24, 6


class Cells(NamedTuple):
    """A column of `sums` for each cell. `key` is sorted, so cells run from oldest to newest."""

    key: Ints
    sums: Floats

    @classmethod
    def empty(cls, width: int) -> "Cells":
        return cls(np.empty(0, np.int64), np.empty((width, 0)))

    @classmethod
    def of(cls, time: Ints, position: Ints | int, arm: Ints, sums: Floats) -> "Cells":
        """Add up the rows that share a cell."""
        key, cell = np.unique(
            (((time << _POSITION_BITS) | position) << _ARM_BITS) | arm, return_inverse=True
        )
        return cls(key, totals(cell, sums, len(key)))

    @property
    def size(self) -> int:
        return len(self.key)

    @property
    def time(self) -> Ints:
        return self.key >> (_ARM_BITS + _POSITION_BITS)

    @property
    def position(self) -> Ints:
        return (self.key >> _ARM_BITS) & ((1 << _POSITION_BITS) - 1)

    @property
    def arm(self) -> Ints:
        return self.key & ((1 << _ARM_BITS) - 1)

    def only(self, keep: Mask) -> "Cells":
        return self if keep.all() else Cells(self.key[keep], self.sums.compress(keep, axis=1))

    def times(self, factor: float) -> "Cells":
        return Cells(self.key, self.sums * factor)

    def plus(self, time: Ints, position: Ints | int, arm: Ints, sums: Floats) -> "Cells":
        return Cells.of(
            np.concatenate([self.time, time]),
            np.concatenate([self.position, np.broadcast_to(position, arm.shape)]),
            np.concatenate([self.arm, arm]),
            np.concatenate([self.sums, sums], axis=1),
        )

    def renumbered(self, numbers: Ints) -> "Cells":
        """A copy in which arm i is `numbers[i]`, or is left out if that is negative."""
        kept = self.only(numbers[self.arm] >= 0)
        return Cells.of(kept.time, kept.position, numbers[kept.arm], kept.sums)

    def per_arm(self, arms: int) -> Floats:
        return totals(self.arm, self.sums, arms)


def totals(group: Ints, sums: Floats, groups: int) -> Floats:
    """Add the columns of `sums` by group."""
    return np.array([np.bincount(group, row, groups) for row in sums], np.float64)
