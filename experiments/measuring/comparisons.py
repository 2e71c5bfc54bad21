"""Every metric's verdict for every variant, and the first crossings that are kept."""

import math
from collections import defaultdict
from datetime import datetime
from typing import Any

import msgspec

from experiments import stats
from experiments.measuring.definition import Kind
from experiments.measuring.figures import Figures
from experiments.measuring.shapes import Comparison, Decided
from experiments.measuring.splits import Split
from experiments.models import Crossing, Experiment, Metric, Phase

_SHARED = set(Comparison.__struct_fields__) & set(stats.Comparison.__dataclass_fields__)
_DECIDED = ("verdict", "difference", "interval", "lift", "lift_interval", "p_value")


def uses_covariate(phase: Phase, figures: Figures) -> bool:
    """Not in a rollout, where an earlier stage has already affected the moved units' past."""
    plain = not (figures.definition.by_showing or figures.definition.has_denominator)
    return plain and not phase.rollout_id


def design_of(phase: Phase, figures: Figures) -> dict[str, Any]:
    experiment = phase.experiment
    method, planned = experiment.method, experiment.planned_units
    if experiment.kind == Experiment.Kind.IMPORTED:
        method = "single_look"
    elif phase.rollout_id:
        method, planned = "open_ended", None
    elif method == "fixed_horizon" and figures.metric.role != Metric.Role.PRIMARY and not planned:
        # Without a planned size each metric would end at a time of its own.
        method = "planned"
    if planned and figures.definition.has_denominator and not figures.definition.by_showing:
        # Only units with a value are counted, so the plan is scaled to their share.
        closed = [row for row in figures.rows if row.closed]
        share = sum(row.n for row in closed), max(sum(row.units for row in closed), 1)
        planned = max(math.ceil(planned * share[0] / share[1]), 1)
    return {
        "min_effect": experiment.min_effect,
        "alpha": experiment.alpha,
        "method": method,
        "planned_units": planned,
        "lower_is_better": figures.metric.lower_is_better,
    }


def compare_split(
    phase: Phase, figures: Figures, split: Split, **changes: Any
) -> list[stats.Comparison]:
    """Each variant against the baseline."""
    design = design_of(phase, figures) | {
        "comparisons": len(split.keys) - 1,
        "arms": len(split.keys),
    }
    design |= changes
    first_luck, *lucks = figures.luck_in(split)
    designs = [design | {"luck": (first_luck, luck)} for luck in lucks]
    if figures.definition.kind == Kind.QUANTILE:
        first, *rest = figures.histograms(split)
        quantile = figures.metric.quantile or 0.5
        return [
            stats.compare_quantiles(first, one, quantile=quantile, **own)
            for one, own in zip(rest, designs, strict=True)
        ]
    covariate = phase.experiment.cuped and uses_covariate(phase, figures)
    baseline, *variants = figures.groups(split, covariate=covariate)
    return [stats.compare(baseline, one, **own) for one, own in zip(variants, designs, strict=True)]


def shaped(metric: Metric, split: Split, variant: str, found: stats.Comparison) -> Comparison:
    fields: dict[str, Any] = {name: getattr(found, name) for name in _SHARED}
    fields |= {"metric": metric.key, "role": metric.role, "between": split.between}
    return Comparison(bucket=split.bucket, baseline=split.keys[0], variant=variant, **fields)


def compare_all(phase: Phase, measured: list[Figures], splits: list[Split]) -> list[Comparison]:
    comparisons = []
    for split in splits:
        found = {one.metric.key: compare_split(phase, one, split) for one in measured}
        secondary = [one.metric.key for one in measured if one.metric.role == Metric.Role.SECONDARY]
        for place in range(len(split.keys) - 1):
            adjusted = stats.holm([found[key][place] for key in secondary])
            for key, result in zip(secondary, adjusted, strict=True):
                found[key][place] = result
        comparisons += [
            shaped(one.metric, split, variant, result)
            for one in measured
            for variant, result in zip(split.keys[1:], found[one.metric.key], strict=True)
        ]
    return comparisons


def settle(
    phase: Phase, comparisons: list[Comparison], now: datetime, *, alarm: bool
) -> list[Crossing]:
    """Apply the stored crossings, and return the new ones. An alarm withholds them all."""
    stored: dict[tuple[str, str, str], Any] = defaultdict(lambda: None)
    stored |= {(c.metric, c.bucket, c.variant): c.figures for c in phase.crossings.all()}
    experiment = phase.experiment
    single_look = experiment.method == "fixed_horizon" and not phase.rollout_id
    crossings = []
    for one in comparisons:
        key = (one.metric, one.bucket or "", one.variant)
        # A fixed-horizon test has one look, so whatever that look said is kept.
        is_final = single_look and (one.role == "primary" or bool(experiment.planned_units))
        crossed = one.verdict in ("better", "worse") or (
            is_final and one.verdict == "no_difference"
        )
        if alarm:
            one.verdict = "withheld"
        elif stored[key]:
            one.decided = msgspec.convert(stored[key], Decided)
            one.verdict = one.decided.verdict
        elif crossed and experiment.kind != Experiment.Kind.IMPORTED:
            figures = {name: getattr(one, name) for name in _DECIDED}
            one.decided = Decided(at=now, units=one.baseline_units + one.variant_units, **figures)
            saved = msgspec.to_builtins(one.decided)
            crossings.append(
                Crossing(phase=phase, metric=key[0], bucket=key[1], variant=key[2], figures=saved)
            )
    return crossings
