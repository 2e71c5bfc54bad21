"""Work that needs archived logs waits for them. Done without them, it would spoil the sums."""

from experiments.core import sql
from experiments.logs.definition import Definition
from experiments.logs.dirty import LATEST, DirtyUnits, mark_dirty
from experiments.logs.spans import logs_gone
from experiments.models import Phase, Result
from experiments.rollup.scope import SCOPE, Standing, scope_of
from experiments.rollup.series import is_current

WAITING = (
    "A change is waiting for logs that are in the archive. An admin can bring them back, "
    "under Data retention."
)
_PARKED = {"parked": LATEST}


def park(phase: Phase, touches: list[DirtyUnits]) -> list[DirtyUnits]:
    """Put aside all that reads the logs, and return the rest: units that are now left out."""
    ready = []
    for one in touches:
        if not one.units:
            continue
        scope = scope_of(phase, dict.fromkeys(one.units, one.since))
        standings = {
            s for (s,) in sql.rows(f"WITH {SCOPE} SELECT standing FROM scope", scope.params)
        }
        if standings == {Standing.EXCLUDED} or one.since == LATEST:
            ready.append(one)
        elif standings:
            mark_dirty(
                one.units, phase_id=phase.pk, series_id=one.series_id, since=one.since, due=LATEST
            )
    params = {"phase": phase.pk} | _PARKED
    if _is_behind(phase) and phase.pk not in parked_phases():
        mark_dirty(phase_id=phase.pk, due=LATEST)
    # As `failed`, they keep the message on the results.
    if sql.execute(
        """UPDATE touch SET due = %(parked)s, failed = true
           WHERE phase_id = %(phase)s AND (bulk OR due = %(parked)s)
               AND NOT (failed AND due = %(parked)s)""",
        params,
    ):
        Result.objects.update_or_create(phase=phase, defaults={"error": WAITING})
    return ready


def _is_behind(phase: Phase) -> bool:
    stored = {series.metric: series for series in phase.series.all()}
    return not all(
        (series := stored.get(metric.key))
        and is_current(series, phase, Definition.of(metric, phase.experiment))
        and series.refreshes >= phase.refreshes
        for metric in phase.experiment.metrics.all()
    )


def parked_phases() -> list[int]:
    found = sql.rows("SELECT DISTINCT phase_id FROM touch WHERE due = %(parked)s", _PARKED)
    return [pk for (pk,) in found]


def release() -> list[int]:
    """Queue again the work whose logs are back, or that was undone. Returns who still waits."""
    waiting = []
    for phase in Phase.objects.filter(pk__in=parked_phases()).select_related("experiment"):
        params = {"phase": phase.pk} | _PARKED
        mine = "phase_id = %(phase)s AND due = %(parked)s"
        has_units = sql.value(f"SELECT true FROM touch WHERE {mine} AND size > 0 LIMIT 1", params)
        if logs_gone(phase) and (has_units or _is_behind(phase)):
            waiting.append(phase.pk)
        else:
            sql.execute(f"UPDATE touch SET due = NULL, failed = false WHERE {mine}", params)
    return waiting
