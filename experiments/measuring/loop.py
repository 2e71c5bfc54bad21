"""The live worker's round: dispatch, roll up, learn."""

import logging
import time

from django.utils import timezone

from experiments import sql
from experiments.learning import per_request, sticky
from experiments.measuring.dispatch import dispatch
from experiments.measuring.results import compute_due, record_failure
from experiments.measuring.rollup import roll_up
from experiments.models import Series

logger = logging.getLogger(__name__)


def absorb(seconds: float) -> bool:
    """Work until nothing is waiting or the time is up. True if more is waiting."""
    deadline = time.monotonic() + seconds
    while (more := _round()) and time.monotonic() < deadline:
        pass
    return more


def catch_up() -> None:
    """Do all the measuring that is due, here and now."""
    while absorb(60) or _waiting_phases():
        time.sleep(0.01)
    per_request.refit_stale()
    compute_due(rested=False)


def _round() -> bool:
    more = dispatch(timezone.now())
    for phase_id in _waiting_phases():
        try:
            outcome = roll_up(phase_id, timezone.now())
            if outcome and outcome.changed and outcome.phase.experiment.sticky:
                sticky.learn(outcome.phase.experiment_id)
        except Exception as error:
            # One experiment's trouble must not stop the others. Its touches wait for a retry.
            logger.exception("The roll-up of phase %s failed", phase_id)
            record_failure(phase_id, error)
            sql.execute(
                "UPDATE touch SET due = now() + interval '10 seconds' WHERE phase_id = %(phase)s",
                {"phase": phase_id},
            )
        else:
            more = more or bool(outcome and outcome.more)
    return more


def _waiting_phases() -> list[int]:
    now = timezone.now()
    touched = sql.rows(
        "SELECT phase_id FROM touch WHERE phase_id IS NOT NULL AND (due IS NULL OR due <= %(now)s) "
        "GROUP BY 1 ORDER BY min(id)",
        {"now": now},
    )
    closing = Series.objects.filter(next_close_at__lte=now).values_list("phase_id")
    return list(dict.fromkeys(pk for (pk,) in [*touched, *closing] if pk))
