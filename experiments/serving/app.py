"""The ASGI application: the serving routes, with everything else passed on to Django."""

import asyncio
import logging
from collections.abc import Callable
from time import perf_counter
from typing import Any

from experiments.serving import ofrep
from experiments.serving.callers import PREFLIGHT, Gate, cors
from experiments.serving.handlers import Handlers, Request
from experiments.serving.http import Application, Receive, Refusal, Reply, Send, Unavailable
from experiments.serving.routes import Route, route_of
from experiments.serving.snapshot import Snapshot
from experiments.serving.watcher import Watcher
from manyarms_sdk import limits
from manyarms_sdk.decoding import Invalid

logger = logging.getLogger(__name__)

# The bodies of all the requests that one process is working on.
MAX_BYTES_IN_FLIGHT = 4 * limits.MAX_BODY_BYTES
UPLOAD_SECONDS = 60

Scope = dict[str, Any]
# Told each answer's route, status and seconds.
Observer = Callable[[Route, int, float], None]


class FastPath:
    def __init__(self, django: Application, observe: Observer = lambda *_: None) -> None:
        self.django = django
        self.observe = observe
        self.snapshot = Snapshot()
        self.watcher = Watcher(self.snapshot)
        self.gate = Gate(self.watcher)
        self.handlers = Handlers(self.watcher)
        self._bytes_in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if route := route_of(scope["path"]):
            began = perf_counter()
            reply = await self._serve(route, scope, receive)
            self.observe(route, reply.status, perf_counter() - began)
        elif scope["path"] == "/healthz":
            reply = await self._health()
        else:
            return await self._pass_on(scope, receive, send)
        await send(
            {"type": "http.response.start", "status": reply.status, "headers": reply.headers}
        )
        return await send({"type": "http.response.body", "body": reply.body})

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        self.watcher.start()
        # Until then the other processes take the requests, or they wait in the socket's queue.
        await self.watcher.until_loaded()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.handlers.close()
        await self.watcher.stop()
        await send({"type": "lifespan.shutdown.complete"})

    async def _health(self) -> Reply:
        if self.watcher.loaded and await self.watcher.hear():
            return Reply(b"ok\n", headers=[(b"content-type", b"text/plain")])
        return Unavailable("The database did not respond.").as_problem()

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_once_served(message: dict[str, Any]) -> None:
            """Whoever is told that an edit is done can at once be served by it."""
            if message["type"] == "http.response.start" and message["status"] < 400:
                await self.watcher.catch_up()
            await send(message)

        reads = scope.get("method") in ("GET", "HEAD", "OPTIONS")
        await self.django(scope, receive, send if reads else send_once_served)

    async def _serve(self, route: Route, scope: Scope, receive: Receive) -> Reply:
        headers, path = dict(scope["headers"]), scope["path"]
        origin = headers.get(b"origin") if route.public else None
        try:
            if scope["method"] == route.method:
                reply = await self._handle(route, scope, headers, receive)
            elif scope["method"] == "OPTIONS" and origin:
                if origin not in self.snapshot.origins:
                    await self.watcher.catch_up()
                reply = Reply(b"", 204, PREFLIGHT)
            else:
                allow = [(b"allow", route.method.encode())]
                raise Refusal(405, "", f"Use {route.method} here.", allow)
        except Exception as error:
            refusal = _as_refusal(error, path)
            is_ofrep = path.startswith(ofrep.FLAGS)
            reply = ofrep.as_failure(refusal, path) if is_ofrep else refusal.as_problem()
        if origin and origin in self.snapshot.origins:
            reply.headers = (*reply.headers, *cors(origin))
        return reply

    async def _handle(
        self, route: Route, scope: Scope, headers: dict[bytes, bytes], receive: Receive
    ) -> Reply:
        if not self.watcher.loaded:
            raise Unavailable("The server is starting.")
        key = await self.gate.admit(scope, headers, public=route.public)
        most = limits.MAX_BROWSER_BODY_BYTES if key.browser else route.max_bytes
        if int(headers.get(b"content-length", 0)) > most:
            raise _too_large(most)
        chunks: list[bytes] = []
        try:
            if self._keep(await receive(), chunks, most):
                await self._read_on(receive, chunks, most)
            project = self.snapshot.projects[key.project_id]
            request = Request(key, project, scope["path"], headers, b"".join(chunks))
            return await route.handle(self.handlers, request)
        finally:
            self._bytes_in_flight -= sum(map(len, chunks))

    async def _read_on(self, receive: Receive, chunks: list[bytes], most: int) -> None:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                size = len(chunks[0])
                while self._keep(await receive(), chunks, most, size):
                    size += len(chunks[-1])
        except TimeoutError:
            raise Refusal(408, "body", f"must arrive within {UPLOAD_SECONDS} s") from None

    def _keep(self, message: dict[str, Any], chunks: list[bytes], most: int, size: int = 0) -> bool:
        """Add a part of the body to the `size` bytes so far, and say whether more will come."""
        chunk = message.get("body", b"")
        if size + len(chunk) > most:
            raise _too_large(most)
        if self._bytes_in_flight + len(chunk) > MAX_BYTES_IN_FLIGHT:
            raise Unavailable("The server has too many large requests.")
        self._bytes_in_flight += len(chunk)
        chunks.append(chunk)
        return bool(message.get("more_body"))


def _too_large(most: int) -> Refusal:
    return Refusal(413, "body", f"may have at most {most:,} bytes")


def _as_refusal(error: Exception, path: str) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Invalid):
        return Refusal(400, error.field, error.message)
    logger.error("A request to %r failed", path, exc_info=error)
    return Refusal(500, "", "The request failed. The server's log has the cause.")
