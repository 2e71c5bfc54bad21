"""Bulk writes of arms and items, where a field that is left out keeps its value."""

from collections.abc import Mapping, Sequence

from msgspec import UNSET

from experiments.core import sql
from experiments.core.errors import Refused, require_distinct
from experiments.services.item_specs import Described
from experiments.services.specs import ArmSpec
from manyarms_sdk.hashing import normalise_unit

CATEGORIES = "ARRAY(SELECT jsonb_array_elements_text(r -> 'categories'))"


def json_field(name: str) -> str:
    return f"nullif(r -> '{name}', 'null')"


def keys_of(field: str, specs: Sequence[ArmSpec | Described]) -> list[str]:
    """The specs' keys as text, as they are in the logs. A repeated one is refused."""
    for index, spec in enumerate(specs):
        try:
            spec.key = normalise_unit(spec.key)
        except ValueError as error:
            raise Refused(f"{field}[{index}].key", str(error)) from None
    keys = [spec.key for spec in specs]
    require_distinct(field, keys)
    return keys


def describing(specs: Sequence[ArmSpec | Described]) -> set[str]:
    """The keys of those that may change how alike two items are."""
    return {spec.key for spec in specs if (spec.categories, spec.features) != (UNSET, UNSET)}


def upsert(
    table: str,
    owner: str,
    columns: Mapping[str, tuple[str, str]],
    stamps: Mapping[str, str],
    specs: Sequence[ArmSpec | Described],
    params: sql.Params,
) -> list[tuple[str, bool]]:
    """Write the specs. Returns each changed key, and whether it is new.

    `columns` maps a column to its JSON field and its SQL over the row `r` and the stored row `old`.
    Callers hold a lock that keeps other writers out.
    """
    names = ", ".join(columns)
    values = ", ".join(
        f"CASE WHEN r ? '{field}' OR old.id IS NULL THEN {value} ELSE old.{column} END AS {column}"
        for column, (field, value) in columns.items()
    )

    def of(row: str) -> str:
        return ", ".join(f"{row}.{column}" for column in columns)

    return sql.rows(
        f"""
        WITH given AS MATERIALIZED (
            SELECT *, r ->> 'key' AS key
            FROM jsonb_array_elements(%(rows)s) WITH ORDINALITY AS listed(r, place)),
        stored AS MATERIALIZED (
            SELECT * FROM {table}
            WHERE {owner} = %(owner)s AND key = ANY(%(keys)s::text[])),
        -- A full join is never a nested loop, whatever the planner believes of a new experiment.
        joined AS MATERIALIZED (
            SELECT given.*, stored AS was FROM given FULL JOIN stored USING (key)),
        wanted AS MATERIALIZED (
            SELECT place, joined.key, old.id, new.*
            FROM joined CROSS JOIN LATERAL (SELECT (joined.was).*) old
            CROSS JOIN LATERAL (SELECT {values}) new
            WHERE old.id IS NULL OR ({of("old")}) IS DISTINCT FROM ({of("new")})),
        updated AS (
            UPDATE {table} SET ({names}, {", ".join(stamps)})
                = ({of("wanted")}, {", ".join(stamps.values())})
            FROM wanted WHERE {table}.id = wanted.id),
        added AS (
            INSERT INTO {table} ({owner}, key, created_at, {names}, {", ".join(stamps)})
            SELECT %(owner)s, key, %(now)s, {names}, {", ".join(stamps.values())}
            FROM wanted WHERE id IS NULL ORDER BY place)
        SELECT key, id IS NULL FROM wanted""",
        {**params, "rows": sql.as_json(specs), "keys": sql.as_array([s.key for s in specs])},
    )
