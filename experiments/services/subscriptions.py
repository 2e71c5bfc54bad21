"""Start, change and end subscriptions to reports and alerts."""

from typing import Any, TypeVar

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from experiments.core import outbox
from experiments.core.audit import Actor, audit
from experiments.models import Project
from experiments.models.reports import AlertSubscription, ReportSubscription
from experiments.services import timetable

AnySubscription = ReportSubscription | AlertSubscription
S = TypeVar("S", ReportSubscription, AlertSubscription)

MODELS = (ReportSubscription, AlertSubscription)
MAX_SUBSCRIPTIONS = 1000


def described(subscription: AnySubscription) -> dict[str, Any]:
    names = ["kinds"]
    if isinstance(subscription, ReportSubscription):
        names = ["frequency", "weekday", "hour", "time_zone"]
    return {
        "email": subscription.email,
        "experiment": subscription.experiment.key if subscription.experiment else None,
        **{name: getattr(subscription, name) for name in names},
    }


@transaction.atomic
def subscription_save(subscription: S, /, *, actor: Actor, **changes: Any) -> S:
    """Apply `changes` to a subscription, new or stored, and save it."""
    before = described(subscription) if subscription.pk else None
    for name, value in changes.items():
        setattr(subscription, name, value)
    subscription.email = subscription.email.strip().lower()
    subscription.clean_fields()
    project = subscription.project
    if not before and type(subscription).objects.filter(project=project)[MAX_SUBSCRIPTIONS - 1 :]:
        raise ValidationError(f"A project takes at most {MAX_SUBSCRIPTIONS:,} of these.")
    if not before or before["email"] != subscription.email:
        members = User.objects.filter(memberships__project=project)
        subscription.user = members.filter(email=subscription.email).first()
        if before:
            # The old address must neither get more mail nor unsubscribe the new one.
            _cancel_waiting(subscription)
            subscription.token = type(subscription)().token
    if isinstance(subscription, ReportSubscription):
        now = timezone.now()
        # A report that is due and not yet queued stays due.
        if not before or subscription.next_at > now:
            subscription.next_at = timetable.due_after(subscription, now)
    try:
        subscription.save()
    except IntegrityError:
        raise ValidationError({"email": "This address already has that subscription."}) from None
    if before != (after := described(subscription)):
        _record(subscription, "updated" if before else "created", actor, before, after)
    return subscription


@transaction.atomic
def subscription_end(*, subscription: AnySubscription, actor: Actor) -> None:
    _cancel_waiting(subscription)
    if subscription.delete()[0]:
        _record(subscription, "deleted", actor, described(subscription), None)


def subscriptions_end(*, project: Project, user: User, actor: Actor) -> None:
    """End the subscriptions of someone who has left a project."""
    for model in MODELS:
        for subscription in model.objects.filter(
            Q(user=user) | Q(email=user.email), project=project
        ):
            subscription_end(subscription=subscription, actor=actor)
    outbox.cancel(project=project, channel="email", to=user.email)


def subscription_of(token: str) -> AnySubscription | None:
    report = ReportSubscription.objects.filter(token=token).first()
    return report or AlertSubscription.objects.filter(token=token).first()


def _cancel_waiting(subscription: AnySubscription) -> None:
    if isinstance(subscription, ReportSubscription):
        outbox.cancel(report=subscription)
    else:
        outbox.cancel(alerts=subscription)


def _record(subscription: AnySubscription, verb: str, actor: Actor, old: Any, new: Any) -> None:
    noun = "report" if isinstance(subscription, ReportSubscription) else "alert"
    audit(
        actor=actor,
        action=f"{noun}_subscription.{verb}",
        project=subscription.project,
        target=subscription.email,
        before=old,
        after=new,
    )
