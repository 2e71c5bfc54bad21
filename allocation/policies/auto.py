"""The `auto` policy: the one to choose when there is no reason to prefer another."""

from allocation.base.types import Floats
from allocation.policies.info import PolicyInfo
from allocation.policies.linucb import LinUcb
from allocation.policies.settings import FEATURES, LEARNING, PRIORS
from allocation.posteriors.rates import Posteriors
from allocation.selection import rules


class Auto(LinUcb):
    """A narrow draw around a mild upper bound; with contexts, LinUCB that also learns curves."""

    info = PolicyInfo(
        label="Automatic",
        description="The lowest regret, with or without context, and nothing to tune.",
        settings=(*LEARNING, *PRIORS, FEATURES),
        contextual=True,
        learns_arm_features=True,
    )
    rule = rules.matching
    curved = True
    prior_clicks = 24.0

    def _score(self, posteriors: Posteriors) -> tuple[Floats, Floats]:
        return posteriors.location + 0.55 * posteriors.optimism(), 0.25 * posteriors.spread
