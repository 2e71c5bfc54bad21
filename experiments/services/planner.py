"""How many units and days a test needs."""

from typing import Annotated

from msgspec import Meta

from experiments import stats
from experiments.services.errors import Refused
from experiments.services.specs import Method, Spec


class PlanSpec(Spec):
    """`baseline` is the control's rate, or its mean with the `deviation` of one unit."""

    baseline: Annotated[float, Meta(gt=0, le=1e15)]
    deviation: Annotated[float, Meta(gt=0, le=1e15)] | None = None
    min_effect: Annotated[float, Meta(ge=0.0001, le=100)] = 0.1
    confidence: Annotated[float, Meta(ge=0.5, le=0.9999)] = 0.95
    arms: Annotated[int, Meta(ge=2, le=1000)] = 2
    method: Method = "planned"
    daily_units: Annotated[float, Meta(ge=0.001, le=1e15)] | None = None


def plan(spec: PlanSpec) -> stats.Plan:
    if spec.deviation is None and spec.baseline >= 1:
        raise Refused("deviation", "It is needed unless the baseline is a rate below 1.")
    try:
        return stats.plan(
            spec.baseline,
            variance=spec.deviation and spec.deviation**2,
            min_effect=spec.min_effect,
            alpha=round(1 - spec.confidence, 12),
            arms=spec.arms,
            method=spec.method,
            daily_units=spec.daily_units,
        )
    except (ValueError, ArithmeticError) as error:
        raise Refused("baseline", str(error)) from None
