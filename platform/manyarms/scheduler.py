"""Send the periodic tasks that may have work, without letting them pile up."""

import logging
import time
from importlib import import_module
from typing import Any

from celery import beat
from django import db

from experiments.worker.periodic import LONGEST_SKIP, PERIODIC
from manyarms.celery import waiting_in

logger = logging.getLogger(__name__)

BACKLOG = 4
RECOUNT_SECONDS = 1.0
EXPIRY_SECONDS = 3600


class Scheduler(beat.Scheduler):
    """Holds a due task back while its queue has a backlog, as when no worker is running.

    A held task stays due, and goes once the backlog clears. Short expiries alone would leave
    messages in the broker, and could starve a task that is always queued behind a slower one.
    """

    def setup_schedule(self) -> None:
        import_module("experiments.worker.tasks")
        self._backlogs: dict[str, tuple[float, bool]] = {}
        options = {"expires": EXPIRY_SECONDS}
        entries: dict[str, Any] = {
            name: {"task": name, "schedule": task.seconds, "options": options}
            for name, task in PERIODIC.items()
        }
        self.merge_inplace(entries)

    def is_due(self, entry: beat.ScheduleEntry) -> Any:
        due, seconds = entry.is_due()
        if due and not _is_wanted(entry):
            return False, seconds
        if due and self._has_backlog(entry):
            return False, RECOUNT_SECONDS / 4
        return due, seconds

    def adjust(self, n: float, drift: float = 0) -> float:
        """Sleep until a task is due. Celery would wake 10 ms early, and spin."""
        return n

    def _has_backlog(self, entry: beat.ScheduleEntry) -> bool:
        # One count answers for a whole second, so that every due task gets the same answer.
        queue = self.app.amqp.router.route(dict(entry.options or {}), str(entry.task))["queue"].name
        counted_at, backlog = self._backlogs.get(queue, (-RECOUNT_SECONDS, False))
        if time.monotonic() - counted_at >= RECOUNT_SECONDS:
            backlog = self._count_backlog(queue)
            self._backlogs[queue] = (time.monotonic(), backlog)
        return backlog

    def _count_backlog(self, queue: str) -> bool:
        connection: Any = self.connection
        try:
            return waiting_in(connection, queue) > BACKLOG
        except connection.connection_errors as error:
            logger.warning("The broker is out of reach: %s", error)
            connection.collect()
            del self.connection
            vars(self).pop("producer", None)
            return True


def _is_wanted(entry: beat.ScheduleEntry) -> bool:
    skipped_for = entry.default_now() - (entry.last_run_at or entry.default_now())
    try:
        return (
            skipped_for.total_seconds() > LONGEST_SKIP or PERIODIC[str(entry.task)].may_have_work()
        )
    except db.Error:
        db.connection.close()
        return True  # The task will find out, and say so.
