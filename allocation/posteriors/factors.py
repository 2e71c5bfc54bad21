"""Separates an arm's merit from when and where it was shown.

The model is reward = impressions × arm's rate × period's factor × position's factor. A period
whose clicks are still to come gets a low factor, as does a quiet night, so neither counts against
the arms that happened to be shown in it. Where arms differ in delay, the caller has already scaled
the impressions: see `delays`.

It is a Poisson regression, fitted by iterative proportional fitting. In turn, each factor becomes
the reward seen over the reward that the others predict, with a prior added to both.
"""

from typing import Any, NamedTuple

import numpy as np

from allocation.base.types import Floats, Ints, Mask

ITERATIONS = 20
# What "periods are alike" is worth over the whole run, in clicks. A fixed budget lets arms that
# never ran side by side be compared at all, yet cannot outweigh real evidence.
CLOSED_PRIOR, WAITING_PRIOR = 4.0, 0.25
POSITION_PRIOR = 1.0


class Layout(NamedTuple):
    """Each cell's arm, period and position, numbered from 0, and which periods still wait."""

    arm: Ints
    period: Ints
    position: Ints
    waiting: Mask


class FactorFit(NamedTuple):
    """Each cell's corrected sums, and each position's factor.

    `exposure` is impressions × both factors, and `evidence` the part of it that can be compared
    with other arms. `credit` is the reward that goes with that part.
    """

    exposure: Floats
    evidence: Floats
    credit: Floats
    position_factor: Floats


def impressions_per_click(shown: float, reward: float, reward_sq: float) -> float:
    """How many impressions hold as much evidence as one click does at the overall rate."""
    if reward <= 0 or shown <= 0:
        return max(shown, 1.0) if reward_sq <= 0 else 1.0
    return min(max((reward_sq / reward) * (shown / reward), 1.0), max(shown, 1.0))


def fit_factors(layout: Layout, sums: Floats, settled: Floats) -> FactorFit:
    """Fit the cells' `sums`, given each arm's evidence and credit from older periods."""
    arm, period, position, waiting = layout
    shown, reward = np.maximum(sums[0], 0.0), sums[1]
    arms, positions = settled.shape[1], int(position.max()) + 1
    total = shown.sum() + settled[0].sum()
    if total <= 0:
        return FactorFit(shown, shown, reward, np.ones(positions))
    unit = impressions_per_click(shown.sum(), reward.sum(), sums[2].sum())
    # Factors need positive rewards. Far from zero, multiplying is much the same as adding.
    offset = 0.0
    if (reward < -1e-9 * np.abs(reward).max()).any() and not np.allclose(sums[1], sums[2]):
        offset, unit = 100 * np.sqrt(np.abs(sums[2]).sum() / max(shown.sum(), 1.0)), 1.0
    reward = np.maximum(reward + offset * shown, 0.0)
    old_evidence, old_credit = settled[0], settled[1] + offset * settled[0]
    top = int(position.min())
    level = _level(shown, reward, position == top, ~waiting[period], old_evidence, old_credit)
    if level <= 0:
        exposure = np.where(waiting[period], 0.0, shown) if not waiting.all() else shown
        return FactorFit(exposure, exposure, sums[1], np.ones(positions))

    # `unit` impressions earn `click`, the measure of the priors. `deviation` is one impression's.
    click, deviation = unit * level, np.sqrt(unit) * (offset / 100 or level)
    period_prior = np.where(waiting, WAITING_PRIOR, CLOSED_PRIOR) * click
    period_prior = period_prior * (np.bincount(period, shown) / total + 1e-12)
    period_reward = np.bincount(period, reward) + period_prior
    position_reward = np.bincount(position, reward) + POSITION_PRIOR * click
    by_period = _Overlap(period, arm) if len(waiting) > 1 or settled.any() else None
    by_position = _Overlap(position, arm) if top + 1 < positions else None

    rate = np.maximum(old_credit + click, click / 4) / (old_evidence + unit)
    position_factor = np.ones(positions)
    for _ in range(ITERATIONS):
        cell_rate = rate[arm]
        expected = shown * cell_rate * position_factor[position]
        period_total = np.bincount(period, expected) + period_prior
        exposure = shown * (period_reward / period_total)[period]
        weight = by_period.weight(expected, period_total) if by_period else np.ones(len(arm))
        if by_position:
            expected = exposure * cell_rate
            position_total: Any = np.bincount(position, expected) + POSITION_PRIOR * click
            position_factor = position_reward / position_total
            exposure *= position_factor[position]
            position_factor /= position_factor[top]
            weight = np.minimum(weight, by_position.weight(expected, position_total))
        evidence = exposure * weight
        # The discounted exposure takes away its expected reward. So the discount leaves the rate's
        # estimate where it was, and only makes it less certain.
        credit = reward - cell_rate * (exposure - evidence)
        strength = np.bincount(arm, evidence, arms) + old_evidence + unit
        step = (np.bincount(arm, credit, arms) + old_credit + click) / strength - rate
        # Stop once no rate would move by a fiftieth of its standard error.
        if (np.abs(step) * np.sqrt(strength)).max() < 0.02 * deviation:
            break
        rate = np.maximum(rate + step, rate / 4)
    return FactorFit(exposure, evidence, credit - offset * evidence, position_factor)


def _level(
    shown: Floats, reward: Floats, top: Mask, closed: Mask, evidence: Floats, credit: Floats
) -> float:
    """The rate that a factor of 1 stands for: the top position, once its clicks are in."""
    if credit.sum() > 0 and evidence.sum() > 0:
        return float(credit.sum() / evidence.sum())
    for cells in (top & closed, top, np.ones_like(top)):
        if reward[cells].sum() > 0 and shown[cells].sum() > 0:
            return float(reward[cells].sum() / shown[cells].sum())
    return 0.0


class _Overlap:
    """Discounts an arm where it had most of a period or a position to itself.

    That group's factor is fitted mostly to the arm's own rewards, so they say little of its rate.
    The weight is 1 up to half of the group's expected reward, and falls to 0 at all of it.
    """

    def __init__(self, group: Ints, arm: Ints) -> None:
        pairs, self.pair = np.unique(group << 32 | arm, return_inverse=True)
        self.group = pairs >> 32

    def weight(self, expected: Floats, group_total: Floats) -> Floats:
        share = np.bincount(self.pair, expected) / group_total[self.group]
        weight: Floats = np.minimum(2 - 2 * share, 1.0)[self.pair]
        return weight
