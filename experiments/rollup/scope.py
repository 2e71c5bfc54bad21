"""The units of one recomputation: who is one unit with whom, and who is left out."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any

import msgspec

from experiments.core import sql
from experiments.logs.dirty import LATEST
from experiments.models import Exclusion, Phase
from manyarms_sdk.targeting import compile_rule


class Standing(IntEnum):
    EXCLUDED = 0
    # Signed in as a unit that was enrolled earlier. It stays in the sample-ratio counts.
    MERGED = 1
    ENROLLED = 2
    HAS_VALUE = 3


# One row for each exposure in the scope. `ids` are the ids whose events are that unit's.
# LATERAL with LIMIT forces one probe per unit, whatever the planner believes of the phase's size.
SCOPE = """
scope AS (
    SELECT e.*, t.standing, t.ids
    FROM (SELECT unit, 2 AS standing, ARRAY[unit] AS ids FROM unnest(%(units)s::text[]) AS unit
          UNION ALL
          SELECT * FROM json_to_recordset(%(special)s) AS s(unit text, standing int, ids text[])) t
    CROSS JOIN LATERAL (SELECT unit, epoch_id, at, bucket, arm FROM exposure
                        WHERE unit = t.unit AND phase_id = %(phase)s LIMIT 1) e)
"""


@dataclass
class Scope:
    phase: Phase
    # For each id, the earliest time in what changed.
    since: dict[str, datetime]
    params: dict[str, Any]


def scope_of(phase: Phase, since: dict[str, datetime], *, widen: bool = True) -> Scope:
    """With `widen`, other ids of the same units are recomputed too."""
    experiment, given = phase.experiment, since
    groups = [] if experiment.local else alias_groups(experiment.project_id, list(since))
    since = dict(since)
    for group in groups:
        since |= dict.fromkeys(group, min(since[unit] for unit in group if unit in since))
    units = sorted(since)
    excluded = _excluded(phase, units)
    special = {unit: (Standing.EXCLUDED, [unit]) for unit in excluded}
    enrolled = _exposures(phase, [unit for group in groups for unit in group], "at")
    for group in groups:
        members = sorted((enrolled[unit], unit) for unit in group if unit in enrolled)
        for rank, (_, unit) in enumerate(members):
            standing = Standing.MERGED if rank else Standing.ENROLLED
            special[unit] = (standing if excluded.isdisjoint(group) else Standing.EXCLUDED, group)
    rows = [
        {"unit": unit, "standing": standing, "ids": ids}
        for unit, (standing, ids) in special.items()
        if widen or unit in given
    ]
    units = units if widen else sorted(given)
    params = {
        "project": experiment.project_id,
        "experiment": experiment.pk,
        "phase": phase.pk,
        "ended": phase.ended_at or LATEST,
        "units": sql.as_array([unit for unit in units if unit not in special]),
        "special": sql.as_json(rows),
    }
    return Scope(phase, since, params)


def alias_groups(project_id: int, units: list[str]) -> list[list[str]]:
    """Each set of ids that are one unit and include one of `units`."""
    params = {"project": project_id}
    if not sql.value("SELECT true FROM alias LIMIT 1"):
        return []
    found = sql.rows(
        """
        SELECT m.root, m.unit
        FROM (SELECT DISTINCT a.root FROM unnest(%(units)s::text[]) AS t(unit)
              CROSS JOIN LATERAL (SELECT root FROM alias
                                  WHERE project_id = %(project)s AND unit = t.unit LIMIT 1) a) r
        CROSS JOIN LATERAL (SELECT root, unit FROM alias
                            WHERE project_id = %(project)s AND root = r.root OFFSET 0) m""",
        params | {"units": sql.as_array(units)},
    )
    groups = defaultdict(list)
    for root, unit in found:
        groups[root].append(unit)
    return list(groups.values())


def _excluded(phase: Phase, units: list[str]) -> set[str]:
    exclusions = Exclusion.objects.filter(project_id=phase.experiment.project_id)
    if not exclusions.exists():
        return set()
    excluded = set(exclusions.filter(unit__in=units).values_list("unit", flat=True))
    rules = [
        compile_rule(rule) for rule in exclusions.filter(unit="").values_list("rule", flat=True)
    ]
    for unit, text in _exposures(phase, units if rules else [], "attributes::text").items():
        attributes = msgspec.json.decode(text or "{}")
        if any(matches(attributes) for matches in rules):
            excluded.add(unit)
    return excluded


def _exposures(phase: Phase, units: list[str], column: str) -> dict[str, Any]:
    if not units:
        return {}
    found = sql.rows(
        f"""SELECT e.* FROM unnest(%(units)s::text[]) AS t(unit)
            CROSS JOIN LATERAL (SELECT unit, {column} FROM exposure
                                WHERE unit = t.unit AND phase_id = %(phase)s LIMIT 1) e""",
        {"units": sql.as_array(units), "phase": phase.pk},
    )
    return dict(found)
