"""One HTTP exchange with the server, and the log that problems go to."""

import logging
from collections.abc import Mapping
from time import monotonic
from typing import Final, NamedTuple, Protocol

import msgspec
import urllib3

from manyarms_sdk.operators import to_plain

CONNECTIONS: Final = 32
_QUIET_SECONDS: Final = 60

logger = logging.getLogger("manyarms_sdk")
_last_warned: dict[str, float] = {}


def warn(topic: str, cause: object) -> None:
    """Log a warning, at most once a minute for each topic, so an outage cannot flood the log."""
    now = monotonic()
    if topic not in _last_warned or now - _last_warned[topic] >= _QUIET_SECONDS:
        _last_warned[topic] = now
        logger.warning("Manyarms %s: %s", topic, cause)


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else to_plain(value)


encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


class StatusError(Exception):
    """The server answered with an error."""

    def __init__(self, status: int, detail: str, retry_after: float = 0) -> None:
        super().__init__(f"HTTP {status} {detail}")
        self.status = status
        self.retry_after = retry_after

    @property
    def outage(self) -> bool:
        """Whether other requests would fail too, and not just this one."""
        return self.status >= 500 or self.status == 429


class Reply(NamedTuple):
    """A successful response. The body is empty when the ETag still matches."""

    body: bytes
    etag: str = ""


class Transport(Protocol):
    def request(self, route: str, body: bytes | None, timeout: float, etag: str = "") -> Reply:
        """POST the body, or GET without one. Raises on anything but success."""

    def reset(self) -> None:
        """Let go of every connection."""


class Http:
    def __init__(self, url: str, key: str) -> None:
        parts = urllib3.util.parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise ValueError(f"The address must start with http:// or https://, not {url!r}.")
        key = key.strip() if isinstance(key, str) else ""
        if not (key and key.isascii() and key.isprintable()):
            raise ValueError("A key is needed. Make one with `manyarms key create --kind server`.")
        self._url = url
        self._prefix = f"{(parts.path or '').rstrip('/')}/api/v1/"
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.reset()

    def reset(self) -> None:
        # Dropped, not closed: after a fork, another thread may have been holding its lock.
        self._pool = urllib3.connection_from_url(self._url, maxsize=CONNECTIONS + 2)

    def request(self, route: str, body: bytes | None, timeout: float, etag: str = "") -> Reply:
        response = self._pool.urlopen(
            "GET" if body is None else "POST",
            self._prefix + route,
            body=body,
            headers=self._headers | {"If-None-Match": etag} if etag else self._headers,
            timeout=timeout,
            retries=False,
            redirect=False,
        )
        if response.status < 300 or response.status == 304:
            return Reply(response.data, response.headers.get("ETag", etag))
        wait = response.headers.get("Retry-After", "")
        detail = response.data[:500].decode(errors="replace")
        raise StatusError(response.status, detail, float(wait) if wait.isdecimal() else 0)
