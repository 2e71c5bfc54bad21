"""Steady traffic from a client that retries until it is answered, and records every answer."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from itertools import count

ARMS = "abcd"
STICKY, FEED = "headline", "feed"
# Short, so that windows close during every fault.
CTR = {"key": "ctr", "kind": "ctr", "event": "click", "window_seconds": 2}
VIEWS = {"key": "views", "kind": "count", "event": "view", "window_seconds": 86400}


def _experiment(key, mode, policies, metrics):
    buckets = [{"key": name, "policy": {"name": name}} for name in policies]
    arms = [{"key": arm, "categories": [arm]} for arm in ARMS]
    return {"key": key, "mode": mode, "arms": arms, "buckets": buckets, "metrics": metrics}


EXPERIMENTS = [
    _experiment(STICKY, "sticky", ["fixed", "thompson"], [CTR, VIEWS]),
    _experiment(FEED, "per_request", ["fixed", "thompson"], [CTR]),
]


@dataclass
class Ledger:
    """What the site has acknowledged. Each entry starts with the `period` that it was in."""

    period: str = ""
    assignments: list = field(default_factory=list)  # period, unit, bucket, arm
    decisions: list = field(default_factory=list)  # period, id, unit, bucket, arms
    events: list = field(default_factory=list)  # period, id
    # Answers that no fault excuses: anything but success, a 5xx or a broken connection.
    surprises: list = field(default_factory=list)

    def acknowledged(self):
        return Counter(row[0] for row in (*self.assignments, *self.decisions, *self.events))


class Visitors:
    """A visit is an assignment, a slate of two, and a batch of events. Half are return visits."""

    def __init__(self, ports, key, *, per_second, threads=4):
        self.ledger = Ledger()
        self._ports, self._pause, self._threads = ports, threads / per_second, threads
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self._numbers = count()
        self._finishing, self._abandoned = threading.Event(), threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(self._threads)
        self._runs = [self._pool.submit(self._run, seed) for seed in range(self._threads)]
        return self

    def __exit__(self, *_):
        self._finishing.set()
        self._abandoned.set()
        self._pool.shutdown()

    def finish(self):
        """Stop once each visit in progress has been acknowledged whole."""
        self._finishing.set()
        for run in self._runs:
            run.result(timeout=180)

    def _run(self, seed):
        chance, port = random.Random(seed), self._ports[seed % len(self._ports)]
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as line:
            while not self._finishing.is_set():
                began = time.monotonic()
                self._visit(line, chance, next(self._numbers))
                self._finishing.wait(began + self._pause - time.monotonic())

    def _visit(self, line, chance, number):
        ledger = self.ledger
        returning = ledger.assignments and chance.random() < 0.5
        unit = chance.choice(ledger.assignments)[1] if returning else f"u{number}"
        given = self._post(line, "assign", experiment=STICKY, unit=unit)
        ledger.assignments.append((ledger.period, unit, given["bucket"], given["arm"]))
        slate = self._post(line, "decide", experiment=FEED, unit=unit, count=2)
        shown = [slot["arm"] for slot in slate["arms"]]
        ledger.decisions.append((ledger.period, slate["decision_id"], unit, slate["bucket"], shown))

        def clicks(arm):
            return chance.random() < 0.2 + 0.1 * ARMS.index(arm)

        events = [{"name": "view"}]
        events += [{"name": "click", "experiment": STICKY}] * clicks(given["arm"])
        events += [
            {"name": "click", "decision_id": slate["decision_id"], "arm": arm}
            for arm in filter(clicks, shown)
        ]
        events = [
            event | {"unit": unit, "id": f"{event['name']}-{number}-{place}"}
            for place, event in enumerate(events)
        ]
        self._post(line, "events", events=events)
        ledger.events += [(ledger.period, event["id"]) for event in events]

    def _post(self, line, route, **body):
        while not self._abandoned.is_set():
            try:
                line.request("POST", f"/api/v1/{route}", json.dumps(body), self._headers)
                reply = line.getresponse()
                status, text = reply.status, reply.read()
            except (OSError, HTTPException):
                line.close()
            else:
                answer = json.loads(text) if status == 200 else {}
                if answer.get("enrolled") or answer.get("rejected") == []:
                    return answer
                if status < 500:
                    self.ledger.surprises.append((self.ledger.period, route, status, text))
            self._abandoned.wait(0.1)
        raise InterruptedError
