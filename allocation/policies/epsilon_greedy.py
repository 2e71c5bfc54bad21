"""The `epsilon_greedy` policy: the best arm so far, or with chance ε any arm."""

from allocation.policies.info import PolicyInfo
from allocation.policies.learner import Learner
from allocation.policies.settings import EPSILON, LEARNING, PRIORS
from allocation.selection import rules


class EpsilonGreedy(Learner):
    info = PolicyInfo(
        label="ε-greedy",
        description="Serves the best arm so far, and a random one now and then.",
        settings=(EPSILON, *LEARNING, *PRIORS),
    )
    rule = rules.highest
