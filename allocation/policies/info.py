"""What the rest of Manyarms needs to know about a policy, so that nothing tests its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from allocation.policies.settings import MODES, Setting


@dataclass(frozen=True, kw_only=True)
class PolicyInfo:
    """A policy's description, settings and traits. The defaults suit a bandit without context."""

    label: str
    description: str
    settings: tuple[Setting, ...]
    modes: tuple[str, ...] = MODES
    # It takes feedback as it comes.
    learns: bool = True
    # Learning policies of one family keep the same state, so one can start from another.
    family: str = "bandit"
    # It reads the context, so its feedback must not be aggregated.
    contextual: bool = False
    # It learns from arms' features, so it must be refitted when their embedding changes.
    learns_arm_features: bool = False
    # Its weights are set by hand, so it is a randomised trial and an SDK can serve it locally.
    fixed_split: bool = False
    # Every arm has some chance in its log. The top of a fixed ranking does not give them that.
    explores: bool = True
    # Arms that the results show to be beaten are written to its `retired` setting.
    retires_arms: bool = False
    # It ranks by a network that the worker trains on a schedule.
    trained: bool = False
    # It learns by interleaving its ranking with a perturbed copy.
    duels: bool = False
    # It interleaves two of the caller's lists, whose keys become the candidates.
    reads_lists: bool = False
    # Why the lab cannot replay or simulate it; empty if it can.
    online_only: str = ""

    @property
    def is_bandit(self) -> bool:
        """Whether it learns each arm's reward, and chooses among the arms by that."""
        return self.learns and self.family == "bandit"

    @property
    def interleaves(self) -> bool:
        """Whether it credits two rankings slot by slot, and so needs a reward for each slot."""
        return self.duels or self.reads_lists

    def can_start_from(self, other: "PolicyInfo") -> bool:
        """Whether this policy can take over what the other has learnt."""
        return self.learns and other.learns and self.family == other.family

    def with_defaults(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Every setting of a checked spec, with defaults filled in."""
        return {one.name: spec.get(one.name, one.default) for one in self.settings}
