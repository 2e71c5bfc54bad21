"""Log a feed, tune contextual policies on that log in the lab, and test the best of them online."""

import random
from functools import partial
from pathlib import Path

from examples.common import Admin, Crowd, options, wait_for
from examples.feed import app
from manyarms_sdk import Client

LOGGED, TUNED = "example-feed", "example-feed-tuned"
GRID = ["fixed", "thompson", "linucb:alpha=0.1,1:max_per_category=2,3"]


def read(client: Client, experiment: str, user: str, chance: random.Random) -> None:
    came_from, device = chance.choice(app.TOPICS), chance.choice(["phone", "desktop"])
    decision = app.feed(client, experiment, user, came_from, device)
    for slot in decision.arms:
        # Readers want more of the section that they came from. The device makes no difference.
        if chance.random() < (0.5 if app.TOPIC[slot.arm] == came_from else 0.03):
            app.story_page(client, user, decision.decision_id, slot.arm)


def collect_log(admin: Admin, client: Client) -> None:
    admin.apply(Path(__file__).with_name("experiment.yaml"))

    def closed() -> int:
        """The lab reads only the visits whose window has closed."""
        results = admin.get(f"experiments/{LOGGED}/results")
        return sum(bucket["units"] for bucket in results["buckets"]) - results["pending_units"]

    Crowd(partial(read, client, LOGGED)).send_until(lambda: closed() >= 1500, "a log")


def tune(admin: Admin) -> tuple[str, list[str]]:
    """Replay the log under each setting. Returns the job's path, and the settings worth a test."""
    job = f"jobs/{admin.post(f'experiments/{LOGGED}/replay', policies=GRID)['id']}"
    wait_for(lambda: admin.get(job)["state"] not in ("queued", "running"), "the replay")
    if not (result := admin.get(job)["result"]):
        raise SystemExit(f"The replay did not finish. {admin.get(job)['error']}")
    report = result["report"]
    for row in report["policies"]:
        mark = "on the frontier" if row["policy"] in report["frontier"] else ""
        ctr, ilad = row["dr"]["value"], row["diversity"]["ilad"]
        print(f"  {row['policy']:38}CTR {ctr:.1%}  ILAD {ilad:.2f}  {mark}")
    # A test costs traffic, so leave out the settings that earn little more than the log did.
    ahead = [row for row in report["policies"] if row["dr"]["value"] > 1.3 * report["log"]["mean"]]
    return job, [row["policy"] for row in ahead if row["policy"] in report["frontier"]]


def take_online(admin: Admin, client: Client, job: str, policies: list[str]) -> None:
    path = f"experiments/{TUNED}"
    admin.set_aside(TUNED)
    admin.post(f"{job}/draft", key=TUNED, policies=policies)
    admin.post(f"{path}/start")
    admin.post(f"experiments/{LOGGED}/stop")

    def results() -> dict:
        return admin.get(f"{path}/results")

    readers = Crowd(partial(read, client, TUNED))
    readers.send_until(lambda: results()["headline"]["verdict"] == "better", "the verdict")
    final = results()
    for bucket in final["buckets"]:
        print(
            f"  {bucket['key']:38}CTR {bucket['ctr']:.1%}  ILAD {bucket['diversity']['ilad']:.2f}"
        )
    print(f"  {final['headline']['sentence']}")


def main() -> None:
    url = options(__doc__).parse_args().url
    with Admin(url) as admin, Client(url, admin.server_key, timeout=5) as client:
        collect_log(admin, client)
        take_online(admin, client, *tune(admin))


if __name__ == "__main__":
    main()
