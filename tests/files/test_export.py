import csv
import io
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from experiments.files import ROW, Column, Table, export

COLUMNS = {"id": "text", "n": "integer", "v": "number", "ok": "flag", "at": "time", "more": "json"}
NOON = datetime(2024, 1, 31, 12, 0, 0, 250, tzinfo=UTC)
BATCHES = [
    [("用户, 1", 3, Decimal("-1.5"), True, NOON.astimezone(ZoneInfo("Asia/Tokyo")), {"é": 1})],
    [],
    [(UUID(int=1), Decimal(4), None, None, None, None)],
]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_an_export_reads_back(file_format):
    content = b"".join(export(file_format, COLUMNS, BATCHES))
    kinds = COLUMNS | {"n": "number", "more": "text"}
    found = Table(io.BytesIO(content)).read({k: Column(k, v, False) for k, v in kinds.items()})
    assert found.drop(ROW).rows() == [
        ("用户, 1", 3, -1.5, True, NOON, '{"é": 1}'),
        (str(UUID(int=1)), 4, None, None, None, None),
    ]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_an_export_without_rows_still_has_its_columns(file_format):
    content = b"".join(export(file_format, COLUMNS, []))
    assert Table(io.BytesIO(content)).names() == list(COLUMNS)


def test_users_text_stays_text_in_a_spreadsheet_and_exact_in_parquet():
    formulas = ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1", "＝1"]
    columns = {"=name": "text", "v": "number"}
    batches = [pl.DataFrame({"=name": [*formulas, "a;=1"], "v": -2})]
    text = b"".join(export("csv", columns, batches)).decode("utf-8-sig")
    header, *rows = csv.reader(io.StringIO(text))
    assert header == ["'=name", "v"]
    assert rows[:-1] == [[f"'{formula}", "-2.0"] for formula in formulas]
    assert text.endswith('"a;=1",-2.0\n')
    stored = pl.read_parquet(b"".join(export("parquet", columns, batches)))
    assert stored["=name"].to_list()[:-1] == formulas


def test_csv_leaves_before_the_next_batch_is_fetched():
    batches = iter([[("a",)], [("b",)]])
    chunks = export("csv", {"id": "text"}, batches)
    assert [next(chunks), next(chunks)][1] == b'"a"\n'
    assert list(batches) == [[("b",)]]
