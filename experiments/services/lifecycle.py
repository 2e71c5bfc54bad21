"""Starting, pausing, stopping and archiving, and the project's holdout."""

from django.db import transaction
from django.utils import timezone

from experiments.access.audit import Actor, audit
from experiments.archive.spans import require_logs
from experiments.measuring.series import rebuild
from experiments.models import Experiment, Project
from experiments.notices import notify
from experiments.publishing import phase_begin, publish
from experiments.services.errors import Conflict
from experiments.services.experiments import experiment_create
from experiments.services.locking import lock, lock_live, require_state
from experiments.services.specs import HoldoutSpec

State = Experiment.State


def set_state(
    experiment: Experiment, state: str, action: str, actor: Actor, **more: object
) -> None:
    before = {"state": experiment.state}
    experiment.state = state
    experiment.save()
    audit(
        actor=actor,
        action=action,
        experiment=experiment,
        before=before,
        after={"state": state, **more},
    )


@transaction.atomic
def experiment_start(*, experiment: Experiment, actor: Actor) -> None:
    """Start a draft, or resume a paused experiment with the arms that its units had."""
    lock(experiment)
    if experiment.state == State.RUNNING:
        return
    require_state(experiment, "started", State.DRAFT, State.PAUSED)
    if experiment.archived_at:
        raise Conflict("state", "Take the experiment out of the archive first.")
    if experiment.started_at:
        set_state(experiment, State.RUNNING, "experiment.resumed", actor)
        publish(experiment)
    else:
        experiment.started_at = timezone.now()
        set_state(experiment, State.RUNNING, "experiment.started", actor)
        phase_begin(experiment)


@transaction.atomic
def experiment_pause(*, experiment: Experiment, actor: Actor) -> None:
    lock_live(experiment)
    if experiment.state != State.PAUSED:
        require_state(experiment, "paused", State.RUNNING)
        set_state(experiment, State.PAUSED, "experiment.paused", actor)
        publish(experiment)


@transaction.atomic
def experiment_stop(*, experiment: Experiment, actor: Actor) -> None:
    lock(experiment)
    if experiment.state != State.STOPPED:
        require_state(experiment, "stopped", State.RUNNING, State.PAUSED)
        experiment.stopped_at = timezone.now()
        set_state(experiment, State.STOPPED, "experiment.stopped", actor)
        publish(experiment)
        if experiment.kind == Experiment.Kind.HOLDOUT:
            _republish_all(experiment.project)


@transaction.atomic
def experiment_archive(*, experiment: Experiment, actor: Actor, archived: bool = True) -> None:
    """Archiving only hides it from the list: a rolled-out winner is still served."""
    lock(experiment)
    if archived == bool(experiment.archived_at):
        return
    if archived:
        require_state(experiment, "archived", State.DRAFT, State.STOPPED, State.ROLLED_OUT)
    experiment.archived_at = timezone.now() if archived else None
    experiment.save()
    action = "experiment.archived" if archived else "experiment.unarchived"
    audit(
        actor=actor,
        action=action,
        experiment=experiment,
        before={"archived": not archived},
        after={"archived": archived},
    )


@transaction.atomic
def experiment_rebuild(*, experiment: Experiment, actor: Actor) -> None:
    require_logs(experiment)
    rebuild(experiment)
    audit(actor=actor, action="experiment.rebuilt", experiment=experiment)


@transaction.atomic
def holdout_start(*, project: Project, spec: HoldoutSpec, actor: Actor) -> Experiment:
    """Keep a share of units out of every experiment, and compare the rest with them."""
    Project.objects.select_for_update(no_key=True).get(pk=project.pk)
    if running := project.experiments.filter(kind="holdout", state=State.RUNNING).first():
        raise Conflict("key", f"The holdout {running.key!r} is still running. Stop it first.")
    weights = {"held_out": spec.share, "exposed": 1 - spec.share}
    data = {
        "key": spec.key,
        "name": "Global holdout",
        "method": "open_ended",
        "arms": [{"key": key} for key in weights],
        "buckets": [{"key": "all", "policy": {"name": "fixed", "weights": weights}}],
        "metrics": spec.metrics,
    }
    holdout = experiment_create(project=project, data=data, actor=actor, kind="holdout")
    experiment_start(experiment=holdout, actor=actor)
    _republish_all(project)
    return holdout


def _republish_all(project: Project) -> None:
    for pk in (
        project.experiments.filter(kind="live")
        .exclude(state=State.STOPPED)
        .values_list("pk", flat=True)
    ):
        notify("edit", pk)
