"""Choice rules: from scores and their spreads to explicit weights for each slot.

A rule returns a function that gives one slot's weights, in any scale. It takes the slot's number,
and a vector that is 1 for the candidates still free and 0 for the rest.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from allocation.base.types import Floats

SlotWeights = Callable[[int, Floats], Floats]
Rule = Callable[[Floats, Floats, int], SlotWeights]

# Up to this many candidates, one slot's probabilities are integrated; otherwise approximated.
MAX_INTEGRATED = 24
_GRID = np.linspace(-5, 5, 21)
_POINTS = 16


def proportional(score: Floats, spread: Floats, slots: int) -> SlotWeights:
    """Weights as given; even once every weighted candidate is taken."""

    def weights_of(slot: int, free: Floats) -> Floats:
        weights = score * free
        return weights if weights.any() else free

    return weights_of


def highest(score: Floats, spread: Floats, slots: int) -> SlotWeights:
    """The highest score, with ties shared evenly."""
    return lambda slot, free: (score == score[free > 0].max()) * free


def matching(score: Floats, spread: Floats, slots: int) -> SlotWeights:
    """Thompson sampling: each candidate's probability of ranking next under its posterior."""
    if slots == 1 and len(score) <= MAX_INTEGRATED:
        weights = probability_best(score, spread)[None]
    else:
        weights = _probability_next(score, spread, slots)
    weights += 1e-200
    return lambda slot, free: weights[slot] * free


def probability_best(mean: Floats, spread: Floats) -> Floats:
    """Each arm's probability of having the highest of independent normal draws.

    It integrates the distribution of the maximum, and shares each step by the arms' hazards.
    """
    centred = mean - mean.max()
    grid = np.sort((centred[:, None] + spread[:, None] * _GRID).ravel())
    grid = grid[grid >= (centred + spread * _GRID[0]).max()]
    log_below = log_ndtr((grid - centred[:, None]) / spread[:, None])
    hazard = log_below[:, 1:] - log_below[:, :-1]
    below = np.exp(log_below.sum(axis=0))
    best: Floats = hazard @ ((below[1:] - below[:-1]) / (hazard.sum(axis=0) + 1e-300))
    best /= best.sum()
    return best


def _probability_next(mean: Floats, spread: Floats, slots: int) -> Floats:
    """Approximate each candidate's weight in each slot of a Thompson ranking.

    Slot j has a bar that j posterior draws clear on average. A candidate's weight is its chance
    of clearing that bar, having missed the one before.
    """
    draws = _quantiles(len(mean)) * spread
    draws += mean
    draws = draws.ravel()
    draws.sort()
    bars = draws[-_POINTS::-_POINTS][:slots, None]
    z = mean - bars
    z /= spread
    np.minimum(z, _ceilings(slots), out=z)
    np.maximum(z, -16.0, out=z)
    # Φ(z) / (1 − Φ(z)) to within 0.0002 in Φ, several times quicker than Φ itself.
    odds = z * z
    odds *= 0.070566
    odds += 1.5976
    odds *= z
    np.exp(odds, out=odds)
    weights: Floats = odds.copy()
    weights[1:] -= 0.999 * odds[:-1]
    odds += 1
    weights /= odds
    return weights


@lru_cache(maxsize=32)
def _quantiles(candidates: int) -> Floats:
    """Evenly spread normal quantiles, staggered between candidates to reach into the tails."""
    # Steps of the golden ratio spread evenly, however many candidates there are.
    stagger = (0.5 + np.arange(candidates) * 0.6180339887) % 1
    quantiles: Floats = ndtri((np.arange(_POINTS)[:, None] + stagger.clip(1e-4, 0.9999)) / _POINTS)
    return quantiles


@lru_cache(maxsize=32)
def _ceilings(slots: int) -> Floats:
    """Rising limits on z, so that a sure winner passed over in one slot still leads the next."""
    return np.linspace(6.0, 20.0, slots)[:, None]


def leader_and_rivals(score: Floats, spread: Floats, slots: int) -> SlotWeights:
    """Half evenly, a quarter to the leader and a quarter to whoever may still overtake it."""
    leader = score.argmax()
    rivals = ndtr((score - score[leader]) / np.hypot(spread, spread[leader])) + 1e-200
    rivals[leader] = 0.0
    weights = 0.5 / len(score) + 0.25 * rivals / (rivals.sum() or 1.0)
    leaders = score == score[leader]
    weights[leader] += 0.25
    weights[leaders] = weights[leaders].mean()
    return proportional(weights, spread, slots)
