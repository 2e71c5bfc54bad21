"""The `ucb` policy: the arm with the highest upper confidence bound."""

import math

import numpy as np

from allocation.base.types import Floats
from allocation.policies.info import PolicyInfo, ReducedRule
from allocation.policies.learner import Learner
from allocation.policies.settings import (
    LEARNING,
    PRIORS,
    Setting,
)
from allocation.posteriors.rates import Posteriors
from allocation.selection import rules

# fmt: off
C = Setting("c", "Exploration coefficient", "Use the textbook bonus c·√(ln N / n). If left out, "
            "the bonus scales to the reward.")
# fmt: on


class Ucb(Learner):
    """With `c`, the textbook UCB1. Otherwise the bonus is sized by the posterior, as in KL-UCB+."""

    info = PolicyInfo(
        label="Upper confidence bound",
        description="Serves the arm that could be the best.",
        settings=(C, *LEARNING, *PRIORS),
        reduced=lambda settings: ReducedRule(optimism=1.0, textbook=settings["c"]),
    )
    rule = rules.highest

    def _score(self, posteriors: Posteriors) -> tuple[Floats, Floats]:
        if (c := self.settings["c"]) is None:
            return posteriors.location + posteriors.optimism(), posteriors.spread
        shown = posteriors.evidence
        total = max(float(shown[: posteriors.arms].sum()), 1.0)
        tried = shown > 0
        shown = np.where(tried, shown, 1.0)
        bound = posteriors.credit / shown + c * np.sqrt(math.log(total) / shown)
        return np.where(tried, bound, 2 * np.abs(bound).max() + 1), posteriors.spread

    def _bounds(self) -> Floats:
        bound = self.scores[0]
        return self.posteriors.as_reward(bound) if self.settings["c"] is None else bound
