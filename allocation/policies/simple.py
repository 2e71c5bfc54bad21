"""The policies that need no context."""

import math
from typing import Any

import numpy as np

from allocation.base.types import Floats, Mask
from allocation.policies.learner import Learner
from allocation.policies.policy import Policy
from allocation.policies.spec import MAX_SLATE
from allocation.posteriors.beliefs import Beliefs
from allocation.selection import rules
from allocation.selection.arms import ArmTable, Pool
from allocation.selection.decks import Shortlist


class Fixed(Policy):
    """A split that only an editor changes."""

    rule = rules.proportional

    def __init__(self, spec: dict[str, Any], table: ArmTable, seed: int | None) -> None:
        super().__init__(spec, table, seed)
        if not (self.settings["weights"] or self.rules.mmr):
            self.rules = self.rules._replace(explore=1.0)

    def _shortlist(self, pool: Pool, free: Mask) -> Shortlist:
        weights = self.settings["weights"] or {}
        weighted = {pool.index[key]: w for key, w in weights.items() if w and key in pool.index}
        places = np.array(sorted(place for place in weighted if free[place]), np.int64)
        if not len(places):
            places = free.nonzero()[0]
            return Shortlist(places, np.ones(len(places)), np.zeros(len(places)))
        score = np.array([weighted[place] for place in places.tolist()])
        return Shortlist(places, score / score.max(), np.zeros(len(places)))


class Given(Policy):
    """The caller's own order."""

    rule = rules.highest

    def _shortlist(self, pool: Pool, free: Mask) -> Shortlist:
        places = free.nonzero()[0][:MAX_SLATE]
        return Shortlist(places, -places.astype(float), np.zeros(len(places)))


class Thompson(Learner):
    """Probability matching, computed rather than sampled, so that it can be logged."""

    rule = rules.matching


class EpsilonGreedy(Learner):
    rule = rules.highest

    def __init__(self, spec: dict[str, Any], table: ArmTable, seed: int | None) -> None:
        super().__init__(spec, table, seed)
        floor = self.rules.explore
        self.rules = self.rules._replace(explore=floor + (1 - floor) * self.settings["epsilon"])


class Ucb(Learner):
    """With `c`, the textbook UCB1. Otherwise the bonus is sized by the posterior, as in KL-UCB+."""

    rule = rules.highest

    def _score(self, beliefs: Beliefs) -> tuple[Floats, Floats]:
        if (c := self.settings["c"]) is None:
            return beliefs.location + beliefs.optimism(), beliefs.spread
        shown = beliefs.evidence
        total = max(float(shown[: beliefs.arms].sum()), 1.0)
        tried = shown > 0
        shown = np.where(tried, shown, 1.0)
        bound = beliefs.credit / shown + c * np.sqrt(math.log(total) / shown)
        return np.where(tried, bound, 2 * np.abs(bound).max() + 1), beliefs.spread

    def _bounds(self) -> Floats:
        bound = self.scores[0]
        return self.beliefs.as_reward(bound) if self.settings["c"] is None else bound


class BestArm(Learner):
    """Spends traffic where it tells the leader from its rivals. Retired arms keep the floor."""

    rule = rules.leader_and_rivals

    def _shortlist(self, pool: Pool, free: Mask) -> Shortlist:
        live = free.copy()
        live[[pool.index[key] for key in self.settings["retired"] or () if key in pool.index]] = 0
        return super()._shortlist(pool, live if live.any() else free)
