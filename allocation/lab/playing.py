"""What a policy would have shown in place of some logged rows."""

from typing import Any, NamedTuple

import numpy as np

from allocation.base.diversity import list_distance
from allocation.base.types import Context, Floats
from allocation.features.encoding import distinct
from allocation.lab.log import Log, LogRows
from allocation.lab.rewards import Expectation
from allocation.policies.policy import Policy

# Where every decision is alike, this many slates stand for the policy until it next learns.
SAMPLED_SLATES = 48
MAX_CELLS = 20_000_000


class Play(NamedTuple):
    """Per row: the chance of the logged arm, and the reward that the model expects of the policy.

    `shown` is each arm's expected impressions; `distances` are within the slates that were drawn.
    """

    chance: Floats
    direct: Floats | None
    shown: Floats
    distances: list[float]


def play(policy: Policy, log: Log, rows: LogRows, expectation: Expectation | None) -> Play:
    """Ask the policy about these rows. Slates are sampled, which adds noise but no bias."""
    now = 0.0 if rows.at is None else float(rows.at[0])
    personal = policy.contextual and rows.contexts is not None
    contexts, index = distinct(rows.contexts if personal else None, rows.size)
    if rows.candidates is not None or len(contexts) * len(log.arms) > MAX_CELLS:
        return _by_decision(policy, log, rows, expectation)
    distances: list[float] = []
    if log.depth == 1 or rows.position is None:
        weights = policy.probabilities(contexts if personal else None, now=now)
    elif personal:
        return _by_decision(policy, log, rows, expectation)
    else:
        slates = [_slate(policy, log, None, None, now) for _ in range(SAMPLED_SLATES)]
        distances = _distances(log, slates)
        if policy.is_uniform:
            weights = policy.probabilities(now=now)
        else:
            weights, index = np.zeros((log.depth, len(log.arms))), rows.position - 1
            for slate in slates:
                weights[np.arange(len(slate)), slate] += 1 / len(slates)
    weights = np.atleast_2d(weights)
    if lacking := len(log.arms) - weights.shape[1]:
        weights = np.pad(weights, ((0, 0), (0, lacking)))
    direct = None
    if expectation is not None:
        table = expectation.table
        if min(len(weights), len(table)) <= log.depth + 2:
            direct = (weights @ table.T)[index, expectation.place]
        else:
            direct = np.einsum("ij,ij->i", weights[index], table[expectation.place])
        direct = direct * expectation.factor
    shown = np.bincount(index, minlength=len(weights)) @ weights
    return Play(weights[index, rows.arm], direct, shown, distances)


def _by_decision(policy: Policy, log: Log, rows: LogRows, expectation: Expectation | None) -> Play:
    starts = rows.starts().tolist()
    slot = [0] * rows.size if rows.position is None else (rows.position - 1).tolist()
    chosen, slates = np.full(rows.size, -1), []
    for start, end in zip(starts, [*starts[1:], rows.size], strict=True):
        context = None if rows.contexts is None else rows.contexts[start]
        candidates = None if rows.candidates is None else rows.candidates[start]
        now = 0.0 if rows.at is None else float(rows.at[start])
        slate = _slate(policy, log, candidates, context, now)
        chosen[start:end] = [slate[k] if k < len(slate) else -1 for k in slot[start:end]]
        slates.append(slate)
    filled = chosen >= 0
    direct = None if expectation is None else expectation.of(chosen) * filled
    shown = np.bincount(chosen[filled], minlength=len(log.arms)).astype(float)
    sample = slates[:: len(slates) // SAMPLED_SLATES or 1]
    return Play((chosen == rows.arm).astype(float), direct, shown, _distances(log, sample))


def _slate(policy: Policy, log: Log, candidates: Any, context: Context, now: float) -> list[int]:
    choices = policy.slate(log.depth, candidates, context, now=now).choices
    return [log.index.get(choice.arm, -1) for choice in choices]


def _distances(log: Log, slates: list[list[int]]) -> list[float]:
    distances = []
    for slate in slates:
        categories = {log.arms[arm].key: log.arms[arm].categories for arm in slate if arm >= 0}
        if any(categories.values()):
            distances.append(list_distance(list(categories), categories))
    return [distance for distance in distances if distance is not None]
