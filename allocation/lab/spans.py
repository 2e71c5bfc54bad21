"""When each arm was on offer, in a log that does not say."""

import numpy as np

from allocation.base.types import Floats, Ints

# An arm that was on offer would have been shown this often in a gap. Chance explains e⁻²⁵ of them.
MISSED = 25


class Spans:
    def __init__(self) -> None:
        # For each arm: its first row, its last, its probabilities there, its rows, and their Σ 1/p.
        self.seen = np.zeros((6, 0))

    def add(self, arm: Ints, probability: Floats, offset: int, arms: int) -> None:
        self.seen = np.pad(self.seen, ((0, 0), (0, arms - self.seen.shape[1])))
        first, last, first_chance, last_chance, count, offers = self.seen
        shown, places = np.bincount(arm, minlength=arms), np.arange(len(arm))
        earliest, latest = np.full(arms, len(arm)), np.zeros(arms, np.int64)
        np.minimum.at(earliest, arm, places)
        np.maximum.at(latest, arm, places)
        here, new = shown > 0, (shown > 0) & (count == 0)
        first[new], first_chance[new] = offset + earliest[new], probability[earliest[new]]
        last[here], last_chance[here] = offset + latest[here], probability[latest[here]]
        count += shown
        offers += np.bincount(arm, 1 / probability, arms)

    def partial(self, size: int) -> dict[int, tuple[int, int]]:
        """The first and last row of each arm that plainly came late or left early."""
        first, last, first_chance, last_chance, count, offers = self.seen
        rate = count / (last - first + 1)
        late = first * np.minimum(rate, first_chance) > MISSED
        left = (size - last) * np.minimum(rate, last_chance) > MISSED
        begins, ends = np.where(late, first, 0), np.where(left, last, size)
        # Σ 1/p estimates the rows in which it was on offer, even in a file that is sorted by arm.
        partial = (late | left) & (offers < (size + ends - begins) / 2)
        return {int(a): (int(begins[a]), int(ends[a])) for a in np.flatnonzero(partial)}
