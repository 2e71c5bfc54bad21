"""The `thompson` policy: Thompson sampling."""

from allocation.policies.info import PolicyInfo, ReducedRule
from allocation.policies.learner import Learner
from allocation.policies.settings import LEARNING, PRIORS
from allocation.selection import rules


class Thompson(Learner):
    """Probability matching, computed rather than sampled, so that it can be logged."""

    info = PolicyInfo(
        label="Thompson sampling",
        description="Gives each arm its probability of being the best.",
        settings=(*LEARNING, *PRIORS),
        reduced=lambda settings: ReducedRule(noise=1.0),
    )
    rule = rules.matching
