"""The `epsilon_greedy` policy: the best arm so far, or with chance ε any arm."""

from typing import Any

from allocation.policies.info import PolicyInfo
from allocation.policies.learner import Learner
from allocation.policies.settings import EPSILON, LEARNING, PRIORS
from allocation.selection import rules
from allocation.selection.arms import ArmTable


class EpsilonGreedy(Learner):
    info = PolicyInfo(
        label="ε-greedy",
        description="Serves the best arm so far, and a random one now and then.",
        settings=(EPSILON, *LEARNING, *PRIORS),
    )
    rule = rules.highest

    def __init__(self, spec: dict[str, Any], table: ArmTable, seed: int | None) -> None:
        super().__init__(spec, table, seed)
        floor = self.rules.explore
        self.rules = self.rules._replace(explore=floor + (1 - floor) * self.settings["epsilon"])
