"""Where the web server listens."""

import errno
import socket
import sys
from dataclasses import dataclass
from typing import Self

from manyarms.errors import SetupError

EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def free(cls, host: str, port: int) -> Self:
        """Check that we can listen there; port 0 picks one.

        Granian shares a port with whoever else allows it, and would split the traffic silently.
        """
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, port), family=family) as probe:
                address = cls(*probe.getsockname()[:2])
            if port == 0 and sys.platform == "linux":
                address._reserve(family)
            return address
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise SetupError(
                    f"Port {port} on {host} is already in use. "
                    "Stop what is using it, or choose another with --port."
                ) from error
            raise SetupError(
                f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
            ) from error

    def _reserve(self, family: socket.AddressFamily) -> None:
        """Keep the port from being handed out in the seconds before the server starts."""
        holder = socket.socket(family)
        # Bound but not listening, so a server that asks for this port by number still gets it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((self.host, self.port))
        holder.detach()

    @property
    def local_host(self) -> str:
        return EVERY_INTERFACE.get(self.host, self.host)

    @property
    def url(self) -> str:
        """The address as seen from this machine."""
        host = f"[{self.local_host}]" if ":" in self.host else self.local_host
        return f"http://{host}:{self.port}"
