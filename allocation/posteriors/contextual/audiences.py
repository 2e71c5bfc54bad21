"""What a model prefers for whom, read off its choices for recent contexts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from allocation.base.types import Floats, Mask

MAX_AUDIENCES, ARMS_SHOWN, MIN_CONTEXTS = 12, 3, 5


def audiences(
    labels: Sequence[str], x: Floats, keys: Sequence[str], mean: Floats, weight: Floats
) -> list[dict[str, Any]]:
    """The groups of contexts whose arms differ most from the rest's. Arrays go by context."""
    usual, found = weight.mean(axis=0), []
    for label, members in _groups(labels, x):
        if MIN_CONTEXTS <= members.sum() < len(x):
            rate, chosen = mean[members].mean(axis=0), weight[members].mean(axis=0)
            arms = [
                {"key": keys[place], "mean": float(rate[place]), "weight": float(chosen[place])}
                for place in np.lexsort((-rate, -chosen.round(6)))[:ARMS_SHOWN]
            ]
            audience = {"label": label, "share": float(members.mean()), "arms": arms}
            found.append((np.abs(chosen - usual).sum() * members.mean() ** 0.5, audience))
    found.sort(key=lambda pair: -pair[0])
    return [audience for _, audience in found[:MAX_AUDIENCES]]


def _groups(labels: Sequence[str], x: Floats) -> Iterator[tuple[str, Mask]]:
    for label, column in zip(labels, x.T, strict=True):
        if np.isin(column, (0, 1)).all():
            yield label, column == 1
        else:
            middle = np.median(column)
            yield f"{label} > {middle:.4g}", column > middle
            yield f"{label} ≤ {middle:.4g}", column <= middle
