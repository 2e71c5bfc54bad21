"""Removes what the logs hold about one person, under every id that they have had."""

import time
from collections import Counter

from django.db import transaction
from django.utils import timezone

from experiments import sql
from experiments.access.audit import Actor, audit
from experiments.measuring.loop import absorb
from experiments.measuring.scope import alias_groups
from experiments.models import Exclusion, Phase, Project, Series
from experiments.services.errors import Refused
from experiments.touches import touch
from manyarms_sdk.hashing import normalise_unit

WAIT_SECONDS = 300
# Each table with a column of units, and what ties its rows to a project.
TABLES = {
    "event": "project_id = %(project)s",
    "alias": "project_id = %(project)s",
    "exposure": "phase_id = ANY(%(phases)s)",
    "decision": "phase_id = ANY(%(phases)s)",
    "crossover": "phase_id = ANY(%(phases)s)",
    "stray": "experiment_id = ANY(%(experiments)s)",
    "unit_value": "series_id = ANY(%(series)s)",
    "showing": "series_id = ANY(%(series)s)",
    Exclusion._meta.db_table: "project_id = %(project)s",
}


def unit_erase(*, project: Project, unit: str, actor: Actor) -> Counter[str]:
    """Rows removed, by table. If it is interrupted, run it again."""
    try:
        unit = normalise_unit(unit)
    except ValueError as error:
        raise Refused("unit", str(error)) from None
    ids = next(iter(alias_groups(project.pk, [unit])), [unit])
    phases = Phase.objects.filter(experiment__project=project)
    params = {
        "ids": ids,
        "project": project.pk,
        "experiments": sorted(set(phases.values_list("experiment_id", flat=True))),
        "phases": list(phases.values_list("pk", flat=True)),
        "series": list(Series.objects.filter(phase__in=phases).values_list("pk", flat=True)),
    }
    _take_out_of_sums(project, ids, params)
    with transaction.atomic():
        return _remove(project, params, actor)


def _take_out_of_sums(project: Project, ids: list[str], params: sql.Params) -> None:
    """By excluding the unit first, so that the sums still equal a rebuild afterwards."""
    now = timezone.now()
    with transaction.atomic():
        Exclusion.objects.bulk_create(Exclusion(project=project, unit=one) for one in ids)
        entered = f"SELECT DISTINCT phase_id FROM exposure WHERE {_rows_of('exposure')}"
        for (phase_id,) in sql.rows(entered, params):
            touch(ids, phase_id=phase_id, due=now)
    deadline = time.monotonic() + WAIT_SECONDS
    waiting = "SELECT true FROM touch WHERE due IS NOT NULL AND units = %(ids)s::text[]"
    while sql.value(waiting, params):
        if time.monotonic() > deadline:
            raise Refused("unit", "The roll-up is failing or far behind. Mend it, then try again.")
        # A site's worker does this too, but none need be running.
        absorb(1)
        time.sleep(0.05)


def _remove(project: Project, params: sql.Params, actor: Actor) -> Counter[str]:
    for experiment_id in params["experiments"]:
        sql.lock(sql.Lock.SUMS, experiment_id)
    removed = Counter(
        {name: sql.execute(f"DELETE FROM {name} WHERE {_rows_of(name)}", params) for name in TABLES}
    )
    for series in Series.objects.filter(
        pk__in=params["series"], heavy_units__overlap=params["ids"]
    ):
        series.heavy_units = sorted(set(series.heavy_units) - set(params["ids"]))
        series.save(update_fields=["heavy_units"])
    counts = {name: removed[name] for name in ("exposure", "decision", "event")}
    audit(actor=actor, action="unit.erased", project=project, after=counts)
    return removed


def _rows_of(table: str) -> str:
    return f"unit = ANY(%(ids)s) AND {TABLES[table]}"
