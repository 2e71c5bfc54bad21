"""Webhooks: a body that Slack accepts, signed as standardwebhooks.com describes."""

import base64
import hmac
import html
import time
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction

from experiments.access.tokens import digest_of
from experiments.core import outbox
from experiments.core.audit import Actor, audit
from experiments.core.delivery_errors import NotDelivered, Undeliverable
from experiments.core.mail import one_line
from experiments.models import Project
from experiments.models.reports import Delivery, Webhook
from experiments.reports import outbound

MAX_WEBHOOKS = 20


@transaction.atomic
def webhook_create(*, project: Project, actor: Actor, **fields: Any) -> Webhook:
    webhook = Webhook(project=project, **fields)
    webhook.clean_fields()
    try:
        outbound.checked(webhook.url)
    except Undeliverable as error:
        raise ValidationError({"url": str(error)}) from None
    if project.webhooks.count() >= MAX_WEBHOOKS:
        raise ValidationError(f"A project takes at most {MAX_WEBHOOKS} webhooks.")
    webhook.save()
    after = _described(webhook)
    audit(actor=actor, action="webhook.created", project=project, target=str(webhook), after=after)
    return webhook


@transaction.atomic
def webhook_delete(*, webhook: Webhook, actor: Actor) -> None:
    outbox.cancel(webhook=webhook)
    webhook.delete()
    audit(
        actor=actor,
        action="webhook.deleted",
        project=webhook.project,
        target=str(webhook),
        before=_described(webhook),
    )


def webhook_test(webhook: Webhook) -> Delivery:
    outbox.limit_tests(webhook.project)
    title, message = f"Test from {webhook.project}", "Alerts will arrive here."
    data = {"type": "test", "project": webhook.project.key, "message": message}
    delivery = call_of(webhook, title, data, kind=Delivery.Kind.TEST)
    delivery.save()
    return delivery


def call_of(webhook: Webhook, title: str, data: dict[str, Any], **fields: Any) -> Delivery:
    # Slack reads <…> as a link or a mention, and asks for just these three to be escaped.
    text = html.escape(f"{one_line(title)}\n{data['message']}", quote=False)
    if url := data.get("url"):
        text += f"\n<{url}|Open the experiment>"
    return Delivery(
        project=webhook.project,
        channel=Delivery.Channel.WEBHOOK,
        webhook=webhook,
        to=str(webhook),
        subject=one_line(title),
        body=msgspec.json.encode({"text": text, **data}),
        **fields,
    )


def call(delivery: Delivery) -> None:
    if delivery.webhook is None:
        raise Undeliverable("Its webhook was deleted.")
    body, stamp = bytes(delivery.body), str(int(time.time()))
    name = f"msg_{digest_of(f'{delivery.key}:{delivery.created_at.timestamp()}')[:32]}"
    secret = base64.b64decode(delivery.webhook.secret.removeprefix("whsec_"))
    signature = hmac.digest(secret, f"{name}.{stamp}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Manyarms",
        "Webhook-Id": name,
        "Webhook-Timestamp": stamp,
        "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    status = outbound.post(delivery.webhook.url, headers, body)
    if not 200 <= status < 300:
        passing = status >= 500 or status in (408, 425, 429)
        note = " Redirects are not followed." if 300 <= status < 400 else ""
        raise (NotDelivered if passing else Undeliverable)(f"The webhook answered {status}.{note}")


def _described(webhook: Webhook) -> dict[str, Any]:
    return {"name": webhook.name, "host": webhook.host, "kinds": webhook.kinds}
