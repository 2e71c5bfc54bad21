"""Lets a command wait for one phase's results, doing the work itself if no worker is running."""

import time
from collections.abc import Callable

from django.utils import timezone

from experiments.archive.restoring import bring_back
from experiments.core import sql
from experiments.core.audit import SYSTEM
from experiments.learning import per_request
from experiments.models import Experiment
from experiments.results.computing import compute
from experiments.rollup.absorbing import roll_up
from experiments.rollup.parking import parked_phases


def finish_phase(phase_id: int, progress: Callable[[float], None]) -> None:
    """Do one phase's waiting work here, alongside any workers, and store its results."""
    waiting = "SELECT count(*), sum(size) FROM touch WHERE phase_id = %(phase)s"
    most = 1
    while True:
        if roll_up(phase_id, timezone.now(), per_request.learn) is None:
            time.sleep(0.02)
        if phase_id in parked_phases():
            bring_back(Experiment.objects.get(phases=phase_id), SYSTEM)
        ((marks, units),) = sql.rows(waiting, {"phase": phase_id})
        if not marks:
            break
        most = max(most, units)
        progress(1 - units / most)
    compute(phase_id)
