"""One call at a time through each SDK and OFREP, beside the same request made by hand."""

import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

from benchmarks.interface_parts.world import ITEMS
from manyarms_sdk import AsyncClient, Client

CALLS, EVENTS = 200, 10_000
MOST_OVER_BARE = 1.5
# With the batches delivered.
MOST_MICROSECONDS_AN_EVENT = 50
CANDIDATES = [f"item-{n}" for n in range(ITEMS)]
units = map("unit-{}".format, count())


async def medians(**calls):
    """In milliseconds. The calls take turns, so that a slow moment falls on them all."""
    times = {name: [] for name in calls}
    for _ in range(CALLS):
        for name, call in calls.items():
            began = time.perf_counter()
            if asyncio.iscoroutine(answer := call(next(units))):
                await answer
            times[name].append((time.perf_counter() - began) * 1000)
    return {name: statistics.median(taken) for name, taken in times.items()}


def compare(report, what, found):
    bare = found.pop("bare")
    report.add(f"floor: {what} by hand", bare, "ms")
    for name, ms in found.items():
        report.add(f"{what}: {name} over that", ms / bare, "×", at_most=MOST_OVER_BARE)


async def python(report, site, key):
    def post(path, body):
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {key}"})
        reply = connection.getresponse()
        answer = json.load(reply)
        assert reply.status == 200, answer

    def question(client, method, *arguments, **options):
        return lambda unit: getattr(client, method)(*arguments, unit, **options)

    with (
        closing(HTTPConnection("127.0.0.1", site.port)) as connection,
        closing(Client(site.url, key, timeout=30)) as plain,
    ):
        async with AsyncClient(site.url, key, timeout=30) as awaited:
            both = {"Client": plain, "AsyncClient": awaited}
            found = await medians(
                bare=lambda unit: post("/api/v1/assign", {"experiment": "ab", "unit": unit}),
                OFREP=lambda unit: post(
                    "/ofrep/v1/evaluate/flags/ab", {"context": {"targetingKey": unit}}
                ),
                **{name: question(client, "assign", "ab") for name, client in both.items()},
            )
            compare(report, "assign", found)
            for offered in (CANDIDATES[:5], CANDIDATES):
                slate = {"candidates": offered, "count": 3}
                found = await medians(
                    bare=lambda unit, slate=slate: post(
                        "/api/v1/decide", {"experiment": "feed", "unit": unit, **slate}
                    ),
                    **{
                        name: question(one, "decide", "feed", **slate) for name, one in both.items()
                    },
                )
                compare(report, f"decide among {len(offered)}", found)
            for name, client in both.items():
                began = time.perf_counter()
                for n in range(EVENTS):
                    client.track("click", f"unit-{n % CALLS}")
                assert plain.flush(60) if client is plain else await awaited.flush(60)
                tracked(report, name, (time.perf_counter() - began) / EVENTS * 1e6)
                assert (client.stats.fallbacks, client.stats.rejected) == (0, 0)


def tracked(report, name, microseconds):
    report.add(f"track and deliver: {name}", microseconds, "µs", at_most=MOST_MICROSECONDS_AN_EVENT)


def run(report, site):
    key = site.key("server")
    asyncio.run(python(report, site, key))
    node = shutil.which("node") or sys.exit("This benchmark needs Node. Please install it.")
    given = {"url": site.url, "key": key, "calls": CALLS, "events": EVENTS, "offered": CANDIDATES}
    script = Path(__file__).with_name("client.mjs")
    found = json.loads(subprocess.check_output([node, script], input=json.dumps(given), text=True))
    compare(report, "assign in Node", found["assign"])
    compare(report, f"decide among {ITEMS} in Node", found["decide"])
    tracked(report, "Node", found["track"])
