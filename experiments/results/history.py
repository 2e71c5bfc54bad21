"""Results as they stood over time, thinned so that a long run has no more points than a short."""

from datetime import datetime, timedelta

import msgspec

from experiments.models import Phase, Point
from experiments.results.shapes import BucketMoment, Moment, Results

POINTS = 120
ARMS = 20
CLOSEST = timedelta(seconds=1)


def moment_of(results: Results, at: datetime) -> Moment:
    buckets = {}
    for bucket in results.buckets:
        arms = sorted(bucket.arms, key=lambda arm: -arm.impressions)[:ARMS]
        weights = {arm.key: arm.weight for arm in arms if arm.weight is not None}
        buckets[bucket.key] = BucketMoment(bucket.ctr, weights, {arm.key: arm.ctr for arm in arms})
    between = results.headline.between
    ours = [one for one in results.comparisons if one.role == "primary" and one.between == between]
    return Moment(at, buckets, {one.variant: (one.lift, one.lift_interval) for one in ours[:ARMS]})


def record(phase: Phase, results: Results, now: datetime) -> None:
    """The last point is always the present one, and is kept once it is far enough from the rest."""
    if results.building or phase.ended_at or phase.experiment.kind == "imported":
        return
    points = list(phase.points.values_list("pk", "at"))
    gap = max((now - phase.started_at) / POINTS, CLOSEST)
    kept: datetime | None = None
    dropped = []
    for index, (pk, at) in enumerate(points):
        if kept and at - kept < (gap if index == len(points) - 1 else gap / 2):
            dropped.append(pk)
        else:
            kept = at
    Point.objects.filter(pk__in=dropped).delete()
    Point.objects.create(phase=phase, at=now, data=msgspec.to_builtins(moment_of(results, now)))
