"""Put things in the outbox, inside the transaction that calls for them, and take them out."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from experiments.core.audit import Actor, audit
from experiments.core.mail import Mail
from experiments.models import Project
from experiments.models.reports import Delivery

KEEP = timedelta(days=30)
TESTS_AN_HOUR = 30


def address_of(user: User) -> str:
    """A user's address. The first admin has none, so gets a stand-in while mail is only kept."""
    return user.email or ("" if settings.SMTP_CONFIGURED else f"{user.username}@localhost")


def email_of(mail: Mail, *, to: str, **fields: Any) -> Delivery:
    return Delivery(to=to, subject=mail.subject, body=mail.mime(to), **fields)


def queue(*deliveries: Delivery) -> None:
    """Add deliveries to the outbox, leaving out any whose key was queued before."""
    Delivery.objects.bulk_create(deliveries, ignore_conflicts=True)


def limit_tests(project: Project) -> None:
    since = timezone.now() - timedelta(hours=1)
    tests = project.deliveries.filter(kind=Delivery.Kind.TEST, created_at__gt=since)
    if tests.count() >= TESTS_AN_HOUR:
        raise ValidationError(f"A project may send {TESTS_AN_HOUR} tests an hour. Try later.")


def cancel(**which: Any) -> None:
    """Cancel unsent deliveries. Failed ones count, or a retry could reach someone who left."""
    unsent = (Delivery.State.PENDING, Delivery.State.FAILED)
    Delivery.objects.filter(state__in=unsent, **which).update(
        state=Delivery.State.CANCELLED, finished_at=timezone.now()
    )


def can_retry(delivery: Delivery) -> bool:
    waiting = delivery.state in (Delivery.State.FAILED, Delivery.State.PENDING)
    return waiting and bool(delivery.error) and not delivery.private


@transaction.atomic
def delivery_retry(*, delivery: Delivery, actor: Actor) -> None:
    unchanged = Delivery.objects.filter(pk=delivery.pk, state=delivery.state)
    fresh = {"attempts": 0, "error": "", "next_attempt_at": timezone.now(), "finished_at": None}
    if not (can_retry(delivery) and unchanged.update(state=Delivery.State.PENDING, **fresh)):
        raise ValidationError("Only a report or an alert whose last attempt failed can be retried.")
    audit(
        actor=actor,
        action="delivery.retried",
        project=delivery.project,
        target=delivery.to,
        before={"state": delivery.state},
        after={"state": Delivery.State.PENDING},
    )


def prune() -> None:
    Delivery.objects.filter(finished_at__lt=timezone.now() - KEEP).delete()
