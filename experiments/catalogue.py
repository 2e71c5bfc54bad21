"""What is known about arms and items. An arm that says nothing takes after the item of its key."""

from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec
import numpy as np

import allocation
from allocation.types import Floats
from experiments import sql
from experiments.models import Experiment


class ArmRow(NamedTuple):
    arm: allocation.Arm
    withdrawn: bool
    added_later: bool


def categories_of(experiment: Experiment, keys: Collection[str]) -> dict[str, list[str]]:
    """For the keys that have any."""
    return _known(experiment, keys, "categories", "categories <> '{}'")


def vectors_of(experiment: Experiment, keys: Collection[str]) -> dict[str, Floats]:
    """The embeddings of those whose features are a list of numbers."""
    texts = _known(experiment, keys, "features::text", "features -> 0 IS NOT NULL")
    return {key: np.array(_parsed(text), float) for key, text in texts.items()}


def _known(experiment: Experiment, keys: Collection[str], value: str, has: str) -> dict[str, Any]:
    found = sql.rows(
        f"""
        SELECT key, {value} FROM (
            SELECT 1 AS rank, key, categories, features FROM experiments_item
            WHERE project_id = %(project)s AND key = ANY(%(keys)s::text[])
            UNION ALL
            SELECT 2, key, categories, features FROM experiments_arm
            WHERE experiment_id = %(experiment)s AND key = ANY(%(keys)s::text[])) known
        WHERE {has} ORDER BY rank""",
        {
            "project": experiment.project_id,
            "experiment": experiment.pk,
            "keys": sql.as_array(list(keys)),
        },
    )
    return dict(found)


def arms_since(experiment: Experiment, revision: int) -> list[ArmRow]:
    """The arms that changed after this revision, as policies take them, the control first."""
    found = sql.rows(
        """
        SELECT a.key, coalesce(nullif(a.categories, '{}'), i.categories, '{}'),
            coalesce(a.features, i.features)::text, a.pinned,
            extract(epoch FROM a.expires_at)::float8, a.withdrawn_at IS NOT NULL,
            coalesce(a.created_at > %(started)s, false)
        FROM experiments_arm a
        LEFT JOIN experiments_item i ON i.project_id = %(project)s AND i.key = a.key
        WHERE a.experiment_id = %(experiment)s AND a.revision > %(revision)s ORDER BY a.id""",
        {
            "project": experiment.project_id,
            "experiment": experiment.pk,
            "started": experiment.started_at,
            "revision": revision,
        },
    )
    return [
        ArmRow(allocation.Arm(key, categories, _parsed(features), None, pinned, expiry), *rest)
        for key, categories, features, pinned, expiry, *rest in found
    ]


def _parsed(text: str | None) -> Any:
    return text and msgspec.json.decode(text)
