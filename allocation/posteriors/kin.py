"""The prior of an arm with little feedback, from the arms most like it that have some."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from allocation.base.similarity import unit_vectors
from allocation.base.types import Floats, Ints
from allocation.posteriors.beliefs import Beliefs

# A row for each key, of zeros where there is no vector.
VectorsOf = Callable[[Sequence[str]], NDArray[np.float32]]

MAX_ANCHORS, NEIGHBOURS, MAX_REMEMBERED = 256, 5, 50_000
# With this many times the prior's weight in feedback, an arm's prior no longer matters.
SETTLED = 10


class Kin:
    """Anchors are the arms with the most feedback."""

    def __init__(self, beliefs: Beliefs, keys: Sequence[str], vectors_of: VectorsOf) -> None:
        self.beliefs, self.vectors_of = beliefs, vectors_of
        evidence = beliefs.evidence[: beliefs.arms]
        rows = np.argsort(-evidence, kind="stable")[:MAX_ANCHORS]
        rows = rows[evidence[rows] > 0]
        self.columns = {keys[row]: column for column, row in enumerate(rows.tolist())}
        self.anchors = self._directions(list(self.columns)).T.copy()
        trust = evidence[rows] / (evidence[rows] + beliefs.strength)
        self.votes = np.column_stack([trust, trust * beliefs.mean[rows]]).astype(np.float32)
        self.rates: dict[str, float] = {}

    def shift(self, keys: Sequence[str], places: Ints, rows: Ints) -> Floats:
        """How far the neighbours move the location of the arms `keys[places]`, at these rows."""
        beliefs, shift = self.beliefs, np.zeros(len(rows))
        cold = (beliefs.evidence[rows] < SETTLED * beliefs.strength).nonzero()[0]
        if len(cold) and len(self.votes):
            rate, rows = self._rates([keys[place] for place in places[cold].tolist()]), rows[cold]
            mean = beliefs.credit[rows] + beliefs.strength * rate
            mean /= beliefs.evidence[rows] + beliefs.strength
            location = np.arcsin(np.sqrt(mean.clip(0, 1))) if beliefs.binary else mean
            shift[cold] = np.nan_to_num(location - beliefs.location[rows])
        return shift

    def _rates(self, keys: list[str]) -> Floats:
        """Each one's neighbours' rate, or NaN if it has none."""
        if len(self.rates) > MAX_REMEMBERED:
            self.rates.clear()
        if lacking := [key for key in keys if key not in self.rates]:
            likeness = self._directions(lacking) @ self.anchors
            # An anchor is not its own neighbour, or its feedback would count twice.
            for number, key in enumerate(lacking):
                if (own := self.columns.get(key)) is not None:
                    likeness[number, own] = 0
            count = min(NEIGHBOURS, len(self.votes))
            least = np.partition(likeness, -count, axis=1)[:, -count, None].clip(0)
            likeness *= likeness >= least
            weight, total = (np.square(likeness, out=likeness) @ self.votes).T
            rates = np.divide(total, weight, out=np.full(len(lacking), np.nan), where=weight > 1e-3)
            self.rates.update(zip(lacking, rates.tolist(), strict=True))
        return np.array([self.rates[key] for key in keys])

    def _directions(self, keys: list[str]) -> NDArray[np.float32]:
        return unit_vectors(self.vectors_of(keys)).astype(np.float32)
