"""JSON Lines: one object to a line, with the keys as columns."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain

import polars as pl

from experiments.files.blocks import decoded
from experiments.files.columns import HEADER_SEARCH_ROWS, ROW, FileError, Kind, fold

# Polars recurses without a limit, so a line with more brackets than this is checked first.
TRUSTED_BRACKETS = 200


class JsonLines:
    def __init__(self, blocks: Iterator[bytes], names: Collection[str]) -> None:
        first = next(blocks)
        self._blocks = chain([first], blocks)
        keys: dict[str, object] = {}
        unseen = set(map(fold, names))
        for row, line in enumerate(decoded(first, 1).split("\n"), 1):
            if row > HEADER_SEARCH_ROWS and names and not unseen:
                break
            if line.strip():
                record = _object(line, row)
                unseen.difference_update(map(fold, record.keys() - keys.keys()))
                keys.update(record)
        self.header = list(keys)

    def batches(self, wanted: Mapping[int, Kind]) -> Iterator[pl.DataFrame]:
        keys = {self.header[position]: str(position) for position in wanted}
        row = 1
        for block in self._blocks:
            text = pl.Series("line", decoded(block, row).split("\n")[:-1]).str.strip_chars()
            lines = text.to_frame().with_row_index(ROW, row).filter(pl.col("line") != "")
            row += len(text)
            if lines.height:
                cells = _cells(block, lines, pl.Schema(dict.fromkeys(keys, pl.String())))
                yield cells.rename(keys).with_columns(lines[ROW])


def _cells(block: bytes, lines: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    line = pl.col("line")
    doubtful = ~line.str.starts_with("{") | (line.str.count_matches(r"[\[{]") > TRUSTED_BRACKETS)
    for row, text in lines.filter(doubtful).iter_rows():
        _object(text, row)
    with suppress(pl.exceptions.ComputeError):
        cells = pl.read_ndjson(block, schema=schema)
        if cells.height == lines.height:
            return cells
    # Either a line is broken, and this names it, or it holds a NaN, which Python writes as JSON.
    records = (_object(text, row) for row, text in lines.iter_rows())
    rewritten = (json.dumps({key: record.get(key) for key in schema}) for record in records)
    return pl.read_ndjson("\n".join(rewritten).encode(), schema=schema)


def _object(line: str, row: int) -> dict[str, object]:
    try:
        record = json.loads(line, parse_constant=str)
    except RecursionError:
        raise FileError(f"row {row} is nested too deeply") from None
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise FileError(f"row {row} is not a JSON object; JSON Lines has one on each line")
    return record
