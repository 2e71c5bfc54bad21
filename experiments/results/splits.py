"""The groups that are compared with each other, and each one's chance in each epoch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from experiments.models import Epoch, Experiment, Phase

Chances = tuple[float, ...]


@dataclass
class Split:
    between: Literal["buckets", "arms"]
    # The bucket whose arms these are.
    bucket: str | None
    # The baseline is first.
    keys: list[str]
    chances: dict[int, Chances]

    def __post_init__(self) -> None:
        self.places = {key: place for place, key in enumerate(self.keys)}
        # Epochs with the same chances are one to the estimator, and far fewer.
        self.distinct = list(dict.fromkeys(self.chances.values()))
        rows = {chances: row for row, chances in enumerate(self.distinct)}
        self.rows = {epoch: rows[chances] for epoch, chances in self.chances.items()}

    def locate(self, epoch: int, bucket: str, arm: str) -> tuple[int, int] | None:
        """The row of `distinct` and the place in `keys` that a cell belongs to."""
        place = self.place_of(bucket, arm)
        return None if place is None or epoch not in self.rows else (self.rows[epoch], place)

    def place_of(self, bucket: str, arm: str) -> int | None:
        if self.between == "buckets":
            return self.places.get(bucket)
        return self.places.get(arm) if bucket == self.bucket else None


def splits_of(phase: Phase, buckets: Sequence[str], arms: Sequence[str]) -> list[Split]:
    """The first is the headline's: between buckets if there are several, else between arms."""
    epochs = list(Epoch.objects.filter(phase=phase))
    if phase.rollout_id:
        shares: Chances = (1 - phase.share, phase.share)
        chances = dict.fromkeys((epoch.pk for epoch in epochs), shares)
        moving = 0 < phase.share < 1
        return [Split("buckets", None, [Phase.UNMOVED, Phase.MOVED], chances)] if moving else []
    # An import has one look at all its rows, under the shares that were stated last.
    imported = phase.experiment.kind == Experiment.Kind.IMPORTED
    tables = {epoch.pk: _table(epochs[-1] if imported else epoch) for epoch in epochs}
    splits = []
    if not imported:
        # A bucket that never had a share is in no comparison, so it cannot take a verdict away.
        shared = {key for table in tables.values() for key in table if any(table[key].values())}
        buckets = [key for key in buckets if key in shared]
    if len(buckets) > 1:
        totals = {pk: [sum(table[key].values()) for key in buckets] for pk, table in tables.items()}
        splits.append(Split("buckets", None, list(buckets), _normalised(totals)))
    # An import's stated split is of its buckets, and nothing says that arms inside them were drawn.
    undrawn = imported and phase.experiment.randomised and len(buckets) > 1
    for bucket in buckets if phase.experiment.sticky and not undrawn else ():
        served = {arm for table in tables.values() for arm in table[bucket]}
        if len(keys := [arm for arm in arms if arm in served]) > 1:
            weights = {pk: [t[bucket].get(key, 0.0) for key in keys] for pk, t in tables.items()}
            splits.append(Split("arms", bucket, keys, _normalised(weights)))
    return splits


def _table(epoch: Epoch) -> dict[str, dict[str, float]]:
    """The chance of being enrolled in each bucket and arm."""
    table: dict[str, dict[str, float]] = defaultdict(dict)
    for bucket in epoch.buckets:
        for arm, weight in (bucket["weights"] or {"": 1.0}).items():
            if arm not in bucket.get("withdrawn", ()):
                table[bucket["key"]][arm] = bucket["share"] * weight
    return table


def _normalised(rows: dict[int, list[float]]) -> dict[int, Chances]:
    return {
        epoch: tuple(round(value / total, 12) for value in row)
        for epoch, row in rows.items()
        for total in [sum(row) or 1.0]
    }
