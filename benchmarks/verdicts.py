"""Thousands of simulated experiments, judged at every look by the product's own estimator.

Arrays are (runs, arms, looks). The rival methods are our re-implementations, not those products.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtr

from experiments.stats import Cell, Histogram, compare, compare_quantiles, estimate_quantile
from experiments.stats.boundary import Design, critical, mixture
from experiments.stats.estimator import (
    Contrast,
    Sums,
    Values,
    contrast,
    lift_bounds,
    overlap_weights,
    weigh,
)
from experiments.stats.verdicts import MIN_NONZERO, MIN_UNITS

Allocation = Literal["even", "ramp", "thompson", "ucb", "95/5"]

ALPHA = 0.05
RUNS_AT_ONCE = 250
THOMPSON_DRAWS = 16
RIVAL_MIN_EVENTS = 150


class Runs(NamedTuple):
    probability: Values
    n: Values
    y: Values

    @property
    def users(self) -> Values:
        return self.n[0].sum(axis=0).cumsum()


@dataclass(frozen=True)
class World:
    """The last arm's rate is `lift` above the others'. `floor` is shared among all arms."""

    allocation: Allocation
    users: int
    arms: int = 2
    base: float = 0.03
    lift: float = 0.0
    drift: bool = False
    floor: float = 0.1
    looks: int = 400

    def simulate(self, runs: int, rng: np.random.Generator) -> Iterator[Runs]:
        p, n, y = np.zeros((3, self.looks, runs, self.arms))
        units, events = np.zeros((2, runs, self.arms))
        rates = self.base * np.append(np.ones(self.arms - 1), 1 + self.lift)
        for look in range(self.looks):
            x = (look + 0.5) / self.looks
            season = (0.7 + 0.6 * x) * (1 + 0.4 * math.sin(28 * math.pi * x)) if self.drift else 1
            p[look] = self._weights(x, units, events, rng)
            n[look] = drawn = rng.multinomial(self.users // self.looks, p[look])
            y[look] = rng.binomial(drawn, rates * season)
            units += n[look]
            events += y[look]
        for first in range(0, runs, RUNS_AT_ONCE):
            parts = (table[:, first : first + RUNS_AT_ONCE] for table in (p, n, y))
            yield Runs(*(part.transpose(1, 2, 0).copy() for part in parts))

    def _weights(self, x: float, n: Values, y: Values, rng: np.random.Generator) -> Values:
        if self.allocation in ("even", "ramp", "95/5"):
            ramp = 0.2 if x < 0.25 else 0.5 if x < 0.5 else 1
            share = {"even": 1, "ramp": ramp, "95/5": 0.1}[self.allocation] / self.arms
            return np.append(1 - share * (self.arms - 1), np.full(self.arms - 1, share))
        mean = (y + 1) / (n + 2)
        error = np.sqrt(mean * (1 - mean) / (n + 3))
        if self.allocation == "ucb":
            bound = mean + error * np.sqrt(2 * np.log(n.sum(axis=1, keepdims=True) + 2))
            greedy = np.eye(self.arms)[bound.argmax(axis=1)]
        elif self.arms == 2:
            second = ndtr((mean[:, 1] - mean[:, 0]) / np.hypot(*error.T))
            greedy = np.column_stack([1 - second, second])
        else:
            draws = mean + error * rng.standard_normal((THOMPSON_DRAWS, 1, self.arms))
            greedy = (draws == draws.max(axis=2, keepdims=True)).mean(axis=0)
        return self.floor / self.arms + (1 - self.floor) * greedy


class Looks(NamedTuple):
    """One arm against the control. `ready` is false while the product would say "collecting"."""

    found: Contrast
    ready: Values
    has_lift: Values

    @classmethod
    def of(cls, runs: Runs, arm: int = -1) -> "Looks":
        pair = [0, arm]
        weights = overlap_weights(runs.probability[:, 0], runs.probability[:, arm])
        sides = (
            weigh(Sums(n, y, y, n, n, y), h, np.cumsum)
            for n, y, h in ((runs.n[:, i], runs.y[:, i], weights[i != 0]) for i in pair)
        )
        fewest_units, fewest_events = (t[:, pair].cumsum(axis=2).min(axis=1) for t in runs[1:])
        return cls(contrast(*sides), fewest_units >= MIN_UNITS, fewest_events >= MIN_NONZERO)

    @np.errstate(divide="ignore", invalid="ignore")
    def margin(self, design: Design) -> Values:
        bound = critical(design.method, design.level, design.progress(self.found))
        return np.where(self.ready, bound * self.found.se, np.nan)

    def verdicts(self, design: Design) -> Values:
        """1 for better, -1 for worse, and 0 for neither."""
        return _signs(self.found.difference, self.margin(design))

    def lift_missed(self, design: Design, truth: float) -> Values:
        found = self.found
        low, high = lift_bounds(*found[:2], found.variance_a, found.variance_b, self.margin(design))
        return self.has_lift & ((low > truth) | (high < truth))


def _signs(difference: Values, margin: Values) -> Values:
    return np.where((np.abs(difference) >= margin) & (margin > 0), np.sign(difference), 0)


@np.errstate(divide="ignore", invalid="ignore")
def rival_verdicts(runs: Runs, tuning: int | None, *, by_period: bool = False) -> Values:
    """The difference of two arms' means against GrowthBook's boundary, or else against 1.96.

    Means are pooled over time or, `by_period`, are the periods' means weighted by their traffic.
    """
    n, y = runs.n.cumsum(axis=2), runs.y.cumsum(axis=2)
    mean = y / n
    variance = mean * (1 - mean) / n
    if by_period:
        periods, units = np.arange(1, n.shape[2] + 1), runs.n.clip(1)
        own = runs.y / units
        mean = own.cumsum(axis=2) / periods
        variance = (own * (1 - own) / units).cumsum(axis=2) / periods**2
    se = np.sqrt(variance.sum(axis=1))
    if tuning is None:
        return _signs(mean[:, 1] - mean[:, 0], critical("single_look", ALPHA) * se)
    scale = -2 * math.log(ALPHA) + math.log(1 - 2 * math.log(ALPHA))
    margin = mixture(runs.users, ALPHA, tuning / scale) * se
    return _signs(mean[:, 1] - mean[:, 0], margin) * (y.max(axis=1) >= RIVAL_MIN_EVENTS)


def any_verdict(runs: Runs, min_effect: float = 0.1) -> Values:
    """For each run, whether any arm was ever called better or worse than the control."""
    arms = runs.n.shape[1]
    design = Design(min_effect, comparisons=arms - 1, arms=arms)
    return np.any([Looks.of(runs, arm).verdicts(design).any(axis=1) for arm in range(1, arms)], 0)


def users_at_win(verdicts: Values, users: Values) -> Values:
    """For each run, the users at its first verdict if that was "better", and infinity if not."""
    first = (verdicts != 0).argmax(axis=1)
    return np.where(verdicts[np.arange(len(first)), first] > 0, users[first], np.inf)


def repeat_users(runs: int, rng: np.random.Generator) -> tuple[float, float]:
    """False verdicts between two like per-request buckets: by unit, and by request.

    Each bucket has 1,500 users who come back over 25 looks, with their own click rates. The
    busiest 1% make about an eighth of the requests.
    """
    shape, design = (runs, 2, 1500), Design(min_effect=0.25)
    pace, rate = rng.lognormal(0, 1.2, shape), rng.beta(2, 18, shape)
    requests, clicks = np.zeros((2, *shape))
    erred = np.zeros((2, runs), dtype=bool)
    for _ in range(25):
        new_clicks = rng.poisson(pace * rate)
        clicks += new_clicks
        requests += new_clicks + rng.poisson(pace * (1 - rate))
        rows = (requests > 0, clicks, clicks**2, requests, requests**2, clicks * requests)
        by_unit = Sums(*(row.sum(axis=2, keepdims=True) for row in rows))
        n, y = by_unit.d, by_unit.y
        for index, sums in enumerate([by_unit, Sums(n, y, y, n, n, y)]):
            sides = (weigh(Sums(*(field[:, i] for field in sums[:6])), 0.5) for i in (0, 1))
            erred[index] |= Looks(contrast(*sides), True, True).verdicts(design) != 0
    by_units, by_requests = erred.mean(axis=1).tolist()
    return by_units, by_requests


def skewed_single_looks(runs: int, rng: np.random.Generator) -> dict[str, float]:
    """How often 5,000 users are called worse than 95,000 like them. 3% spend, lognormally."""
    found = []
    for _ in range(runs):
        spent = {n: rng.lognormal(3, 1.5, rng.binomial(n, 0.03)) for n in (95_000, 5000)}
        a, b = ([Cell(n / 1e5, n, y.sum(), y @ y)] for n, y in spent.items())
        found.append(compare(a, b, method="single_look"))
    by_welch = [one.p_value_raw < ALPHA and one.difference < 0 for one in found]
    ours = [one.verdict == "worse" for one in found]
    return {"worse by Welch's test": np.mean(by_welch), "worse by ours": np.mean(ours)}


def quantile_errors(quantile: float, runs: int, rng: np.random.Generator) -> tuple[float, float]:
    """How often one group's interval misses, and how often an A/A of four looks finds a verdict.

    Latencies are lognormal, and half of their variance belongs to the unit, which has three.
    """
    truth = math.exp(math.sqrt(2) * critical("single_look", 2 * min(quantile, 1 - quantile)))
    missed = erred = 0
    for _ in range(runs):
        values = np.exp(rng.normal(size=(2, 4, 200, 1)) + rng.normal(size=(2, 4, 200, 3)))
        a, b = ([Histogram.of(0.5, epoch) for epoch in group] for group in values.tolist())
        low, high = estimate_quantile(a, quantile=quantile).interval or (0, math.inf)
        missed += not low <= truth <= high
        erred += any(
            compare_quantiles(a[:end], b[:end], quantile=quantile, min_effect=0.3).verdict
            in ("better", "worse")
            for end in range(1, 5)
        )
    return missed / runs, erred / runs
