"""A cluster inside a data directory, which runs for as long as any process is using it."""

import fcntl
import hashlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from manyarms.errors import SetupError
from manyarms.locks import try_lock
from manyarms.postgres.programs import programs_for

USER = "manyarms"
DATABASE = "postgres"
# A socket's address holds about 100 bytes, of which PostgreSQL's file name takes 14.
LONGEST_SOCKET_FOLDER = 85
START_SECONDS = 600


class Cluster:
    def __init__(self, data_dir: Path, options: Sequence[str] = ()) -> None:
        """`options` are `name=value` settings that override the cluster's own."""
        self.data_dir = data_dir
        self.options = options
        self.files = data_dir / "postgres"
        self.log = data_dir / "postgres.log"
        self.users_lock = data_dir / "postgres-users.lock"
        self.keeper_lock = data_dir / "postgres-keeper.lock"
        self._keeper: subprocess.Popen[bytes] | None = None

    @property
    def socket_folder(self) -> Path:
        """The cluster's own folder or, where libpq cannot address that, a short link to it."""
        name = os.fsencode(self.files)
        if len(name) <= LONGEST_SOCKET_FOLDER and b"," not in name:
            return self.files
        return Path(f"/tmp/manyarms-{os.geteuid()}-{hashlib.sha256(name).hexdigest()[:16]}")

    @property
    def url(self) -> str:
        return f"postgresql://{USER}@{quote(str(self.socket_folder), safe='')}:5432/{DATABASE}"

    @property
    def programs(self) -> Path:
        version = self.files / "PG_VERSION"
        return programs_for(int(version.read_text()) if version.exists() else None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Use the cluster, creating and starting it if need be. Its last user stops it."""
        with self.users_lock.open("a") as users:
            fcntl.flock(users, fcntl.LOCK_SH)
            try:
                self.ensure_started()
                yield
            finally:
                fcntl.flock(users, fcntl.LOCK_UN)
                self._stop_if_unused(users)

    def ensure_started(self) -> None:
        with (self.data_dir / "postgres-start.lock").open("a") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            self._link_socket_folder()
            if not self.is_kept():
                self._start_keeper()
            self._wait_until_ready()

    def is_kept(self) -> bool:
        with self.keeper_lock.open("a") as lock:
            return not try_lock(lock)

    def spawn(
        self, program: Path, folder: Path, *arguments: str, output: IO[str]
    ) -> subprocess.Popen[bytes]:
        """Start one of the server's programs on `folder`, as the user who owns that."""
        # Settings meant for clients, such as PGPORT, would otherwise reach the server.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        env["LC_ALL"] = "C"
        if os.geteuid() != 0:
            command = [str(program), "-D", str(folder), *arguments]
            return subprocess.Popen(command, env=env, stdout=output, stderr=output)
        # PostgreSQL refuses root, and no other user may walk through root's home. An open
        # descriptor leads straight to the folder, so no permission above it has to be loosened.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            owner = os.fstat(descriptor)
            return subprocess.Popen(
                [str(program), "-D", f"/proc/self/fd/{descriptor}", *arguments],
                env=env,
                stdout=output,
                stderr=output,
                cwd="/",
                pass_fds=[descriptor],
                user=owner.st_uid,
                group=owner.st_gid,
                extra_groups=[],
            )
        finally:
            os.close(descriptor)

    def _start_keeper(self) -> None:
        programs = self.programs
        if not self.files.exists():
            self._create(programs)
        _disown_from_root(self.files)
        with self.keeper_lock.open("w") as lock, self.log.open("a") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            module = [sys.executable, "-P", "-m", "manyarms.postgres.keeper"]
            self._keeper = subprocess.Popen(
                [*module, self.data_dir, programs, *self.options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                # Ctrl-C must reach the database's users first, so that they finish their work.
                start_new_session=True,
            )
            lock.write(str(self._keeper.pid))

    def _create(self, programs: Path) -> None:
        # Built under another name, so that an interrupted first start leaves no half cluster.
        draft = self.data_dir / "postgres.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        _disown_from_root(draft)
        # Trust is safe here: the only socket is inside a folder that only its owner may enter.
        arguments = ["--username", USER, "--auth=trust", "--encoding=UTF8", "--locale=C"]
        if "fsync=off" in self.options:
            arguments.append("--no-sync")
        with self.log.open("a") as log:
            initdb = self.spawn(
                programs / "initdb", draft, *arguments, "--no-instructions", output=log
            )
            if initdb.wait():
                raise self._failure("could not be created")
        with (draft / "postgresql.conf").open("a") as configuration:
            configuration.write(_tuning())
        draft.rename(self.files)

    def _link_socket_folder(self) -> None:
        link = self.socket_folder
        if link == self.files:
            return
        with suppress(FileExistsError):
            link.symlink_to(self.files)
        if link.lstat().st_uid != os.geteuid() or link.resolve() != self.files.resolve():
            raise SetupError(f"{link} is in the way. Remove it, or use a shorter --data-dir.")

    def _wait_until_ready(self) -> None:
        import psycopg

        deadline = time.monotonic() + START_SECONDS
        while self.is_kept() and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url):
                return
            time.sleep(0.02)
        raise self._failure("did not start")

    def _stop_if_unused(self, users: IO[str]) -> None:
        if try_lock(users):
            with self.keeper_lock.open("a+") as lock:
                if not try_lock(lock):
                    os.kill(int(self.keeper_lock.read_text()), signal.SIGTERM)
                    fcntl.flock(lock, fcntl.LOCK_EX)
        else:
            # Either others are still at work, or the keeper is stopping and this waits for it.
            fcntl.flock(users, fcntl.LOCK_SH)
        if self._keeper and not self.is_kept():
            self._keeper.wait()

    def _failure(self, what: str) -> SetupError:
        last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-6:])
        return SetupError(f"The database in {self.files} {what}. {self.log} ends:\n{last_lines}")


def _disown_from_root(folder: Path) -> None:
    """Hand a folder that root made, or copied, to an account that PostgreSQL will run as."""
    if os.geteuid() != 0 or folder.stat().st_uid != 0:
        return
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    for path in (*folder.rglob("*"), folder):
        os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)


def _tuning() -> str:
    megabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
    return f"""
# Manyarms: many small commits beside short analytical queries. Edit freely.
max_connections = 200
shared_buffers = {min(max(megabytes // 16, 128), 1024)}MB
effective_cache_size = {megabytes // 2}MB
work_mem = 32MB
maintenance_work_mem = 256MB
max_wal_size = 4GB
checkpoint_timeout = 15min
random_page_cost = 1.1
jit = off  # compiling takes longer than our queries do
autovacuum_naptime = 10s  # the queue tables turn over every second
timezone = 'UTC'
log_timezone = 'UTC'
log_checkpoints = off
log_min_error_statement = panic  # statements hold users' data
"""
