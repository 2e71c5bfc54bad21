"""Runs a peer's server on loopback for the length of a `with` block."""

import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.waiting import wait_until


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(
    command: Sequence[str], url: str, env: Mapping[str, str], folder: Path | None = None
) -> Iterator[None]:
    """The block starts once `url` answers."""

    def answers() -> bool:
        assert process.poll() is None, f"{command[0]} did not start"
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).status_code < 500
        return False

    with subprocess.Popen(command, env=env, cwd=folder, stdout=sys.stderr) as process:
        try:
            wait_until(answers, timeout=180, interval=0.2)
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
