"""Estimates how long each arm's rewards take to arrive, by the chain-ladder method.

Each update shows how the reward of the same impressions grew as they aged. Growth is a ratio
within one period and one arm, so a change in an arm's rate is never mistaken for a delay.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, expit

from allocation.base.types import Floats, Ints, Mask
from allocation.posteriors.cells import Cells, totals

# Ages fall in bins that are about a second wide at first, and then an eighth of the age.
BINS_PER_DOUBLING, FIRST_SECONDS = 6, 8.0
# The arms with the most reward have delays of their own. This bounds the cost of an update.
MAX_ARMS = 128
# Delays can change, so what was seen of them fades by half in this many metric windows.
HALF_LIFE_WINDOWS = 4
# A Beta prior for the share of the reward so far that came in one bin: usually next to none.
PRIOR_ARRIVED, PRIOR_HELD = 0.25, 1.0
# Before any evidence, about one arm in twenty is taken to have a delay unlike the others'.
PRIOR_LOG_ODDS = -3.0
# An arm that is unlike the others still borrows this many rewards from them in each bin.
BORROWED = 0.25
# Keeps every maturity above zero, so that an early reward is never impossible.
LEAST_MATURITY = 1e-3


class CellSnapshot(NamedTuple):
    """Impressions, reward and squared reward by the time they were shown, as known at `clock`."""

    cells: Cells
    clock: float


class Delays:
    """How rewards have grown with age, as `sums` with a row per arm and a column per bin of age.

    Its three layers are the reward that impressions held on entering the bin, the reward that they
    gained in it, and the reward that came or went with impressions, which blurs that gain.
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self.arms: Ints = state["arms"] if state else np.empty(0, np.int64)
        self.sums: Floats = state["sums"] if state else np.zeros((3, 0, 0))
        # The metric's window, as last observed.
        self.wait: float = state["wait"] if state else 0.0

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    def renumbered(self, numbers: Ints) -> "Delays":
        """A copy in which arm i is `numbers[i]`, or is left out if that is negative."""
        arms = numbers[self.arms]
        return Delays(self.state() | {"arms": arms[arms >= 0], "sums": self.sums[:, arms >= 0]})

    def observe(
        self, before: CellSnapshot, after: CellSnapshot, wait: float, half_life: float | None
    ) -> None:
        """Learn from what the periods that still wait gained between two snapshots."""
        new = after.cells.only(after.cells.time > after.clock - wait)
        if not new.size or (total := new.sums[1].sum()) == 0:
            return
        old = before.cells.only(before.cells.time >= new.time[0])
        # Amounts count as the number of equal rewards that would be as noisy. Costs count too.
        size = np.copysign(np.abs(new.sums[2]).sum() / np.abs(new.sums[1]).sum(), total)
        if not old.size or size == 0:
            return
        self.wait, bins = wait, int(_place(wait)) + 1
        known = self._make_room(new, bins)
        self.sums *= 0.5 ** (max(after.clock - before.clock, 0) / (HALF_LIFE_WINDOWS * wait))
        rows = self._rows(max(new.arm.max(), old.arm.max()))
        new, old = new.only(rows[new.arm] >= 0), old.only(rows[old.arm] >= 0)
        if not (new.size and old.size):
            return

        # Periods merge as they age, so an old cell belongs to the last period begun by its time.
        starts = new.time[np.append(True, np.diff(new.time) > 0)]
        old = old.only(old.time >= starts[0])
        count, old_row = len(self.arms), rows[old.arm]
        old_cohort = (starts.searchsorted(old.time, "right") - 1) * count + old_row
        new_cohort = starts.searchsorted(new.time) * count + rows[new.arm]
        cohorts, cohort = np.unique(np.append(old_cohort, new_cohort), return_inverse=True)
        start, row, of_old = starts[cohorts // count], cohorts % count, cohort[: old.size]
        was = totals(of_old, old.sums[:2], len(cohorts))
        now = totals(cohort[old.size :], new.sums[:2], len(cohorts))
        was_scale, now_scale = (_unfade(one.clock - start, half_life) for one in (before, after))
        was, now = was * was_scale, now * now_scale

        # Only the impressions in both snapshots tell of delay.
        common = np.minimum(was[0], now[0]).clip(0)
        was_share, now_share = (common / np.maximum(sums[0], 1e-9) for sums in (was, now))
        gained = now[1] * now_share - was[1] * was_share
        blur = (now[1] * (1 - now_share) + was[1] * (1 - was_share)) * (common > 0)
        reached = np.minimum(_place(after.clock - start).astype(np.int64), bins - 1)
        changes = totals(row * bins + reached, np.array([gained, blur]) / size, count * bins)
        self.sums[1:] += changes.reshape(2, count, bins)

        # An old cell's reward is held in every bin that it has entered since. An arm that has
        # just got its row enters the bin that it was in as well.
        end = reached[of_old] + 1
        first = np.minimum(_place(before.clock - old.time).astype(np.int64) + known[old_row], end)
        held = old.sums[1] * (was_scale * was_share)[of_old] / size
        steps = np.bincount(old_row * (bins + 1) + first, held, count * (bins + 1))
        steps -= np.bincount(old_row * (bins + 1) + end, held, count * (bins + 1))
        self.sums[0] += steps.reshape(count, bins + 1).cumsum(axis=1)[:, :bins]

    def maturity(self, arm: Ints, age: ArrayLike) -> Floats | float:
        """The share of its reward that each arm has by each age, over the quickest arm's share.

        What all arms still lack is left to the period's factor, so equal delays give 1.
        """
        if (curves := self._curves()) is None:
            return 1.0
        place = np.minimum(_place(age), curves.shape[1] - 1)
        low = np.minimum(place.astype(np.int64), curves.shape[1] - 2)
        row, part, top = self._rows(arm.max())[arm], place - low, curves.max(axis=0)
        own = curves[row, low] * (1 - part) + curves[row, low + 1] * part
        quickest = top[low] * (1 - part) + top[low + 1] * part
        maturity: Floats = np.maximum(own / quickest, LEAST_MATURITY)
        return maturity

    def _curves(self) -> Floats | None:
        """Maturity at the edges of the bins. The last row is for all other arms."""
        used = self.sums[1].sum(axis=0) > 1e-6
        if len(self.arms) < 2 or not used.any():
            return None
        held, arrived, blur = self.sums[:, :, used].clip(0)
        clear = arrived.sum(axis=0) / (arrived + blur).sum(axis=0)
        held, arrived = held * clear, arrived * clear
        unlike = _chance_unlike(arrived, held)[:, None]
        if unlike.max() < 0.01:
            return None
        # Of the reward that is in by the end of a bin, the share that came during it.
        pooled = arrived.sum(axis=0) / (arrived + held).sum(axis=0)
        own = (arrived + BORROWED * pooled) / (arrived + held + BORROWED)
        earlier = np.ones((len(own) + 1, len(used) + 1))
        earlier[:, np.flatnonzero(used)] = (1 - np.vstack([own, pooled])).clip(LEAST_MATURITY)
        curves: Floats = earlier[:, ::-1].cumprod(axis=1)[:, ::-1]
        curves[:-1] = unlike * curves[:-1] + (1 - unlike) * curves[-1]
        return curves

    def _rows(self, highest: int) -> Ints:
        """Each arm's row, or -1."""
        rows = np.full(max(highest, self.arms.max(initial=0)) + 1, -1)
        rows[self.arms] = np.arange(len(self.arms))
        return rows

    def _make_room(self, waiting: Cells, bins: int) -> Mask:
        """Give rows to the arms with the most reward. Returns which of them had one already."""
        rows = self._rows(waiting.arm.max())
        claim = np.bincount(waiting.arm, np.abs(waiting.sums[1]), len(rows))
        # Holders have an edge, so that rows seldom change hands.
        claim[self.arms] = 2 * claim[self.arms] + 1e-200
        arms = np.flatnonzero(claim)
        if len(arms) > MAX_ARMS:
            arms = np.sort(arms[np.argpartition(-claim[arms], MAX_ARMS)[:MAX_ARMS]])
        known: Mask = rows[arms] >= 0
        sums, shared = np.zeros((3, len(arms), bins)), min(bins, self.sums.shape[2])
        sums[:, known, :shared] = self.sums[:, rows[arms[known]], :shared]
        self.arms, self.sums = arms, sums
        return known


def _place(age: ArrayLike) -> Any:
    """An age in seconds as a number of bins."""
    return BINS_PER_DOUBLING * np.log2(1 + np.maximum(age, 0) / FIRST_SECONDS)


def _unfade(age: Floats, half_life: float | None) -> Floats:
    """Undoes the policy's half-life, since a late reward tells of delay however old it is."""
    return 2 ** np.minimum(age / half_life, 200) if half_life else np.ones(len(age))


def _chance_unlike(arrived: Floats, held: Floats) -> Floats:
    """Each arm's posterior chance of a delay of its own, by beta-binomial Bayes factors."""

    def evidence(arrived: Floats, held: Floats) -> Any:
        likelihood = betaln(arrived + PRIOR_ARRIVED, held + PRIOR_HELD)
        return (likelihood - betaln(PRIOR_ARRIVED, PRIOR_HELD)).sum(axis=-1)

    all_arrived, all_held = arrived.sum(axis=0), held.sum(axis=0)
    apart = evidence(arrived, held) + evidence(all_arrived - arrived, all_held - held)
    chance: Floats = expit(apart - evidence(all_arrived, all_held) + PRIOR_LOG_ODDS)
    return chance
