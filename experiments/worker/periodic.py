"""Declares a periodic task once: its work, how often it runs, and when it can be skipped."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from celery import shared_task
from django.utils import timezone

from experiments.core import sql
from experiments.core.errors import Refused

logger = logging.getLogger(__name__)

Work = Callable[[], object]
# Every task runs at least this often, so a source of work that `when` omits is late and not lost.
LONGEST_SKIP = 60.0


class Periodic(NamedTuple):
    seconds: float
    when: Sequence[str]

    def may_have_work(self) -> bool:
        """Ask in one query, a tenth of the cost of sending and running an idle task."""
        query = " OR ".join(f"EXISTS (SELECT FROM {source})" for source in self.when)
        return not self.when or bool(sql.value(f"SELECT {query}", {"now": timezone.now()}))


PERIODIC: dict[str, Periodic] = {}


def periodic(
    name: str, seconds: float, *, when: Sequence[str] = (), alone: bool = True
) -> Callable[[Work], Work]:
    """Run a function every so many `seconds`, as the Celery task `experiments.NAME`.

    `when` lists SQL sources, one of which has a row whenever there may be work. If `alone`, only
    one worker runs it at a time. A name that begins with `live.` goes to the live queue.
    """

    def declare(work: Work) -> Work:
        def run() -> None:
            try:
                sql.run_alone(name, work) if alone else work()
            except Refused as error:
                logger.warning("The task %s will try again. %s", name, error)

        shared_task(name=f"experiments.{name}")(run)
        PERIODIC[f"experiments.{name}"] = Periodic(seconds, when)
        return work

    return declare
