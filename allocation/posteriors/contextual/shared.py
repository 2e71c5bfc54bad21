"""One regression for all arms, over the products of arm features and context features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from allocation.base.types import Arm, Floats, Ints
from allocation.features.encoding import Encoder
from allocation.posteriors.contextual.basis import Ranges
from allocation.posteriors.contextual.compiled import add_moments, standardise
from allocation.posteriors.contextual.moments import Moments, grown, packed_size
from allocation.posteriors.contextual.ridge import inverse_root, standard

# Past this many products, the last context columns are left to the arms' own models.
MAX_PRODUCTS = 768
ARMS_AT_ONCE = 1024
# A slope common to all arms is easily mistaken, as the policy picks who sees which.
COMMON_CAUTION = 100.0


class SharedModel:
    """Predicts an arm's coefficients from its features, by the matrix `weights`."""

    def __init__(self, encoder: Encoder, window: float | None, half_life: float | None) -> None:
        self.encoder = encoder
        self.moments = Moments(window, half_life)
        self.ranges = Ranges()
        self.weights = np.zeros((1, 1))

    def describe(self, arms: Sequence[Arm], grow: bool = False) -> Floats:
        """The arms' columns, after a constant."""
        records = [_record(arm) for arm in arms]
        return np.insert(self.encoder.encode(records, grow), 0, 1.0, axis=1)

    def coefficients(self, z: Floats) -> Floats:
        """Each arm's coefficients, constant first. Features beyond any seen count as extremes."""
        known = self.ranges.table.shape[1]
        frame = np.array([*self.ranges.table[:2], np.zeros(known), np.ones(known)])
        return standardise(z[:, 1 : known + 1].copy(), frame, 0, False) @ self.weights

    def add(self, z: Floats, arm: Ints, x: Floats, context: Ints, at: Floats, sums: Floats) -> None:
        """Add rows. Row i showed the arm `z[arm[i]]` in the context `x[context[i]]`."""
        moments, size = self.moments, z.shape[1]
        columns = max(min(x.shape[1], MAX_PRODUCTS // size), 1)
        moments.keep_columns(grown(moments.columns, columns))
        moments.keep_groups(grown(moments.groups, size * (size + 1) // 2))
        self.ranges.keep_columns(grown(self.ranges.table.shape[1], size - 1))
        self.ranges.add(z[:, 1:], np.bincount(arm, sums[0], len(z)))
        x, (first, second) = np.ascontiguousarray(x[:, :columns]), np.tril_indices(size)
        for packed, rows, aged in moments.split(at, sums):
            for start in range(0, len(z), ARMS_AT_ONCE):
                some, group = z[start : start + ARMS_AT_ONCE], arm[rows] - start
                per_arm = np.zeros((len(some), packed_size(columns)))
                add_moments(per_arm, np.where(group < len(some), group, -1), x, context[rows], aged)
                used = np.flatnonzero((np.abs(some).T @ np.abs(some))[first, second])
                packed[used] += (some[:, first[used]] * some[:, second[used]]).T @ per_arm

    def fit(
        self, frame: Floats, variance: float, level: float, ridge: float, exposure: float
    ) -> None:
        """Solve the ridge regression on standardised columns, and give `weights` for raw ones.

        `frame` and `variance` are the context's, and `ridge` that of a whole kind of effect.
        `exposure` is what an impression has counted for on average, given when and where it was.
        """
        size, columns = self.ranges.table.shape[1] + 1, self.moments.columns
        own_frame, own_variance = self.ranges.frame(self.encoder.scaled)
        mean, scale = np.append(0, frame[2, : columns - 1]), np.append(1, frame[3, : columns - 1])
        sums = self.moments.sums()
        target, gram = standard(sums, mean, scale)
        if gram[0, 0, 0] > 1e-9:
            gram *= min(max(exposure * sums.shown[0] / gram[0, 0, 0], 0.0), 100.0)
        # The sums are kept for each pair of arm columns. Unfold them into one Gram matrix.
        pair = np.zeros((size, size), np.int64)
        pair[np.tril_indices(size)] = np.arange(len(gram))
        pair = np.maximum(pair, pair.T)
        to_own = _standardising(own_frame[2], own_frame[3])
        gram = np.tensordot(to_own, np.tensordot(to_own, gram[pair], 1), (1, 1))
        gram = gram.transpose(1, 2, 0, 3).reshape(size * columns, -1)
        target = (to_own @ target[pair[0]]).ravel() - level * gram[0]
        spread = [
            np.append(1, np.full(n - 1, v)) for n, v in ((size, own_variance), (columns, variance))
        ]
        strength = ridge * np.kron(*spread)
        strength[1:columns] *= COMMON_CAUTION
        root = inverse_root(gram, strength)
        solved = (root @ target @ root).reshape(size, columns)
        solved[0, 0] += level
        self.weights = to_own.T @ solved @ _standardising(mean[1:], scale[1:])

    def state(self) -> dict[str, Any]:
        return {
            "moments": self.moments.state(),
            "ranges": self.ranges.state(),
            "weights": self.weights,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.moments.restore(state["moments"])
        self.ranges, self.weights = Ranges(state["ranges"]), state["weights"]


def _standardising(mean: Floats, scale: Floats) -> Floats:
    """The matrix that takes (1, x) to (1, (x − mean) / scale)."""
    matrix = np.diag(np.append(1, 1 / scale))
    matrix[1:, 0] = -mean / scale
    return matrix


def _record(arm: Arm) -> dict[str, Any]:
    features = {"features": arm.features} if isinstance(arm.features, list) else arm.features
    return {"categories": list(arm.categories), **(features or {})}
