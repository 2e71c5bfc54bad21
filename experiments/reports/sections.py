"""What a report says of one experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from experiments.core import formats
from experiments.core.links import link_to
from experiments.core.states import LIFECYCLE, status_of, what_is_served
from experiments.models import Experiment, Phase
from experiments.results import reading
from experiments.results.shapes import ArmResult, BucketResult, Diversity, Results

MOST_ARMS = 6
COLOURS = {"better": "#009e73", "worse": "#d55e00", "withheld": "#e69f00"}
DIVERSITY: dict[str, Callable[[Diversity], str]] = {
    "Entropy": lambda each: formats.decimal(each.entropy),
    "Coverage": lambda each: formats.percent(each.equal_coverage or each.coverage, 0),
    "Gini": lambda each: formats.decimal(each.gini),
    "ILAD": lambda each: formats.decimal(each.ilad),
}

STAGE_NAMES = {
    f"Bucket {Phase.MOVED}": "Rollout: units moved to the winner",
    f"Bucket {Phase.UNMOVED}": "Rollout: units on the baseline",
}

Periods = Mapping[str, tuple[datetime, datetime]]
Counted = BucketResult | ArmResult


@dataclass
class RowGroup:
    name: str
    rows: list[tuple[str, list[str]]]


@dataclass
class ReportSection:
    experiment: Experiment
    results: Results
    health: list[tuple[str, str]]
    columns: list[str]
    groups: list[RowGroup]
    note: str
    charts: list[tuple[str, str]] = field(default_factory=list)

    @property
    def url(self) -> str:
        return link_to("experiment", project=self.experiment.project.key, key=self.experiment.key)

    @property
    def state(self) -> str:
        state = LIFECYCLE[status_of(self.experiment)].label
        return f"{state}, simulated" if self.experiment.simulated else state

    @property
    def colour(self) -> str:
        return COLOURS.get(self.results.headline.verdict, "#7a7f8f")


def section_of(experiment: Experiment, periods: Periods, zone: str) -> ReportSection:
    results, phase = reading.results_of(experiment), reading.phase_of_test(experiment)
    counted = _by_name(results.buckets).values()
    lists = any(each.diversity and each.diversity.ilad is not None for each in counted)
    measures = [name for name in DIVERSITY if lists or name != "ILAD"]
    groups = _groups(phase, results, periods, "Whole run", measures)
    health = _health(results) or [
        ("Health", "All checks pass." if results.health else "Nothing to check yet.")
    ]
    notes = [f"Figures as of {formats.moment(results.as_of, zone)}."] if results.as_of else []
    notes.append(f"The verdict is at {formats.share(results.confidence)} confidence.")
    if len(results.buckets) == 1 and (count := results.buckets[0].arm_count) > MOST_ARMS:
        notes.append(f"{MOST_ARMS} of {count:,} arms are listed.")
    if phase and phase.ended_at:
        notes.append(f"The test's figures end on {formats.moment(phase.ended_at, zone)}.")
    if (stage := experiment.phase) and (rollout := stage.rollout):
        current = reading.results_of(experiment, stage)
        reach = f"{what_is_served(experiment)} {rollout.reason}".strip()
        health += [("Rollout", reach), *_health(current)]
        for group in _groups(stage, current, periods, "This stage", measures):
            groups.append(RowGroup(STAGE_NAMES.get(group.name, group.name), group.rows))
    columns = ["Shown", "CTR", *measures]
    return ReportSection(experiment, results, health, columns, groups, " ".join(notes))


def _health(results: Results) -> list[tuple[str, str]]:
    lines = [("Out of date", results.error)] if results.error else []
    for level, label in (("alarm", "Health alarm"), ("notice", "Health")):
        lines += [(label, check.message) for check in results.health if check.level == level]
    labels = {"error": "Guardrail", "warning": "Caution", "info": "Note"}
    return lines + [(labels[one.level], one.message) for one in results.cautions]


def _groups(
    phase: Phase | None, results: Results, periods: Periods, whole: str, measures: list[str]
) -> list[RowGroup]:
    spans = {
        label: _by_name(reading.buckets_between(phase, *ends) if phase else [])
        for label, ends in periods.items()
    }
    spans[whole] = _by_name(results.buckets)
    return [
        RowGroup(
            name, [(label, _cells(found.get(name), measures)) for label, found in spans.items()]
        )
        for name in list(spans[whole])[: max(len(results.buckets), 1 + MOST_ARMS)]
    ]


def _by_name(buckets: Sequence[BucketResult]) -> dict[str, Counted]:
    """The groups to list: the buckets, and also the arms if there is only one bucket."""
    arms = buckets[0].arms if len(buckets) == 1 else []
    return {
        **{f"Bucket {bucket.key}": bucket for bucket in buckets},
        **{f"Arm {arm.key}": arm for arm in arms},
    }


def _cells(counted: Counted | None, measures: list[str]) -> list[str]:
    if counted is None:
        return [formats.MISSING] * (2 + len(measures))
    diversity = counted.diversity or Diversity()
    counts = [_count(counted.impressions), formats.percent(counted.ctr)]
    return counts + [DIVERSITY[name](diversity) for name in measures]


def _count(value: int) -> str:
    """A count, in millions if it is large, so that the table fits a phone."""
    return f"{value:,}" if value < 1_000_000 else f"{formats.number(value / 1e6)}M"
