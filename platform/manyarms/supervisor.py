"""Run child processes, restart those that die, and leave none behind."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Self

from setproctitle import setproctitle

logger = logging.getLogger(__name__)

GRACE_SECONDS = 10
STEADY_SECONDS = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Forked children share what is already imported. Only on Linux do system libraries allow that.
_context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


@dataclass
class Child:
    name: str
    run: Callable[[], object]
    """A module-level function, or a partial of one. It should run until SIGTERM."""
    process: BaseProcess | None = field(default=None, init=False)
    started_at: float = field(default=0, init=False)
    restart_at: float = field(default=0, init=False)
    early_deaths: int = field(default=0, init=False)


class Supervisor:
    """A context manager: leaving it stops every child."""

    def __init__(self) -> None:
        self.children: list[Child] = []
        self.stopping = False

    def __enter__(self) -> Self:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        processes = self._running()
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
            _kill_group(process)

    def start(self, child: Child) -> None:
        self.children.append(child)
        self._launch(child)

    def watch(self, seconds: float) -> None:
        """Wait up to `seconds` for a child to die, and restart those whose turn has come."""
        wait([process.sentinel for process in self._running()], seconds)
        for child in self.children:
            if self.stopping:
                return
            if child.process and not child.process.is_alive():
                self._bury(child, child.process)
            if not child.process and time.monotonic() >= child.restart_at:
                self._launch(child)

    def _running(self) -> list[BaseProcess]:
        return [child.process for child in self.children if child.process]

    def _launch(self, child: Child) -> None:
        child.process = _context.Process(  # type: ignore[attr-defined]
            target=_run_child, args=(child.name, child.run), name=child.name
        )
        child.started_at = time.monotonic()
        # A signal sent before the child has dropped our handlers would be lost on it.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        child.process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _bury(self, child: Child, process: BaseProcess) -> None:
        _kill_group(process)
        now = time.monotonic()
        early = now - child.started_at < STEADY_SECONDS
        child.early_deaths = child.early_deaths + 1 if early else 0
        child.restart_at = now + min(2**child.early_deaths - 1, 20) / 4
        child.process = None
        logger.error("The %s ended with status %s; restarting it", child.name, process.exitcode)
        process.close()

    def _on_signal(self, *_: object) -> None:
        if self.stopping:  # A second Ctrl-C means now.
            for process in self._running():
                process.kill()
        self.stopping = True


def _run_child(name: str, run: Callable[[], object]) -> None:
    # A group of its own: Ctrl-C reaches only the supervisor, which stops things in order.
    os.setsid()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    setproctitle(f"manyarms {name}")
    exit_with_parent()
    run()


def _kill_group(process: BaseProcess) -> None:
    assert process.pid is not None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


def exit_with_parent() -> None:
    """End this process when its parent has gone, even if that was killed without warning."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        while os.getppid() == parent.pid:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="parent watch", daemon=True).start()
