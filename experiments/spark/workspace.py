"""A Spark session, and the folder through which it gets its tables and returns its answers."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.sql import DataFrame, SparkSession

from experiments.archive import files, frames, ownership
from experiments.core import sql
from experiments.models.archive import LogFile
from experiments.spark.dialect import render

ROWS_PER_FILE = 200_000
_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    # Each task has one core.
    "spark.executorEnv.OMP_NUM_THREADS": "1",
}
_LOCAL = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}


@contextmanager
def session(master: str, settings: Mapping[str, str]) -> Iterator[SparkSession]:
    local = master.startswith("local")
    if local:
        # Spark's ports ask for no password.
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.builder.master(master).appName("manyarms")
    spark = builder.config(map={**_SETTINGS, **(_LOCAL if local else {}), **settings}).getOrCreate()
    try:
        yield spark
    finally:
        spark.stop()


class Workspace:
    """A Spark session and its folder, which every executor must see at the same path."""

    def __init__(self, spark: SparkSession, folder: Path) -> None:
        self.spark, self.folder, self._numbers = spark, folder, count()

    def fresh_path(self) -> Path:
        return self.folder / str(next(self._numbers))

    def table(
        self,
        name: str,
        columns: frames.Columns,
        queries: Iterable[tuple[str, sql.Params]],
        archived: Iterable[LogFile] = (),
    ) -> None:
        """Make a view of the rows that these queries select, and those in these files."""
        folder = self.fresh_path()
        folder.mkdir()
        paths = (folder / f"{number}.parquet" for number in count())
        frames.from_lines([], columns).write_parquet(next(paths))
        # Files written before a column was added lack it, and then read as null.
        schema = self.spark.read.parquet(f"file:{folder}").schema
        for query, params in queries:
            for lines in sql.batches(frames.as_lines(query, columns), params, ROWS_PER_FILE):
                frames.from_lines(lines, columns).write_parquet(next(paths))
        for file in archived:
            next(paths).write_bytes(files.fetch(ownership.to_read(), file))
        self.spark.read.schema(schema).parquet(f"file:{folder}").createOrReplaceTempView(name)

    def copy(
        self, table: str, condition: str, params: sql.Params, archived: Iterable[LogFile] = ()
    ) -> None:
        """A table of the database under its own name, with its archived rows."""
        query = f"SELECT * FROM {table} WHERE {condition}"
        self.table(table, frames.columns_of(table), [(query, params)], archived)

    def select(self, query: str, params: sql.Params, number_within: str = "") -> DataFrame:
        """Run a query that is written for PostgreSQL."""
        return self.spark.sql(*render(query, params, number_within=number_within))

    def save(self, rows: DataFrame) -> Path:
        """Write a frame as JSON lines, in order."""
        folder = self.fresh_path()
        rows.write.json(f"file:{folder}", timestampFormat="yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
        return folder


@contextmanager
def workspace(spark: SparkSession, parent: Path | None) -> Iterator[Workspace]:
    """Open a workspace that has the archive to itself, so no row moves while it is read."""
    with files.our_turn(), TemporaryDirectory(prefix="manyarms-spark-", dir=parent) as folder:
        yield Workspace(spark, Path(folder).resolve())
