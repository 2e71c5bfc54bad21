"""The live worker's round: dispatch, roll up, learn."""

import logging
import time

from django.db import connection
from django.utils import timezone

from experiments.core import sql
from experiments.learning import per_request, sticky
from experiments.models import Bucket, PolicyModel
from experiments.results.computing import RETRY, compute_due, record_failure
from experiments.rollup.absorbing import roll_up
from experiments.rollup.dispatch import dispatch
from experiments.rollup.waiting import waiting_phases

logger = logging.getLogger(__name__)


def absorb(seconds: float, *, paced: bool = False) -> bool:
    """Work until nothing is waiting or the time is up. True if more is waiting."""
    deadline = time.monotonic() + seconds
    while (more := _round(paced)) and time.monotonic() < deadline:
        pass
    return more


def catch_up() -> None:
    """Do all the measuring that is due, here and now."""
    while absorb(60) or waiting_phases(timezone.now()):
        time.sleep(0.01)
    refit_stale()
    compute_due(rested=False)


def refit_stale() -> None:
    """Fit again each model whose policy, reward or starting point has changed."""
    for bucket in Bucket.objects.filter(model__stale=True).select_related("experiment"):
        if bucket.experiment.sticky:
            PolicyModel.objects.filter(bucket=bucket).update(stale=False)
            sticky.learn(bucket.experiment_id)
        else:
            per_request.refit(bucket)


def _round(paced: bool) -> bool:
    more = dispatch(timezone.now())
    for phase_id in waiting_phases(timezone.now(), paced=paced):
        try:
            outcome = roll_up(phase_id, timezone.now(), per_request.learn)
            if outcome and outcome.changed and outcome.phase.experiment.sticky:
                sticky.learn(outcome.phase.experiment_id)
        except Exception as error:
            if connection.connection is None or not connection.is_usable():
                raise  # Not this experiment's fault, so it need not wait for a retry.
            # One experiment's trouble must not stop the others. Its dirty units wait for a retry.
            logger.exception("The roll-up of phase %s failed", phase_id)
            record_failure(phase_id, error)
            sql.execute(
                "UPDATE touch SET due = %(due)s, failed = true WHERE phase_id = %(phase)s",
                {"phase": phase_id, "due": timezone.now() + RETRY},
            )
        else:
            more = more or bool(outcome and outcome.more)
    return more
