"""The `auto` policy: the one to choose when there is no reason to prefer another."""

from allocation.base.types import Floats
from allocation.policies.info import PolicyInfo, ReducedRule
from allocation.policies.linucb import LinUcb
from allocation.policies.settings import FEATURES, LEARNING, PRIORS
from allocation.posteriors.rates import Posteriors
from allocation.selection import rules

# These three were tuned together for low regret without context, on headline tests from the
# Upworthy Research Archive.
# The share of the KL-UCB+ bonus that an arm gets. `ucb` gives the whole of it.
OPTIMISM = 0.55
# Noise, in posterior deviations; Thompson sampling has 1. A little of it shares a batch of traffic
# among arms that are nearly tied, and keeps their logged probabilities above zero.
NOISE = 0.25
# The clicks that the prior is worth, so that a lucky start sways it little. Other policies have 1.
PRIOR_CLICKS = 24.0


class Auto(LinUcb):
    """Scores each arm by its mean plus a small bonus for uncertainty, with a little noise.

    Once it is given contexts it becomes LinUCB, with kernel features to learn what is not linear.
    """

    info = PolicyInfo(
        label="Automatic",
        description="The lowest regret, with or without context, and nothing to tune.",
        settings=(*LEARNING, *PRIORS, FEATURES),
        contextual=True,
        learns_arm_features=True,
        reduced=lambda settings: ReducedRule(
            noise=NOISE, optimism=OPTIMISM, prior_events=PRIOR_CLICKS
        ),
    )
    rule = rules.matching
    curved = True
    prior_clicks = PRIOR_CLICKS

    def _score(self, posteriors: Posteriors) -> tuple[Floats, Floats]:
        return posteriors.location + OPTIMISM * posteriors.optimism(), NOISE * posteriors.spread
