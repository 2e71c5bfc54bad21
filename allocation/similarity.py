"""How alike arms are: the cosine of their vectors, else the Jaccard index of their categories."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from allocation.types import Arm, Floats


def unit_vectors(vectors: ArrayLike) -> Floats:
    matrix = np.asarray(vectors, np.float64)
    length = np.linalg.norm(matrix, axis=-1, keepdims=True)
    unit: Floats = matrix / np.where(length > 0, length, 1.0)
    return unit


def jaccard(first: Collection[str], second: Collection[str]) -> float:
    """An item with no category is like no other."""
    shared = len(set(first).intersection(second))
    return shared / len({*first, *second}) if shared else 0.0


class Likeness:
    """Compares a fixed list of arms with one arm at a time."""

    def __init__(self, arms: Sequence[Arm]) -> None:
        sizes = {len(arm.features) if isinstance(arm.features, list) else 0 for arm in arms}
        self.size = sizes.pop() if len(sizes) == 1 else 0
        self.vectors = unit_vectors([arm.features for arm in arms] if self.size else [[]])  # type: ignore[arg-type]
        self.kinds: dict[tuple[str, ...], int] = {}
        kinds = [self.kinds.setdefault(tuple(arm.categories), len(self.kinds)) for arm in arms]
        self.kind = np.array(kinds)

    def to(self, arm: Arm) -> Floats:
        if self.size and isinstance(arm.features, list) and len(arm.features) == self.size:
            cosine: Floats = np.nan_to_num(self.vectors @ unit_vectors(arm.features)).clip(0, 1)
            return cosine
        shared: Floats = np.array([jaccard(kind, arm.categories) for kind in self.kinds])
        return shared.take(self.kind)
