"""A loopback port in front of PostgreSQL's socket, which can be stalled and cut."""

import socket
import threading
from contextlib import contextmanager, suppress


class Proxy:
    def __init__(self, socket_path):
        self._path = str(socket_path)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._refusing = False
        self._requests, self._replies = threading.Event(), threading.Event()
        self._flow()

    def __enter__(self):
        _in_thread(self._accept)
        return self

    def __exit__(self, *_):
        _hang_up(self._listener, *self._sockets.copy())
        self._listener.close()

    @contextmanager
    def stalled(self, *, requests=True):
        """Hold back the replies, and by default the requests too, on old and new connections."""
        self._replies.clear()
        if requests:
            self._requests.clear()
        try:
            yield
        finally:
            self._flow()

    @contextmanager
    def cut(self):
        """End every connection, dropping whatever was held back, and refuse new ones."""
        self._refusing = True
        _hang_up(*self._sockets.copy())
        self._flow()
        try:
            yield
        finally:
            self._refusing = False

    def _flow(self):
        self._requests.set()
        self._replies.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_thread(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server:
            self._sockets |= {client, server}
            if not self._refusing and server.connect_ex(self._path) == 0:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                replies = _in_thread(_pump, server, client, self._replies)
                _pump(client, server, self._requests)
                replies.join()
            self._sockets -= {client, server}


def _pump(source, sink, flowing):
    with suppress(OSError):
        while data := source.recv(65536):
            flowing.wait()
            sink.sendall(data)
    flowing.wait()
    _hang_up(source, sink)


def _hang_up(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)


def _in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
