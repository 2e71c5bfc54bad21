import json
from functools import reduce

import pytest

from manyarms_sdk import limits

VISITOR = {"experiment": "any", "unit": "ana"}
DEEP = reduce(lambda inner, _: {"a": inner}, range(limits.MAX_NESTING), {})


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("assign", {"experiment": "any"}, "unit"),
        ("assign", VISITOR | {"unit": ""}, "unit"),
        ("assign", VISITOR | {"unit": 1.5}, "unit"),
        ("assign", VISITOR | {"unit": "u" * 257}, "unit"),
        ("assign", VISITOR | {"unit": "a\0"}, "unit"),
        ("assign", VISITOR | {"unit": "\ud800"}, "body"),
        ("assign", VISITOR | {"atributes": {}}, "atributes"),
        ("assign", VISITOR | {"attributes": {"a": float("nan")}}, "body"),
        ("assign", VISITOR | {"attributes": {"a": "\0"}}, "attributes.a"),
        ("assign", VISITOR | {"attributes": DEEP}, "attributes"),
        ("assign", VISITOR | {"attributes": dict.fromkeys(range(501))}, "attributes"),
        ("assign", [], "body"),
        ("decide", VISITOR | {"count": 0}, "count"),
        ("decide", VISITOR | {"candidates": [{"score": 1}]}, "candidates[0].key"),
        ("events", {"events": [{"name": "a", "unit": "b"}] * 10_001}, "events"),
        ("alias", {"unit": "ana"}, "previous"),
    ],
)
def test_a_bad_request_is_a_problem_that_names_the_field(site, route, body, field):
    reply = site.api.post(f"/api/v1/{route}", content=json.dumps(body))
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (400, field)
    assert reply.headers["Content-Type"] == "application/problem+json"


@pytest.mark.parametrize("body", [b"", b"\xff", b'{"unit":"a","attributes":{"a":' + b"[" * 100_000])
def test_what_is_not_json_is_refused(site, body):
    assert site.api.post("/api/v1/assignments", content=body).status_code == 400


def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(calls):
    browser, most = calls.browser(), limits.MAX_BROWSER_BODY_BYTES
    body = b'{"events": []}'.ljust(most)
    for extra, status in ((b"", 200), (b" ", 413)):
        assert browser.post("/api/v1/events", content=body + extra).status_code == status
        assert browser.post("/api/v1/events", content=iter([body, extra])).status_code == status


def test_the_longest_ids_and_the_largest_batch_are_stored(calls):
    varied = "".join(chr(0x10000 + 3571 * n) for n in range(limits.MAX_ID_LENGTH))
    events = [{"name": "bulk", "unit": n % 10} for n in range(limits.MAX_BATCH_LENGTH - 1)]
    events.append({"name": varied, "unit": varied[::-1], "id": varied})
    assert calls.post("events", events=events)["accepted"] == limits.MAX_BATCH_LENGTH


def test_an_unknown_experiment_or_method_is_named(site):
    reply = site.api.post("/api/v1/assign", json=VISITOR)
    assert (reply.status_code, reply.json()["errors"][0]["field"]) == (404, "experiment")
    reply = site.api.get("/api/v1/assign")
    assert (reply.status_code, reply.headers["Allow"]) == (405, "POST")
