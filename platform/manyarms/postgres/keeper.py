"""The process that owns a cluster's server: it restarts it, and stops it once nobody uses it.

Users hold a shared file lock, so even one killed with -9 leaves no server behind.
Run as `python -m manyarms.postgres.keeper DATA_DIR PROGRAMS [NAME=VALUE ...]`.
"""

import fcntl
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from manyarms.postgres.cluster import Cluster

# The dot is the cluster's own folder, which keeps the server's side of the address short.
PRIVATE = ("listen_addresses=", "unix_socket_directories=.", "port=5432")
# After a crash the old server's processes take a moment to go, and a new one refuses till then.
FIRST_START_ATTEMPTS = 4


def keep(cluster: Cluster, programs: Path) -> None:
    # Left open on purpose: newcomers wait on this lock until the process has gone.
    users = os.open(cluster.users_lock, os.O_RDONLY)
    settings = [f"--{setting}" for setting in (*PRIVATE, *cluster.options)]
    stopping = threading.Event()

    def stop_when_unused() -> None:
        fcntl.flock(users, fcntl.LOCK_EX)
        stopping.set()

    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    threading.Thread(target=stop_when_unused, daemon=True).start()
    _stop_stray_server(cluster)

    has_served = False
    failures = 0
    while not stopping.is_set() and (has_served or failures < FIRST_START_ATTEMPTS):
        server = cluster.spawn(programs / "postgres", cluster.files, *settings, output=sys.stderr)
        while server.poll() is None and not stopping.wait(0.25):
            has_served = has_served or _is_listening(cluster)
        server.send_signal(signal.SIGINT)
        server.wait()
        failures += 1
        stopping.wait(0.25)
    if cluster.socket_folder != cluster.files:
        cluster.socket_folder.unlink(missing_ok=True)


def _stop_stray_server(cluster: Cluster) -> None:
    """Stop a server that was left running when its keeper was killed."""
    if not _is_listening(cluster):
        return
    pid_file = cluster.files / "postmaster.pid"
    os.kill(int(pid_file.read_text().split()[0]), signal.SIGINT)
    while pid_file.exists():
        time.sleep(0.05)


def _is_listening(cluster: Cluster) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(cluster.socket_folder / ".s.PGSQL.5432")) == 0


if __name__ == "__main__":
    keep(Cluster(Path(sys.argv[1]), sys.argv[3:]), Path(sys.argv[2]))
