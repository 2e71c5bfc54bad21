"""A file's rows, summed into one cell for each metric and arm."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal, localcontext
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from experiments.files.columns import ROW, FileError, quoted
from experiments.stats import Cell
from experiments.stats.cells import EXACT

Missing: TypeAlias = Literal["refuse", "zero", "skip"]

MOST_ARMS = 200
# Squares of anything larger would overflow.
LARGEST_VALUE = 1e100
# One set of weights drew the whole file, and then any equal pair gives the plain means.
EVEN = 0.5


@dataclass
class Tally:
    """Running sums of a file's rows, by arm.

    `numbers` names the numeric columns by their keys in a batch; the covariate's is "x".
    """

    numbers: dict[str, str]
    missing: Missing
    rows: int = 0
    mixed_units: int = 0
    gaps: dict[str, int] = field(default_factory=dict)
    units: dict[str, int] = field(default_factory=dict)
    first_rows: dict[str, int] = field(default_factory=dict)
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)

    def checked(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for batch in batches:
            self.rows += batch.height
            for key in self.numbers:
                if batch[key].has_nulls():
                    batch = self._filled(batch, key)
            yield batch

    def _filled(self, batch: pl.DataFrame, key: str) -> pl.DataFrame:
        if self.missing == "refuse":
            raise FileError(
                f"row {batch.filter(pl.col(key).is_null())[ROW][0]}, column "
                f"{quoted(self.numbers[key])}: the cell has no value; set missing values to zero "
                "or skip"
            )
        self.gaps[key] = self.gaps.get(key, 0) + batch[key].null_count()
        # Any rule for a covariate's gaps is unbiased, as long as it is the same in every arm.
        zero = self.missing == "zero" or key == "x"
        return batch.with_columns(pl.col(key).fill_null(0)) if zero else batch

    def without_mixed_units(self, rows: pl.DataFrame, *, drop: bool) -> pl.DataFrame:
        if rows["unit"].n_unique() == rows.height:
            return rows.drop("unit")
        strays = rows.filter(pl.col("arm") != pl.col("arm").first().over("unit"))
        self.mixed_units = strays["unit"].n_unique()
        if self.mixed_units and not drop:
            first = rows.filter(pl.col("unit") == strays["unit"][0])
            raise FileError(
                f"unit {quoted(first['unit'][0])} is in arm {quoted(first['arm'][0])} in row "
                f"{first[ROW][0]} and in {quoted(strays['arm'][0])} in row {strays[ROW][0]}; "
                f"correct or drop the mixed units, of which there are {self.mixed_units:,}"
            )
        return rows.join(strays, on="unit", how="anti") if self.mixed_units else rows

    def add(self, batch: pl.DataFrame, keys: list[str]) -> None:
        arms = batch["arm"].unique()
        if len(set(self.units).union(arms.head(MOST_ARMS + 1))) > MOST_ARMS:
            raise FileError(f"the arm column holds more than {MOST_ARMS} different values")
        values = {key: batch[key].to_numpy() for key in batch.columns if key not in (ROW, "arm")}
        for arm in arms:
            chosen = np.flatnonzero((batch["arm"] == arm).to_numpy())
            self.first_rows.setdefault(arm, batch[ROW][int(chosen[0])])
            self.units[arm] = self.units.get(arm, 0) + len(chosen)
            for key in keys:
                kept = chosen[~np.isnan(values[key][chosen])] if batch[key].has_nulls() else chosen
                y = values[key][kept]
                raw = values[f"{key} raw"][kept] if f"{key} raw" in values else y
                cell = _cell(y, values["x"][kept] if "x" in values else None, raw != 0)
                self.cells[key, arm] = self.cells.get((key, arm), Cell(EVEN, 0, 0, 0)) + cell

    def notes(self) -> Iterator[str]:
        for key, count in self.gaps.items():
            fate = "left out" if self.missing == "skip" and key != "x" else "counted as 0"
            yield f"Empty cells in {quoted(self.numbers[key])} were {fate}: {count:,}."
        if self.mixed_units:
            yield f"Units seen in more than one arm were left out: {self.mixed_units:,}."


def by_unit(rows: pl.DataFrame, keys: list[str], per: str) -> pl.DataFrame:
    if "unit" not in rows.columns:
        return rows
    units = rows.group_by("unit").agg(
        pl.first(ROW, "arm"),
        pl.col("^x$").mean(),
        *(pl.when(pl.count(key) > 0).then(pl.sum(key)).alias(key) for key in keys),
        pl.count(*keys).name.suffix(" rows"),
    )
    for key in keys if per == "row" else ():
        # The ratio of sums, linearised: this has its mean and its delta-method variance, and is
        # a plain value per unit that a covariate can adjust.
        y, d = pl.col(key), pl.col(f"{key} rows").replace(0, None)
        ratio = (y.sum() / d.sum()).over("arm")
        linear = ratio + (y - ratio * d) / d.mean().over("arm")
        units = units.with_columns(linear.alias(key), y.alias(f"{key} raw"))
    return units.drop("unit").sort(ROW)


def _cell(y: np.ndarray, x: np.ndarray | None, nonzero: np.ndarray) -> Cell:
    """Sum one arm's values into a cell.

    Sums are taken about the first value and moved back exactly, so large values lose nothing.
    """
    if not len(y):
        return Cell(EVEN, 0, 0, 0)
    if any(max(v.max(), -v.min()) > LARGEST_VALUE for v in (y, x) if v is not None):
        raise FileError(f"a value is beyond ±{LARGEST_VALUE:g}, which is too large to analyse")
    n, y0, dy = len(y), Decimal(y[0]), y - y[0]
    with localcontext(EXACT):
        total = Decimal(dy.sum()) + n * y0
        total_sq = _dot(dy, dy) + y0 * (2 * total - n * y0)
        covariate = covariate_sq = cross = None
        if x is not None:
            x0, dx = Decimal(x[0]), x - x[0]
            covariate = Decimal(dx.sum()) + n * x0
            covariate_sq = _dot(dx, dx) + x0 * (2 * covariate - n * x0)
            cross = _dot(dx, dy) + x0 * total + y0 * (covariate - n * x0)
    return Cell(
        EVEN,
        n,
        total,
        total_sq,
        covariate=covariate,
        covariate_sq=covariate_sq,
        covariate_cross=cross,
        nonzero=int(np.count_nonzero(nonzero)),
    )


def _dot(a: np.ndarray, b: np.ndarray) -> Decimal:
    # Not `@`, whose spinning BLAS threads would take the cores from the parser.
    return Decimal(np.einsum("i,i", a, b))
