"""The summary that callers pass in, and its conversion to floats without loss of precision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Context, Decimal, localcontext
from typing import TypeAlias

import numpy as np

from experiments.stats.estimator import ROUNDING, Sums, Values, WeightedSums, weigh

Number: TypeAlias = int | float | Decimal

# Decimal's default 28 digits are too few for sums of squares of large values.
EXACT = Context(prec=120)
# Floats keep ten digits of a variance while the mean is within this many deviations of zero.
SAFE_DEVIATIONS = 1e3


@dataclass(frozen=True, slots=True)
class Cell:
    """One group in one epoch: its chance of being drawn, its units, and Σy and Σy² over them.

    A ratio metric adds Σd (`denominator`), Σd² and Σyd (`cross`). CUPED adds Σx (`covariate`), Σx²
    and Σxy, for an x measured before assignment. `nonzero` counts the units whose y is not 0.
    """

    probability: float
    n: int
    total: Number
    total_sq: Number
    denominator: Number | None = None
    denominator_sq: Number | None = None
    cross: Number | None = None
    covariate: Number | None = None
    covariate_sq: Number | None = None
    covariate_cross: Number | None = None
    nonzero: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise ValueError(f"probability must be between 0 and 1, not {self.probability}")
        if self.n < 0:
            raise ValueError(f"n must not be negative, not {self.n}")
        if not (self.denominator is None) == (self.denominator_sq is None) == (self.cross is None):
            raise ValueError("denominator, denominator_sq and cross must be given together")
        if not (
            (self.covariate is None)
            == (self.covariate_sq is None)
            == (self.covariate_cross is None)
        ):
            raise ValueError("covariate, covariate_sq and covariate_cross must be given together")

    def __add__(self, other: "Cell") -> "Cell":
        if self.probability != other.probability:
            raise ValueError("only cells with the same probability can be added")
        with localcontext(EXACT):
            sums = [_add(*pair) for pair in zip(self._row(), other._row(), strict=True)]
        unused = (None, None, None)
        ratio = unused if self.denominator is other.denominator is None else sums[3:6]
        covariate = unused if self.covariate is other.covariate is None else sums[6:9]
        known = [cell.nonzero if cell.n else 0 for cell in (self, other)]
        nonzero = None if known[0] is None or known[1] is None else known[0] + known[1]
        rest: list[Values] = [*ratio, *covariate, nonzero]
        return Cell(self.probability, self.n + other.n, sums[1], sums[2], *rest)

    def _row(self) -> tuple[Values, ...]:
        """The fields of `Sums`, with d = 1 and x = 0 where they were left out."""
        plain = self.denominator is None
        return (
            self.n,
            self.total,
            self.total_sq,
            self.n if plain else self.denominator,
            self.n if plain else self.denominator_sq,
            self.total if plain else self.cross,
            self.covariate or 0,
            self.covariate_sq or 0,
            self.covariate_cross or 0,
        )


def _add(a: Values, b: Values) -> Values:
    if isinstance(a, float) or isinstance(b, float):
        return float(a) + float(b)
    return a + b


@dataclass(frozen=True, slots=True)
class GroupSums:
    """One group's cells as float arrays over epochs, with y centred on the group's own mean."""

    probability: Values
    epochs: Sums
    nonzero: Values
    centre: float
    x_centre: float
    noise: float
    # Every denominator is 1, so the metric is a mean over units.
    per_unit: bool

    @classmethod
    def of(cls, cells: Sequence[Cell]) -> "GroupSums":
        rows = [cell._row() for cell in cells]
        table = np.array(rows, dtype=float).reshape(len(rows), len(Sums._fields))
        if not np.isfinite(table).all():
            raise ValueError("the sums in a cell must be finite")
        raw, whole = Sums(*table.T), Sums(*table.sum(axis=0).tolist())
        centre = whole.y / whole.d if whole.d else 0.0
        x_centre = whole.x / whole.n if whole.n else 0.0
        centred, rounding = whole.shifted(centre, x_centre), ROUNDING
        if whole.yy > SAFE_DEVIATIONS**2 * centred.yy or whole.xx > SAFE_DEVIATIONS**2 * centred.xx:
            epochs = _shifted_exactly(rows, centre, x_centre)
            if not any(isinstance(cell.total_sq, float) and cell.n for cell in cells):
                rounding = ROUNDING**2
        else:
            epochs = raw.shifted(centre, x_centre)
        # (Σy)²/Σy² is never more than the number of non-zero units, and equals it for 0/1 outcomes.
        at_least = np.divide(raw.y**2, raw.yy, out=np.zeros(len(rows)), where=raw.yy > 0)
        stated = np.array([cell.nonzero for cell in cells], dtype=float)
        return cls(
            probability=np.array([cell.probability for cell in cells], dtype=float),
            epochs=epochs,
            nonzero=np.where(np.isnan(stated), at_least, stated),
            centre=centre,
            x_centre=x_centre,
            noise=rounding * centre**2,
            per_unit=whole.n == whole.d == whole.dd,
        )

    def side(self, h: Values, x_centre: float | None = None) -> WeightedSums:
        """The weighted sums; `x_centre` moves the covariate to another group's origin."""
        epochs = self.epochs
        if x_centre is not None:
            epochs = epochs.shifted(0, x_centre - self.x_centre)
        return replace(weigh(epochs, h), centre=self.centre, noise=self.noise)


def _shifted_exactly(rows: list[tuple[Values, ...]], centre: float, x_centre: float) -> Sums:
    columns = np.frompyfunc(_decimal, 1, 1)(np.array(rows, dtype=object).T)
    with localcontext(EXACT):
        shifted = Sums(*columns).shifted(Decimal(centre), Decimal(x_centre))
    return Sums(*(column.astype(float) for column in shifted))


def _decimal(value: Values) -> Decimal:
    return Decimal(value.item() if isinstance(value, np.generic) else value)


def require_same_epochs(*groups: Sequence[object]) -> None:
    if len({len(group) for group in groups}) > 1:
        raise ValueError("every group needs one entry per epoch, in the same order")
