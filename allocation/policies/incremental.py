"""The lab's fast path for contextual policies: many contexts at once, and few full fits.

The server does not use it. Its feedback has times and positions, and always gets a full fit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from allocation.base.feedback import MAX_REWARD
from allocation.base.types import Context, Floats, Ints
from allocation.policies.learner import Learner
from allocation.posteriors.contextual import compiled
from allocation.posteriors.contextual.posterior import ContextualPosterior

# Between full fits, rows go straight into the fitted model. A full fit, which also revises the
# scales and the prior, follows once the data has grown by this share.
GROWTH, MAX_PENDING = 0.3, 8192


class IncrementalUpdater:
    """Updates a fit in place by recursive least squares, and keeps the rows for the next fit."""

    def __init__(self, policy: Learner, fitted: ContextualPosterior) -> None:
        self.policy, self.fitted = policy, fitted
        model, tally, self.live = fitted.model, policy.tally, policy.table.live
        self.in_order = model.trend is None and np.array_equal(self.live.rows, model.own.owners)
        untimed = tally.clock is None and not tally.forgets and model.trend is None
        self.room = int(min(GROWTH * tally.lifetime[0].sum(), MAX_PENDING)) if untimed else 0
        self.pending: list[tuple[Ints, Floats, Floats]] = []
        self.filled = 0

    def weights(self, contexts: Sequence[Context] | Floats) -> Floats:
        """Each live arm's probability, where only the bounds and the floor decide."""
        fitted = self.fitted
        u = fitted.encode(contexts)
        if self.in_order:
            bound = compiled.upper_bounds(u, fitted.fit.theta, fitted.fit.root, fitted.alpha)[0]
        else:
            bound = fitted.bounds(u, self.live, np.arange(len(self.live)))[0]
        return compiled.greedy_weights(bound, self.policy.rules.explore)

    def learn(self, arms: Sequence[str] | Ints, rewards: Any, contexts: Any) -> bool:
        """Learn these rows if it can. If not, they need a full fit or have a fault to report."""
        fitted = self.fitted
        try:
            if not 0 < len(arms) == len(rewards) == len(contexts) <= self.room:
                return False
            rows, reward = self.policy.known_rows(arms).copy(), np.array(rewards, np.float64)
            x = fitted.model.encoder.encode_known(contexts)
        except (KeyError, TypeError, ValueError, OverflowError):
            return False
        if x is None or reward.ndim != 1 or not np.abs(reward).max() <= MAX_REWARD:
            return False
        self.pending.append((rows, reward, x))
        self.filled += len(rows)
        if self.filled < self.room:
            u, fit = fitted.features(x), fitted.fit
            compiled.observe(u, fitted.models[rows], reward, fit.theta, fit.root)
        return True
