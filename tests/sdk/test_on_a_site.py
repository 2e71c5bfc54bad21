"""Both clients against a real site, and the JavaScript one in a real browser."""

import pytest

from manyarms_sdk import Client
from tests.sdk.configs import AWKWARD_UNITS, US_ONLY
from tests.sdk.node import run_node
from tests.sdk.stub import Stub
from tests.support.waiting import wait_until

ARMS = [{"key": key, "payload": {"text": key.upper()}} for key in "abc"]
OPEN = """async ([url, key, options]) => {
    const { Client } = await import(`${url}/static/manyarms-sdk/manyarms.js`);
    window.client = new Client(url, key, { timeoutMs: 60000, flushMs: 600000, ...options });
}"""


@pytest.fixture(scope="module", autouse=True)
def experiments(site):
    for key, settings in {
        "sdk-remote": {},
        "sdk-local": {"local": True, "targeting": US_ONLY},
        "sdk-feed": {"mode": "per_request"},
    }.items():
        body = {"key": key, "arms": ARMS, **settings}
        site.api.post("/api/v1/experiments", json=body).raise_for_status()
        site.api.post(f"/api/v1/experiments/{key}/start").raise_for_status()


@pytest.fixture(scope="module")
def shop():
    """Another origin, standing for the site under test."""
    with Stub() as stub:
        yield stub.url


@pytest.fixture
def visit(site, shop, page):
    def visit(url=shop, **options):
        page.goto(url)
        page.evaluate(OPEN, [site.url, site.key("browser", "--origin", shop), options])

    return visit


def wait_for_counts(site, key, **wanted):
    def counted():
        buckets = site.api.get(f"/api/v1/experiments/{key}/results").json()["buckets"]
        return buckets and {name: buckets[0][name] for name in wanted} == wanted

    wait_until(counted)


def events_named(site, name):
    return site.sql("SELECT count(*) FROM event WHERE name = %s", [name])[0][0]


def test_in_process_answers_agree_with_the_server_and_reach_the_results(site):
    units, us = [*AWKWARD_UNITS, *range(1000, 1196)], {"country": "US"}
    with Client(site.url, site.key("server"), timeout=60) as client:
        assert client.ready(60)
        answers = {}
        for unit in units:
            answers[unit] = client.assign("sdk-local", unit, us)
            client.track("click", unit, experiment="sdk-local")
        assert "sdk-local" in client._local
        for unit in units[:30]:
            body = {"experiment": "sdk-local", "unit": unit, "attributes": us}
            assert site.api.post("/api/v1/assign", json=body).json()["arm"] == answers[unit].arm
        assert client.flush(60)
    assert client.stats.rejected == 0
    wait_for_counts(site, "sdk-local", units=200, clicks=200)


def test_an_arm_survives_sign_in_and_is_the_same_in_both_clients(site):
    with Client(site.url, site.key("server"), timeout=60) as client:
        assert not client.assign("sdk-remote", "visitor-1", enrol=False).enrolled
        before = client.assign("sdk-remote", "visitor-1")
        assert before.payload == {"text": before.arm.upper()}
        assert client.alias(7001, "visitor-1")
        assert client.assignments(7001, experiments=["sdk-remote", "nope"]) == {
            "sdk-remote": before
        }
        assert client.assign("nope", 7001, default="z").arm == "z"
    script = 'return (await client.assign("sdk-remote", 7001)).arm;'
    assert run_node(site.url, script, site.key("server")) == before.arm


def test_rewards_from_python_and_a_browser_count_for_their_decisions(site, visit, page):
    with Client(site.url, site.key("server"), timeout=60) as client:
        decision = client.decide("sdk-feed", "reader-1", count=2, context={"device": "ios"})
        client.reward(decision, "reader-1", decision.arms[1])
        assert client.flush(60)
    visit()
    assert page.evaluate(
        """async () => {
            const decision = await client.decide("sdk-feed", "reader-2", { count: 3 });
            client.reward(decision, "reader-2", decision.arms[0].arm);
            return client.flush();
        }"""
    )
    wait_for_counts(site, "sdk-feed", impressions=5, clicks=2)


def test_a_browser_assigns_but_cannot_alias(visit, page):
    visit()
    assert page.evaluate('client.assign("sdk-remote", "in-a-browser")')["enrolled"]
    assert page.evaluate('client.alias("someone", "in-a-browser")') is False


def test_a_page_on_an_unlisted_origin_gets_its_default(visit, page, stub):
    visit(stub.url)
    assert page.evaluate('client.assign("sdk-remote", "u", { default: "z" })')["arm"] == "z"


def test_events_survive_leaving_the_page(site, visit, page, stub):
    visit(storage=False)
    page.evaluate(
        """() => {
            client.track("sdk-left", "u");
            addEventListener("pagehide", () => client.track("sdk-left", "u"));
        }"""
    )
    page.goto(stub.url)
    wait_until(lambda: events_named(site, "sdk-left") == 2)


def test_what_a_closing_page_cannot_send_goes_with_the_next_and_counts_once(site, visit, page):
    visit()
    page.evaluate(
        """() => {
            const properties = { text: "x".repeat(1000) };
            for (let unit = 0; unit < 300; unit++) client.track("sdk-many", unit, { properties });
        }"""
    )
    visit()
    wait_until(lambda: page.evaluate("client.flush()"))
    assert events_named(site, "sdk-many") == 300
    assert page.evaluate("localStorage.length") == 0
