"""From arms and contexts to a network's inputs, the same way in training and in serving."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from allocation.base.similarity import unit_vectors
from allocation.base.types import Arm, Floats32
from allocation.features.encoding import Inferred
from allocation.ranking.notes import record_of

# A trained embedding: a row for each key, of zeros if it has none.
Vectors = Callable[[Sequence[str]], Floats32]

MAX_COLUMNS, VALUES_PER_FIELD = 256, 64
# The most shown arms get weights of their own. The others are known by their features alone.
MAX_KEYS, MIN_SHOWN = 20_000, 5
SAMPLE = 20_000


class ScaledEncoder:
    """Encodes records as robustly scaled numbers, with long tails compressed by arcsinh."""

    def __init__(self, names: Any, centre: Floats32, scale: Floats32) -> None:
        self.encoder = Inferred(MAX_COLUMNS, VALUES_PER_FIELD, names)
        self.centre, self.scale = centre, scale

    @classmethod
    def fit(cls, records: Sequence[Mapping[str, Any]]) -> Self:
        encoder = Inferred(MAX_COLUMNS, VALUES_PER_FIELD)
        values = encoder.encode(records[:: len(records) // SAMPLE + 1], grow=True)
        is_flag = ((values == 0) | (values == 1)).all(axis=0)
        centre = np.where(is_flag, 0.0, np.median(values, axis=0))
        low, high = np.quantile(values, (0.16, 0.84), axis=0)
        scale = np.where(high > low, (high - low) / 2, values.std(axis=0))
        scale[is_flag | (scale < 1e-12)] = 1.0
        return cls(encoder.state(), centre.astype(np.float32), scale.astype(np.float32))

    def encode(self, records: Sequence[Mapping[str, Any]]) -> Floats32:
        encoded = np.empty((len(records), len(self.centre)), np.float32)
        for start in range(0, len(records), SAMPLE):
            values = self.encoder.encode(records[start : start + SAMPLE])
            encoded[start : start + SAMPLE] = np.arcsinh((values - self.centre) / self.scale)
        return encoded

    def state(self) -> list[Any]:
        return [self.encoder.state(), self.centre, self.scale]


class Items(NamedTuple):
    """Arms as a network's inputs. `row` is 0 for an arm with no weights of its own."""

    row: NDArray[np.int32]
    columns: Floats32
    vector: Floats32


class Units(NamedTuple):
    """Contexts as a network's inputs. `vector` points towards what the unit last clicked."""

    columns: Floats32
    vector: Floats32


class Inputs:
    def __init__(
        self, keys: list[str], arm: ScaledEncoder, context: ScaledEncoder, dimensions: int
    ) -> None:
        self.keys, self.arm, self.context, self.dimensions = keys, arm, context, dimensions
        self._rows = {key: row for row, key in enumerate(keys, 1)}

    @classmethod
    def fit(
        cls, shown: Sequence[Arm], contexts: Sequence[Mapping[str, Any]], vectors: Vectors | None
    ) -> Self:
        counts = Counter(arm.key for arm in shown).most_common(MAX_KEYS)
        arm = ScaledEncoder.fit([record_of(arm) for arm in shown[:: len(shown) // SAMPLE + 1]])
        keys = [key for key, count in counts if count >= MIN_SHOWN]
        dimensions = vectors([shown[0].key]).shape[1] if vectors else 0
        return cls(keys, arm, ScaledEncoder.fit(contexts), dimensions)

    def items(self, arms: Sequence[Arm], vectors: Vectors | None) -> Items:
        keys = [arm.key for arm in arms]
        rows = np.array([self._rows.get(key, 0) for key in keys], np.int32)
        columns = self.arm.encode([record_of(arm) for arm in arms])
        return Items(rows, columns, self._directions(keys, vectors))

    def units(
        self,
        contexts: Sequence[Mapping[str, Any]],
        recents: Sequence[Sequence[str]],
        vectors: Vectors | None,
    ) -> Units:
        taste = np.zeros((len(contexts), self.dimensions), np.float32)
        if self.dimensions and any(recents):
            rows: dict[str, int] = {}
            clicked = [[rows.setdefault(key, len(rows)) for key in keys] for keys in recents]
            directions = self._directions(list(rows), vectors)
            for unit, own in enumerate(clicked):
                taste[unit] = directions[own].sum(axis=0)
            taste = unit_vectors(taste).astype(np.float32)
        return Units(self.context.encode(contexts), taste)

    def _directions(self, keys: Sequence[str], vectors: Vectors | None) -> Floats32:
        if vectors is None or not (self.dimensions and keys):
            return np.zeros((len(keys), self.dimensions), np.float32)
        return unit_vectors(vectors(keys)).astype(np.float32)

    def state(self) -> list[Any]:
        return [self.keys, self.arm.state(), self.context.state(), self.dimensions]

    @classmethod
    def restored(cls, state: list[Any]) -> Self:
        keys, arm, context, dimensions = state
        return cls(keys, ScaledEncoder(*arm), ScaledEncoder(*context), dimensions)
