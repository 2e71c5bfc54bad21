"""Make the backup that later releases must be able to load. Run it once for each release:

    .venv/bin/python -m tests.platform.upgrades.make COMMIT

It runs that commit's code on invented traffic, and writes COMMIT.backup and, for what that code
answered, COMMIT.json. Use the oldest PostgreSQL supported, so that every version can read it.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path

from tests.faults.audit import wait_until_settled
from tests.platform.upgrades import observing
from tests.platform.upgrades.observing import NEWCOMERS, UNITS, call
from tests.support.site import Site

HERE = Path(__file__).resolve().parent
RATES = {"a": 0.1, "b": 0.3, "c": 0.8}
CTR = {"key": "ctr", "kind": "ctr", "event": "click", "window_seconds": 5}
REVENUE = {"key": "revenue", "kind": "sum", "event": "order", "window_seconds": 5}


def populate(site):
    api, chance = site.api, random.Random(1)
    items = [{"key": arm, "title": f"Story {arm}", "categories": [arm, "all"]} for arm in RATES]
    call(api, "items", items=items)

    def start(key, policies, metrics, **fields):
        buckets = [{"key": name, "policy": {"name": name}} for name in policies]
        arms = [{"key": arm} for arm in RATES]
        call(api, "experiments", key=key, arms=arms, buckets=buckets, metrics=metrics, **fields)
        call(api, f"experiments/{key}/start")

    def send(unit, rate, **event):
        if chance.random() < rate:
            assert not call(api, "events", events=[{"unit": unit, **event}])["rejected"]

    def visit(key, unit):
        arm = call(api, "assign", experiment=key, unit=unit)["arm"]
        send(unit, RATES[arm], name="click", experiment=key, id=key)
        send(unit, 0.3, name="order", experiment=key, value=chance.randrange(500) / 10)

    start("split", ["fixed"], [CTR, REVENUE], traffic=0.8)
    start("checkout", ["fixed"], [CTR])
    start("headline", ["fixed", "thompson"], [CTR])
    start("feed", ["fixed", "thompson", "linucb"], [CTR], mode="per_request")
    for unit in UNITS:
        for key in ("split", "checkout", "headline"):
            visit(key, unit)
        for _ in range(2):
            context = {"device": chance.choice(["phone", "desk"])}
            slate = call(api, "decide", experiment="feed", unit=unit, count=2, context=context)
            for arm in (slot["arm"] for slot in slate["arms"]):
                send(unit, RATES[arm], name="click", decision_id=slate["decision_id"], arm=arm)
    call(api, "alias", unit="member-1", previous=UNITS[0])
    wait_until_settled(site.sql)
    call(api, "experiments/checkout/rollout", arm="c", stages=[{"share": 0.5}])
    for unit in UNITS:
        visit("checkout", unit)
    call(api, "reports", email="team@example.com", experiment="feed")
    call(api, "reports", email="digest@example.com", frequency="daily")
    wait_until_settled(site.sql)


def make(commit):
    with tempfile.TemporaryDirectory() as code:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parents[2])
        subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
        path = os.pathsep.join(f"{code}/{folder}" for folder in (".", "platform", "sdk/python"))
        # Python looks in the working directory first.
        with chdir(code), Site(env={"PYTHONPATH": path}) as site:
            populate(site)
            site.run("backup", HERE / f"{commit}.backup")
            api, everyone = site.api, [*UNITS, "member-1"]
            said = {
                "made_at": datetime.now(UTC).isoformat(),
                "results": observing.results(api),
                "library": observing.library(api),
                "enrolled": observing.assignments(api, everyone, ["split", "checkout", "headline"]),
                "newcomers": observing.assignments(api, NEWCOMERS, ["split", "checkout"]),
            }
    (HERE / f"{commit}.json").write_text(json.dumps(said) + "\n")


if __name__ == "__main__":
    make(*sys.argv[1:])
