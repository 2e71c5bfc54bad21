"""What the examples share: the management API, and a crowd of simulated visitors."""

import argparse
import itertools
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import httpx
from ruamel.yaml import YAML

PATIENCE_SECONDS = 600
WAVE = 100


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="where Manyarms is running")
    return parser


class Admin:
    """The management API, called with the key in ADMIN_KEY. Lends a `server_key` for the SDK."""

    def __init__(self, url: str) -> None:
        if not (key := os.environ.get("ADMIN_KEY")):
            raise SystemExit("First: export ADMIN_KEY=$(manyarms key create --kind admin)")
        self.url = url.rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {key}"},
            timeout=60,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        made = self.post("keys", kind="server", name="Examples")
        self.server_key, self._key_id = made["key"], made["id"]
        return self

    def __exit__(self, *_: object) -> None:
        self.call("DELETE", f"keys/{self._key_id}")
        self._http.close()

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        try:
            reply = self._http.request(method, path, **arguments)
        except httpx.TransportError as error:
            raise SystemExit(f"Is Manyarms running at {self.url}? {error}") from None
        if reply.is_error:
            raise SystemExit(f"{method} {path} was refused: {reply.text}")
        return reply.json() if reply.content else None

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, params=query)

    def post(self, path: str, **body: Any) -> Any:
        return self.call("POST", path, json=body)

    def apply(self, file: Path) -> None:
        """As `manyarms apply FILE`, but each experiment starts afresh."""
        document = YAML(typ="safe", pure=True).load(file)
        for experiment in document["experiments"]:
            self.set_aside(experiment["key"])
        self.post("apply", **document)

    def set_aside(self, key: str) -> None:
        """Free a key that an earlier run used. That run's results stay, under Archived."""
        path = f"experiments/{key}"
        if self._http.get(path).status_code == httpx.codes.NOT_FOUND:
            return
        if self.get(path)["state"] in ("running", "paused"):
            self.post(f"{path}/stop")
        self.post(f"{path}/archive")
        self.call("PATCH", path, json={"key": f"{key}-{time.time_ns()}"})


class Crowd:
    """New visitors, in waves. Each runs `visit(id, chance)`, with a `chance` seeded by that id."""

    def __init__(self, visit: Callable[[str, random.Random], None]) -> None:
        self._visit = visit
        self._ids = (f"visitor-{number}" for number in itertools.count())

    def send(self, visitors: int) -> None:
        ids = list(itertools.islice(self._ids, visitors))
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._visit, ids, map(random.Random, ids)))

    def send_until(self, done: Callable[[], object], what: str) -> None:
        def wave() -> object:
            self.send(WAVE)
            return done()

        wait_for(wave, what)


def wait_for(done: Callable[[], object], what: str) -> None:
    print(f"Waiting for {what}...", flush=True)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not done():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}. The dashboard may say why.")
        time.sleep(0.5)
