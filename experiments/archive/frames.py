"""Rows of a table as a Polars frame, and back, without changing a bit of them."""

import io
from collections.abc import Iterator
from typing import Any

import polars as pl

from experiments.core import sql

INSTANT = pl.Datetime("us", "UTC")
ROWS_AT_ONCE = 20_000
# Any other type is kept as PostgreSQL's text for it.
_TYPES: dict[str, Any] = {
    "bigint": pl.Int64,
    "integer": pl.Int32,
    "smallint": pl.Int16,
    "double precision": pl.Float64,
    "boolean": pl.Boolean,
    "timestamp with time zone": INSTANT,
}
# How many rows there are, and a sum over their whole text.
_FINGERPRINT = "SELECT count(*), coalesce(sum(hashtextextended(t::text, 0)), 0) FROM ({}) t"

Columns = dict[str, str]
Fingerprint = tuple[int, int]


def columns_of(table: str) -> Columns:
    """A log's columns, read from PostgreSQL so that any added later is archived too."""
    query = """SELECT attname, format_type(atttypid, NULL) FROM pg_attribute
        WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    return dict(sql.rows(query, {"table": table}))


def schema_of(columns: Columns) -> pl.Schema:
    def dtype(kind: str) -> Any:
        return pl.List(dtype(kind[:-2])) if kind.endswith("[]") else _TYPES.get(kind, pl.String)

    return pl.Schema({name: dtype(kind) for name, kind in columns.items()})


def _as_text(kind: str) -> str:
    return "text[]" if kind.endswith("[]") else "text"


def as_lines(query: str, columns: Columns) -> str:
    """A query for each row as JSON. Values travel as text, which keeps -0 and infinities."""
    values = ", ".join(
        f"(extract(epoch FROM {name}) * 1000000)::bigint::text AS {name}"
        if _TYPES.get(kind) == INSTANT
        else f"{name}::{_as_text(kind)}"
        for name, kind in columns.items()
    )
    return f"SELECT row_to_json(r)::text FROM (SELECT {values} FROM ({query}) t) r"


def from_lines(lines: list[tuple[Any, ...]], columns: Columns) -> pl.DataFrame:
    schema = schema_of(columns)
    if not lines:
        return pl.DataFrame(schema=schema)
    texts = schema_of({name: _as_text(kind) for name, kind in columns.items()})
    frame = pl.read_ndjson("\n".join(line for (line,) in lines).encode(), schema=texts)

    def typed(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if dtype == pl.Boolean:
            return column == "true"
        return (column.cast(pl.Int64) if dtype == INSTANT else column).cast(dtype)

    return frame.select(typed(pl.col(name), dtype) for name, dtype in schema.items())


def fingerprint(query: str, params: sql.Params) -> Fingerprint:
    ((count, total),) = sql.rows(_FINGERPRINT.format(query), params)
    return count, int(total)


def fingerprint_of(frame: pl.DataFrame, columns: Columns) -> Fingerprint:
    """A checksum of the rows that `insert` would write, computed by the database."""
    parts = [fingerprint(*batch) for batch in _as_queries(frame, columns)]
    return sum(count for count, _ in parts), sum(total for _, total in parts)


def insert(table: str, frame: pl.DataFrame) -> None:
    """Put archived rows back. Columns added since they were written get their defaults."""
    columns = {name: kind for name, kind in columns_of(table).items() if name in frame.columns}
    for query, params in _as_queries(frame, columns):
        sql.execute(f"INSERT INTO {table} ({', '.join(columns)}) {query}", params)


def _as_queries(frame: pl.DataFrame, columns: Columns) -> Iterator[tuple[str, sql.Params]]:
    values = ", ".join(f"{name}::{kind}" for name, kind in columns.items())
    record = ", ".join(f"{name} {_as_text(kind)}" for name, kind in columns.items())
    query = f"SELECT {values} FROM json_to_recordset(%(rows)s) AS r({record})"
    texts = frame.with_columns(
        pl.col(pl.Float64).cast(pl.String), pl.col(pl.List(pl.Float64)).cast(pl.List(pl.String))
    )
    for batch in texts.iter_slices(ROWS_AT_ONCE):
        yield query, {"rows": batch.write_json()}


def to_parquet(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="zstd")
    return buffer.getvalue()
