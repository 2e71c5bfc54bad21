import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import ErrorCode

from tests.serving.calls import fixed

ANA = EvaluationContext("ana", {"country": "US"})
FLAGS = "/ofrep/v1/evaluate/flags"


@pytest.fixture
def flags(site):
    headers = {"Authorization": site.api.headers["Authorization"]}
    provider = OFREPProvider(site.url, headers_factory=lambda: headers, timeout=60)
    provider.session.trust_env = False
    api.set_provider_and_wait(provider)
    yield api.get_client()
    api.clear_providers()


@pytest.mark.parametrize(
    ("kind", "payload", "default"),
    [
        ("string", "Buy now", ""),
        ("boolean", False, True),
        ("integer", 0, 1),
        ("float", 2.5, 0.0),
        ("object", {"size": 2}, {}),
    ],
)
def test_the_stock_provider_gets_the_payload_and_enrols(calls, flags, kind, payload, default):
    key = calls.start(arms=["a", {"key": "b", "payload": payload}], policy=fixed(b=1))
    details = getattr(flags, f"get_{kind}_details")(key, default, ANA)
    assert (details.value, details.variant, details.reason) == (payload, "b", "SPLIT")
    assert calls.logged("exposure", key, "unit, attributes") == [("ana", {"country": "US"})]


def test_every_reason_is_a_standard_one_with_a_variant(calls, flags):
    elsewhere = {"attribute": "country", "op": "eq", "value": "DE"}
    keys = calls.draft(), calls.start(targeting=elsewhere), calls.start(overrides={"ana": "b"})
    found = [flags.get_string_details(key, "default", ANA) for key in keys]
    assert [(d.value, d.variant, d.reason, d.flag_metadata["reason"]) for d in found] == [
        ("a", "a", "DISABLED", "not_running"),
        ("a", "a", "STATIC", "targeting"),
        ("b", "b", "TARGETING_MATCH", "override"),
    ]


def test_errors_reach_the_provider_with_their_code_and_cause(calls, flags):
    key, feed = calls.start(), calls.start(mode="per_request")
    for flag, context, code, cause in (
        ("nothing", ANA, ErrorCode.FLAG_NOT_FOUND, "nothing"),
        (key, EvaluationContext(), ErrorCode.TARGETING_KEY_MISSING, "targetingKey"),
        (key, EvaluationContext("ana", {"a": "\0"}), ErrorCode.INVALID_CONTEXT, "NUL"),
        (feed, ANA, ErrorCode.GENERAL, "decide"),
    ):
        details = flags.get_string_details(flag, "default", context)
        assert (details.value, details.error_code) == ("default", code)
        assert cause in details.error_message
    assert calls.client.post(f"{FLAGS}/{key}", content="{").json()["errorCode"] == "PARSE_ERROR"


def test_bulk_evaluation_enrols_nobody_and_has_an_etag(calls):
    key, body = calls.start(policy=fixed(b=1)), {"context": {"targetingKey": "bulk"}}

    def variant(reply):
        return next(flag["variant"] for flag in reply.json()["flags"] if flag["key"] == key)

    before = calls.client.post(FLAGS, json=body)
    known = {"If-None-Match": before.headers["ETag"]}
    assert variant(before) == "a"
    assert calls.client.post(FLAGS, json=body, headers=known).status_code == 304
    assert calls.logged("exposure", key, "unit") == []
    calls.assign(key, "bulk")
    assert variant(calls.client.post(FLAGS, json=body, headers=known)) == "b"


def test_a_browser_key_is_not_told_of_drafts(calls, site):
    draft, running = calls.draft(), calls.start()
    reply = site.client("browser").post(FLAGS, json={"context": {"targetingKey": "ana"}})
    assert {draft, running} & {flag["key"] for flag in reply.json()["flags"]} == {running}
