"""How far a plan by time has come, judged from its traffic.

Elapsed time would not do. When most users come late, half of the days can hold a twentieth of the
evidence, and a boundary that believed the calendar would be low for far too many looks.
"""

from typing import NamedTuple

import numpy as np

from experiments.stats.estimator import Values

# Traffic is counted in this many equal steps of the plan: half days, for the default two weeks.
STEPS = 28
# The present rate is read over this many steps, which evens out the default plan's days and nights.
RECENT_STEPS = 2


class Timeline(NamedTuple):
    """A plan's progress: the evidence so far, as a share of what is expected by its end.

    `overrun` is how many more plans' worth of looks have been taken than that progress accounts
    for. It is 0 unless traffic has risen far beyond what was projected.
    """

    progress: Values
    overrun: Values = 0.0


def timeline_of(baseline: Values, variant: Values, elapsed: float) -> Timeline:
    """Judge progress from two groups' units in each step, and in all the time after.

    `elapsed` is the share of the planned time that those counts cover.
    """
    # As in the estimator, a step is worth as much as its smaller group allows.
    so_far = np.cumsum(baseline * variant / np.maximum(baseline + variant, 1))
    if elapsed <= 0 or not so_far[-1]:
        return Timeline(0.0)
    begun = min(int(np.ceil(elapsed * STEPS)), STEPS)
    ends = np.minimum(np.arange(1, begun + 1) / STEPS, elapsed)
    evidence = so_far[:begun]
    recent = _gained(evidence) / _gained(ends)
    projected = evidence + np.maximum(evidence / ends, recent) * (1 - ends)
    progress = np.divide(evidence, projected, out=np.zeros(begun), where=projected > 0)
    # The chance of a false crossing grows with the logarithm of the evidence, and faster the lower
    # the boundary is. Under steady traffic this integral equals the progress itself.
    looked = np.trapezoid(progress, np.log(np.maximum(evidence, 1)))
    overrun = max(float(looked - progress[-1]), 0.0)
    if elapsed < 1:
        return Timeline(float(progress[-1]), overrun)
    return Timeline(max(float(so_far[-1] / max(evidence[-1], 1)), 1.0), overrun)


def _gained(totals: Values) -> Values:
    """What each running total has gained over the last `RECENT_STEPS`."""
    return totals - np.concatenate([np.zeros(RECENT_STEPS), totals])[: len(totals)]
