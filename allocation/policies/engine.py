"""Runs a contextual model for its policy: scores arms, learns feedback and describes the fit."""

import time
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from allocation.base.feedback import FeedbackRows
from allocation.base.types import Context, Floats, Ints, Mask
from allocation.features.encoding import distinct
from allocation.policies.incremental import IncrementalUpdater
from allocation.posteriors.contextual.audiences import audiences
from allocation.posteriors.contextual.model import ContextBatch, ContextualModel
from allocation.posteriors.contextual.posterior import ContextualPosterior
from allocation.posteriors.tally import ArmTotals
from allocation.selection.arms import Pool
from allocation.selection.samplers import Shortlist
from allocation.selection.slates import SlateBuilder

if TYPE_CHECKING:
    from allocation.policies.linucb import LinUcb


class ContextualEngine:
    def __init__(self, policy: "LinUcb", state: dict[str, Any] | None) -> None:
        self.policy = policy
        self.model = ContextualModel(policy.settings, policy.curved)
        if state:
            self.model.restore(state)
        else:
            self.model.own.moments.advance(policy.tally.clock or 0.0)
            self.fit_arms()

    def fit_arms(self) -> None:
        summary = self.policy.tally.summary
        # A past without contexts waits for the first ones, to be placed among them.
        if self.model.ranges.count > 0 or not summary.shown.any():
            self.model.fit_arms(self.policy.table, summary.shown, summary)
        if self.model.trend:
            self.model.trend.resize(len(self.policy.table))

    @cached_property
    def posterior(self) -> ContextualPosterior:
        return ContextualPosterior(self.model, self.policy.table, self.policy.tally.summary)

    @cached_property
    def incremental(self) -> IncrementalUpdater:
        return IncrementalUpdater(self.policy, self.posterior)

    def forget_fit(self) -> None:
        self.__dict__.pop("posterior", None)
        self.__dict__.pop("incremental", None)

    def learn(self, arms: Sequence[str] | Ints, rewards: Any, contexts: Any) -> bool:
        """Learn without a full fit if that is possible, and say whether it was."""
        updater = self.incremental
        if (learnt := updater.learn(arms, rewards, contexts)) and updater.filled >= updater.room:
            self.settle()
        return learnt

    def settle(self) -> None:
        """Add the rows that were learnt incrementally to the sums, so that a full fit follows."""
        if "incremental" in self.__dict__ and self.incremental.pending:
            arm, reward, x = map(np.concatenate, zip(*self.incremental.pending, strict=True))
            self.incremental.pending.clear()
            rows = FeedbackRows(np.array([np.ones(len(arm)), reward, reward**2]), None, None)
            self._add(arm, rows, x, np.arange(len(arm)), None, 0.0)
            self.policy.changed()

    def shortlist(self, u: Floats, pool: Pool, free: Mask) -> Shortlist:
        policy, fitted = self.policy, self.posterior
        places = policy.promising(pool, free)
        bound, width = fitted.bounds(u, pool, places)
        score, width = bound[0], width[0]
        if pool.attributes.score is not None and (scores := pool.standard_scores) is not None:
            # As without context, the caller's scores fade as an arm's own feedback grows.
            reach = np.minimum(width**2 * fitted.strength, 1.0)
            spread = (fitted.fit.noise / fitted.strength) ** 0.5
            score += policy.settings["score_weight"] * spread * reach * scores[places]
        return policy.shortlist_of(pool, places, score, width)

    def absorb(
        self,
        arm: Ints,
        rows: FeedbackRows,
        contexts: Sequence[Context] | Floats,
        now: float | None,
        wait: float,
    ) -> None:
        """Learn checked feedback, with a full fit to follow."""
        contexts, context = distinct(contexts, len(arm))
        self.model.encoder.learnt = self.model.ranges.count
        self._add(arm, rows, self.model.encoder.encode(contexts, grow=True), context, now, wait)

    def _add(
        self,
        arm: Ints,
        rows: FeedbackRows,
        x: Floats,
        context: Ints,
        now: float | None,
        wait: float,
    ) -> None:
        tally, model, fitted = self.policy.tally, self.model, self.posterior
        earlier = ArmTotals(*np.array(tally.summary))
        expected = relevance = None
        if model.trend or tally.is_timed(rows):
            expected, usual = fitted.expected(fitted.features(x), context, arm)
            relevance = _relevance(expected, usual, fitted)
        tally.add(arm, rows, now, wait, relevance)
        now = tally.clock if tally.clock is not None else time.time() if model.trend else 0.0
        at = np.full(len(arm), now) if rows.at is None else rows.at
        weight = rows.sums[0]
        if rows.position is not None:
            weight = weight * self.policy.position_factors(rows.position)
        if model.trend and expected is not None:
            model.trend.add(arm, at, np.array([weight, weight * expected, rows.sums[1]]), now)
        model.spreads, model.noise = fitted.fit.spreads, fitted.fit.noise / fitted.whole.variance
        batch = ContextBatch(arm, x, context, at, np.vstack([rows.sums, weight]))
        model.add(batch, self.policy.table, earlier, tally.summary, now)

    def describe(self) -> tuple[Floats, dict[int, dict[str, Any]], list[dict[str, Any]]]:
        """Over recent contexts: each arm's weight, figures for those weighed, and the audiences."""
        policy, fitted, pool = self.policy, self.posterior, self.policy.table.live
        x = self.model.recent if len(self.model.recent) else fitted.frame[2:3].copy()
        u, free = fitted.features(x), pool.available(time.time())
        places = policy.promising(pool, free)
        weights, chosen = np.zeros(len(policy.table)), np.zeros((len(x), len(places)))
        if not len(places):
            return weights, {}, []
        for number, row in enumerate(u[:, None]):
            builder = SlateBuilder(pool, free, policy.rules, partial(self.shortlist, row, pool))
            first = builder.first_slot()
            weights[pool.rows] += first / len(x)
            chosen[number] = first[places]
        bound, width = fitted.bounds(u, pool, places)
        limits = (0.0, 1.0) if fitted.whole.binary else (-np.inf, np.inf)
        mean = (bound - fitted.alpha * width).clip(*limits)
        centre = mean.mean(axis=0)
        margin = 1.96 * fitted.fit.noise**0.5 * width.mean(axis=0)
        table = np.array([centre, centre - margin, centre + margin, bound.mean(axis=0)])
        figures = {
            row: {"mean": middle, "interval": [low, high], "bound": top}
            for row, (middle, low, high, top) in zip(
                pool.rows[places].tolist(), table.clip(*limits).T.tolist(), strict=True
            )
        }
        keys = [pool.keys[place] for place in places.tolist()]
        encoder = self.model.encoder
        return weights, figures, audiences(encoder.names, encoder.raw(x), keys, mean, chosen)


def _relevance(expected: Floats, usual: Floats, fitted: ContextualPosterior) -> Floats | None:
    """How well each context suits its arm, so that the top slot gets no credit for that."""
    if fitted.whole.mean <= 0 or fitted.summary.reward.min(initial=0.0) < -1e-9:
        return None
    margin = fitted.whole.mean / 10
    return ((expected.clip(0) + margin) / (usual.clip(0) + margin)).clip(0.1, 10)
