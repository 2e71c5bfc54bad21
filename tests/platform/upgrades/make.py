"""Make the site that later releases must be able to open. Run it once for each release:

    .venv/bin/python -m tests.platform.upgrades.make COMMIT

It runs that commit's code on invented traffic, and writes a folder with the site's backup, its
archive and what it answered. Use the oldest PostgreSQL supported, which every later one can read.

It needs libfaketime, with which the site lives through months in minutes, all of them long ago.
Every window has therefore closed and every timer has run out, on whatever day the tests run.
"""

import json
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.platform.upgrades import observing
from tests.platform.upgrades.observing import call, finish, read
from tests.platform.upgrades.releases import HERE, Release
from tests.platform.upgrades.visitors import (
    ARMS,
    ITEMS,
    TOPICS,
    assign,
    click,
    decide,
    event,
    number_of,
    people,
    probe,
    send,
    served,
    slots_of,
)
from tests.support.waiting import wait_until

DAYS_AGO = 730
# Results that stay the same for so long have caught up.
QUIET_SECONDS = 8
READERS = people("reader", 300)
RATES = {"a": 0.1, "b": 0.5, "c": 0.5}
ORDERS = {"key": "orders", "kind": "conversion", "event": "order", "role": "guardrail"}
GUARDED = [{"key": "ctr", "kind": "ctr", "event": "click"}, ORDERS]
STICKY = ("pricing", "headline", "button", "banner", "footer", "in-process", "paused", "stopped")
ROLLOUTS = {
    "staged": {"arm": "c", "stages": [{"share": 0.3}, {"share": 0.6}]},
    "shipped": {"bucket": "bandit", "holdback": 0.2},
    "halted": {"arm": "b", "stages": [{"share": 0.5}]},
}
chance = random.Random(1)


def start(api, key, **fields):
    call(api, "experiments", key=key, arms=[{"key": arm} for arm in ARMS], **fields)
    call(api, f"experiments/{key}/start")


def visit(api, key, units, ordering=lambda arm: 0.5):
    events = []
    for unit in units:
        arm = assign(api, key, unit)["arm"]
        if chance.random() < RATES[arm]:
            events.append(event("click", unit, key, id=f"{key}-{chance.getrandbits(32)}"))
        if chance.random() < ordering(arm):
            events.append(event("order", unit, key, value=chance.randrange(500) / 10))
    send(api, events)


def browse(api, key, units):
    """Everyone likes travel, and a topic of their own."""
    events = []
    for unit in units:
        slate, liked = decide(api, key, unit), (TOPICS[number_of(unit) % 3], "travel")
        for arm in slots_of(slate) if slate["decision_id"] else ():
            if chance.random() < RATES.get(arm, 0.6 if arm.startswith(liked) else 0.05):
                events.append(click(unit, slate, arm))
    send(api, events)


def keys_of(api):
    listed = (read(api, f"experiments?archived={flag}")["results"] for flag in ("false", "true"))
    return sorted({one["key"] for rows in listed for one in rows})


def wait_until_quiet(api):
    def figures():
        return [observing.results_of(api, key) for key in keys_of(api)]

    before = None
    while before != (before := figures()):
        time.sleep(QUIET_SECONDS)


def run_old_tests(site):
    """These end so early that their logs will be in the archive."""
    api = site.api
    start(api, "spring", metrics=GUARDED)
    start(api, "spring-feed", mode="per_request")
    # No later alias or exclusion is about these, or a rebuild would rightly change their counts.
    visitors = people("visitor", 48)
    visit(api, "spring", visitors)
    browse(api, "spring-feed", visitors)
    for key in ("spring", "spring-feed"):
        call(api, f"experiments/{key}/stop")
    call(api, "experiments/spring/archive")


def start_tests(site):
    api = site.api
    items = [{"key": key, "title": key, "categories": [key.split("-")[0]]} for key in ITEMS]
    call(api, "items", items=items)
    own_topic = [(unit, TOPICS[number_of(unit) % 3]) for unit in READERS[:120] for _ in range(4)]
    send(
        api,
        [
            {"name": "click", "unit": unit, "item": f"{topic}-{chance.randrange(6)}"}
            for unit, topic in own_topic
        ],
    )
    model = {"method": "two_tower", "dimensions": 8}
    finish(api, call(api, "embeddings", key="clicks", refresh_seconds=0, model=model)["job"])
    call(api, "holdout", share=0.1)
    site.run("apply", HERE / "experiments.yaml")
    for key in ("paused", "stopped", "staged", "halted"):
        start(api, key, metrics=GUARDED)
    buckets = [{"key": "even"}, {"key": "bandit", "policy": {"name": "thompson"}}]
    start(api, "shipped", buckets=buckets)
    wait_until_quiet(api)
    # In rounds, so that the bandits' weights move while units enrol.
    for units in (READERS[:100], READERS[100:200], READERS[200:]):
        for key in (*STICKY, *ROLLOUTS):
            visit(api, key, units if key in ("pricing", "headline", "button") else units[:40])
        for key in ("feed", "duel", "search", "discover"):
            browse(api, key, units[:50])
        browse(api, "videos", units * 2)
        wait_until_quiet(api)
    for number in range(3):
        call(api, "alias", unit=f"member-{number}", previous=f"reader-{number}")
    call(api, "alias", unit="reader-10", previous="reader-11")
    call(api, "exclusions", unit="reader-20", note="A crawler")
    call(api, "exclusions", rule={"attribute": "staff", "op": "eq", "value": True})
    import_log(site)


def import_log(site):
    rows = [f"{n},{arm},{int(chance.random() < RATES[arm])}" for n, arm in enumerate(ARMS * 40)]
    log = site.data_dir.with_name("log.csv")
    log.write_text("\n".join(["user,arm,clicked", *rows]))
    columns = ("--unit", "user", "--arm", "arm", "--click", "clicked")
    site.run("import", log, "--experiment", "imported", "--bucket", "all", *columns)


def roll_out(site):
    api = site.api
    wait_until_quiet(api)
    wait_until(lambda: read(api, "experiments/videos/rankers")["models"][0]["serving"], 240, 1)
    call(api, "experiments/paused/pause")
    call(api, "experiments/stopped/stop")
    for key, plan in ROLLOUTS.items():
        call(api, f"experiments/{key}/rollout", **plan)
    visit(api, "staged", READERS[:150], lambda arm: 0.6 if arm == "c" else 0.4)
    visit(api, "shipped", READERS[:150])
    visit(api, "halted", READERS, lambda arm: 0.05 if arm == "b" else 0.9)


def finish_up(site, release):
    api = site.api
    wait_until_quiet(api)
    site.run("archive", "run")
    call(api, "reports", email="team@example.com", experiment="pricing", time_zone="Asia/Tokyo")
    call(api, "reports", email="digest@example.com", frequency="daily")
    call(api, "alerts/subscriptions", email="alerts@example.com", kinds=["rollout"])
    keys = {"admin": site.key("admin"), "server": site.key("server")}
    keys["browser"] = site.key("browser", "--origin", "https://example.com")
    revoked = call(api, "keys", kind="server")
    api.delete(f"/api/v1/keys/{revoked['id']}").raise_for_status()
    keys["revoked"] = revoked["key"]
    experiments = keys_of(api)
    # Its first stage ends after the backup, so it is not among those that must stay as they are.
    start(api, "timed")
    stages = [{"share": 0.1, "hold_seconds": 86400}, {"share": 0.5}]
    call(api, "experiments/timed/rollout", arm="c", stages=stages)
    wait_until_quiet(api)

    stored = observing.stored(api, experiments)
    shutil.rmtree(release.folder, ignore_errors=True)
    shutil.copytree(site.env["MANYARMS_ARCHIVE"], release.archive)
    site.run("backup", release.backup)
    answers = {"keys": keys, "stored": stored, "served": probe(api, stored["settings"])}
    call(api, "experiments/staged/rollout/undo")
    answers["undone"] = served(api, READERS[:40], {"staged": stored["settings"]["staged"]})
    release.record.write_text(json.dumps(answers, separators=(",", ":")) + "\n")


def make(commit):
    release = Release(commit)
    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        sys.exit("Install libfaketime first.")
    days = {
        0: run_old_tests,
        120: start_tests,
        122: roll_out,
        124: lambda site: finish_up(site, release),
    }
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder) / "archive"
        archive.mkdir()
        # Python's sleep fails under libfaketime unless the monotonic clock is moved too.
        env = {"LD_PRELOAD": str(library), "FAKETIME_DONT_FAKE_MONOTONIC": "0"}
        site = release.site(Path(folder), env | {"MANYARMS_ARCHIVE": str(archive)})
        try:
            for day, work in days.items():
                print(f"Day {day}", flush=True)
                site.env["FAKETIME"] = f"{day - DAYS_AGO}d"
                site.start()
                work(site)
                wait_until_quiet(site.api)
                site.stop()
        finally:
            print(site.log)
            site.close()


if __name__ == "__main__":
    make(*sys.argv[1:])
