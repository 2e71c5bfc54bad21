"""Off-policy estimates from running sums. Each is a ratio of sums over independent decisions."""

import math

import numpy as np

from allocation.base import diversity
from allocation.base.types import Floats
from allocation.lab.log import Log, LogRows
from allocation.lab.playing import Play
from allocation.lab.reports import PolicyEstimates, PolicyValue, SlateDiversity

Z = 1.959964
# The terms of a row, after a constant that counts decisions.
ONE, ROWS, REWARD, WEIGHT, WEIGHTED, KEPT, KEPT_REWARD, DIRECT, ROBUST = range(9)


class EstimatorSums:
    """The products of a decision's terms, from which any ratio and its variance follow."""

    def __init__(self, arms: int) -> None:
        self.products = np.zeros((9, 9))
        self.shown = np.zeros(arms)
        self.counts = np.zeros(4)

    def __add__(self, other: "EstimatorSums") -> "EstimatorSums":
        total = EstimatorSums(len(self.shown))
        total.products = self.products + other.products
        total.shown, total.counts = self.shown + other.shown, self.counts + other.counts
        return total

    def add(
        self, rows: LogRows, play: Play, weight: Floats, kept: Floats, expected: Floats | None
    ) -> None:
        """Add rows. `kept` weighs those that replay accepted; `expected` is of the logged arms."""
        terms = np.zeros((9, rows.size))
        terms[ROWS], terms[REWARD], terms[WEIGHT], terms[KEPT] = 1.0, rows.reward, weight, kept
        terms[WEIGHTED], terms[KEPT_REWARD] = weight * rows.reward, kept * rows.reward
        if play.direct is not None and expected is not None:
            terms[DIRECT] = play.direct
            terms[ROBUST] = play.direct + weight * (rows.reward - expected)
        if rows.first is not None:
            terms = np.add.reduceat(terms, rows.starts(), axis=1)
        terms[ONE] = 1.0
        self.products += terms @ terms.T
        self.shown += play.shown
        distances = play.distances
        self.counts += np.array(
            [weight @ weight, np.count_nonzero(kept), sum(distances), len(distances)]
        )

    def figures(self, log: Log, with_model: bool) -> PolicyEstimates:
        totals, (weight_sq, matched, distance, slates) = self.products[ONE], self.counts
        effective = totals[WEIGHT] ** 2 / weight_sq if weight_sq else 0.0
        known = log.has_probabilities

        def ratio(top: int, bottom: int, size: float = effective) -> PolicyValue | None:
            return self._ratio(top, bottom, size, log.binary)

        robust = ratio(ROBUST, ROWS) if known and with_model else None
        if robust and log.binary:
            robust = PolicyValue(min(max(robust.value, 0.0), 1.0), robust.interval)
        return PolicyEstimates(
            rows=int(totals[ROWS]),
            logged=ratio(REWARD, ROWS, totals[ROWS]),
            replay=ratio(KEPT_REWARD, KEPT, matched),
            ipw=ratio(WEIGHTED, ROWS) if known else None,
            snipw=ratio(WEIGHTED, WEIGHT) if known else None,
            dm=robust and _direct(float(totals[DIRECT] / totals[ROWS]), robust, log.binary),
            dr=robust,
            effective_n=float(effective) if known else None,
            mean_weight=float(totals[WEIGHT] / totals[ROWS]) if known and totals[ROWS] else None,
            matched=int(matched),
            diversity=SlateDiversity(
                coverage=float(-np.expm1(-self.shown).mean()) if self.shown.any() else None,
                entropy=diversity.entropy(self.shown, [arm.categories for arm in log.arms]),
                gini=diversity.gini(self.shown),
                ilad=float(distance / slates) if slates else None,
            ),
        )

    def _ratio(self, top: int, bottom: int, size: float, binary: bool) -> PolicyValue | None:
        products = self.products
        count, total = products[ONE, ONE], products[ONE, bottom]
        if total <= 0 or count < 2:
            return None
        value = float(products[ONE, top] / total)
        scatter = products[top, top] - 2 * value * products[top, bottom]
        scatter += value**2 * products[bottom, bottom]
        error = math.sqrt(max(scatter, 0.0) * count / (count - 1)) / total
        return PolicyValue(
            value, _rate_interval(value, error, size) if binary else _about(value, error)
        )


def _about(value: float, error: float) -> tuple[float, float]:
    return float(value - Z * error), float(value + Z * error)


def _rate_interval(value: float, error: float, size: float) -> tuple[float, float]:
    """Wilson's interval, for as many trials as give this error. It holds with few clicks."""
    rate = min(max(value, 0.0), 1.0)
    if 0 < rate < 1 and error > 0:
        size = rate * (1 - rate) / error**2
    elif value != rate or size <= 0:
        low, high = _about(value, error)
        return (0.0, 1.0) if size <= 0 or low > 1 or high < 0 else (max(low, 0.0), min(high, 1.0))
    added = Z**2 / size
    centre, reach = rate + added / 2, math.sqrt(added * rate * (1 - rate) + added**2 / 4)
    return max(float((centre - reach) / (1 + added)), 0.0), float((centre + reach) / (1 + added))


def _direct(value: float, robust: PolicyValue, binary: bool) -> PolicyValue:
    """The direct estimate. Its bias does not shrink with the log, so it reaches as far as DR."""
    reach = max(abs(end - value) for end in robust.interval)
    low, high = value - reach, value + reach
    return PolicyValue(value, (max(low, 0.0), min(high, 1.0)) if binary else (low, high))
