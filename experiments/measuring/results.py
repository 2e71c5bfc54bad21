"""Computes a phase's results from its sums, and stores them for pages, emails and the API."""

import logging
import time
from datetime import datetime, timedelta

import msgspec
from django.db import connection, transaction
from django.db.models import Case, F, Value, When
from django.utils import timezone

from experiments import sql, stats
from experiments.measuring import alerts, counts, health, history
from experiments.measuring.comparisons import compare_all, design_of, settle
from experiments.measuring.definition import Definition
from experiments.measuring.figures import Figures
from experiments.measuring.headline import headline_of
from experiments.measuring.rollup import mark_due
from experiments.measuring.series import is_current
from experiments.measuring.shapes import Results, SampleRatio, Summary
from experiments.measuring.splits import Split, splits_of
from experiments.measuring.tables import bucket_table
from experiments.models import Bucket, Crossing, Experiment, Phase, PolicyModel, Result
from experiments.publishing import publish
from experiments.touches import absorbed_until

logger = logging.getLogger(__name__)

# After this long, a worker that took a result and never stored it is presumed dead.
LEASE = timedelta(seconds=30)
RETRY = timedelta(seconds=10)
# Costly results are computed less often: a phase rests this many times as long as it took.
REST, LONGEST_REST = 4, 30.0


def compute_due(*, rested: bool = True) -> None:
    now = timezone.now()
    due = Result.objects.filter(due_at__lte=now)
    due = due.filter(rest_until__lte=now) if rested else due
    for phase_id in due.order_by("due_at").values_list("pk", flat=True):
        lease = timezone.now() + LEASE
        with sql.alone(f"results {phase_id}") as mine:
            if mine and due.filter(pk=phase_id).update(due_at=lease):
                try:
                    _compute(phase_id, lease)
                except Exception as error:
                    if not connection.is_usable():
                        raise  # A lost connection is not this experiment's fault.
                    logger.exception("The results of phase %s failed", phase_id)
                    record_failure(phase_id, error)


def compute(phase_id: int) -> None:
    """Now, due or not, after any worker that is at it has finished."""
    while True:
        with sql.alone(f"results {phase_id}") as mine:
            if mine:
                lease = timezone.now() + LEASE
                Result.objects.filter(pk=phase_id).update(due_at=lease)
                return _compute(phase_id, lease)
        time.sleep(0.02)


def record_failure(phase_id: int, error: Exception) -> None:
    later = timezone.now() + RETRY
    mark_due(phase_id, later)
    message = f"The figures could not be updated ({type(error).__name__}). The log has the details."
    Result.objects.filter(pk=phase_id).update(error=message, rest_until=later)


def _compute(phase_id: int, lease: datetime) -> None:
    began, now = time.monotonic(), timezone.now()
    with sql.snapshot():
        phase = Phase.objects.select_related("experiment", "rollout", "epoch").get(pk=phase_id)
        results, crossings, retired = _results(phase, now)
        stuck = sql.value(
            "SELECT true FROM touch WHERE phase_id = %(phase)s AND failed LIMIT 1",
            {"phase": phase_id},
        )
    if retired:
        for bucket, arms in retired:
            _retire(bucket, arms)
        return _compute(phase_id, lease)
    rest = timedelta(seconds=min(REST * (time.monotonic() - began), LONGEST_REST))
    rollout = phase.rollout
    stage_end = rollout.next_stage_at if rollout and not phase.ended_at else None
    if stage_end and results.as_of and stage_end <= results.as_of:
        stage_end = None
    again = min(filter(None, (results.next_close_at, stage_end)), default=None)
    with transaction.atomic():
        Crossing.objects.bulk_create(crossings, ignore_conflicts=True)
        Result.objects.filter(pk=phase_id).update(
            data=msgspec.to_builtins(results),
            summary=msgspec.to_builtins(_summary(results)),
            error=F("error") if stuck else "",
            computed_at=now,
            rest_until=timezone.now() + rest,
            # A roll-up that finished meanwhile has set an earlier time, which must stand.
            due_at=Case(
                When(due_at=lease, then=Value(again)),
                default=F("due_at"),
                output_field=Result._meta.get_field("due_at"),
            ),
        )
        history.record(phase, results, now)
        alerts.raise_for(phase, results)
    return None


def _results(
    phase: Phase, now: datetime
) -> tuple[Results, list[Crossing], list[tuple[Bucket, list[str]]]]:
    experiment = phase.experiment
    as_of = absorbed_until(phase.pk, experiment.project_id, now)
    results = Results(
        as_of=as_of, confidence=experiment.confidence, observational=not experiment.randomised
    )
    metrics = list(experiment.metrics.all())
    stored = {series.metric: series for series in phase.series.all()}
    measured = []
    for metric in metrics:
        series, definition = stored.get(metric.key), Definition.of(metric, experiment)
        if series is None or not is_current(series, phase, definition):
            results.building[metric.key] = 0.0
        elif not series.built:
            results.building[metric.key] = series.units_built / series.units_to_build
        else:
            closed = (
                series.closed_until
                if definition.by_showing
                else definition.closed_until(phase, as_of)
            )
            measured.append(Figures.read(metric, series, definition, closed))

    buckets = list(experiment.buckets.all())
    listed = (
        experiment.arms.all() if experiment.sticky else experiment.arms.filter(withdrawn_at=None)
    )
    arms = list(
        listed.values_list("key", flat=True)[
            : None if experiment.sticky else counts.MAX_ARMS_LISTED
        ]
    )
    splits = splits_of(phase, [bucket.key for bucket in buckets], arms)
    results.health = health.checks(phase, measured, splits)
    alarm = any(check.key == "sample_ratio" and check.level == "alarm" for check in results.health)
    results.srm = SampleRatio(alarm=alarm if experiment.randomised else None)
    results.comparisons = compare_all(phase, measured, splits)
    crossings = settle(phase, results.comparisons, now, alarm=alarm)
    results.buckets = bucket_table(phase, buckets, arms, measured, splits)
    if measured:
        display = counts.display_source([(one.series, one.definition) for one in measured])
        results.periods, results.period_seconds = counts.count_periods(display)
        _add_open_windows(phase, results, measured)
    results.headline = headline_of(phase, metrics[0], splits, results)
    judged = measured and measured[0].metric == metrics[0] and not alarm
    return results, crossings, _beaten(phase, buckets, measured[0], splits) if judged else []


def _add_open_windows(phase: Phase, results: Results, measured: list[Figures]) -> None:
    closes = []
    for figures in measured:
        params = {"series": figures.series.pk, "closed": figures.closed_until, "phase": phase.pk}
        if figures.definition.by_showing:
            closes.append(figures.series.next_close_at)
        elif opened := sql.value(
            "SELECT min(slice) FROM cell "
            "WHERE series_id = %(series)s AND slice >= %(closed)s AND units > 0",
            params,
        ):
            closes.append(figures.definition.closes_at(opened))
        if figures is measured[0]:
            results.pending_units = _pending(figures, params)
    results.next_close_at = min(filter(None, closes), default=None)
    if phase.ended_at:
        results.pending_units = 0
        if results.next_close_at and results.next_close_at > phase.ended_at:
            results.next_close_at = None


def _pending(figures: Figures, params: sql.Params) -> int:
    if not figures.definition.by_showing:
        return sum(row.units for row in figures.rows if not row.closed)
    count: int = sql.value(
        """SELECT (SELECT count(*) FROM (
                    SELECT DISTINCT unit FROM showing
                    WHERE series_id = %(series)s AND at >= %(closed)s AND miss = 0) open)
            + (SELECT coalesce(sum(size), 0) FROM touch
               WHERE phase_id = %(phase)s AND series_id = %(series)s AND NOT bulk)""",
        params,
    )
    return count


def _beaten(
    phase: Phase, buckets: list[Bucket], primary: Figures, splits: list[Split]
) -> list[tuple[Bucket, list[str]]]:
    """For each `best_arm` bucket that has arms to retire now, all its retired arms."""
    found = []
    for bucket in buckets:
        split = next((split for split in splits if split.bucket == bucket.key), None)
        if split and bucket.policy["name"] == "best_arm" and phase.epoch and not phase.ended_at:
            models = PolicyModel.objects.filter(bucket=bucket)
            retired = models.values_list("retired", flat=True).first() or bucket.policy.get(
                "retired", []
            )
            serving = split.chances[phase.epoch.pk]
            live = [i for i, key in enumerate(split.keys) if serving[i] and key not in retired]
            groups = primary.groups(split, covariate=False)
            if beaten := stats.retire(groups, live=live, **design_of(phase, primary)):
                found.append((bucket, [*retired, *(split.keys[i] for i in beaten)]))
    return found


@transaction.atomic
def _retire(bucket: Bucket, arms: list[str]) -> None:
    experiment = Experiment.objects.select_for_update(no_key=True).get(pk=bucket.experiment_id)
    PolicyModel.objects.update_or_create(bucket=bucket, defaults={"retired": arms})
    publish(experiment)


def _summary(results: Results) -> Summary:
    impressions = sum(bucket.impressions for bucket in results.buckets)
    clicks = [bucket.clicks for bucket in results.buckets if bucket.clicks is not None]
    breach = any(one.role == "guardrail" and one.verdict == "worse" for one in results.comparisons)
    return Summary(
        headline=results.headline,
        units=sum(bucket.units or 0 for bucket in results.buckets),
        impressions=impressions,
        ctr=sum(clicks) / impressions if clicks and impressions else None,
        alarm=breach or any(check.level == "alarm" for check in results.health),
    )
