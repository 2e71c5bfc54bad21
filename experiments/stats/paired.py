"""Two outcomes measured on the same units, as in interleaving."""

from typing import NamedTuple

import numpy as np

from experiments.stats.boundary import Design, Method
from experiments.stats.estimator import Contrast
from experiments.stats.timeline import Timeline
from experiments.stats.verdicts import Inference, Sample, judge


class Pairs(NamedTuple):
    """Sums over `n` units: each side's total, Σ(variant − baseline)², and how many differ."""

    n: int
    baseline: float
    variant: float
    difference_sq: float
    differing: int


@np.errstate(divide="ignore", invalid="ignore")
def compare_paired(
    pairs: Pairs,
    *,
    min_effect: float = 0.1,
    alpha: float = 0.05,
    method: Method = "planned",
    planned_units: int | None = None,
    lower_is_better: bool = False,
    timeline: Timeline | None = None,
) -> Inference:
    """As `compare`, with its boundaries, on the mean of each unit's difference."""
    design = Design(min_effect, alpha, 1, method, planned_units, 2, lower_is_better, timeline)
    n = np.float64(pairs.n)
    a, b = pairs.baseline / n, pairs.variant / n
    # Taken about zero and not about the mean, so a few units that agree cannot give a large z.
    variance = pairs.difference_sq / n**2
    contrast = Contrast(a, b, b - a, (a + b) / 2, variance / 2, variance / 2, variance, n / 2)
    return judge(contrast, Sample(pairs.n, pairs.n, pairs.n, pairs.differing), design)
