"""CSV and Parquet written from batches of rows, with only one batch in memory at a time."""

import codecs
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType
from typing import Any, Literal, TypeAlias

import polars as pl

from experiments.files.times import INSTANT

ExportFormat: TypeAlias = Literal["csv", "parquet"]
Stored: TypeAlias = Literal["text", "integer", "number", "flag", "time", "json"]
Batch: TypeAlias = Sequence[Sequence[object]] | pl.DataFrame

MEDIA_TYPES: dict[ExportFormat, str] = {
    "csv": "text/csv; charset=utf-8",
    "parquet": "application/vnd.apache.parquet",
}
TYPES: dict[Stored, pl.DataType] = {
    "text": pl.String(),
    "integer": pl.Int64(),
    "number": pl.Float64(),
    "flag": pl.Boolean(),
    "time": INSTANT,
    "json": pl.String(),
}
CONVERSIONS: dict[Stored, Callable[[Any], object]] = {
    "text": str,
    "integer": int,
    "number": float,
    "json": partial(json.dumps, ensure_ascii=False),
}
# What a spreadsheet would start to evaluate; an apostrophe in front makes it text.
FORMULA = r"^([\t\r\n]|\s*[=+\-@＝＋－＠])"
CHUNK_BYTES = 2**20


def export(
    file_format: ExportFormat, columns: Mapping[str, Stored], batches: Iterable[Batch]
) -> Iterator[bytes]:
    """The bytes of a file. A batch is a list of rows in the order of `columns`, or a data frame.

    `batches` is only ever advanced by the calling thread, so it may hold a database cursor.
    """
    writers = {"csv": _csv, "parquet": _parquet}
    empty = pl.DataFrame(schema={name: TYPES[kind] for name, kind in columns.items()})
    frames = (_frame(batch, columns, empty.schema) for batch in batches if len(batch))
    return writers[file_format](empty, frames)


def _frame(batch: Batch, columns: Mapping[str, Stored], schema: pl.Schema) -> pl.DataFrame:
    if isinstance(batch, pl.DataFrame):
        return batch.select(pl.lit(batch[name]).cast(dtype) for name, dtype in schema.items())
    return pl.DataFrame(
        pl.Series(name, _stored(values, kind), TYPES[kind])
        for (name, kind), values in zip(columns.items(), zip(*batch, strict=True), strict=True)
    )


def _stored(values: Sequence[object], kind: Stored) -> Sequence[object]:
    """Convert what a column cannot hold, such as the database's UUIDs, Decimals and dicts."""
    if kind in ("flag", "time"):
        return values
    convert = CONVERSIONS[kind]
    if set(map(type, values)) <= {convert, NoneType}:
        return values
    return [None if value is None else convert(value) for value in values]


def _csv(empty: pl.DataFrame, frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    # Without the mark, Excel reads UTF-8 as the local code page.
    yield codecs.BOM_UTF8 + _csv_rows(pl.DataFrame([empty.columns], orient="row"))
    yield from map(_csv_rows, frames)


def _csv_rows(frame: pl.DataFrame) -> bytes:
    safe = frame.with_columns(pl.col(pl.String).str.replace(FORMULA, "'$1"))
    return safe.write_csv(
        include_header=False, quote_style="non_numeric", datetime_format="%Y-%m-%dT%H:%M:%S%.fZ"
    ).encode()


def _parquet(empty: pl.DataFrame, frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    # Polars cannot append to a Parquet file, so the batches wait on disk and are joined there.
    with TemporaryDirectory(prefix="manyarms-export-") as folder:
        parts = [Path(folder, "0")]
        empty.write_parquet(parts[0])
        for frame in frames:
            parts.append(Path(folder, str(len(parts))))
            frame.write_parquet(parts[-1], compression="lz4")
        whole = Path(folder, "whole")
        pl.scan_parquet(parts, glob=False).sink_parquet(whole)
        with whole.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
