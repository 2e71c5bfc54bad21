"""A verdict, and all that is built on it, follows the current data."""

import csv
import io

import pytest
from django.utils import timezone
from pytest import approx

from experiments.archive.erasure import unit_erase
from experiments.core.audit import COMMAND_LINE
from experiments.results import computing
from experiments.results.reading import results_of
from experiments.rollup.dispatch import dispatch
from experiments.services import automation
from experiments.transfer import exports
from tests.support.logs import HOUR, Run, metric, names

pytestmark = pytest.mark.django_db
T = "experiments/test"
DAY = 24 * HOUR
STAFF = {"rule": {"attribute": "staff", "op": "exists"}}


def told(run):
    return list(run.experiment.alerts.order_by("pk").values_list("message", flat=True))


def test_an_early_lead_that_reverses_is_not_rolled_out(later):
    run = Run(auto_rollout={"stages": [], "holdback": 0}, min_duration=DAY, min_effect=0.1)
    run.split({"a": 100, "b": 182})
    later(run, 1)
    assert run.results().headline.winner == "b"
    run.split({"a": 500, "b": 214}, 3000, prefix="later")
    later(run, 2 * DAY)
    headline = run.results().headline
    assert (headline.verdict, headline.lift) == ("worse", approx(-0.34))
    assert run.experiment.phase.rollout.arm == "a"
    assert told(run)[1].startswith("The earlier verdict is withdrawn. b does worse than a")


def test_a_crossing_stands_while_one_look_agrees_and_every_figure_is_current():
    run = Run()
    run.split({"a": 100, "b": 200})
    decided = run.comparison().decided
    run.event("click", names("a", 160), at=5)
    found = run.comparison()
    assert (found.verdict, found.decided, found.lift) == ("better", decided, approx(0.25))
    assert (found.interval[0], found.lift_interval[0], found.p_value) == (0, 0, 0.05)
    assert "+25.0% (95% interval +0.0% to" in run.results().headline.sentence
    assert len(told(run)) == 1


def test_a_verdict_from_a_half_done_upload_is_withdrawn_and_needs_a_new_crossing():
    run = Run()
    run.split({"a": 0, "b": 200})
    assert run.results().headline.next_step == "Roll out b."
    run.event("click", names("a", 200))
    assert (run.comparison().verdict, run.results().headline.winner) == ("collecting", None)
    assert run.comparison().decided.withdrawn_at
    run.event("click", names("b", 245))  # Enough for one look, but not for the boundary.
    assert run.comparison().verdict == "collecting"
    run.event("click", names("b", 400))
    assert (run.comparison().verdict, run.comparison().decided.withdrawn_at) == ("better", None)
    assert [text[:19] for text in told(run)] == [
        "b beats a on ctr: +",
        "The earlier verdict",
        "b beats a on ctr: +",
    ]


def with_staff(**settings):
    """b wins only by its staff. Without them it is ahead by enough for one look, and no more."""
    run = Run(**settings)
    run.split({"a": 160, "b": 200})
    for arm in "ab":
        run.expose(names(f"staff-{arm}", 150), arm, attributes={"staff": True})
    run.event("click", names("staff-b", 150))
    assert run.results().headline.winner == "b"
    return run


def test_an_exclusion_clears_the_verdict_and_nothing_ships_meanwhile(api, later):
    run = with_staff(auto_rollout={}, min_duration=0)
    api("POST", "exclusions", STAFF)
    automation.act()
    assert results_of(run.experiment).recounting
    later(run, 1)
    assert (run.comparison().verdict, run.comparison().decided) == ("collecting", None)
    assert (run.experiment.state, run.results().recounting) == ("running", False)
    assert told(run)[-1].startswith("The earlier verdict is withdrawn.")


def test_results_from_before_an_exclusion_is_taken_in_store_no_crossing(api):
    run = with_staff()
    api("POST", "exclusions", STAFF)
    computing.compute(run.experiment.phase_id)
    assert results_of(run.experiment).headline.advice == "wait"
    assert run.comparison().verdict == "collecting"


@pytest.mark.parametrize("how", ["erasure", "exclusion", "metric"])
def test_what_else_clears_a_crossing(api, how):
    second = metric("conversion", "click", "second")
    run = Run(metrics=[metric("ctr", "click"), second])
    run.split({"a": 100, "b": 200})
    run.results()
    run.event("click", names("a", 160), at=5)
    api("POST", "exclusions", {"unit": "a stranger"})
    assert run.comparison("second").verdict == "better"
    if how == "erasure":
        unit_erase(project=run.project, unit="a-999", actor=COMMAND_LINE)
    elif how == "exclusion":
        api("POST", "exclusions", {"unit": "a-999"})
    else:
        run.edit(metrics=[metric("ctr", "click"), second | {"window_seconds": 2 * HOUR}])
    assert run.comparison("second").verdict == "collecting"


def test_turning_a_metric_round_turns_its_standing_verdict():
    second = metric("conversion", "click", "second")
    run = Run(metrics=[metric("ctr", "click"), second])
    run.split({"a": 100, "b": 200})
    run.results()
    run.edit(metrics=[metric("ctr", "click"), second | {"lower_is_better": True}])
    assert run.comparison("second").verdict == "worse"


def test_an_exclusion_made_while_a_test_is_archived_applies_when_it_is_brought_back(api):
    run = with_staff()
    for action in ("stop", "archive"):
        api("POST", f"{T}/{action}")
    run.experiment.phases.update(measuring=False)
    api("POST", "exclusions", STAFF)
    api("POST", f"{T}/unarchive")
    assert run.comparison().variant_units == 1000


def test_a_fixed_horizon_that_is_withdrawn_gets_no_second_look():
    run = Run(method="fixed_horizon", planned_units=2000)
    run.split({"a": 100, "b": 200})
    assert run.comparison().verdict == "better"
    run.event("click", names("a", 200))
    assert run.comparison().verdict == "no_difference"
    run.event("click", names("b", 500))
    assert run.comparison().verdict == "no_difference"


def test_the_export_has_the_current_verdict():
    run = Run()
    run.split({"a": 0, "b": 200})
    run.results()
    run.event("click", names("a", 200))
    run.results()
    text = b"".join(exports.export(run.experiment, "results", "csv")).decode("utf-8-sig")
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["verdict"], float(row["lift"])) == ("collecting", 0)


def test_a_race_between_two_equal_winners_ends():
    run = Run(arms="abc", buckets=[{"key": "all", "policy": {"name": "best_arm"}}], min_effect=0.2)
    run.split({"a": 300, "b": 450, "c": 450}, 1500)
    headline = run.results().headline
    assert (headline.verdict, headline.advice) == ("better", "roll_out")
    assert [arm.key for arm in run.results().buckets[0].arms if not arm.retired] == [
        headline.winner
    ]


def test_an_arm_that_was_retired_on_a_half_done_upload_comes_back():
    run = Run(arms="abc", buckets=[{"key": "all", "policy": {"name": "best_arm"}}])
    run.split({"a": 200, "b": 200, "c": 0})
    assert run.arm("c").retired
    run.event("click", names("c", 200))
    assert not run.arm("c").retired


def test_results_are_never_dated_after_an_event_that_they_lack():
    run = Run()
    run.split({"a": 1, "b": 1}, 5)
    run.results()
    run.event("click", "a-4")
    logged = timezone.now()
    dispatch(timezone.now())
    computing.compute(run.experiment.phase_id)
    assert results_of(run.experiment).as_of <= logged


def test_an_exclusion_is_taken_in_though_a_percentile_cap_is_not_known_yet(api):
    run = with_staff(metrics=[metric("ctr", "click"), metric("count", "click", cap_percentile=99)])
    api("POST", "exclusions", STAFF)
    assert (run.comparison("count").variant_units, run.results().recounting) == (1000, False)


def test_an_exclusion_lets_a_fixed_horizon_find_what_staff_had_hidden(api):
    run = Run(method="fixed_horizon", planned_units=2000)
    run.split({"a": 100, "b": 200})
    for arm in "ab":
        run.expose(names(f"staff-{arm}", 100), arm, attributes={"staff": True})
    run.event("click", names("staff-a", 100))
    assert run.comparison().verdict == "no_difference"
    api("POST", "exclusions", STAFF)
    assert run.comparison().verdict == "better"


def test_an_edit_during_the_last_computation_holds_the_rollout(api, monkeypatch):
    run = with_staff(auto_rollout={}, min_duration=0)

    def overtaken(phase_id):
        computing.compute(phase_id)
        run.edit(metrics=[metric("ctr", "click"), metric("count", "order", role="guardrail")])

    monkeypatch.setattr(automation, "compute", overtaken)
    automation.act()
    assert api("GET", T)["state"] == "running"


def test_people_hear_of_a_new_winner_and_never_of_a_step_that_cannot_be_taken(api):
    run = Run(arms="abc")
    run.split({"a": 100, "b": 300, "c": 200})
    run.results()
    api("POST", f"{T}/arms", {"arms": [{"key": "b", "withdrawn": True}]})
    run.results()
    api("POST", f"{T}/stop")
    run.event("click", names("a", 600))
    run.results()
    assert [text.rsplit(". ", 1)[1] for text in told(run)] == [
        "Roll out b.",
        "Roll out c.",
        *["Clone it to try again."] * 2,
    ]


def test_a_race_keeps_its_control_while_a_guardrail_is_unproven():
    metrics = [metric("ctr", "click"), metric("conversion", "order", role="guardrail")]
    run = Run(arms="abc", buckets=[{"key": "all", "policy": {"name": "best_arm"}}], metrics=metrics)
    run.split({"a": 100, "b": 300, "c": 100})
    assert (run.arm("a").retired, run.results().headline.winner) == (False, "b")
    run.event("order", names("a", 950) + names("b", 950))
    assert run.arm("a").retired


def test_an_arm_that_joins_a_race_late_can_win_it(api):
    run = Run(buckets=[{"key": "all", "policy": {"name": "best_arm"}}])
    api("POST", f"{T}/arms", {"arms": [{"key": "c"}]})
    run.split({"a": 100, "b": 100, "c": 300})
    assert run.results().headline.winner == "c"
