"""CSV and its relatives."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

import polars as pl

from experiments.files.blocks import LONGEST_ROW, decoded
from experiments.files.columns import (
    HEADER_SEARCH_ROWS,
    ROW,
    FileError,
    Kind,
    find_header,
    without_blank_rows,
)

SEPARATORS = ",;\t|"
MOST_COLUMNS = 20_000
LONGEST_FIELD = 2**20
# Fields past the header's last are read too, since a value there means that the row has shifted.
SPARE_COLUMNS = 2

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))


class Delimited:
    def __init__(self, blocks: Iterator[bytes], names: Collection[str]) -> None:
        first = next(blocks)
        top = decoded(b"".join(islice(io.BytesIO(first), 4 * HEADER_SEARCH_ROWS)), 1)
        readings = {separator: _top_rows(top, separator) for separator in SEPARATORS}
        found = {separator: find_header(rows, names) for separator, (rows, _) in readings.items()}
        self.separator = max(found, key=lambda separator: found[separator][0])
        rows, ends = readings[self.separator]
        position = found[self.separator][1]
        self.header = rows[position]
        while self.header and not self.header[-1].strip():
            self.header.pop()
        if len(self.header) > MOST_COLUMNS:
            raise FileError(f"it has more than {MOST_COLUMNS:,} columns")
        self._row = position + 2
        self._blocks = chain([first[len(top[: ends[position]].encode()) :]], blocks)
        self._schema = {str(i): pl.String for i in range(len(self.header) + SPARE_COLUMNS)}
        self._spare = list(self._schema)[-SPARE_COLUMNS:]

    def batches(self, wanted: Mapping[int, Kind]) -> Iterator[pl.DataFrame]:
        names = [str(position) for position in wanted]
        for block in filter(None, _whole_rows(self._blocks)):
            has_quotes = b'"' in block
            cells = self._quoted(block) if has_quotes else self._unquoted(block, names)
            first_row, self._row = self._row, self._row + cells.height
            cells = cells.with_row_index(ROW, first_row)
            if any(cells[name].null_count() < cells.height for name in self._spare):
                shifted = without_blank_rows(cells.select(ROW, *self._spare))
                if shifted.height:
                    raise self._too_wide(shifted[ROW][0])
            if _may_be_blank(cells, names):
                cells = without_blank_rows(cells)
            yield cells.select(ROW, *names)

    def _scan(self, block: bytes, quote: str | None) -> pl.LazyFrame:
        # An empty first line stops Polars from taking a row such as "x^2" for compressed data.
        padding = b"\n" if block.startswith((b"x", b"(", b"\x1f")) else b""
        return pl.scan_csv(
            padding + block,
            skip_lines=len(padding),
            has_header=False,
            separator=self.separator,
            quote_char=quote,
            schema=self._schema,
            missing_columns="insert",
        )

    def _unquoted(self, block: bytes, names: list[str]) -> pl.DataFrame:
        with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
            cells = self._scan(block, None).select(*names, *self._spare).collect()
            # Only the other columns can tell a blank row from one that lacks the wanted values.
            return self._scan(block, None).collect() if _may_be_blank(cells, names) else cells
        return self._irregular(block)

    def _quoted(self, block: bytes) -> pl.DataFrame:
        if f'{self.separator} "'.encode() not in block:
            # Every column is parsed: asked for fewer, Polars loses the rows between stray quotes.
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                return self._scan(block, '"').collect()
        return self._irregular(block)

    def _irregular(self, block: bytes) -> pl.DataFrame:
        """Read a block with the standard library's CSV reader.

        It is slower than Polars, but reads quotes as spreadsheets do and knows its row.
        """
        width, rows = len(self.header), list[list[str | None]]()
        reader = _reader(io.StringIO(decoded(block, self._row)), self.separator, strict=True)
        try:
            for row in reader:
                if any(cell.strip() for cell in row[width:]):
                    raise self._too_wide(self._row + len(rows))
                rows.append([cell or None for cell in row[:width]])
                rows[-1] += [None] * (len(self._schema) - len(rows[-1]))
        except csv.Error:
            raise FileError(
                f"row {self._row + len(rows)} has a quotation mark that is not closed at the end "
                'of its field; inside a quoted field, write each one twice ("")'
            ) from None
        return pl.DataFrame(rows, schema=self._schema, orient="row")

    def _too_wide(self, row: int) -> FileError:
        return FileError(
            f"row {row} has more fields than the header's {len(self.header)}; "
            f"put quotation marks around values that contain {self.separator!r}"
        )


def _whole_rows(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Move the start of a quoted field that runs past a block's end into the next block."""
    rest = b""
    for block in blocks:
        block, end = rest + block, len(rest) + len(block)
        if b'"' in block and block.count(b'"') % 2:
            while end and len(block) - end < LONGEST_FIELD:
                start = block.rfind(b"\n", 0, end - 1) + 1
                opens, end = block.count(b'"', start, end) % 2, start
                if opens:
                    break
            else:
                # No field is that long, so the odd mark is a stray one, as in 5" screen.
                end = len(block)
        yield block[:end]
        rest = block[end:]
    yield rest


def _may_be_blank(cells: pl.DataFrame, names: list[str]) -> bool:
    return all(cells[name].null_count() or not str(cells[name].min())[:1].strip() for name in names)


def _reader(text: io.StringIO, separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _top_rows(top: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and where in the text each one ends."""
    text = io.StringIO(top)
    rows, ends = [], []
    for row in islice(_reader(text, separator, strict=False), HEADER_SEARCH_ROWS):
        rows.append(row)
        ends.append(text.tell())
    return rows, ends
