"""Turn each new alert into its emails and webhook calls."""

from collections.abc import Iterator

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from experiments.core import outbox
from experiments.core.links import link_to
from experiments.core.mail import Mail
from experiments.models import Alert, Experiment
from experiments.models.access import Role
from experiments.models.reports import AlertSubscription, Delivery
from experiments.reports import webhooks

TITLES = {
    Alert.Kind.VERDICT.value: "Verdict",
    Alert.Kind.GUARDRAIL.value: "Guardrail breached",
    Alert.Kind.HEALTH.value: "Health alarm",
    Alert.Kind.ROLLOUT.value: "Rollout",
}


@transaction.atomic
def queue_alerts() -> None:
    new = Alert.objects.filter(queued_at=None).order_by("pk").select_related("experiment__project")
    for alert in new.select_for_update(skip_locked=True, no_key=True, of=["self"])[:100]:
        outbox.queue(*_deliveries(alert))
        alert.queued_at = timezone.now()
        alert.save(update_fields=["queued_at"])


def _deliveries(alert: Alert) -> Iterator[Delivery]:
    experiment, project = alert.experiment, alert.experiment.project
    title = f"{TITLES[alert.kind]}: {experiment}"
    url = link_to("experiment", project=project.key, key=experiment.key)
    data = {
        "type": alert.kind,
        "project": project.key,
        "experiment": experiment.key,
        "message": alert.message,
        "url": url,
        "created_at": alert.created_at,
    }
    for hook in project.webhooks.filter(kinds__contains=[alert.kind]):
        key = f"alert:{alert.pk}:webhook:{hook.pk}"
        yield webhooks.call_of(hook, title, data, key=key, kind=Delivery.Kind.ALERT)

    subscribed = AlertSubscription.objects.filter(
        Q(experiment=None) | Q(experiment=experiment), project=project, kinds__contains=[alert.kind]
    )
    # Those who answer for the experiment cannot unsubscribe, so theirs has no such link.
    readers: dict[str, AlertSubscription | None] = {each.email: each for each in subscribed}
    readers |= dict.fromkeys(_responsible(experiment))
    context = {"alert": alert, "title": TITLES[alert.kind], "project": project, "url": url}
    for address, subscription in readers.items():
        leave = link_to("unsubscribe", token=subscription.token) if subscription else ""
        yield outbox.email_of(
            Mail.write("reports/mail/alert", title, context, unsubscribe=leave),
            to=address,
            key=f"alert:{alert.pk}:{address}",
            kind=Delivery.Kind.ALERT,
            project=project,
            alerts=subscription,
        )


def _responsible(experiment: Experiment) -> list[str]:
    """Who must hear of an alert: the owner, if still a member with an address, or the admins."""
    for who in ({"memberships__user": experiment.owner_id}, {"memberships__role": Role.ADMIN}):
        users = User.objects.filter(memberships__project=experiment.project, is_active=True, **who)
        if addresses := list(filter(None, map(outbox.address_of, users))):
            return addresses
    return []
