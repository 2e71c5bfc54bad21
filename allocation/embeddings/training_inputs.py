"""What every method is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from allocation.base.types import Floats, Floats32, Ints
from allocation.embeddings.corpus import Corpus
from allocation.embeddings.settings import Settings
from allocation.embeddings.tokens import SideInformation
from allocation.neighbours.folders import Arrays
from allocation.neighbours.index import Progress


@dataclass(frozen=True)
class TrainingInputs:
    """A method's inputs. To resume, `state` is the last version's and `earlier` its items' rows."""

    corpus: Corpus
    side: SideInformation
    settings: Settings
    rng: np.random.Generator
    progress: Progress
    counts: Floats
    """Each item's clicks, with those that earlier versions saw."""
    state: Arrays
    earlier: Ints

    def noise(self, rows: int, scale: float) -> Floats32:
        shape = rows, self.settings.dimensions
        return self.rng.standard_normal(shape, np.float32) * np.float32(scale)

    def resume(self, name: str, fresh: NDArray[Any]) -> NDArray[Any]:
        """Overwrite a table that has a row per item with what the last version learned."""
        if name in self.state:
            known = self.earlier >= 0
            fresh[known] = self.state[name][self.earlier[known]]
        return fresh

    def resume_tokens(self, name: str, fresh: NDArray[Any]) -> NDArray[Any]:
        """Like `resume`, for a table with a row per token. The earlier tokens come first."""
        if name in self.state:
            fresh[: len(self.state[name])] = self.state[name]
        return fresh

    def epochs(self, size: int, budget: float, least: int, most: int) -> int:
        """How many passes to make: as set, or enough over `size` examples for about `budget`."""
        return self.settings.epochs or int(np.clip(budget // max(size, 1), least, most))


@dataclass(frozen=True)
class LearnedTables:
    """What a method learned, with a row per item. An item whose vector is zeros is left out.

    `targets @ query` is the log of how much likelier an item is to come next than its clicks say.
    `token_vectors` average to the vector of an item that has no clicks. `state` is for resuming,
    and a name there that starts with "item_" has a row per item.
    """

    vectors: Floats32
    queries: Floats32 | None = None
    targets: Floats32 | None = None
    token_vectors: Floats32 | None = None
    state: Arrays = field(default_factory=dict)
