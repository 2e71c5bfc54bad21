"""Choosing and learning without the general machinery, for loops that do both in one process."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from allocation.base.feedback import MAX_REWARD
from allocation.base.types import Choice, Context, Floats, Ints
from allocation.policies.learner import Learner
from allocation.posteriors.contextual import compiled
from allocation.posteriors.contextual.posterior import ContextualPosterior

# Between full fits, rows go straight into the fitted model. A full fit, which also revises the
# scales and the prior, follows once the data has grown by this share.
GROWTH, MAX_PENDING = 0.3, 8192
_FLOAT = np.dtype(float)


class IncrementalUpdater:
    """Lasts as long as one fit. `settle` is called when it is time for the next."""

    def __init__(
        self, policy: Learner, fitted: ContextualPosterior, settle: Callable[[], None]
    ) -> None:
        self.policy, self.fitted, self.settle = policy, fitted, settle
        model, tally, self.live = fitted.model, policy.tally, policy.table.live
        self.encoder, self.blank_is_mean = model.encoder, not model.blank_seen
        self.in_order = model.trend is None and np.array_equal(self.live.rows, model.own.owners)
        self.straight = self.in_order and self.encoder.plain_vector and not fitted.curves
        untimed = tally.clock is None and not tally.forgets and model.trend is None
        self.room = int(min(GROWTH * tally.lifetime[0].sum(), MAX_PENDING)) if untimed else 0
        self.pending = np.empty((self.room, 2 + fitted.frame.shape[1]))
        self.filled = 0

    def weights(self, contexts: Sequence[Context] | Floats) -> Floats:
        """Each live arm's probability, where only the bounds and the floor decide."""
        fitted = self.fitted
        u = fitted.encode(contexts)
        if self.in_order:
            bound = compiled.upper_bounds(u, fitted.theta, fitted.root, fitted.alpha)[0]
        else:
            bound = fitted.bounds(u, self.live, np.arange(len(self.live)))[0]
        return compiled.greedy_weights(bound, self.policy.rules.explore)

    def choose(self, context: Any) -> Choice:
        fitted, chance, place = self.fitted, self.policy.random.random(), -1
        if self.straight and _is_vector(context):
            place, probability = compiled.choose_straight(
                context, fitted.frame, self.blank_is_mean, fitted.theta, fitted.root,
                fitted.alpha, self.policy.rules.explore, chance,
            )  # fmt: skip
        if place < 0:
            place, probability = compiled.draw(self.weights((context,)), chance)
        return Choice(self.live.keys[place], probability)

    def learn(self, arms: Sequence[str] | Ints, rewards: Any, contexts: Any) -> bool:
        """False, with nothing learnt, if these rows need a full fit or have a fault to report."""
        try:
            learnt = 0 < len(arms) == len(rewards) == len(contexts) <= self.room and (
                (len(arms) == 1 and self._learn_one(arms[0], rewards[0], contexts[0]))
                or self._learn_many(arms, np.array(rewards, np.float64), contexts)
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            return False
        if learnt and self.filled >= self.room:
            self.settle()
        return learnt

    def _learn_one(self, arm: Any, reward: float, x: Any) -> bool:
        fitted, place = self.fitted, self.live.index.get(arm)
        if place is None or not (self.straight and _is_vector(x)):
            return False
        learnt = compiled.learn_straight(
            x, place, float(reward), fitted.frame, self.blank_is_mean, fitted.theta, fitted.root,
            self.pending, self.filled, self.live.rows.item(place),
        )  # fmt: skip
        self.filled += learnt
        return learnt

    def _learn_many(self, arms: Sequence[str] | Ints, reward: Floats, contexts: Any) -> bool:
        rows, fitted = self.policy.known_rows(arms), self.fitted
        if reward.ndim != 1 or not compiled.all_within(reward, MAX_REWARD):
            return False
        if (x := self.encoder.encode_known(contexts)) is None:
            return False
        added, end = np.column_stack([rows, reward, x]), self.filled + len(rows)
        if end < self.room:
            self.pending[self.filled : end] = added
            u, models = fitted.features(x), fitted.models[rows]
            compiled.observe_all(u, models, reward, fitted.theta, fitted.root)
        else:
            self.pending = np.vstack([self.pending[: self.filled], added])
        self.filled = end
        return True

    def drain(self) -> Floats:
        """The rows not yet in the sums: each is an arm's number, a reward and a context."""
        rows, self.filled = self.pending[: self.filled], 0
        return rows


def _is_vector(context: object) -> bool:
    return type(context) is np.ndarray and context.dtype is _FLOAT and context.ndim == 1
