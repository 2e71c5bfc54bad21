"""The sums behind each arm's own regression, in bounded memory."""

import math
from typing import Any

import numpy as np

from allocation.base.types import Floats, Ints, Mask
from allocation.posteriors.contextual.basis import Landmarks
from allocation.posteriors.contextual.compiled import add_moments
from allocation.posteriors.contextual.moments import NEW, Moments, grown, packed_size

# Models × columns², which sets both the time of a decision and the size of a published model.
BUDGET = 600_000
MAX_LANDMARKS = 200
# Landmarks are placed afresh when this many contexts have been seen, and then stay.
PLACINGS = (32, 128, 512, 2048)
MAX_EARLY_ROWS = 50_000


class OwnModels:
    """The arms' own regressions. Model i belongs to the arm `owners[i]`.

    Columns are a constant, the encoder's, and then, if `curved`, the kernel features.
    """

    def __init__(self, window: float | None, half_life: float | None, curved: bool) -> None:
        self.curved = curved
        self.moments = Moments(window, half_life)
        self.owners: Ints = np.empty(0, np.int64)
        self.landmarks = Landmarks()
        # Until the last placing, rows are kept, to be measured against the new landmarks.
        self.early: list[list[Any]] | None = [] if curved else None

    @property
    def linear(self) -> int:
        return self.moments.columns - 1 - len(self.landmarks)

    def models_of(self, arms: int) -> Ints:
        """Each arm's model, or NEW; the extra last entry stands for unknown arms."""
        models = np.full(arms + 1, NEW)
        models[self.owners] = np.arange(len(self.owners))
        return models

    def reshape(self, linear: Ints, landmarks: int) -> None:
        """Take the encoder's columns from these places, and keep the first `landmarks`."""
        first = 1 + self.linear
        self.landmarks = self.landmarks.first(landmarks)
        curves = first + np.arange(len(self.landmarks))
        self.moments.keep_columns(np.r_[0, np.where(linear == NEW, NEW, linear + 1), curves])

    def room_for_landmarks(self, linear: int, arms: int) -> int:
        columns = math.isqrt(BUDGET // (self.moments.copies * max(arms, 1)))
        return min(max(columns - 1 - linear, 0), MAX_LANDMARKS)

    def assign(self, shown: Floats, eligible: Mask) -> Ints:
        """Give models to the arms shown most, with an edge to holders. Returns the new models."""
        room = BUDGET // (self.moments.copies * max(self.moments.columns, 32) ** 2)
        claim = np.where(eligible, np.maximum(shown, 0.0) + 1, 0.0)
        claim[self.owners] = 2 * claim[self.owners] + 0.5
        owners = np.flatnonzero(claim)
        if len(owners) > room:
            owners = np.sort(owners[np.argpartition(-claim[owners], room)[:room]])
        sources = self.models_of(len(shown))[owners]
        self._keep(sources, owners)
        return np.flatnonzero(sources == NEW)

    def keep_arms(self, keep: Mask) -> None:
        sources = np.flatnonzero(keep[self.owners])
        self._keep(sources, (keep.cumsum() - 1)[self.owners[sources]])

    def _keep(self, sources: Ints, owners: Ints) -> None:
        moved = np.full(len(self.owners) + 1, NEW)
        moved[sources[sources != NEW]] = np.flatnonzero(sources != NEW)
        for batch in self.early or ():
            batch[0] = moved[batch[0]]
        self.moments.keep_groups(sources)
        self.owners = owners

    def add(self, model: Ints, x: Floats, context: Ints, at: Floats, sums: Floats) -> None:
        """Add rows. Row i belongs to `model[i]`, or to none, and was shown in `x[context[i]]`."""
        full = self._full(x)
        for packed, rows, aged in self.moments.split(at, sums):
            add_moments(packed, model[rows], full, context[rows], aged)
        if self.early is not None and len(x):
            self.early.append([model, x, context, at, sums])

    def _full(self, x: Floats) -> Floats:
        x = np.pad(x, ((0, 0), (0, self.linear - x.shape[1])))
        return np.column_stack([np.ones(len(x)), x, self.landmarks.features(x)])

    def place_landmarks(self, added: int, scale: Floats, count: int) -> None:
        """Place the landmarks afresh, if the contexts just `added` passed one of `PLACINGS`."""
        if not self.early:
            return
        seen = sum(len(batch[1]) for batch in self.early)
        last = seen >= PLACINGS[-1] or sum(len(b[0]) for b in self.early) > MAX_EARLY_ROWS
        if not (last or any(seen - added < placing <= seen for placing in PLACINGS)):
            return
        linear = self.linear
        x = np.vstack([np.pad(b[1], ((0, 0), (0, linear - b[1].shape[1]))) for b in self.early])
        self.reshape(np.arange(linear), 0)
        self.landmarks = Landmarks.among(x[:: seen // PLACINGS[-1] or 1], scale, count)
        self.moments.keep_columns(grown(1 + linear, 1 + linear + len(self.landmarks)))
        # Replay the early rows for the new columns only. The linear ones already hold them.
        straight = packed_size(1 + linear)
        for model, x, context, at, sums in self.early:
            for packed, rows, aged in self.moments.split(at, sums):
                kept = packed[:, :straight].copy()
                add_moments(packed, model[rows], self._full(x), context[rows], aged)
                packed[:, :straight] = kept
        if last:
            self.early = None

    def state(self) -> dict[str, Any]:
        parts = {"moments": self.moments.state(), "landmarks": self.landmarks.state()}
        return parts | {"owners": self.owners, "early": self.early, "curved": self.curved}

    def restore(self, state: dict[str, Any]) -> None:
        self.moments.restore(state["moments"])
        self.owners, self.landmarks = state["owners"], Landmarks(*state["landmarks"])
        if self.curved == state["curved"]:
            self.early = state["early"]
        else:
            self.reshape(np.arange(self.linear), 0)
