"""Plays a policy's choice rule from the start, many times at once and in a few dozen steps.

The policies themselves play one run, one update at a time, which is far too slow for this. So each
is reduced to the few numbers that decide how readily it settles on an arm.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from allocation.base.types import Floats
from allocation.policies.info import ReducedRule
from allocation.policies.registry import info_of, learns, settings_of
from allocation.policies.settings import random_share

STEPS = 32
BISECTIONS = 14
# A rule that takes the highest score still shares a step among arms that are this close, in
# posterior deviations.
TIE = 0.005


def has_luck(spec: Mapping[str, Any]) -> bool:
    """Whether what the policy serves depends on earlier rewards, as they come or by training."""
    return learns(spec) or info_of(spec).trained


def rule_of(spec: Mapping[str, Any]) -> ReducedRule:
    settings = settings_of(spec)
    rule = info_of(spec).reduced(settings)
    return rule._replace(explore=rule.explore + (1 - rule.explore) * random_share(settings))


def replay(
    rule: ReducedRule,
    rates: Floats,
    *,
    impressions: float,
    batch: float,
    worth: float,
    rng: np.random.Generator,
) -> Floats:
    """Each arm's share of the traffic, in one run for each row of `rates`.

    The policy learns after every `batch` impressions. An event is worth `worth` to it, which is
    negative if it wants few.
    """
    shown, events = np.zeros((2, *rates.shape))
    usual = rates.mean(axis=1, keepdims=True) + 1e-12
    strength = rule.prior_events * np.maximum(1 / usual, 1.0)
    done = 0.0
    for end in _step_ends(impressions, batch, 1 / float(usual.mean())):
        step = end - done
        score, spread = _scores(rule, shown, events, usual, strength, worth)
        # In a step of several batches, an arm would be judged again before its traffic doubled.
        most = step if rule.noise >= 1 else np.maximum(shown + strength, batch).clip(max=step)
        chosen = _shares(score, max(rule.noise, TIE) * spread, most / step)
        given = step * (rule.explore / rates.shape[1] + (1 - rule.explore) * chosen)
        if not done:
            # Chance in the first step breaks the ties between arms, as it does for a real policy.
            given = rng.multinomial(math.ceil(step), chosen).astype(float)
        shown += given
        events += rng.poisson((given * rates).clip(max=1e18))
        done = end
    shares: Floats = shown / shown.sum(axis=1, keepdims=True)
    return shares


def _step_ends(impressions: float, batch: float, per_event: float) -> list[float]:
    """Steps grow with the traffic so far. None is shorter than a batch, or than half an event."""
    least = min(max(batch, per_event / 2), impressions)
    growth = (impressions / least) ** (1 / STEPS)
    ends = [least]
    while ends[-1] < impressions:
        ends.append(min(max(ends[-1] + least, ends[-1] * growth), impressions))
    return ends


def _scores(
    rule: ReducedRule, shown: Floats, events: Floats, usual: Floats, strength: Floats, worth: float
) -> tuple[Floats, Floats]:
    """Scores and posterior deviations, as square roots of rates, where a count's noise is even."""
    known, total = shown + strength, float(shown[0].sum())
    if rule.textbook is not None:
        tried = shown + 1e-3
        bonus = rule.textbook * np.sqrt(math.log(total + 1) / tried)
        return worth * events / tried + bonus, abs(worth) * np.sqrt(usual / known)
    spread = 0.5 / np.sqrt(known)
    score = np.sign(worth) * np.sqrt((events + strength * usual) / known) + rule.bonus * spread
    if rule.optimism:
        whole = total + min(shown.shape[1], 8) * strength
        score += rule.optimism * spread * np.sqrt(2 * np.log((whole / known).clip(1)))
    return score, spread


def _shares(score: Floats, noise: Floats, most: Floats | float) -> Floats:
    """Each arm gets `most` times its chance of clearing a bar, set so that the shares add to 1."""
    # Single precision is several times quicker, and enough once the best score is at zero.
    behind = (score - score.max(axis=1, keepdims=True)).astype(np.float32)
    slope = (1 / noise).astype(np.float32)
    half = np.asarray(most / 2, np.float32)

    def clearing(bar: Floats) -> Floats:
        # Close to the normal distribution function, and several times quicker.
        z = (behind - bar) * slope
        z *= 0.7988 + 0.0353 * z * z
        chances: Floats = half * (1 + np.tanh(z))
        return chances

    low = (behind - 4 / slope).min(axis=1, keepdims=True)
    width = (behind + 5 / slope).max(axis=1, keepdims=True) - low
    for _ in range(BISECTIONS):
        width /= 2
        low += width * (clearing(low + width).sum(axis=1, keepdims=True) >= 0.999)
    shares = clearing(low).astype(float)
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
