"""Means and ratios of means: one group's, and one group's against another's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from experiments.stats import boundary
from experiments.stats.boundary import Design, Method
from experiments.stats.cells import Cell, Group, require_same_epochs
from experiments.stats.estimator import (
    Contrast,
    Side,
    Values,
    contrast,
    overlap_weights,
    remove_covariate,
)
from experiments.stats.verdicts import Comparison, Interval, Sample, finite, interval_of, judge


@dataclass(frozen=True, slots=True)
class Estimate:
    """What one group measured. The interval is for a single look; verdicts come from `compare`."""

    mean: float | None
    interval: Interval | None
    se: float | None
    units: int


def compare(
    baseline_cells: Sequence[Cell],
    variant_cells: Sequence[Cell],
    *,
    min_effect: float = 0.1,
    alpha: float = 0.05,
    comparisons: int = 1,
    method: Method = "planned",
    planned_units: int | None = None,
    arms: int = 2,
    lower_is_better: bool = False,
    cuped: bool = True,
) -> Comparison:
    """Compare two groups, each given as one cell per epoch, in the same order.

    `alpha` is shared among `comparisons` tests. The plan ends once a relative change of
    `min_effect` would have been found four times in five, or else after `planned_units` units over
    all `arms`. "planned" and "open_ended" may be read at any time. "fixed_horizon" gives nothing
    to act on before its end, and its first result after that is the only valid one. "single_look"
    is Welch's test, for finished data.

    >>> compare([Cell(0.5, 20000, 600, 600)], [Cell(0.5, 20000, 750, 750)]).verdict
    'better'
    """
    design = Design(min_effect, alpha, comparisons, method, planned_units, arms, lower_is_better)
    require_same_epochs(baseline_cells, variant_cells)
    return compare_groups(Group.of(baseline_cells), Group.of(variant_cells), design, cuped=cuped)


@np.errstate(divide="ignore", invalid="ignore")
def compare_groups(baseline: Group, variant: Group, design: Design, *, cuped: bool) -> Comparison:
    h_a, h_b = overlap_weights(baseline.probability, variant.probability)
    a, b = baseline.side(h_a), variant.side(h_b, baseline.x_centre)
    sample = Sample.of(
        baseline.probability,
        baseline.epochs.n,
        variant.probability,
        variant.epochs.n,
        nonzero=min(baseline.nonzero[h_a > 0].sum(), variant.nonzero[h_b > 0].sum()),
    )
    measure = _welch if design.method == "single_look" else contrast
    found, removed = measure(a, b), None
    if cuped and baseline.per_unit and variant.per_unit and a.once.xx + b.once.xx > 0:
        adjusted = measure(*remove_covariate(a, b))
        if adjusted.se > 0:
            found, removed = adjusted, finite(1 - (adjusted.se / found.se) ** 2)
    df = None
    if design.method == "single_look":
        share_a = found.variance_a / (found.variance_a + found.variance_b)
        df = finite(1 / (share_a**2 / (_units(a) - 1) + (1 - share_a) ** 2 / (_units(b) - 1)))
    return replace(judge(found, sample, design, df=df), variance_removed=removed)


def _units(side: Side) -> Values:
    """The effective number of units: simply their number when all weigh the same."""
    return side.once.n**2 / side.twice.n


def _welch(a: Side, b: Side) -> Contrast:
    found = contrast(a, b)
    return found._replace(
        variance_a=found.variance_a * _bessel(_units(a)),
        variance_b=found.variance_b * _bessel(_units(b)),
        null_variance=0.0,
    )


def _bessel(units: Values) -> Values:
    return units / (units - 1) if units > 1 else math.nan


@np.errstate(divide="ignore", invalid="ignore")
def estimate(cells: Sequence[Cell], *, alpha: float = 0.05) -> Estimate:
    """A group's mean over all its units, with Wilson's interval for a rate and Student's otherwise.

    Under changing weights two groups' plain means cover different times, so do not subtract them.
    """
    level = Design(alpha=alpha).level
    group = Group.of(cells)
    side = group.side(1.0)
    units, mean = int(side.once.n), finite(side.centre + side.offset)
    se = finite(np.sqrt(side.variance * _bessel(units)))
    if mean is None or se is None:
        return Estimate(mean, None, None, units)
    if group.per_unit and all(cell.total == cell.total_sq == int(cell.total) for cell in cells):
        return Estimate(mean, wilson(mean, units, level), se or None, units)
    if not se:
        return Estimate(mean, None, None, units)
    margin = boundary.critical("single_look", level, df=units - 1) * se
    return Estimate(mean, interval_of(mean - margin, mean + margin), se, units)


def wilson(rate: float, units: float, level: float) -> Interval:
    k = boundary.normal_critical(level) ** 2 / units
    middle, margin = rate + k / 2, math.sqrt(k * max(0.0, rate * (1 - rate)) + k * k / 4)
    return max(0.0, (middle - margin) / (1 + k)), min(1.0, (middle + margin) / (1 + k))
