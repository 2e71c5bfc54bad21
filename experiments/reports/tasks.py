from celery import shared_task
from django.contrib.sessions.backends.db import SessionStore

from experiments import sql
from experiments.reports import alerts, outbox, scheduling, sending


@shared_task(name="experiments.reports.send")
def send(channel: str) -> None:
    """One thread a channel, so a server that hangs holds up neither the other nor the worker."""
    alerts.queue_alerts()
    scheduling.queue_reports()
    sql.run_alone(f"send {channel}", lambda: sending.deliver_due(channel))


@shared_task(name="experiments.reports.prune")
def prune() -> None:
    outbox.prune()
    SessionStore.clear_expired()
