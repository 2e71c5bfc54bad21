"""Turns an experiment's settings and models into the epoch that servers draw from."""

from django.utils import timezone

from experiments.learning.current import policy_of
from experiments.measuring.series import rebuild
from experiments.models import Bucket, Epoch, Experiment, Phase, Rollout
from experiments.models.phase import EpochBucket
from experiments.notices import notify
from experiments.touches import touch

# Smaller moves are not published, so that epochs stay few.
MIN_MOVE = 0.02


def publish(experiment: Experiment, cause: Epoch.Cause = Epoch.Cause.EDIT) -> None:
    """Call it with the experiment's row locked, in the transaction that changed it."""
    is_edit = cause == Epoch.Cause.EDIT
    if (phase := experiment.phase) is not None:
        buckets = epoch_buckets(experiment)
        last = Epoch.objects.filter(phase=phase).last()
        if (
            last is None
            or last.traffic != experiment.traffic
            or _moved(last.buckets, buckets, is_edit)
        ):
            phase.epoch = Epoch.objects.create(
                phase=phase, traffic=experiment.traffic, buckets=buckets, cause=cause
            )
            phase.save(update_fields=["epoch"])
        elif not is_edit:
            return
        touch(phase_id=phase.pk)
    notify("edit" if is_edit else "learnt", experiment.pk)


def epoch_buckets(experiment: Experiment) -> list[EpochBucket]:
    return [_entry(experiment, bucket) for bucket in Bucket.objects.filter(experiment=experiment)]


def _entry(experiment: Experiment, bucket: Bucket) -> EpochBucket:
    entry = EpochBucket(key=bucket.key, share=bucket.share, weights=None)
    if not experiment.sticky:
        return entry
    first = Epoch.objects.filter(phase__experiment=experiment).first() if experiment.local else None
    if first is None:
        weights = policy_of(experiment, bucket).policy.weights()
        entry["weights"] = {arm: weight for arm, weight in weights.items() if weight > 0}
    else:
        entry["weights"] = next(b["weights"] for b in first.buckets if b["key"] == bucket.key)
        gone = experiment.arms.exclude(withdrawn_at=None)
        entry["withdrawn"] = list(gone.values_list("key", flat=True))
    return entry


def _moved(old: list[EpochBucket], new: list[EpochBucket], is_edit: bool) -> bool:
    if is_edit or len(old) != len(new):
        return old != new
    for before, after in zip(old, new, strict=True):
        was, now = before["weights"] or {}, after["weights"] or {}
        # Among many arms no single one has that much to lose.
        enough = min(MIN_MOVE, 0.5 / max(len(now), 1))
        if any(abs(now.get(arm, 0) - was.get(arm, 0)) >= enough for arm in {*was, *now}):
            return True
    return False


def phase_begin(experiment: Experiment, rollout: Rollout | None = None, share: float = 0) -> None:
    """Start the test, or a stage of a rollout. Whatever ran before is frozen."""
    _end_phase(experiment)
    experiment.phase = Phase.objects.create(experiment=experiment, rollout=rollout, share=share)
    experiment.save()
    publish(experiment)


def phase_resume(experiment: Experiment) -> None:
    """Go back to the test, with the arms that its units had."""
    _end_phase(experiment)
    test = experiment.phases.get(rollout=None)
    missed_touches = not test.measuring
    test.ended_at, test.measuring = None, True
    test.save()
    experiment.phase = test
    experiment.save()
    publish(experiment)
    if missed_touches:
        rebuild(experiment)
    else:
        test.series.update(refresh=True)


def _end_phase(experiment: Experiment) -> None:
    if experiment.phase_id is not None:
        Phase.objects.filter(pk=experiment.phase_id, ended_at=None).update(ended_at=timezone.now())
        touch(phase_id=experiment.phase_id)
