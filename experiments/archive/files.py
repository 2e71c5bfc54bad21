"""Writing, reading and removing the archive's files. One process does so at a time."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

from experiments.archive import ownership
from experiments.archive.store import ArchiveError, Damaged, Store, open_store
from experiments.core import sql
from experiments.logs import locks, partitions
from experiments.models.archive import LogFile

if TYPE_CHECKING:
    import polars as pl

TRIGGER = "note_late_row"


@contextmanager
def our_turn(waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for the archive, and clear what a killed or failed run has left."""
    while True:
        with sql.alone(locks.FILES) as mine:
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
    # Their rows stay for a later turn. Retention and erasure report the cause.
    with suppress(ArchiveError):
        delete_unlisted()


def delete_unlisted(**which: int) -> None:
    if unlisted := list(LogFile.objects.filter(listed=False, **which)):
        store = open_store()
        for file in unlisted:
            # Only in our own archive does a file's absence mean that it has been deleted.
            ownership.require(store)
            store.delete(file.path)
            file.delete()


def _stop_watching(partition: str) -> None:
    sql.execute(f"DROP TRIGGER {TRIGGER} ON {partition}")


def write(store: Store, log: str, project_id: int, frame: "pl.DataFrame") -> LogFile:
    """Write a file, not yet listed. Its row comes first, so a kill leaves no stray file."""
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


def require_kept(file: LogFile) -> None:
    if file.lost:
        raise ArchiveError(
            f"{file.path} was lost from the archive, so its rows cannot be read again. "
            "Results stay as they are."
        )


def fetch(store: Store, file: LogFile) -> bytes:
    require_kept(file)
    data = store.get(file.path)
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise Damaged(f"{file.path} in the archive is not the file that was written.")
    return data


def read(store: Store, file: LogFile) -> "pl.DataFrame":
    import polars as pl  # It is slow to import, and most processes never need it.

    return pl.read_parquet(fetch(store, file))


def verify(progress: Callable[[float], None]) -> tuple[int, list[str]]:
    """How many files there are, and what is wrong with any."""
    store, problems = ownership.to_read(), []
    with our_turn():
        listed = list(LogFile.objects.filter(listed=True, lost=False))
        for done, file in enumerate(listed, 1):
            try:
                fetch(store, file)
            except ArchiveError as error:
                problems.append(error.message)
            progress(done / len(listed))
    return len(listed), problems


def forget(path: str) -> LogFile:
    """Give up a missing or damaged file. Its remains go, since no erasure could read them."""
    with our_turn():
        if not (file := LogFile.objects.filter(path=path, listed=True).first()):
            raise ArchiveError(f"No file is listed as {path}. `archive verify` gives the paths.")
        if file.lost:
            return file
        store = ownership.to_change()
        with suppress(Damaged):
            fetch(store, file)
            raise ArchiveError(f"{path} is whole, so it stays.")
        ownership.require(store)
        store.delete(path)
        LogFile.objects.filter(pk=file.pk).update(lost=True)
    return file


def take_over(*, files_lost: bool = False) -> None:
    with our_turn():
        ownership.take(files_lost=files_lost)
