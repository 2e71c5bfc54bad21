"""The columns of a regression: a common scale for them, and kernel features for `auto`."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import pdist

from allocation.base.types import Floats, Ints
from allocation.posteriors.contextual.compiled import laplacian_kernel

# The kernel falls to 1/e at this many median distances between contexts.
BANDWIDTH = 0.6


class Ranges:
    """Each column's extremes and running sums. Sums stay raw, so the scale may keep changing."""

    def __init__(self, state: Any = None) -> None:
        self.count: float
        self.table: Floats
        self.count, self.table = state or (0.0, np.zeros((5, 0)))

    def state(self) -> Any:
        return self.count, self.table

    def keep_columns(self, sources: Ints) -> None:
        self.table = np.pad(self.table, ((0, 0), (0, 1))).take(sources, 1)

    def add(self, x: Floats, shown: NDArray[Any]) -> None:
        if not len(x):
            return
        low, high, total, total_sq, used = self.table
        if self.count <= 0:
            low[:], high[:] = x[0], x[0]
        np.minimum(low, x.min(axis=0), out=low)
        np.maximum(high, x.max(axis=0), out=high)
        total += shown @ x
        total_sq += shown @ (x * x)
        used += shown @ (x != 0)
        self.count += float(shown.sum())

    def frame(self, scaled: list[int]) -> tuple[Floats, float]:
        """Rows of lowest, highest, mean and scale; and the columns' total variance at that scale.

        A column's scale is that of the rows that use it, so that rare is not taken for strong.
        """
        low, high, total, total_sq, used = self.table
        count = max(self.count, 1.0)
        mean = (total / count).clip(low, high)
        variance = np.maximum(total_sq / count - mean**2, 0.0)
        in_use = np.maximum(variance * count / used.clip(1), 1e-4 * (high - low) ** 2)
        plain = (low >= 0) & (high <= 1) & (np.abs(total - used) <= 1e-9 * count)
        plain |= (in_use < 1e-60) | (low == high)
        plain[scaled] = True
        scale = np.where(plain, 1.0, np.sqrt(in_use))
        return np.array([low, high, mean, scale]), max(float((variance / scale**2).sum()), 0.5)


class Landmarks:
    """Nyström features of a Laplacian kernel. The first k depend only on the first k points."""

    def __init__(self, points: Floats | None = None, weight: Floats | None = None) -> None:
        self.points = np.zeros((0, 0)) if points is None else np.ascontiguousarray(points)
        self.weight = np.zeros(0) if weight is None else weight

    @classmethod
    def among(cls, x: Floats, scale: Floats, count: int) -> "Landmarks":
        """The centres of clusters of these contexts, largest first."""
        distinct = np.random.default_rng(0).permutation(np.unique(x, axis=0)) / scale
        if len(distinct) < 3 or not count:
            return cls()
        centres = distinct[:count]
        for _ in range(3):
            nearest = vq(distinct, centres, check_finite=False)[0]
            members = np.bincount(nearest)
            totals = np.array([np.bincount(nearest, column) for column in distinct.T]).T
            order = np.argsort(-members, kind="stable")[: np.count_nonzero(members)]
            centres = totals[order] / members[order, None]
        reach = BANDWIDTH * np.median(pdist(distinct[:200], "cityblock"))
        return cls((centres * scale).T, 1 / (scale * max(reach, 1e-9)))

    def __len__(self) -> int:
        return int(self.points.shape[1])

    def first(self, count: int) -> "Landmarks":
        return self if count >= len(self) else Landmarks(self.points[:, :count], self.weight)

    def state(self) -> Any:
        return self.points, self.weight

    @cached_property
    def _whitening(self) -> Floats:
        identity = np.eye(len(self))
        between = laplacian_kernel(self.points.T.copy(), self.points, self.weight) + 1e-6 * identity
        inverse: Floats = solve_triangular(cholesky(between), identity)
        return inverse

    def features(self, x: Floats) -> Floats:
        if not len(self):
            return np.empty((len(x), 0))
        return laplacian_kernel(x, self.points, self.weight) @ self._whitening
