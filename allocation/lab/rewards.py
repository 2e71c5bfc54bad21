"""The model of reward behind the direct and doubly robust estimates, cross-fitted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from allocation.base.types import Feedback, Floats, Ints
from allocation.features.encoding import distinct
from allocation.lab.log import Log, LogRows
from allocation.policies.registry import make_policy

FOLDS = 2
# Above these sizes, a log is fitted without kernel features, or without contexts, to save time.
CURVED_ROWS, MAX_CONTEXT_ARMS = 200_000, 2000
FIRST_BATCH, BATCH_GROWTH = 256, 1.5


class Expectation(NamedTuple):
    """Row i expects `table[place[i], arm] * factor[i]` of an arm in its context and position."""

    table: Floats
    place: Ints
    factor: Floats

    def of(self, arm: Ints) -> Floats:
        expected: Floats = self.table[self.place, arm] * self.factor
        return expected


class RewardModel:
    """Predicts any arm's reward in a logged row, by a model that was fitted without that row."""

    def __init__(self, log: Log, progress: Callable[[int], None]) -> None:
        self.contextual = log.has_contexts and len(log.arms) <= MAX_CONTEXT_ARMS
        name = "linucb" if self.contextual and log.size > CURVED_ROWS else "auto"
        self.models = [make_policy(name, log.arms) for _ in range(FOLDS)]
        decisions = seen = 0
        for chunk in log.chunks():
            while chunk.size:
                # Batches start small, since each also revises the strength of the prior.
                rows = next(chunk.parts(max(FIRST_BATCH, int(seen * (BATCH_GROWTH - 1)))))
                self._learn(rows, folds_of(rows, decisions))
                decisions, seen = decisions + len(rows.starts()), seen + rows.size
                chunk = chunk.part(rows.size, chunk.size)
                progress(seen)

    def _learn(self, rows: LogRows, fold: Ints) -> None:
        for number, model in enumerate(self.models):
            own = rows.only(np.flatnonzero(fold != number))
            contexts = own.contexts if self.contextual else None
            model.update(
                Feedback(own.arm, 1, own.reward, own.reward**2, None, own.position, contexts)
            )

    def expect(self, rows: LogRows, decisions_before: int) -> Expectation:
        fold = folds_of(rows, decisions_before)
        contexts, index = distinct(rows.contexts if self.contextual else None, rows.size)
        table = np.vstack([model.expected(contexts) for model in self.models])
        factor = np.ones(rows.size)
        if rows.position is not None:
            factor = np.choose(
                fold, [model.position_factors(rows.position) for model in self.models]
            )
        return Expectation(table, fold * len(contexts) + index, factor)


def folds_of(rows: LogRows, decisions_before: int) -> Ints:
    number = np.arange(1, rows.size + 1) if rows.first is None else rows.first.cumsum()
    # Scrambled, as taking turns could fall in step with a pattern in the log.
    scrambled = (number + decisions_before) * 2654435761 % 2**31
    fold: Ints = (scrambled * scrambled >> 24) % FOLDS
    return fold
