"""The `best_arm` policy: best-arm identification, which retires arms as they are beaten."""

from collections.abc import Collection, Mapping
from typing import Any

from allocation.base.types import Mask, PolicyError
from allocation.policies.info import PolicyInfo, ReducedRule
from allocation.policies.learner import Learner
from allocation.policies.settings import FLOOR, FORGETTING, Setting
from allocation.selection import rules
from allocation.selection.arms import Pool
from allocation.selection.samplers import Shortlist

RETIRED = Setting("retired", "Retired arms", "Arms that another has beaten.", "arms")


class BestArm(Learner):
    """Spends traffic where it tells the leader from its rivals. Retired arms keep the floor."""

    info = PolicyInfo(
        label="Find the best",
        description="Names the best arm with the fewest units, retiring beaten arms.",
        settings=(RETIRED, FLOOR, *FORGETTING),
        modes=("sticky",),
        retires_arms=True,
        reduced=lambda settings: ReducedRule(explore=0.5, noise=1.0),
    )
    rule = rules.leader_and_rivals

    @classmethod
    def check(cls, settings: Mapping[str, Any], arms: Collection[str]) -> None:
        if arms and set(arms) <= set(settings["retired"] or ()):
            raise PolicyError("retired", "At least one arm must stay live.")

    def _shortlist(self, pool: Pool, free: Mask) -> Shortlist:
        live = free.copy()
        live[[pool.index[key] for key in self.settings["retired"] or () if key in pool.index]] = 0
        return super()._shortlist(pool, live if live.any() else free)
