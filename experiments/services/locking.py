"""Changes to one experiment take turns."""

from experiments.models import Experiment
from experiments.services.errors import Conflict


def lock(experiment: Experiment) -> None:
    """Hold the row until the transaction ends, and read it afresh."""
    experiment.refresh_from_db(from_queryset=Experiment.objects.select_for_update(no_key=True))


def lock_live(experiment: Experiment) -> None:
    lock(experiment)
    if experiment.kind != Experiment.Kind.LIVE:
        what = "holdout" if experiment.kind == Experiment.Kind.HOLDOUT else "imported experiment"
        raise Conflict("kind", f"That cannot be done to this {what}.")


def require_state(experiment: Experiment, doing: str, *states: str) -> None:
    if experiment.state not in states:
        state = experiment.get_state_display().lower()
        raise Conflict("state", f"An experiment cannot be {doing} while it is {state}.")
