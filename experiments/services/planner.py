"""How many units and days a test needs."""

import math
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta

from experiments import stats
from experiments.core.errors import Refused
from experiments.services.specs import Days, Effect, Method, Spec
from experiments.stats.boundary import USUAL_EFFECT
from experiments.stats.planning import Guarded, effect_found, with_guardrails


class Measured(Spec):
    """`baseline` is the control's rate, or its mean with the `deviation` of one unit."""

    baseline: Annotated[float, Meta(gt=0, le=1e15)]
    deviation: Annotated[float, Meta(gt=0, le=1e15)] | None = None


class GuardrailPlan(Measured):
    margin: Effect = 0.1


class PlanSpec(Measured):
    """With `planned_days` and no `min_effect`, the answer is the effect that so many days find."""

    min_effect: Effect | None = None
    planned_days: Days | None = None
    confidence: Annotated[float, Meta(ge=0.5, le=0.9999)] = 0.95
    arms: Annotated[int, Meta(ge=2, le=1000)] = 2
    method: Method = "planned"
    daily_units: Annotated[float, Meta(ge=0.001, le=1e15)] | None = None
    guardrails: Annotated[list[GuardrailPlan], Meta(max_length=30)] = []


def plan(spec: PlanSpec) -> stats.Plan:
    days = None if spec.min_effect else spec.planned_days
    if days and not spec.daily_units:
        raise Refused("daily_units", "It is needed to say what so many days will find.")
    variance = _variance(spec, "")
    guardrails = [
        Guarded(one.baseline, _variance(one, f"guardrails[{index}]."), one.margin)
        for index, one in enumerate(spec.guardrails)
    ]
    shared: dict[str, Any] = {"alpha": round(1 - spec.confidence, 12), "method": spec.method}
    shared["daily_units"] = spec.daily_units
    own = shared | {"variance": spec.deviation and variance, "arms": spec.arms}
    try:
        effect = spec.min_effect or USUAL_EFFECT
        if days and spec.daily_units:
            effect = effect_found(spec.baseline, days * spec.daily_units, **own)
        found = stats.plan(spec.baseline, min_effect=effect, **own)
        guarded = with_guardrails(found, guardrails, **shared) if guardrails else found
    except (ValueError, ArithmeticError) as error:
        raise Refused("baseline", str(error)) from None
    if not (days and spec.daily_units):
        return guarded
    per_arm = math.ceil(days * spec.daily_units / spec.arms)
    return replace(
        guarded,
        units=per_arm * spec.arms,
        units_per_arm=(per_arm,) * spec.arms,
        days=math.ceil(days),
    )


def _variance(metric: Measured, path: str) -> float:
    if metric.deviation is None and metric.baseline >= 1:
        raise Refused(f"{path}deviation", "It is needed unless the baseline is a rate below 1.")
    return metric.deviation**2 if metric.deviation else metric.baseline * (1 - metric.baseline)
