"""Stored results, for pages, emails and the API. Nothing here reads the logs."""

from datetime import UTC, datetime

import msgspec
from django.db.models import TextField
from django.db.models.functions import Cast

from experiments.measuring.counts import count_buckets
from experiments.measuring.series import definition_of
from experiments.measuring.shapes import (
    ArmResult,
    BucketResult,
    Headline,
    Moment,
    Results,
    SampleRatio,
    Summary,
)
from experiments.measuring.tables import bucket_keys
from experiments.models import Experiment, Phase, Result

DRAFT = Headline(sentence="It has not started yet.", next_step="Check the settings, then start it.")


def test_phase(experiment: Experiment) -> Phase | None:
    """The test itself, as opposed to the stages of its rollouts."""
    return experiment.phases.filter(rollout=None).first()


def results_of(experiment: Experiment, phase: Phase | None = None) -> Results:
    """The test's results, or those of one stage of a rollout."""
    rows = (
        Result.objects.filter(phase=phase)
        if phase
        else Result.objects.filter(phase__experiment=experiment, phase__rollout=None)
    )
    data, error = rows.values_list(Cast("data", TextField()), "error").first() or (None, "")
    results = msgspec.json.decode(data, type=Results) if data else _blank(experiment, phase)
    results.error = error or None
    return results


def _blank(experiment: Experiment, phase: Phase | None) -> Results:
    """Before the first computation: the buckets and arms, with nothing counted."""
    arms = list(experiment.arms.values_list("key", flat=True)[:100])
    epoch = experiment.phase.epoch if experiment.phase else None
    weights = {bucket["key"]: bucket["weights"] or {} for bucket in epoch.buckets} if epoch else {}
    buckets = [
        BucketResult(
            key=bucket.key,
            share=bucket.share,
            policy=bucket.policy["name"],
            arms=[ArmResult(key=arm, weight=weights.get(bucket.key, {}).get(arm)) for arm in arms],
            arm_count=len(arms),
        )
        for bucket in experiment.buckets.all()
    ]
    return Results(
        buckets=[] if phase and phase.rollout_id else buckets,
        headline=Headline() if experiment.started_at else msgspec.structs.replace(DRAFT),
        srm=SampleRatio(alarm=False if experiment.randomised else None),
        confidence=experiment.confidence,
        observational=not experiment.randomised,
    )


def summary_of(stored: object) -> Summary:
    """From `Result.summary`, which is null before the first computation."""
    return msgspec.convert(stored or {}, Summary)


def moments_of(phase: Phase) -> list[Moment]:
    stored = phase.points.values_list(Cast("data", TextField()), flat=True)
    return [msgspec.json.decode(text, type=Moment) for text in stored]


def buckets_between(phase: Phase, start: datetime, end: datetime) -> list[BucketResult]:
    """CTR and diversity of what was shown in a period, whose ends are cut to whole UTC hours."""
    keys = bucket_keys(phase, list(phase.experiment.buckets.all()))
    stored = {series.metric: series for series in phase.series.all() if series.built}
    ordered = [
        stored[key]
        for key in phase.experiment.metrics.values_list("key", flat=True)
        if key in stored
    ]
    if not ordered:
        return [BucketResult(key=key, units=None) for key in keys]
    start, end = (datetime.fromtimestamp(at.timestamp() // 3600 * 3600, UTC) for at in (start, end))
    buckets = count_buckets(phase, keys, [(s, definition_of(s)) for s in ordered], start, end)
    for bucket in buckets:
        for group in (bucket, *bucket.arms):
            group.units = None
    return buckets
