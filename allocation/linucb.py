"""The policies that read a context."""

from allocation import rules
from allocation.beliefs import Beliefs
from allocation.learner import Learner
from allocation.types import Floats


class Auto(Learner):
    rule = rules.matching
    prior_clicks = 4.0

    def _score(self, beliefs: Beliefs) -> tuple[Floats, Floats]:
        return beliefs.location, 0.6 * beliefs.spread
