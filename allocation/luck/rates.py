"""Plausible true rates of the arms, drawn from their empirical Bayes posterior."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from allocation.base.types import Floats, Ints

# Shapes of the gamma prior, from arms that differ by 140% of their mean to arms that are alike.
SHAPES = np.geomspace(0.5, 50_000, 21)[:, None]
# Rewards of either sign are moved up by this many deviations, where a Poisson count is near normal.
SHIFT = 5.0


class MetricTotals(NamedTuple):
    """A metric's impressions and total per arm, over all buckets, and an impression's variance."""

    shown: Floats
    total: Floats
    variance: float

    @property
    def varies(self) -> bool:
        return bool(self.variance > 0 and self.shown.sum() > 0 and self.total.any())


class RatePosterior:
    """Gamma posteriors of the arms' rates, under a prior that is fitted to all the arms.

    Any reward is treated as a Poisson count of events that are each worth `worth`, chosen so that
    the mean and the variance are the metric's own. Rates are in events per impression.
    """

    def __init__(self, counts: MetricTotals) -> None:
        self.shown, total = counts.shown, counts.total
        if total.min() < 0:
            lowest = min(total.sum() / self.shown.sum(), 0.0)
            total = (total + (SHIFT * math.sqrt(counts.variance) - lowest) * self.shown).clip(0)
        self.worth = float(counts.variance * self.shown.sum() / total.sum())
        self.events = total / self.worth
        self.rate = float(self.events.sum() / self.shown.sum())
        self.mean, self.chance = self._fit_prior()

    def _fit_prior(self) -> tuple[Floats, Floats]:
        """Each shape's best prior mean, and its posterior probability.

        The likelihood is used because a bandit's choices do not bias it, as they do moments.
        """
        shown, events = self.shown, self.events
        mean = np.full_like(SHAPES, self.rate)
        for _ in range(8):
            weight = 1 / (SHAPES + mean * shown)
            mean = (weight @ events / (weight @ shown))[:, None]
        expected = mean * shown
        likelihood = (
            gammaln(SHAPES + events)
            - gammaln(SHAPES)
            - SHAPES * np.log1p(expected / SHAPES)
            + events * np.log(mean / (SHAPES + expected))
        ).sum(axis=1)
        # The prior on the shape is flat in the arms' relative spread.
        chance = np.exp(likelihood - likelihood.max()) / np.sqrt(SHAPES[:, 0])
        return mean[:, 0], chance / chance.sum()

    def draw(self, arms: Ints, normal: Floats) -> Floats:
        """These arms' rates, at the quantiles of each row of standard normal draws."""
        rows = self.chance.cumsum().searchsorted((np.arange(len(normal)) + 0.5) / len(normal))
        prior = SHAPES[rows]
        shape = prior + self.events[arms]
        # Wilson and Hilferty: the cube root of a gamma variable is close to normal.
        root = (1 - 1 / (9 * shape) + normal / np.sqrt(9 * shape)).clip(0)
        rates: Floats = shape * root**3 / (prior / self.mean[rows, None] + self.shown[arms])
        return rates
