"""The item's recent CTR: how far an arm has lately run above or below what the model expects."""

import numpy as np

from allocation.base.types import Floats, Ints
from allocation.posteriors.cells import totals

# The surprise is halved until an arm has had this many clicks' worth of recent impressions.
PRIOR_CLICKS = 10.0


class Trend:
    """Each arm's recent impressions, expected reward and reward, as `sums` that fade."""

    def __init__(self, half_life: float) -> None:
        self.half_life = half_life
        self.clock = 0.0
        self.sums = np.zeros((3, 0))

    def resize(self, arms: int) -> None:
        self.sums = np.pad(self.sums, ((0, 0), (0, arms - self.sums.shape[1])))

    def add(self, arm: Ints, at: Floats, sums: Floats, now: float) -> None:
        now = max(now, self.clock)
        self.sums *= 0.5 ** ((now - self.clock) / self.half_life)
        self.clock = now
        aged = sums * 0.5 ** ((now - at).clip(0) / self.half_life)
        self.sums += totals(arm, aged, self.sums.shape[1])

    def lift(self, impressions_per_click: float) -> Floats:
        """Each arm's surplus rate beyond what all arms share, and last 0 for unknown arms."""
        shown, surprise = self.sums[0].clip(0), self.sums[2] - self.sums[1]
        surprise = surprise - shown * surprise.sum() / max(shown.sum(), 1e-9)
        return np.append(surprise / (shown + PRIOR_CLICKS * impressions_per_click), 0.0)
