"""HTTP calls to addresses that users chose, kept away from private networks."""

import socket
import time
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

import httpcore
import httpx
from django.conf import settings

from experiments.core.delivery_errors import NotDelivered, Undeliverable

SECONDS = 10
_NAT64 = ip_network("64:ff9b::/96")
# Older Pythons call parts of this one public.
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")

network: httpcore.NetworkBackend = httpcore.SyncBackend()


def resolve(host: str, port: int) -> list[str]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def checked(text: str) -> httpx.URL:
    """Refuse a URL that is plainly wrong. Where a name leads is checked only on connecting."""
    try:
        url = httpx.URL(text)
        valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 65536
        # httpx would escape a stray bracket into the host's name.
        urlsplit(text)
    except (httpx.InvalidURL, ValueError):
        valid = False
    if not valid or url.userinfo or any(character.isspace() for character in text):
        raise Undeliverable(
            "Enter an address like https://hooks.example.com/path, with no user name."
        )
    with suppress(ValueError):
        _vet(url.host, "127.0.0.1" if url.host == "localhost" else url.host)
    return url


def post(text: str, headers: dict[str, str], body: bytes) -> int:
    """POST, and return the status. Redirects are not followed, and the reply is never read."""
    url = checked(text)
    target = httpcore.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )
    fields = [("Host", url.netloc.decode()), *headers.items()]
    try:
        with (
            httpcore.ConnectionPool(network_backend=_Guard()) as pool,
            pool.stream("POST", target, headers=fields, content=body) as reply,
        ):
            return reply.status
    except (httpcore.TimeoutException, TimeoutError) as error:
        raise NotDelivered(f"{url.host} did not answer within {SECONDS} seconds.") from error
    except httpcore.ProtocolError as error:
        raise NotDelivered(f"{url.host} did not answer in HTTP.") from error
    except (httpcore.NetworkError, OSError, UnicodeError) as error:
        raise NotDelivered(f"{url.host} could not be reached: {error}") from error


def _vet(host: str, text: str) -> None:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        # These three kinds of address stand for an IPv4 one.
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    special = (
        address.is_multicast
        or address.is_reserved
        or address in _PROTOCOL_ASSIGNMENTS
        or (isinstance(address, IPv6Address) and address.is_site_local)
    )
    allowed = any(address in block for block in settings.WEBHOOK_ALLOW)
    if not allowed and (special or not address.is_global):
        raise Undeliverable(
            f"{host} is a private address. "
            "Whoever runs this site can allow it with MANYARMS_WEBHOOK_ALLOW."
        )


class _Guard(httpcore.NetworkBackend):
    """Resolves once and dials the numbers it checked, so a name cannot change in between."""

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        addresses = resolve(host, port)
        for address in addresses:
            _vet(host, address)
        deadline = time.monotonic() + SECONDS
        *others, last = addresses[:4]
        each = SECONDS / (len(others) + 1)
        for address in others:
            with suppress(httpcore.ConnectError, httpcore.ConnectTimeout):
                return _Timed(network.connect_tcp(address, port, each), deadline)
        return _Timed(network.connect_tcp(last, port, each), deadline)


class _Timed(httpcore.NetworkStream):
    """One deadline for the whole call, so a reply that trickles in cannot hold a worker."""

    def __init__(self, stream: httpcore.NetworkStream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline

    def _left(self) -> float:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, self._left())

    def start_tls(
        self,
        ssl_context: SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        secured = self._stream.start_tls(ssl_context, server_hostname, self._left())
        return _Timed(secured, self._deadline)

    def close(self) -> None:
        self._stream.close()
