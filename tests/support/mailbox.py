"""A real SMTP server and a real webhook receiver, each on a free loopback port."""

import asyncio
import socket
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


class Mailbox:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.messages, self.raw = [], []
        self.refusals = {}
        # While set, a message is stored but its sender gets no answer.
        self.silent = False
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._server = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="test", ready_timeout=60
        )
        self._server.start()

    def stop(self):
        self.silent = False
        if self._server:
            self._server.stop()
            self._server = None

    def serve(self, settings):
        settings.SMTP_CONFIGURED = True
        settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", self.port

    def to(self, address):
        return [message for message in self.messages if message["To"] == address]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.raw.append(envelope.content)
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        while self.silent:
            await asyncio.sleep(0.02)
        return "250 OK"


def text_of(message, kind="plain"):
    return message.get_body([kind]).get_content()


@contextmanager
def http_server(answer):
    """Yields its address. `answer(handler, body)` returns a status and a JSON body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, reply = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply.encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
