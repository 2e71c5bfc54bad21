"""What a report says of one experiment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from experiments.access.links import link_to
from experiments.dashboard import figures
from experiments.measuring import reading
from experiments.measuring.shapes import ArmResult, BucketResult, Diversity, Results
from experiments.models import Experiment

MOST_ARMS = 6
COLOURS = {"better": "#009e73", "worse": "#d55e00", "withheld": "#e69f00"}
DIVERSITY: dict[str, Callable[[Diversity], str]] = {
    "Entropy": lambda each: figures.number(each.entropy),
    "Coverage": lambda each: figures.percent(each.coverage, 0),
    "Gini": lambda each: figures.number(each.gini and round(each.gini, 3)),
    "ILAD": lambda each: figures.number(each.ilad),
}

Counted = BucketResult | ArmResult


@dataclass
class Group:
    name: str
    rows: list[tuple[str, list[str]]]


@dataclass
class Section:
    experiment: Experiment
    results: Results
    columns: list[str]
    groups: list[Group]
    note: str
    charts: list[tuple[str, str]] = field(default_factory=list)

    @property
    def url(self) -> str:
        return link_to("experiment", project=self.experiment.project.key, key=self.experiment.key)

    @property
    def state(self) -> str:
        state = self.experiment.get_state_display().capitalize()
        return f"{state}, simulated" if self.experiment.simulated else state

    @property
    def colour(self) -> str:
        return COLOURS.get(self.results.headline.verdict, "#7a7f8f")

    @property
    def health(self) -> list[tuple[str, str]]:
        results = self.results
        lines = [("Out of date", results.error)] if results.error else []
        for level, label in (("alarm", "Health alarm"), ("notice", "Health")):
            lines += [(label, check.message) for check in results.health if check.level == level]
        calm = "All checks pass." if results.health else "Nothing to check yet."
        return lines or [("Health", calm)]


def section_of(
    experiment: Experiment, periods: Mapping[str, tuple[datetime, datetime]], zone: str
) -> Section:
    results, phase = reading.results_of(experiment), reading.test_phase(experiment)
    spans = {
        label: _by_name(reading.buckets_between(phase, *ends) if phase else [])
        for label, ends in periods.items()
    }
    whole = spans["Whole run"] = _by_name(results.buckets)
    names = [f"Bucket {bucket.key}" for bucket in results.buckets]
    notes = [f"Figures as of {figures.moment(results.as_of, zone)}."] if results.as_of else []
    notes.append(f"The verdict is at {figures.share(results.confidence)} confidence.")
    if len(results.buckets) == 1:
        (only,) = results.buckets
        names += [f"Arm {arm.key}" for arm in only.arms[:MOST_ARMS]]
        if (count := max(only.arm_count, len(only.arms))) > MOST_ARMS:
            notes.append(f"{MOST_ARMS} of {count:,} arms are listed.")
    if phase and phase.ended_at:
        notes.append(f"Counting ended on {figures.moment(phase.ended_at, zone)}.")
    lists = any(each.diversity and each.diversity.ilad is not None for each in whole.values())
    measures = [name for name in DIVERSITY if lists or name != "ILAD"]
    groups = [
        Group(name, [(label, _cells(found.get(name), measures)) for label, found in spans.items()])
        for name in names
    ]
    return Section(experiment, results, ["Shown", "CTR", *measures], groups, " ".join(notes))


def _by_name(buckets: Sequence[BucketResult]) -> dict[str, Counted]:
    arms = buckets[0].arms if len(buckets) == 1 else []
    return {
        **{f"Bucket {bucket.key}": bucket for bucket in buckets},
        **{f"Arm {arm.key}": arm for arm in arms},
    }


def _cells(counted: Counted | None, measures: list[str]) -> list[str]:
    if counted is None:
        return [figures.MISSING] * (2 + len(measures))
    diversity = counted.diversity or Diversity()
    counts = [figures.number(counted.impressions), figures.percent(counted.ctr)]
    return counts + [DIVERSITY[name](diversity) for name in measures]
