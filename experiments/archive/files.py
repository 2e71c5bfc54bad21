"""Writing, reading and removing the archive's files. One process does so at a time."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

from experiments import sql
from experiments.archive import partitions
from experiments.archive.models import LogFile
from experiments.archive.store import ArchiveError, Store, open_store

if TYPE_CHECKING:
    import polars as pl

LOCK = "archive"
TRIGGER = "note_late_row"


@contextmanager
def our_turn(waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for the archive, and clear what a killed or failed run has left."""
    while True:
        with sql.alone(LOCK) as mine:
            if mine:
                sweep()
                yield
                sweep()
                return
        waiting()
        time.sleep(0.2)


def sweep() -> None:
    watched = "SELECT pg_partition_root(tgrelid)::text, tgrelid::regclass::text FROM pg_trigger"
    for log, name in sql.rows(f"{watched} WHERE tgname = '{TRIGGER}'"):
        partitions.exclusively(log, partial(_stop_watching, name))
    sql.execute("DELETE FROM late_row")
    if unlisted := list(LogFile.objects.filter(listed=False)):
        store = open_store()
        for file in unlisted:
            store.delete(file.path)
            file.delete()


def _stop_watching(partition: str) -> None:
    sql.execute(f"DROP TRIGGER {TRIGGER} ON {partition}")


def write(store: Store, log: str, project_id: int, frame: "pl.DataFrame") -> LogFile:
    """An unlisted file. Its row comes first, so that a kill leaves nothing unaccounted for."""
    from experiments.archive.frames import to_parquet

    data = to_parquet(frame)
    first, last = frame["at"].bottom_k(1).item(), frame["at"].top_k(1).item()
    file = LogFile.objects.create(
        log=log,
        project_id=project_id,
        path=f"{log}/project={project_id}/{first:%Y-%m-%d}-{uuid4().hex}.parquet",
        rows=frame.height,
        size=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
        first_at=first,
        last_at=last,
        phases=sorted(frame["phase_id"].unique()) if log == "decision" else [],
    )
    store.put(file.path, data)
    return file


def fetch(store: Store, file: LogFile) -> bytes:
    data = store.get(file.path)
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise ArchiveError(f"{file.path} in the archive is not the file that was written.")
    return data


def read(store: Store, file: LogFile) -> "pl.DataFrame":
    import polars as pl  # It is slow to import, and most processes never need it.

    return pl.read_parquet(fetch(store, file))


def verify(progress: Callable[[float], None]) -> tuple[int, list[str]]:
    """How many files there are, and what is wrong with any."""
    store, problems = open_store(), []
    with our_turn():
        listed = list(LogFile.objects.filter(listed=True))
        for done, file in enumerate(listed, 1):
            try:
                fetch(store, file)
            except ArchiveError as error:
                problems.append(error.message)
            progress(done / len(listed))
    return len(listed), problems
