"""A small world, frame by frame, to watch how each policy trades exploring against earning."""

from functools import lru_cache
from typing import Any

import numpy as np

from allocation.lab.simulation import World, steps
from allocation.policies.registry import make_policy

FRAMES, VISITORS_PER_FRAME = 80, 25
# Greedy often gets lucky. The page opens on visitors with whom it does not.
TELLING_SEED = 3
ARMS = ["Match report", "Album review", "Market news", "Recipe"]
READERS = ("Sports fans", "Music lovers", "Commuters")
_RATES = {
    "alike": [[0.20, 0.15, 0.09, 0.28]] * 3,
    "different": [[0.36, 0.10, 0.08, 0.22], [0.06, 0.36, 0.08, 0.22], [0.09, 0.08, 0.14, 0.26]],
}
WORLDS = {
    tastes: World(arms=ARMS, audiences=dict(zip(READERS, rates, strict=True)))
    for tastes, rates in _RATES.items()
}
# Without the floor, so that each shows its own character.
POLICIES: dict[str, dict[str, Any]] = {
    "Greedy": {"name": "epsilon_greedy", "epsilon": 0, "floor": 0},
    "ε-greedy": {"name": "epsilon_greedy", "epsilon": 0.2, "floor": 0},
    "UCB": {"name": "ucb", "floor": 0},
    "Thompson": {"name": "thompson", "floor": 0},
    "LinUCB": {"name": "linucb", "shared": False, "floor": 0},
}


@lru_cache(maxsize=8)
def frames(tastes: str, seed: int) -> dict[str, list[dict[str, Any]]]:
    """For each policy, its state before any visitor and after each batch of them."""
    return {label: _frames_of(spec, WORLDS[tastes], seed) for label, spec in POLICIES.items()}


def _frames_of(spec: dict[str, Any], world: World, seed: int) -> list[dict[str, Any]]:
    policy, lost, clicks = make_policy(arms=ARMS, seed=seed, **spec), 0.0, 0

    def frame() -> dict[str, Any]:
        by_key = {arm["key"]: arm for arm in policy.describe()["arms"]}
        arms = [by_key[key] for key in policy.keys]
        beliefs = [[arm["mean"], *arm["interval"], arm["impressions"]] for arm in arms]
        return {
            "beliefs": np.round(beliefs, 4).tolist(),
            "bounds": [arm["bound"] and round(arm["bound"], 4) for arm in arms],
            "weights": policy.probabilities(world.contexts()).round(3).tolist(),
            "regret": round(lost, 1),
            "clicks": clicks,
        }

    found = [frame()]
    for step in steps(policy, world, FRAMES * VISITORS_PER_FRAME, VISITORS_PER_FRAME, seed):
        lost, clicks = lost + float(step.regret.sum()), clicks + int(step.reward.sum())
        found.append(frame())
    return found
