"""How many units, and how many days, a test needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from experiments.stats import boundary
from experiments.stats.boundary import Design, Method

# The open-ended boundary reaches 80% power at about this progress, with this much to spare.
OPEN_ENDED_PROGRESS = 1.3
OPEN_ENDED_MARGIN = 0.55


@dataclass(frozen=True, slots=True)
class Plan:
    units: int
    units_per_arm: tuple[int, ...]
    days: int | None


def plan(
    baseline: float,
    *,
    variance: float | None = None,
    min_effect: float = 0.1,
    alpha: float = 0.05,
    arms: int = 2,
    shares: Sequence[float] | None = None,
    method: Method = "planned",
    daily_units: float | None = None,
) -> Plan:
    """The size at which a relative change of `min_effect` is found about four times in five.

    `baseline` is the control's mean and `variance` that of one unit; leave it out for a rate.
    `shares`, the control's first, replace an even split between `arms`. The sequential methods
    usually stop well before this size when the effect is real.
    """
    shares = [1.0] * arms if shares is None else shares
    if len(shares) < 2 or not all(0 < share < math.inf for share in shares):
        raise ValueError("a plan needs at least two arms, each with a positive share")
    design = Design(min_effect, alpha, len(shares) - 1, method)
    if not 0 < abs(baseline) < math.inf:
        raise ValueError("baseline must be a number other than 0, since the effect is relative")
    if variance is None and not 0 < baseline < 1:
        raise ValueError("variance is needed unless baseline is a rate between 0 and 1")
    if variance is not None and not 0 < variance < math.inf:
        raise ValueError(f"variance must be positive, not {variance}")
    if daily_units is not None and not 0 < daily_units < math.inf:
        raise ValueError(f"daily_units must be positive, not {daily_units}")

    effect, reach = min_effect * baseline, design.reach
    control = variant = baseline * (1 - baseline) if variance is None else variance
    if method in ("planned", "open_ended"):
        # As `Design.progress` will see it if the arms turn out alike.
        effect /= 1 + min_effect / 2
    elif variance is None and baseline + effect < 1:
        variant = (baseline + effect) * (1 - baseline - effect)
    if method == "open_ended":
        reach = boundary.critical(method, design.level, OPEN_ENDED_PROGRESS) + OPEN_ENDED_MARGIN

    split = [share / sum(shares) for share in shares]
    needed = (control / split[0] + variant / min(split[1:])) * (reach / effect) * (reach / effect)
    if not math.isfinite(needed):
        raise ValueError("the effect is too small beside the variance for any test to find")
    per_arm = tuple(math.ceil(needed * share) for share in split)
    days = None if daily_units is None else math.ceil(sum(per_arm) / daily_units)
    return Plan(sum(per_arm), per_arm, days)
