"""In-process assignment with exposure logging, beside Eppo's Rust SDK, against a real site.

Both get one targeting rule, two even arms and a new unit on every call. Eppo's logger only
appends to a deque; ours is the real one, whose thread sends every exposure to the site.
"""

import json
import multiprocessing
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import msgspec
import psutil

from benchmarks.harness import Report, peer_python
from manyarms_sdk import Client
from manyarms_sdk.transport import Reply, Transport
from manyarms_sdk.wire import BatchReply
from tests.support.site import Site

CALLS, ROUNDS, MANY_UNITS = 50_000, 9, 10_000_000
ATTRIBUTES = {"country": "US", "plan": "free"}
EXPERIMENT = {
    "key": "headline",
    "local": True,
    "arms": [{"key": "a"}, {"key": "b"}],
    "targeting": {"attribute": "country", "op": "in", "value": ["US", "CA"]},
}
EPPO_FLAG = {
    "key": "headline",
    "enabled": True,
    "variationType": "STRING",
    "totalShards": 10_000,
    "variations": {arm: {"key": arm, "value": arm} for arm in "ab"},
    "allocations": [
        {
            "key": "test",
            "doLog": True,
            "rules": [
                {
                    "conditions": [
                        {"attribute": "country", "operator": "ONE_OF", "value": ["US", "CA"]}
                    ]
                }
            ],
            "splits": [
                {"variationKey": arm, "shards": [{"salt": "s", "ranges": [share]}]}
                for arm, share in (
                    ("a", {"start": 0, "end": 5000}),
                    ("b", {"start": 5000, "end": 10_000}),
                )
            ],
        }
    ],
}
EPPO = """
import collections, json, sys, time
import eppo_client
from eppo_client import AssignmentLogger, ClientConfig, Configuration

flag, attributes, calls = json.loads(sys.argv[1])
logged = collections.deque()

class Logger(AssignmentLogger):
    def log_assignment(self, event):
        logged.append(event)

flags = {"createdAt": "2024-01-01T00:00:00Z", "format": "SERVER",
         "environment": {"name": "benchmark"}, "flags": {"headline": flag}}
client = eppo_client.init(ClientConfig(
    api_key="offline", base_url=sys.argv[2], assignment_logger=Logger(), poll_interval_seconds=None,
    initial_configuration=Configuration(flags_configuration=json.dumps(flags).encode())))
assign = client.get_string_assignment
for line in sys.stdin:
    units = [f"user-{line.strip()}-{n}" for n in range(calls)]
    seconds = 0
    # Emptied often, as a sender would, so that the collector has little to walk.
    for first in range(0, calls, 1000):
        some = units[first : first + 1000]
        began = time.thread_time()
        for unit in some:
            assign("headline", unit, attributes, "a")
        seconds += time.thread_time() - began
        assert len(logged) == len(some)
        logged.clear()
    print(seconds, flush=True)
"""


def time_ours(client: Client, name: int) -> tuple[float, float, float]:
    """Seconds of the calling thread's CPU, of its wall clock, and of the other threads' CPU."""
    units = [f"user-{name}-{n}" for n in range(CALLS)]
    assign = client.assign
    process, thread, wall = time.process_time(), time.thread_time(), time.perf_counter()
    for unit in units:
        assign("headline", unit, ATTRIBUTES, "a")
    calling, wall = time.thread_time() - thread, time.perf_counter() - wall
    assert client.flush(120)
    return calling, wall, time.process_time() - process - calling


class Discarding:
    """The real transport, but exposures are acknowledged here: a site would take minutes."""

    def __init__(self, real: Transport) -> None:
        self.reset: Callable[[], None] = real.reset
        self._real = real

    def request(self, route: str, body: bytes | None, timeout: float, etag: str = "") -> Reply:
        if route == "exposures":
            return Reply(msgspec.json.encode(BatchReply(0, 0, [])))
        return self._real.request(route, body, timeout, etag)


class DiscardingClient(Client):
    def _connect(self, url: str, key: str) -> Transport:
        return Discarding(super()._connect(url, key))


def megabytes_by_million(url: str, key: str) -> list[float]:
    sizes = []
    with DiscardingClient(url, key) as client:
        assert client.ready(60)
        for unit in range(1, MANY_UNITS + 1):
            client.assign("headline", f"user-{unit}", ATTRIBUTES)
            if unit % 1_000_000 == 0:
                sizes.append(psutil.Process().memory_info().rss / 2**20)
    assert client.stats.sent == MANY_UNITS, client.stats
    return sizes


def main() -> None:
    report = Report("In-process assignment")
    python = peer_python("eppo", ["eppo-server-sdk>=4.4"])
    with Site() as site:
        site.api.post("/api/v1/experiments", json=EXPERIMENT).raise_for_status()
        site.api.post("/api/v1/experiments/headline/start").raise_for_status()
        key = site.key("server")
        command = [python, "-c", EPPO, json.dumps([EPPO_FLAG, ATTRIBUTES, CALLS]), site.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        ours, theirs = [], []
        with Client(site.url, key) as client, subprocess.Popen(command, **pipes) as eppo:
            assert client.ready(60)
            for name in range(ROUNDS):
                print(name, file=eppo.stdin, flush=True)
                theirs.append(float(eppo.stdout.readline()))
                ours.append(time_ours(client, name))
        [(stored,)] = site.sql("SELECT count(*) FROM exposure")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            sizes = fresh.submit(megabytes_by_million, site.url, key).result()

    scale = 1e6 / CALLS
    calling, wall, background = (median(column) * scale for column in zip(*ours, strict=True))
    peer = median(theirs) * scale
    report.add("Eppo, calling thread", peer, "µs of CPU")
    report.add("ours, calling thread", calling, "µs of CPU")
    report.add("ours, calling thread, with waits for a core or the GIL", wall, "µs")
    report.add("ours, background threads", background, "µs of CPU")
    report.add("ours over Eppo, calling thread", calling / peer, "×", at_most=0.5)
    report.add("exposures that did not reach the site", CALLS * ROUNDS - stored, at_most=0)
    report.add("memory after 1M units", sizes[0], "MB")
    report.add("growth from there to 10M units", max(sizes) - sizes[0], "MB", at_most=5)
    report.finish()


if __name__ == "__main__":
    main()
