"""One request's candidates as named columns, for a linear ranker."""

from typing import NamedTuple

import numpy as np

from allocation.base.types import Arm, Floats, Ints
from allocation.features.encoding import Inferred
from allocation.ranking.arm_cache import ArmCache
from allocation.ranking.notes import record_of
from allocation.selection.arms import Pool

ORDER, SCORE = "(order)", "(score)"
MAX_COLUMNS = 256


class CandidateColumns(NamedTuple):
    """The inputs that differ between the candidates at `places`, and each one's deviation."""

    places: Ints
    names: list[str]
    values: Floats
    spread: Floats


def _flattened(arm: Arm) -> tuple[tuple[str, ...], Floats]:
    encoder = Inferred(MAX_COLUMNS, MAX_COLUMNS)
    values = encoder.raw(encoder.encode([record_of(arm) or {"key": arm.key}], grow=True))
    return tuple(encoder.names), values[0]


# For the whole process, since a policy is loaded afresh whenever it has learnt.
_flat = ArmCache(lambda arms: [_flattened(arm) for arm in arms])


def columns_of(pool: Pool, places: Ints, *, ordered: bool) -> CandidateColumns:
    """The candidates' inputs, with numbers standardised so that their units do not matter."""
    if not len(places):
        return CandidateColumns(places, [], np.zeros((0, 0)), np.zeros(0))
    layouts, numbers = zip(*_flat.of([pool.arm(place) for place in places.tolist()]), strict=True)
    index: dict[str, int] = {}
    targets = {
        layout: np.array([index.setdefault(name, len(index)) for name in layout], np.int64)
        for layout in dict.fromkeys(layouts)
    }
    names = list(index)[:MAX_COLUMNS]
    # Names beyond the limit land in the column that the scores then fill.
    values = np.zeros((len(places), len(names) + 2))
    rows = np.repeat(np.arange(len(places)), [len(layout) for layout in layouts])
    columns = np.concatenate([targets[layout] for layout in layouts]).clip(max=len(names))
    values[rows, columns] = np.concatenate(numbers)
    values[:, -2] = 0.0 if pool.standard_scores is None else pool.standard_scores[places]
    values[:, -1] = -np.log(np.arange(len(places)) + 2.0) if ordered else 0.0
    varies = np.ptp(values, axis=0) > 1e-12
    names = [name for name, kept in zip([*names, SCORE, ORDER], varies, strict=True) if kept]
    values = values[:, varies]
    spread = values.std(axis=0)
    scale = np.where(((values == 0) | (values == 1)).all(axis=0), 1.0, spread)
    return CandidateColumns(places, names, (values - values.mean(axis=0)) / scale, spread / scale)
