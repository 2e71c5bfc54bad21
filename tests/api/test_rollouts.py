from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support.logs import HOUR, Run, metric, names

T = "experiments/test"
GUARDED = [
    metric("ctr", "click"),
    metric("conversion", "crash", "crashes", role="guardrail", lower_is_better=True),
]
STAGES = [{"share": 0.5, "hold_seconds": 2 * HOUR}]


def stage_traffic(run, moved=500, crashes=0):
    run.expose(names("kept", 500), "a", "baseline", at=None)
    run.expose(names("moved", moved), "b", "rollout", at=None)
    run.event("crash", names("kept", 25) + names("moved", crashes), at=None)


def test_a_rollout_freezes_the_results_and_undo_takes_them_up_again(api, later):
    run = Run()
    run.split({"a": 10, "b": 20}, 100)
    run.expose(["open", "slow"], "b", at=None)
    run.event("click", "open", at=None)
    assert api("POST", f"{T}/rollout", {"arm": "b"})["rollout"]["state"] == "complete"
    run.event("click", "slow", at=None)
    later(run, 2 * HOUR)
    assert (run.comparison().variant_units, run.arm("b").clicks, run.results().pending_units) == (
        100,
        21,
        0,
    )
    assert api("POST", f"{T}/rollout/undo")["state"] == "running"
    assert (run.comparison().variant_units, run.arm("b").clicks) == (102, 21)


def test_stages_advance_by_the_clock_and_end_at_the_holdback(api, later):
    run = Run(metrics=GUARDED, auto_archive=True)
    api("POST", f"{T}/rollout", {"arm": "b", "stages": STAGES, "holdback": 0.1})
    stage_traffic(run, crashes=25)
    later(run, 1.5 * HOUR)
    assert run.experiment.phase.share == 0.5
    assert api("GET", f"{T}/rollout/results")["comparisons"][1]["variant_units"] == 500
    later(run, HOUR)
    assert (run.experiment.phase.share, run.experiment.phase.rollout.state) == (0.9, "complete")
    assert run.experiment.archived_at


@pytest.mark.parametrize(
    ("traffic", "reason"), [({"crashes": 150}, "guardrail crashes"), ({"moved": 100}, "split")]
)
def test_a_breach_or_an_alarm_returns_everyone_to_the_baseline(api, later, traffic, reason):
    run = Run(metrics=GUARDED)
    api("POST", f"{T}/rollout", {"arm": "b", "stages": STAGES})
    stage_traffic(run, **traffic)
    later(run, 3 * HOUR)
    assert run.experiment.phase.share == 0
    assert reason in api("GET", T)["rollout"]["reason"]
    assert reason in run.experiment.alerts.get(kind="rollout").message
    assert api("GET", f"{T}/lookup?unit=moved-1")["arm"] == "a"


def test_a_stage_too_short_for_its_guardrail_is_refused(api):
    Run(metrics=GUARDED)
    body = {"arm": "b", "stages": [{"share": 0.1, "hold_seconds": 60}]}
    assert api.refused("POST", f"{T}/rollout", body)[0] == "stages[0].hold_seconds"
    assert api.refused("POST", f"{T}/rollout", {"bucket": "nope"})[0] == "bucket"


def test_an_automatic_rollout_waits_for_the_verdict_and_the_duration_and_happens_once(api, later):
    run = Run(auto_rollout={})
    run.split({"a": 100, "b": 200})
    later(run, 6 * 24 * HOUR)
    assert run.experiment.state == "running"
    later(run, 25 * HOUR)
    assert api("GET", T)["rollout"].items() >= {"arm": "b", "automatic": True}.items()
    api("POST", f"{T}/rollout/undo")
    later(run, HOUR)
    assert run.experiment.state == "running"


def test_a_winner_that_breaches_a_guardrail_is_not_rolled_out(api, later):
    run = Run(auto_rollout={}, min_duration=0, metrics=GUARDED)
    run.split({"a": 100, "b": 200})
    run.event("crash", names("a", 50) + names("b", 200))
    later(run, 1)
    assert run.experiment.state == "running"
    assert run.results().headline.next_step.startswith("Hold back")


def test_the_best_variant_that_keeps_the_guardrails_wins(api, later):
    run = Run(arms="abc", auto_rollout={}, min_duration=0, metrics=GUARDED)
    run.split({"a": 100, "b": 300, "c": 200})
    run.event("crash", names("a", 50) + names("b", 200) + names("c", 10))
    assert run.results().headline.sentence.startswith("c beats a on ctr: +100%")
    later(run, 1)
    assert api("GET", T)["rollout"]["arm"] == "c"


def test_an_expired_arm_leaves_the_epoch(api, later):
    soon = (timezone.now() + timedelta(minutes=1)).isoformat()
    run = Run(arms=["a", {"key": "b", "expires_at": soon}])
    later(run, 120)
    assert run.experiment.phase.epoch.buckets[0]["weights"] == {"a": 1}


def test_a_lookup_says_what_a_unit_got_and_why(api):
    run = Run(targeting={"attribute": "country", "op": "eq", "value": "GB"}, overrides={"qa": "b"})
    run.expose("u", "b", attributes={"country": "GB"})
    run.event("click", "u")
    found = api("GET", f"{T}/lookup?unit=u")
    assert (found["reason"], found["arm"], found["events"][0]["name"]) == ("enrolled", "b", "click")
    assert 'country is "GB"' in api("GET", f"{T}/lookup?unit=new")["explanation"]
    assert (
        api("GET", f'{T}/lookup?unit=new&attributes={{"country":"GB"}}')["reason"] == "not_enrolled"
    )
    assert api("GET", f"{T}/lookup?unit=qa")["reason"] == "override"
