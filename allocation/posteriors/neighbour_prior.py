"""A prior for an arm with little feedback, from its nearest well-known arms."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from allocation.base.similarity import unit_vectors
from allocation.base.types import Floats, Ints
from allocation.posteriors.rates import Posteriors

# A row for each key, of zeros where there is no vector.
VectorsOf = Callable[[Sequence[str]], NDArray[np.float32]]

MAX_ANCHORS, NEIGHBOURS, MAX_REMEMBERED = 256, 5, 50_000
# With this many times the prior's weight in feedback, an arm's prior no longer matters.
SETTLED = 10


class NeighbourPrior:
    """Predicts an arm's rate from the nearest anchors, which are the arms with the most feedback.

    Each anchor's rate is weighted by its squared cosine, and by how well that rate is known.
    """

    def __init__(self, posteriors: Posteriors, keys: Sequence[str], vectors_of: VectorsOf) -> None:
        self.posteriors, self.vectors_of = posteriors, vectors_of
        evidence = posteriors.evidence[: posteriors.arms]
        rows = np.argsort(-evidence, kind="stable")[:MAX_ANCHORS]
        rows = rows[evidence[rows] > 0]
        self.columns = {keys[row]: column for column, row in enumerate(rows.tolist())}
        self.anchors = self._directions(list(self.columns)).T.copy()
        trust = evidence[rows] / (evidence[rows] + posteriors.strength)
        self.votes = np.column_stack([trust, trust * posteriors.mean[rows]]).astype(np.float32)
        self.rates: dict[str, float] = {}

    def shift(self, keys: Sequence[str], places: Ints, rows: Ints) -> Floats:
        """How far the neighbours move the location of the arms `keys[places]`, at these rows."""
        posteriors, shift = self.posteriors, np.zeros(len(rows))
        cold = (posteriors.evidence[rows] < SETTLED * posteriors.strength).nonzero()[0]
        if len(cold) and len(self.votes):
            rate, rows = self._rates([keys[place] for place in places[cold].tolist()]), rows[cold]
            mean = posteriors.credit[rows] + posteriors.strength * rate
            mean /= posteriors.evidence[rows] + posteriors.strength
            location = np.arcsin(np.sqrt(mean.clip(0, 1))) if posteriors.binary else mean
            shift[cold] = np.nan_to_num(location - posteriors.location[rows])
        return shift

    def _rates(self, keys: list[str]) -> Floats:
        """The rate that each key's neighbours predict, or NaN if it has none."""
        if len(self.rates) > MAX_REMEMBERED:
            self.rates.clear()
        if lacking := [key for key in keys if key not in self.rates]:
            cosine = self._directions(lacking) @ self.anchors
            # An anchor is not its own neighbour, or its feedback would count twice.
            for number, key in enumerate(lacking):
                if (own := self.columns.get(key)) is not None:
                    cosine[number, own] = 0
            count = min(NEIGHBOURS, len(self.votes))
            least = np.partition(cosine, -count, axis=1)[:, -count, None].clip(0)
            cosine *= cosine >= least
            weight, total = (np.square(cosine, out=cosine) @ self.votes).T
            rates = np.divide(total, weight, out=np.full(len(lacking), np.nan), where=weight > 1e-3)
            self.rates.update(zip(lacking, rates.tolist(), strict=True))
        return np.array([self.rates[key] for key in keys])

    def _directions(self, keys: list[str]) -> NDArray[np.float32]:
        return unit_vectors(self.vectors_of(keys)).astype(np.float32)
