"""Passes a project's touches on to the phases that their units are in."""

from collections import defaultdict
from datetime import datetime

from django.db import transaction

from experiments.core import sql
from experiments.logs.dirty import CHUNK, DirtyUnits, claim, mark_dirty
from experiments.models import Experiment, Phase
from experiments.rollup.scope import alias_groups


@transaction.atomic
def dispatch(now: datetime) -> bool:
    """True if there may be more."""
    claimed = claim(None, now, limit=CHUNK)
    if not claimed:
        return False
    sql.use_indexes()
    groups: dict[tuple[int, int | None], list[DirtyUnits]] = defaultdict(list)
    for one in claimed:
        groups[one.project_id or 0, one.experiment_id].append(one)
    for (project_id, experiment_id), touches in groups.items():
        _pass_on(project_id, experiment_id, touches)
    return sum(len(one.units) for one in claimed) >= CHUNK


def _pass_on(project_id: int, experiment_id: int | None, touches: list[DirtyUnits]) -> None:
    """A unit that enrols after this has looked is touched by its own exposure."""
    phases = Phase.objects.filter(experiment__project_id=project_id, measuring=True)
    if experiment_id is not None:
        holdouts = phases.filter(experiment__kind=Experiment.Kind.HOLDOUT)
        phases = phases.filter(experiment_id=experiment_id) | holdouts
    owners = dict(phases.values_list("pk", "experiment_id"))
    if not owners:
        return
    units = list({unit for one in touches for unit in one.units})
    since, created_at = min(one.since for one in touches), min(one.created_at for one in touches)
    ids = {*units, *(unit for group in alias_groups(project_id, units) for unit in group)}
    found = sql.rows(
        """SELECT e.phase_id, array_agg(e.unit) FROM unnest(%(units)s::text[]) AS t(unit)
           CROSS JOIN LATERAL (SELECT unit, phase_id FROM exposure WHERE unit = t.unit OFFSET 0) e
           WHERE e.phase_id = ANY(%(phases)s) GROUP BY 1""",
        {"units": sql.as_array(sorted(ids)), "phases": list(owners)},
    )
    for phase_id, enrolled in found:
        mark_dirty(enrolled, phase_id=phase_id, since=since, created_at=created_at)
    if experiment_id in owners.values():
        entered = {
            unit for pk, enrolled in found if owners[pk] == experiment_id for unit in enrolled
        }
        if strays := sorted(set(units) - entered):
            sql.execute(
                "INSERT INTO stray SELECT %(experiment)s, unnest(%(units)s::text[]) "
                "ON CONFLICT DO NOTHING",
                {"experiment": experiment_id, "units": sql.as_array(strays)},
            )
            for pk in [pk for pk, owner in owners.items() if owner == experiment_id]:
                mark_dirty(phase_id=pk)
