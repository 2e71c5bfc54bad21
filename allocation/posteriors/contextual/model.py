"""Everything that a contextual policy has learnt about contexts."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from allocation.base.types import Floats, Ints, Mask
from allocation.features.encoding import Declared, Encoder, Inferred
from allocation.features.schema import MAX_COLUMNS, AnyFeature, ItemCtr, Schema
from allocation.posteriors.contextual.basis import Ranges
from allocation.posteriors.contextual.moments import NEW, grown
from allocation.posteriors.contextual.own import OwnModels
from allocation.posteriors.contextual.shared import SharedModel
from allocation.posteriors.contextual.trend import Trend
from allocation.posteriors.rates import overall
from allocation.posteriors.tally import ArmTotals
from allocation.selection.arms import RETIRED, ArmTable

RECENT_CONTEXTS = 256
# The shared model's prior, in clicks: each kind of effect may move the rate by about half.
SHARED_PRIOR_CLICKS = 4.0


class ContextBatch(NamedTuple):
    """Encoded feedback. Row i showed `arm[i]` in `x[context[i]]`; see `add_moments` for `sums`."""

    arm: Ints
    x: Floats
    context: Ints
    at: Floats
    sums: Floats


class ContextualModel:
    def __init__(self, settings: dict[str, Any], curved: bool) -> None:
        self.settings = settings
        self.schema = schema = msgspec.convert(settings["features"] or {}, Schema)
        forgetting = settings["window_seconds"], settings["half_life_seconds"]
        self.encoder = _context_encoder(schema.context)
        self.ranges = Ranges()
        self.own = OwnModels(*forgetting, curved)
        sharing = settings.get("shared", True)
        self.shared = SharedModel(_arm_encoder(schema.arm), *forgetting) if sharing else None
        trends = [feature for feature in schema.arm or () if isinstance(feature, ItemCtr)]
        self.trend = Trend(trends[0].half_life_seconds) if trends else None
        self.recent = np.zeros((0, 0))
        self.blank_seen = False
        # The learnt variances of the prior and of the residuals, as multiples of the first guesses.
        self.spreads, self.noise = np.ones(3), 1.0
        self._keep_columns(grown(0, len(self.encoder.names)))

    def _keep_columns(self, sources: Ints) -> None:
        self.ranges.keep_columns(sources)
        self.recent = np.pad(self.recent, ((0, 0), (0, 1))).take(sources, 1)
        self.own.reshape(sources, len(self.own.landmarks))

    def fit_arms(self, table: ArmTable, shown: Floats, earlier: ArmTotals) -> None:
        """Share out the memory among the arms as they now stand."""
        own, eligible = self.own, table.status != RETIRED
        if (expiry := table.attributes.expires_at) is not None:
            eligible &= ~(expiry <= own.moments.clock)
        own.reshape(np.arange(own.linear), own.room_for_landmarks(own.linear, int(eligible.sum())))
        models = own.assign(shown, eligible)
        rows = own.owners[models]
        # An arm's past, from before it had a model, counts as having been in the mean context.
        sums = np.array([earlier.shown, earlier.reward, earlier.reward_sq, earlier.exposure])
        if (past := sums[0, rows] > 0).any():
            mean = self.ranges.frame([])[0][2:3]
            at, context = np.full(past.sum(), own.moments.clock), np.zeros(past.sum(), np.int64)
            own.add(models[past], mean, context, at, sums.take(rows[past], 1))

    def keep_arms(self, keep: Mask) -> None:
        self.own.keep_arms(keep)
        if self.trend:
            self.trend.sums = self.trend.sums[:, keep]

    def add(
        self,
        batch: ContextBatch,
        table: ArmTable,
        earlier: ArmTotals,
        summary: ArmTotals,
        now: float,
    ) -> None:
        """Learn a batch. `earlier` and `summary` are the tally's, before and after it."""
        own, x = self.own, batch.x
        if x.shape[1] > own.linear:
            self._keep_columns(grown(own.linear, x.shape[1]))
        shown = np.bincount(batch.context, batch.sums[0], len(x))
        self.ranges.add(x, shown)
        self.recent = np.vstack([self.recent, x[shown > 0][-RECENT_CONTEXTS:]])[-RECENT_CONTEXTS:]
        self.blank_seen |= bool(x.shape[1] and not x.any(axis=1).all())
        frame, variance = self.ranges.frame(self.encoder.scaled)

        own.moments.advance(now)
        self.fit_arms(table, summary.shown, earlier)
        own.add(own.models_of(len(table))[batch.arm], *batch[1:])
        live = int(np.count_nonzero(table.status != RETIRED))
        own.place_landmarks(len(x), frame[3], own.room_for_landmarks(own.linear, live))
        if shared := self.shared:
            shared.moments.advance(now)
            rows, arm = np.unique(batch.arm, return_inverse=True)
            z = shared.describe([table.arms[row] for row in rows.tolist()], grow=True)
            shared.add(z, arm, np.insert(x, 0, 1.0, axis=1), *batch[2:])
            whole = overall(summary)
            exposure = summary.exposure.sum() / max(summary.shown.sum(), 1e-9)
            shared.fit(frame, variance, whole.mean, SHARED_PRIOR_CLICKS * whole.unit, exposure)

    def state(self) -> dict[str, Any]:
        return {
            "features": self.settings["features"],
            "encoder": self.encoder.state(),
            "ranges": self.ranges.state(),
            "own": self.own.state(),
            "shared": self.shared and self.shared.state(),
            "arm_encoder": self.shared and self.shared.encoder.state(),
            "trend": self.trend and [self.trend.clock, self.trend.sums],
            "learnt": [self.recent, self.blank_seen, self.spreads, self.noise],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Load a `state`. Under another schema, columns that mean the same keep their sums."""
        schema = msgspec.convert(state["features"] or {}, Schema)
        self.ranges = Ranges(state["ranges"])
        self.own.restore(state["own"])
        self.recent, self.blank_seen, self.spreads, self.noise = state["learnt"]
        if self.trend and state["trend"]:
            self.trend.clock, self.trend.sums = state["trend"]
        encoder = _context_encoder(schema.context, state["encoder"])
        if schema.context == self.schema.context:
            self.encoder = encoder
        else:
            old = {name: column for column, name in enumerate(encoder.identities())}
            self.own.reshape(np.arange(self.own.linear), 0)
            self.own.early = [] if self.own.curved else None
            sources = [old.get(name, NEW) for name in self.encoder.identities()]
            self._keep_columns(np.array(sources, np.int64))
        if self.shared and state["shared"] and schema == self.schema:
            self.shared.encoder = _arm_encoder(schema.arm, state["arm_encoder"])
            self.shared.restore(state["shared"])


def _context_encoder(features: list[AnyFeature] | None, state: Any = None) -> Encoder:
    return Inferred(MAX_COLUMNS, 24, state) if features is None else Declared(features)


def _arm_encoder(features: list[AnyFeature] | None, state: Any = None) -> Encoder:
    return Inferred(64, 48, state) if features is None else Declared(features)
