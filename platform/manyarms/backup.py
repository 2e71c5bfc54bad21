"""Copy the database to a file and back, with PostgreSQL's own programs."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from experiments.core import sql
from experiments.logs import locks
from manyarms.database import connect, conninfo, major_version, require_sessions
from manyarms.errors import SetupError
from manyarms.postgres.programs import programs_for


def backup_write(file: Path, waiting: Callable[[], None] = lambda: None) -> None:
    """Write a consistent backup while the site runs. The file appears only when whole."""
    if file.exists():
        raise SetupError(f"{file} already exists. Choose another name, or remove it first.")
    require_sessions()
    if _is_empty():
        raise SetupError("The database is empty. Check --data-dir and DATABASE_URL.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".manyarms-") as folder:
            draft = Path(folder) / "backup"
            draft.touch(mode=0o600)
            with _partitions_still(waiting):
                # Queued messages are left out: workers derive their work from the tables.
                _run("pg_dump", "--format=custom", "--exclude-schema=pgmq", f"--file={draft}")
            draft.rename(file)
    except OSError as error:
        raise SetupError(f"Cannot write {file}: {error.strerror}.") from error


def backup_restore(file: Path) -> None:
    """Restore a backup, whole or not at all, and never over existing data."""
    if not _is_empty():
        raise SetupError(
            "The database already has tables, and a restore never overwrites. "
            "Restore into a new --data-dir, or an empty database in DATABASE_URL."
        )
    require_sessions()
    _run("pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(file.resolve()))
    with connect() as connection:
        # The site that was backed up keeps the archive, and may since have listed those files.
        for table, rows in (("archive_owner", "true"), ("archive_logfile", "NOT listed")):
            if connection.execute("SELECT WHERE to_regclass(%s) IS NOT NULL", [table]).rowcount:
                connection.execute(f"DELETE FROM {table} WHERE {rows}")
        connection.execute("ANALYZE")


@contextmanager
def _partitions_still(waiting: Callable[[], None]) -> Iterator[None]:
    """Keep partitions from changing, or pg_dump could miss one made after its snapshot."""
    try:
        with connect() as connection:
            connection.autocommit = True
            connection.execute(sql.KEEPALIVES)
            for name in locks.ALL:
                key = [int(sql.Lock.JOB), name]
                attempt = "SELECT WHERE pg_try_advisory_lock(%s, hashtext(%s))"
                if not connection.execute(attempt, key).rowcount:
                    waiting()
                    connection.execute("SELECT pg_advisory_lock(%s, hashtext(%s))", key)
            yield
            # This fails if the session, and so the locks, ended during the dump.
            connection.execute("SELECT pg_advisory_unlock_all()")
    except psycopg.OperationalError as error:
        reason = str(error).partition("\n")[0]
        raise SetupError(
            f"The backup could not hold its locks, and was not saved: {reason}"
        ) from error


def _is_empty() -> bool:
    with connect() as connection:
        tables = connection.execute("SELECT FROM pg_tables WHERE schemaname = current_schema()")
        return tables.rowcount == 0


def _run(program: str, *arguments: str) -> None:
    with connect() as connection:
        programs = programs_for(major_version(connection))
    # Arguments are visible to every user of the machine, so the password goes apart.
    parameters = conninfo_to_dict(conninfo())
    env = dict(os.environ)
    if password := parameters.pop("password", None):
        env["PGPASSWORD"] = str(password)
    target = f"--dbname={make_conninfo('', **parameters)}"
    done = subprocess.run(
        [programs / program, "--no-password", target, *arguments],
        env=env,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SetupError(f"{program} failed, and nothing was changed.\n{done.stderr.strip()}")
