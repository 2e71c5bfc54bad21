"""Moving everyone to the winner, in stages, and back again."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from experiments.access.audit import SYSTEM, Actor, audit
from experiments.models import Alert, Experiment, Rollout
from experiments.publishing import phase_begin, phase_resume
from experiments.services.errors import Conflict, Refused
from experiments.services.lifecycle import experiment_archive, set_state
from experiments.services.locking import lock_live, require_state
from experiments.services.specs import RolloutSpec
from experiments.services.stages import stages_of

State = Experiment.State


def rollout_of(experiment: Experiment) -> Rollout | None:
    """The rollout that is being served."""
    return experiment.phase.rollout if experiment.phase else None


@transaction.atomic
def rollout_start(*, experiment: Experiment, spec: RolloutSpec, actor: Actor) -> Rollout:
    lock_live(experiment)
    require_state(
        experiment, "rolled out", State.RUNNING, State.PAUSED, State.STOPPED, State.ROLLED_OUT
    )
    if (spec.bucket is None) == (spec.arm is None):
        raise Refused("bucket", "Name the winner: either a bucket or an arm.")
    if spec.bucket and not experiment.buckets.filter(key=spec.bucket).exists():
        raise Refused("bucket", f"There is no bucket {spec.bucket!r}.")
    if spec.arm and not experiment.arms.filter(key=spec.arm, withdrawn_at=None).exists():
        raise Refused("arm", f"There is no live arm {spec.arm!r}.")
    earlier = rollout_of(experiment)
    if earlier and earlier.state != Rollout.State.HALTED:
        raise Conflict("state", f"{str(earlier)!r} is being rolled out. Undo that first.")
    rollout = Rollout.objects.create(
        experiment=experiment,
        bucket=spec.bucket or "",
        arm=spec.arm or "",
        stages=stages_of(experiment, spec),
        holdback=spec.holdback,
        automatic=actor == SYSTEM,
    )
    set_state(
        experiment,
        State.ROLLED_OUT,
        "rollout.started",
        actor,
        winner=str(rollout),
        stages=rollout.stages,
    )
    _enter_stage(experiment, rollout, 0)
    return rollout


@transaction.atomic
def rollout_advance(*, experiment: Experiment, actor: Actor) -> None:
    lock_live(experiment)
    rollout = rollout_of(experiment)
    if rollout is None or rollout.state != Rollout.State.ACTIVE:
        raise Conflict("state", "No rollout has a stage still to come.")
    before, after = ({"share": rollout.stages[rollout.stage + i]["share"]} for i in (0, 1))
    audit(actor=actor, action="rollout.advanced", experiment=experiment, before=before, after=after)
    _enter_stage(experiment, rollout, rollout.stage + 1)


def _enter_stage(experiment: Experiment, rollout: Rollout, index: int) -> None:
    stage = rollout.stages[index]
    hold = timedelta(seconds=stage["hold_seconds"])
    rollout.stage, rollout.next_stage_at = index, timezone.now() + hold if hold else None
    if index == len(rollout.stages) - 1:
        rollout.state = Rollout.State.COMPLETE
    rollout.save()
    phase_begin(experiment, rollout, stage["share"])
    if rollout.state == Rollout.State.COMPLETE and experiment.auto_archive:
        experiment_archive(experiment=experiment, actor=SYSTEM)


def rollout_halt(*, experiment: Experiment, rollout: Rollout, reason: str) -> None:
    """Give everyone the baseline, and tell the owner. The caller has locked the experiment."""
    rollout.state, rollout.reason, rollout.next_stage_at = Rollout.State.HALTED, reason, None
    rollout.save()
    before, after = (
        {"share": rollout.stages[rollout.stage]["share"]},
        {"share": 0, "reason": reason},
    )
    audit(actor=SYSTEM, action="rollout.halted", experiment=experiment, before=before, after=after)
    experiment.archived_at = None
    phase_begin(experiment, rollout, 0.0)
    message = f"The rollout of {rollout} was halted, and everyone gets the baseline. {reason}"
    Alert.objects.create(
        experiment=experiment, kind=Alert.Kind.ROLLOUT, key=f"halted:{rollout.pk}", message=message
    )


@transaction.atomic
def rollout_undo(*, experiment: Experiment, actor: Actor) -> None:
    """Back to the test, with the arms that its units had."""
    lock_live(experiment)
    rollout = rollout_of(experiment)
    if rollout is None:
        raise Conflict("state", "There is no rollout to undo.")
    rollout.state, rollout.next_stage_at = Rollout.State.UNDONE, None
    rollout.save()
    started = experiment.changes.filter(action="rollout.started", before__has_key="state")
    last = started.exclude(before__state=State.ROLLED_OUT).first()
    experiment.archived_at = None
    set_state(
        experiment,
        last.before["state"] if last and last.before else State.RUNNING,
        "rollout.undone",
        actor,
    )
    phase_resume(experiment)
