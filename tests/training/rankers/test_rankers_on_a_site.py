"""Through `decide`, a real worker and a browser."""

import itertools
import secrets
from contextlib import closing

import pytest
from playwright.sync_api import expect

from experiments.logs import decision_ids
from tests.dashboard.test_browser import serious_findings
from tests.serving.calls import Calls, arms_of
from tests.support.waiting import wait_until

# Training runs at a low priority, so a busy machine can hold it up for minutes.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
TOPICS = ("news", "sport", "cats")
units = (f"ranked-{number}" for number in itertools.count())


def visit(calls, key, times, wanted, **request):
    """New units, who each click what is wanted. Returns the share of slots that held that."""
    events, slots = [], 0
    for unit in itertools.islice(units, times):
        decision = calls.decide(key, unit, **request)
        slots += len(decision["arms"])
        for arm in filter(wanted, arms_of(decision)):
            # At the decision's own time, however slow the machine is.
            at = decision_ids.time_of(decision["decision_id"]).isoformat()
            click = {"name": "click", "unit": unit, "arm": arm, "at": at}
            events.append(click | {"decision_id": decision["decision_id"]})
    if events:
        calls.post("events", events=events)
    return len(events) / max(slots, 1)


def test_an_interleaving_goes_from_the_template_to_a_verdict(site, page):
    key, calls = f"mix-{secrets.token_hex(4)}", Calls(site)
    page.goto(site.sign_in_link())
    page.goto(f"{site.url}/p/default/new")
    page.get_by_role("link", name="Interleave two rankers").click()
    page.locator("[name=key]").fill(key)
    page.locator("[name=buckets-0-variant]").fill("<b>new</b>")
    page.locator("[name=metrics-0-window_seconds]").fill("2 seconds")
    page.get_by_role("button", name="Create").click()
    page.get_by_role("button", name="Start").click()
    lists = {"current": ["dull-1", "dull-2", "good-1"], "<b>new</b>": ["good-1", "good-2"]}
    wait_until(
        lambda: (
            calls.client.post(
                "/api/v1/decide", json={"experiment": key, "unit": "u", "lists": {"x": ["dull-1"]}}
            ).status_code
            == 400
        )
    )
    slots = calls.decide(key, "first", lists=lists, count=2)["arms"]
    assert {slot["arm"]: slot["source"] for slot in slots} == {
        "dull-1": "current",
        "good-1": "<b>new</b>",
    }
    assert [slot["probability"] for slot in slots] == [0.5, 1]
    visit(calls, key, 120, lambda arm: arm.startswith("good"), lists=lists, count=2)
    for tab in ("", "/rankers"):
        page.goto(f"{site.url}/p/default/experiments/{key}{tab}")
        expect(page.locator("#interleaving-1")).to_contain_text(
            "Users prefer <b>new</b> to current"
        )
    assert serious_findings(page) == []


@pytest.fixture(scope="module")
def shop(site):
    """A project of its own, with items that have vectors."""
    calls = Calls(site)
    calls.project = f"rankers-{secrets.token_hex(4)}"
    site.sql(
        """INSERT INTO experiments_project (key, name, time_zone, salt, created_at)
        VALUES (%s, 'Rankers', 'UTC', 'salt', now())""",
        [calls.project],
    )
    calls.client = site.client("admin")
    secret = site.key("admin", "--project", calls.project)
    calls.client.headers["Authorization"] = f"Bearer {secret}"
    items = [
        {"key": f"{topic}-{n}", "categories": [topic], "vector": [t == topic for t in TOPICS]}
        for n in range(15)
        for topic in TOPICS
    ]
    calls.post("items", items=[one | {"vector": [*map(float, one["vector"])]} for one in items])
    calls.post("embeddings", key="own", source="vectors")
    wait_until(lambda: site.sql(_TRAINED, [calls.project]))
    with closing(calls.client):
        yield calls


_TRAINED = """SELECT true FROM items_embedding e JOIN experiments_project p ON p.id = e.project_id
    WHERE p.key = %s AND current_id IS NOT NULL"""


@pytest.mark.parametrize(
    "policy", [{"name": "model", "embedding": "own"}, {"name": "dueling", "step": 0.2}]
)
def test_a_ranker_learns_from_recalled_candidates(shop, policy):
    key = shop.start(
        arms=(),
        mode="per_request",
        buckets=[{"key": "all", "policy": policy, "recall": {"channels": {"new": 45}}}],
        metrics=[{"key": "ctr", "kind": "ctr", "window_seconds": 2}],
    )
    wait_until(lambda: len(shop.decide(key, "early", count=10)["arms"]) == 10)

    def share(times):
        return visit(shop, key, times, lambda arm: arm.startswith("news"), count=10)

    assert share(20) < 0.6
    share(200)
    wait_until(lambda: share(20) > 0.7, timeout=900, interval=3)
    found = shop.client.get(f"/api/v1/experiments/{key}/rankers").json()
    if policy["name"] == "model":
        (serving,) = (v for v in found["models"][0]["versions"] if v["state"] == "serving")
        assert serving["embedding"] == "own"
        assert shop.client.delete("/api/v1/embeddings/own").status_code == 409
    else:
        assert "category=news" in [move["input"] for move in found["dueling"][0]["moved"]]
