"""When a subscription's reports fall due, by the clock on the subscriber's wall."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from experiments.models.reports import WEEKDAYS, ReportSubscription


def day_of(subscription: ReportSubscription, at: datetime) -> date:
    return at.astimezone(ZoneInfo(subscription.time_zone)).date()


def due_after(subscription: ReportSubscription, at: datetime) -> datetime:
    return min(due for due in _around(subscription, at) if due > at)


def due_before(subscription: ReportSubscription, at: datetime) -> datetime:
    return max(due for due in _around(subscription, at) if due < at)


def is_scheduled(subscription: ReportSubscription, at: datetime) -> bool:
    return at in _around(subscription, at)


def period_start(subscription: ReportSubscription, end: datetime) -> datetime:
    """When a report's period begins: where the last ended, or else a day or week before."""
    if is_scheduled(subscription, end):
        return due_before(subscription, end)
    return end - timedelta(days=7 if subscription.weekly else 1)


def _around(subscription: ReportSubscription, at: datetime) -> list[datetime]:
    # An hour that the clocks repeat is its first pass, and one that they skip is an hour later.
    clock = time(subscription.hour, tzinfo=ZoneInfo(subscription.time_zone))
    days = (day_of(subscription, at) + timedelta(days=offset) for offset in range(-8, 9))
    return [
        datetime.combine(day, clock).astimezone(UTC)
        for day in days
        if not subscription.weekly or WEEKDAYS[day.weekday()][0] == subscription.weekday
    ]
