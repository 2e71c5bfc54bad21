"""The ranker's network. The forward pass takes `xp`: NumPy to serve, and `jax.numpy` to train.

The lower layers embed an arm and a unit, and are shared. The upper layers are one tower for each
label, over both embeddings and their product.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from msgspec import Raw

from allocation.base import storage
from allocation.base.types import Arm, Floats, Floats32, PolicyError
from allocation.ranking.arm_cache import ArmCache
from allocation.ranking.inputs import Inputs, Items, Units, Vectors
from allocation.ranking.objectives import TOWERS, Array, log_expected

FORMAT = 1
WIDTH, HIDDEN, POSITIONS = 16, 32, 32
LOWER = ("key", "arm", "arm_vector", "context", "unit_vector")

Weights = dict[str, Array]


def initial(objective: str, inputs: Inputs, bias: Floats, seed: int) -> Weights:
    rng, towers, joined = np.random.default_rng(seed), TOWERS[objective], 3 * WIDTH + 2
    weights = {
        "key": np.zeros((len(inputs.keys) + 1, WIDTH)),
        "arm": rng.normal(0, 0.1, (len(inputs.arm.centre), WIDTH)),
        "arm_vector": rng.normal(0, 0.1, (inputs.dimensions, WIDTH)),
        "context": rng.normal(0, 0.1, (len(inputs.context.centre), WIDTH)),
        "unit_vector": rng.normal(0, 0.1, (inputs.dimensions, WIDTH)),
        "hidden": rng.normal(0, joined**-0.5, (joined, towers * HIDDEN)),
        "hidden_bias": np.zeros(towers * HIDDEN),
        "out": rng.normal(0, 0.05, (towers, HIDDEN)),
        "direct": rng.normal(0, 0.05, (joined, towers)),
        "position": np.zeros(POSITIONS),
        "bias": bias,
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}


def embed_items(xp: Any, w: Weights, items: Items) -> Array:
    """Each arm's embedding, followed by its trained vector."""
    own = w["key"][items.row] + items.columns @ w["arm"] + items.vector @ w["arm_vector"]
    return xp.concatenate([own, items.vector], axis=1)


def logits(xp: Any, w: Weights, items: Array, units: Units, score: Array, slot: Array) -> Array:
    """A row for each embedded item. `units` has as many rows, or one for them all."""
    item, vector = items[:, :WIDTH], items[:, WIDTH:]
    unit = xp.broadcast_to(
        units.columns @ w["context"] + units.vector @ w["unit_vector"], item.shape
    )
    likeness = (vector * units.vector).sum(axis=1, keepdims=True)
    joined = xp.concatenate([item, unit, item * unit, likeness, score[:, None]], axis=1)
    hidden = xp.maximum(joined @ w["hidden"] + w["hidden_bias"], 0)
    towers = (hidden.reshape(-1, *w["out"].shape) * w["out"]).sum(axis=2)
    # A slot changes what is seen, and not what follows a click. Serving asks about the top one.
    seen = w["position"][slot][:, None] * (xp.arange(towers.shape[1]) == 0)
    return towers + joined @ w["direct"] + w["bias"] + seen


@dataclass(eq=False)
class Network:
    """One trained version. `vectors` is the embedding that it was trained on, if any."""

    objective: str
    inputs: Inputs
    weights: Weights
    vectors: Vectors | None = None
    version: int | None = None

    def __post_init__(self) -> None:
        self._embedded = ArmCache(self._embed_afresh)

    def read_from(self, vectors: Vectors | None) -> None:
        if vectors != self.vectors:
            self.vectors = vectors
            self._embedded.clear()

    def embed(self, arms: Sequence[Arm]) -> Floats32:
        rows = np.array(self._embedded.of(arms), np.float32)
        return rows.reshape(len(arms), WIDTH + self.inputs.dimensions)

    def _embed_afresh(self, arms: list[Arm]) -> list[Floats32]:
        # Copied, or one row in memory would hold on to its whole batch.
        items = self.inputs.items(arms, self.vectors)
        return [row.copy() for row in embed_items(np, self.weights, items)]

    def rank(
        self, items: Floats32, score: Floats, context: Mapping[str, Any], recent: Sequence[str]
    ) -> Floats:
        """The logarithm of each embedded item's expected reward in the top slot."""
        unit, top = self.inputs.units([context], [recent], self.vectors), np.zeros(1, int)
        found = logits(np, self.weights, items, unit, score.astype(np.float32), top)
        ranked: Floats = np.nan_to_num(log_expected(np, self.objective, found.astype(np.float64)))
        return ranked

    def state(self) -> dict[str, Any]:
        parts = {"objective": self.objective, "weights": self.weights, "version": self.version}
        return {"format": FORMAT, "inputs": self.inputs.state(), **parts}

    def dumps(self) -> bytes:
        return storage.encode(storage.StoredModel({}, Raw(storage.pack_arms([])), self.state()))

    @classmethod
    def loads(cls, data: bytes | memoryview) -> Self:
        return cls.restored(storage.decode(data).state)

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        if state["format"] != FORMAT:
            message = f"This release reads rankers of format {FORMAT}, not {state['format']}."
            raise PolicyError("model", message)
        inputs = Inputs.restored(state["inputs"])
        return cls(state["objective"], inputs, state["weights"], None, state["version"])
