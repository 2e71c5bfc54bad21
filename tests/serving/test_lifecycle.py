"""Rollouts, end times and restarts, as the servers answer them."""

import time
from datetime import UTC, datetime, timedelta
from threading import Thread

from tests.serving.calls import arms_of, units

US = {"attribute": "country", "op": "eq", "value": "US"}


def test_a_rollout_reaches_who_matches_or_was_enrolled_and_nobody_else(calls):
    key = calls.start(targeting=US)
    calls.assign(key, f"{key}-traveller", attributes={"country": "US"})
    calls.post("alias", unit=f"{key}-member", previous=f"{key}-traveller")
    calls.post(f"experiments/{key}/rollout", arm="b")
    answers = [
        calls.assign(key, f"{key}-{unit}", attributes={"country": country})
        for unit, country in (("new", "US"), ("member", "DE"), ("stranger", "DE"))
    ]
    assert [(one["arm"], one["reason"]) for one in answers] == [
        ("b", "rollout"),
        ("b", "rollout"),
        ("a", "targeting"),
    ]


def test_a_per_request_rollout_keeps_to_the_targeting_too(calls):
    key = calls.start(mode="per_request", targeting=US)
    calls.post(f"experiments/{key}/rollout", arm="b")
    slates = [calls.decide(key, c, attributes={"country": c}) for c in ("US", "DE")]
    assert list(map(arms_of, slates)) == [["b"], ["a"]]


def test_at_its_end_a_test_enrols_nobody_and_its_units_keep_their_arms(calls):
    key = calls.start()
    before = calls.assign_all(key, units(20, key))
    calls.patch(key, ends_at=(datetime.now(UTC) + timedelta(seconds=0.3)).isoformat())
    time.sleep(0.4)
    assert calls.assign_all(key, units(20, key)) == before
    late = calls.assign_all(key, units(20, f"late-{key}"))
    assert {(one["enrolled"], one["reason"], one["arm"]) for one in late} == {
        (False, "not_running", "a")
    }


def test_a_restart_draws_afresh_with_no_gap_in_serving(calls):
    key = calls.start()
    before = calls.assign_all(key, units(60, key))
    restart = Thread(target=calls.post, args=[f"experiments/{key}/restart"])
    restart.start()
    during = calls.assign_all(key, units(400, f"during-{key}"))
    restart.join()
    assert all(one["enrolled"] for one in during)
    assert calls.assign_all(key, units(60, key)) != before


def test_a_rollout_counts_nobody_while_its_winner_is_withdrawn(calls):
    key = calls.start()
    calls.post(f"experiments/{key}/rollout", arm="b", stages=[{"share": 0.5}])
    calls.post(f"experiments/{key}/arms", arms=[{"key": "b", "withdrawn": True}])
    assert {one["arm"] for one in calls.assign_all(key, units(20, key))} == {"a"}
    assert calls.logged("exposure", key, "unit") == []
