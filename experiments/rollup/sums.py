"""The tables of sums, and how a unit's new row changes them."""

from dataclasses import dataclass

from experiments.core import sql

HEAVY_EVENTS = 20_000


@dataclass(frozen=True)
class SumTable:
    name: str
    keys: tuple[str, ...]
    sums: tuple[str, ...]

    def add(self, select: str) -> str:
        """SQL that adds the rows of `select`, whose columns are the keys and then the sums."""
        keys = ", ".join(("series_id", *self.keys))
        updates = ", ".join(f"{column} = old.{column} + excluded.{column}" for column in self.sums)
        return (
            f"INSERT INTO {self.name} AS old ({keys}, {', '.join(self.sums)}) "
            f"SELECT %(series)s, * FROM ({select}) added "
            # In order, so that two lots that add at once cannot deadlock.
            f"ORDER BY {', '.join(str(n + 2) for n in range(len(self.keys)))} "
            f"ON CONFLICT ({keys}) DO UPDATE SET {updates}"
        )


_GROUP = ("slice", "epoch_id", "bucket", "arm")
MOMENTS = ("y", "yy", "d", "dd", "yd", "x", "xx", "xy")
CELL = SumTable(
    "cell", _GROUP, ("enrolled", "units", "n", "nonzero", "late", "unmatched", *MOMENTS)
)
CELL_BIN = SumTable("cell_bin", (*_GROUP, "bin"), ("k", "kc", "kd"))
SLOT_TALLY = SumTable(
    "slot_tally",
    ("slice", "bucket", "arm", "position"),
    ("shown", "y", "yy", "lists", "earning", "with_distance", "distance"),
)
ITEM_TALLY = SumTable("item_tally", ("hour", "item", "bucket", "arm"), ("shown", "y"))

_VALUE = ("slice", "standing", "y", "d", "x", "late", "unmatched", "bins")


def _columns(prefix: str = "") -> str:
    return ", ".join(prefix + column for column in _VALUE)


# Numeric arithmetic is slow, so terms that are usually 0 or 1 are not multiplied out.
_CELLS = CELL.add("""
    SELECT slice, epoch_id, bucket, arm,
        sum(k * (standing >= 1)::int), sum(k * (standing >= 2)::int), sum(k * (standing = 3)::int),
        sum(k * (y IS NOT NULL)::int), sum(k * late), sum(k * unmatched),
        coalesce(sum(ky), 0), coalesce(sum(ky * y), 0),
        sum(k * one::int) + coalesce(sum(k * d), 0),
        sum(k * one::int) + coalesce(sum(k * d * d), 0),
        coalesce(sum(CASE WHEN one THEN ky ELSE ky * d END), 0),
        coalesce(sum(k * x), 0), coalesce(sum(k * x * x), 0), coalesce(sum(ky * x), 0)
    FROM (SELECT *, CASE WHEN k = 1 THEN y ELSE -y END AS ky FROM (
        SELECT slice, epoch_id, bucket, arm, standing, late, unmatched, sign AS k, d = 1 AS one,
            nullif(y, 0)::numeric AS y, nullif(nullif(d, 1), 0)::numeric AS d,
            nullif(x, 0)::numeric AS x
        FROM signed OFFSET 0) converted) terms
    GROUP BY slice, epoch_id, bucket, arm""")

# What a row's `bins` and `d` add to each bin: see `stats.Histogram`.
BINS_OF_UNIT = """LATERAL (
    SELECT bin, k, k * (2 * sum(k) OVER (ORDER BY bin) - k) AS kc, k * d::bigint AS kd
    FROM (SELECT key::int AS bin, value::bigint AS k FROM jsonb_each_text(bins)) pairs) own"""

_BINS = CELL_BIN.add(f"""
    SELECT slice, epoch_id, bucket, arm, bin, sum(sign * k), sum(sign * kc), sum(sign * kd)
    FROM signed CROSS JOIN {BINS_OF_UNIT}
    GROUP BY slice, epoch_id, bucket, arm, bin""")


def store_units(fresh: str, params: sql.Params, *, with_bins: bool = False) -> list[str]:
    """Replace units' rows, add the differences to their cells, and return the heavy units.

    `fresh` is a WITH list that ends in one of that name, with a unit's group, value and `events`.
    """
    old = ", ".join(f"old.{column} AS old_{column}" for column in _VALUE)
    found = sql.rows(
        f"""
        WITH {fresh},
        changed AS MATERIALIZED (
            SELECT fresh.*, old.place, {old}
            FROM fresh LEFT JOIN LATERAL (
                SELECT ctid AS place, * FROM unit_value
                WHERE series_id = %(series)s AND unit = fresh.unit LIMIT 1) old ON true
            WHERE ({_columns("fresh.")}) IS DISTINCT FROM ({_columns("old.")})
                OR events > {HEAVY_EVENTS}),
        updated AS (
            UPDATE unit_value SET ({_columns()}) = ({_columns("changed.")})
            FROM changed WHERE unit_value.ctid = changed.place AND changed.place IS NOT NULL),
        inserted AS (
            INSERT INTO unit_value (series_id, unit, {_columns()})
            SELECT %(series)s, unit, {_columns()} FROM changed WHERE place IS NULL),
        signed AS (
            SELECT 1 AS sign, epoch_id, bucket, arm, {_columns()} FROM changed
            UNION ALL
            SELECT -1, epoch_id, bucket, arm, {_columns("old_")} FROM changed
            WHERE place IS NOT NULL),
        {f"binned AS ({_BINS})," if with_bins else ""}
        summed AS ({_CELLS})
        SELECT unit FROM changed WHERE events > {HEAVY_EVENTS}""",
        params,
    )
    return [unit for (unit,) in found]
