"""Work through the outbox. Any number of workers may do so at once."""

import logging
import time
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from experiments.core import mail, sql
from experiments.core.delivery_errors import NotDelivered, Undeliverable
from experiments.models.reports import Delivery
from experiments.reports import webhooks
from experiments.reports.report import report_mail

logger = logging.getLogger(__name__)
State = Delivery.State

# With the waits below, about three days.
MAX_ATTEMPTS = 80
RUN_SECONDS = 20


def wait_after(attempts: int) -> timedelta:
    return timedelta(seconds=min(15 * 2 ** (attempts - 1), 3600))


def deliver_due(channel: str) -> None:
    """Send what is due, scheduled reports last. It stops after a while, to let other tasks run."""
    stop = time.monotonic() + RUN_SECONDS
    due = Delivery.objects.filter(state=State.PENDING, next_attempt_at__lte=timezone.now())
    order = (F("period_end").asc(nulls_first=True), "next_attempt_at", "pk")
    for pk in due.filter(channel=channel).order_by(*order).values_list("pk", flat=True)[:1000]:
        if delivery := _claim(pk):
            _attempt(delivery)
        if time.monotonic() > stop:
            return


@transaction.atomic
def _claim(pk: int) -> Delivery | None:
    """Count the attempt and book the next before making it, so a crash is only a failed try."""
    if not sql.lock(sql.Lock.DELIVERY, pk, wait=False):
        return None
    now = timezone.now()
    due = Delivery.objects.filter(pk=pk, state=State.PENDING, next_attempt_at__lte=now)
    if delivery := due.first():
        delivery.attempts += 1
        due.update(attempts=delivery.attempts, next_attempt_at=now + wait_after(delivery.attempts))
    return delivery


def _attempt(delivery: Delivery) -> None:
    ours = Delivery.objects.filter(pk=delivery.pk, state=State.PENDING, attempts=delivery.attempts)
    try:
        if delivery.attempts > MAX_ATTEMPTS:
            raise Undeliverable("The worker stopped during the last attempt.")
        if not delivery.body:
            delivery.body = _report_body(delivery)
            ours.update(body=delivery.body)
        # The lock keeps others off however long the send takes, and dies with this process.
        with transaction.atomic():
            sql.lock(sql.Lock.DELIVERY, delivery.pk)
            if ours.exists():
                state = _send(delivery)
                Delivery.objects.filter(pk=delivery.pk).update(**_ended(delivery, state), error="")
    except Exception as error:
        if isinstance(error, NotDelivered):
            reason = mail.one_line(str(error), 500)
            logger.warning("Delivery %s failed: %s", delivery.pk, reason)
        else:
            reason = "It could not be written or sent. The cause is in the site's log."
            logger.exception("Delivery %s failed", delivery.pk)
        final = isinstance(error, Undeliverable) or delivery.attempts >= MAX_ATTEMPTS
        ours.update(**(_ended(delivery, State.FAILED) if final else {}), error=reason)


def _report_body(delivery: Delivery) -> bytes:
    if delivery.report is None or delivery.period_end is None:
        raise Undeliverable("Its subscription has ended.")
    return report_mail(delivery.report, delivery.period_end).mime(delivery.to)


def _send(delivery: Delivery) -> State:
    if delivery.channel == Delivery.Channel.WEBHOOK:
        webhooks.call(delivery)
    elif settings.SMTP_CONFIGURED:
        mail.send(delivery.to, bytes(delivery.body))
    else:
        return State.KEPT
    return State.SENT


def _ended(delivery: Delivery, state: State) -> dict[str, object]:
    erased = {"body": b""} if delivery.private else {}
    return {"state": state, "finished_at": timezone.now(), **erased}
