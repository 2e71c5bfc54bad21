"""What happens by itself: rollouts at a verdict, their stages, and their halts."""

from datetime import timedelta

import msgspec
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from experiments.access.audit import SYSTEM
from experiments.measuring.reading import results_of
from experiments.measuring.shapes import Results
from experiments.models import Alert, Experiment, Rollout
from experiments.services.arms import arms_expire
from experiments.services.errors import Refused
from experiments.services.locking import lock
from experiments.services.rollouts import rollout_advance, rollout_halt, rollout_of, rollout_start
from experiments.services.specs import RolloutSpec


def act() -> None:
    arms_expire()
    now = timezone.now()
    decided = Q(state=Experiment.State.RUNNING, auto_rollout__isnull=False, rollouts=None)
    decided &= Q(phase__result__summary__headline__verdict__in=("better", "worse"))
    watched = Q(phase__rollout__state__in=(Rollout.State.ACTIVE, Rollout.State.COMPLETE))
    watched &= Q(phase__result__summary__alarm=True) | Q(phase__rollout__next_stage_at__lte=now)
    for experiment in Experiment.objects.filter(decided | watched):
        try:
            with transaction.atomic():
                lock(experiment)
                _act_on(experiment)
        except Refused as error:
            message = f"The automatic rollout could not start: {error.message}"
            defaults = {"kind": Alert.Kind.ROLLOUT, "message": message}
            Alert.objects.get_or_create(experiment=experiment, key="refused", defaults=defaults)


def _act_on(experiment: Experiment) -> None:
    now, rollout = timezone.now(), rollout_of(experiment)
    results = results_of(experiment, experiment.phase)
    if rollout is None:
        waited = now - (experiment.started_at or now) >= timedelta(seconds=experiment.min_duration)
        if waited and experiment.state == Experiment.State.RUNNING and experiment.auto_rollout:
            _roll_out_winner(experiment, results)
    elif rollout.state != Rollout.State.HALTED and (reason := trouble(results)):
        rollout_halt(experiment=experiment, rollout=rollout, reason=reason)
    elif rollout.next_stage_at and rollout.next_stage_at <= now and _checked(results, rollout):
        rollout_advance(experiment=experiment, actor=SYSTEM)


def _checked(results: Results, rollout: Rollout) -> bool:
    """A stage does not end while its guardrails cannot be computed or are far behind."""
    if results.error or results.building or not results.as_of or not rollout.next_stage_at:
        return False
    return results.as_of >= rollout.next_stage_at


def _roll_out_winner(experiment: Experiment, results: Results) -> None:
    headline = results.headline
    if headline.winner is None or trouble(results, headline.winner) or results.building:
        return
    winner = {"bucket" if headline.between == "buckets" else "arm": headline.winner}
    spec = msgspec.convert((experiment.auto_rollout or {}) | winner, RolloutSpec)
    rollout = rollout_start(experiment=experiment, spec=spec, actor=SYSTEM)
    message = f"{headline.winner} is being rolled out. {headline.sentence}"
    Alert.objects.create(
        experiment=experiment, kind=Alert.Kind.ROLLOUT, key=f"started:{rollout.pk}", message=message
    )


def trouble(results: Results, variant: str | None = None) -> str | None:
    """Why traffic should not be moved, if there is a reason."""
    if results.srm.alarm:
        return "The numbers of units do not fit the split."
    for one in results.comparisons:
        if one.role == "guardrail" and one.verdict == "worse" and variant in (None, one.variant):
            return f"The guardrail {one.metric} got worse."
    return None
