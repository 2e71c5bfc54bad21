"""Questions for the server. They run on other threads, so that a caller's wait has a hard end."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from time import monotonic
from typing import Any, Final, Generic, NamedTuple, TypeVar

from manyarms_sdk.stats import Counters
from manyarms_sdk.transport import CONNECTIONS, StatusError, Transport, warn
from manyarms_sdk.wire import Assignment

T = TypeVar("T")

_FAILURES_BEFORE_REST: Final = 3
_REST_SECONDS: Final = 1


class Call(NamedTuple, Generic[T]):
    """Wait for `future`, if there is one. Failing that, the answer is `otherwise()`."""

    future: "Future[T] | None"
    otherwise: Callable[[], T]


class Remote:
    """A pool of daemon threads. The standard executor's would hold up the process's exit."""

    def __init__(self, transport: Transport, counters: Counters, timeout: float) -> None:
        self._transport = transport
        self._counters = counters
        self._timeout = timeout
        self._jobs: SimpleQueue[tuple[Future[Any], str, bytes, Any] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._vacancies = threading.Semaphore(CONNECTIONS)
        self._failures = 0
        self._rest_until = 0.0

    def ask(self, route: str, body: bytes, read: Callable[[bytes], T]) -> "Future[T] | None":
        """Hand a question to the pool.

        After repeated failures this returns None, and only one call a second tries the server.
        """
        if self._failures >= _FAILURES_BEFORE_REST:
            now = monotonic()
            if now < self._rest_until:
                self._counters.add("fallbacks")
                return None
            self._rest_until = now + _REST_SECONDS + self._timeout
        if not self._idle.acquire(blocking=False) and self._vacancies.acquire(blocking=False):
            threading.Thread(target=self._work, name="manyarms-request", daemon=True).start()
        future: Future[T] = Future()
        self._jobs.put((future, route, body, read))
        return future

    def answered(self) -> None:
        self._failures = 0

    def failed(self, error: Exception) -> None:
        self._counters.add("fallbacks")
        if isinstance(error, StatusError) and not error.outage:
            self.answered()
            warn("refused a request, so the default was used", error)
            return
        self._failures += 1
        self._rest_until = monotonic() + _REST_SECONDS
        warn("did not answer, so the default was used", repr(error))

    def stop(self) -> None:
        self._failures, self._rest_until = _FAILURES_BEFORE_REST, float("inf")
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            future, route, body, read = job
            if future.set_running_or_notify_cancel():
                try:
                    # Longer than the caller waits, so that a slow handshake is not wasted.
                    result = read(self._transport.request(route, body, 4 * self._timeout).body)
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)
            self._idle.release()
        self._jobs.put(None)


class _Entry(NamedTuple):
    assignment: Assignment
    attributes: bytes
    fresh_until: float


class Cache:
    """The latest answers for the most recent units. Stale ones are kept for an outage."""

    def __init__(self, size: int, seconds: float) -> None:
        self._size, self._seconds = size, seconds
        self._units: OrderedDict[str, dict[str, _Entry]] = OrderedDict()
        self._lock = threading.Lock()

    def fresh(self, unit: str, experiment: str, attributes: bytes) -> Assignment | None:
        entry = self._units.get(unit, {}).get(experiment)
        if entry and entry.attributes == attributes and monotonic() < entry.fresh_until:
            return entry.assignment
        return None

    def last_known(self, unit: str, attributes: bytes) -> dict[str, Assignment]:
        """The unit's last answer. Once enrolled it keeps its arm, whatever its attributes."""
        return {
            experiment: entry.assignment
            for experiment, entry in self._units.get(unit, {}).items()
            if entry.assignment.enrolled or entry.attributes == attributes
        }

    def keep(self, unit: str, attributes: bytes, answers: Mapping[str, Assignment]) -> None:
        until = monotonic() + self._seconds
        entries = {key: _Entry(answer, attributes, until) for key, answer in answers.items()}
        with self._lock:
            self._units[unit] = self._units.pop(unit, {}) | entries
            if len(self._units) > self._size:
                self._units.popitem(last=False)

    def forget(self, *units: str) -> None:
        with self._lock:
            for unit in units:
                self._units.pop(unit, None)
