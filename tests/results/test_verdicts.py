import random

import msgspec
import pytest
from pytest import approx

from experiments.core.audit import COMMAND_LINE
from experiments.rollup.series import rebuild
from experiments.services.breakdown import BreakdownSpec, breakdown_start
from experiments.services.exclusions import exclusion_add
from experiments.services.specs import ExclusionSpec
from experiments.worker.jobs import job_run
from tests.support.logs import HOUR, Run, metric, names

pytestmark = pytest.mark.django_db


def test_the_worked_example_from_logs_to_verdict():
    run = Run(cuped=False, min_effect=0.1)
    epochs = [(0.5, 600, 20000, 690, 20000), (0.8, 400, 8000, 1790, 32000), (0.95, 0, 0, 1, 3)]
    for number, (share, *counts) in enumerate(epochs):
        run.edit(
            buckets=[
                {"key": "all", "policy": {"name": "fixed", "weights": {"a": 1 - share, "b": share}}}
            ]
        )
        run.split({"a": counts[0]}, counts[1], prefix=str(number))
        run.split({"b": counts[2]}, counts[3], prefix=str(number))
    found = run.comparison()
    assert (found.baseline_mean, found.variant_mean) == approx((0.0378049, 0.0428685), rel=1e-5)
    assert (found.lift, *found.lift_interval) == approx((0.1339, 0.0174, 0.2695), abs=1e-4)
    assert (
        run.results().headline.sentence
        == "b beats a on ctr: +13.4% (95% interval +1.7% to +26.9%)."
    )


@pytest.mark.parametrize(("units", "clicks"), [(1, 1), (100, 0), (100, 100)])
def test_too_little_to_go_on_is_collecting_with_means_and_no_nan(units, clicks):
    run = Run()
    run.split({"a": clicks, "b": clicks}, units)
    found = run.comparison()
    assert (found.verdict, found.baseline_mean, found.p_value) == (
        "collecting",
        clicks / units,
        None,
    )
    assert b"NaN" not in msgspec.json.encode(run.results())


def test_an_arm_with_no_units_raises_the_alarm():
    run = Run()
    run.split({"a": 10}, 100)
    assert run.results().srm.alarm
    assert run.results().headline.verdict == "withheld"
    assert run.check("sample_ratio").message.startswith("b has 0 units")
    assert run.experiment.alerts.filter(kind="health").count() == 1


def test_a_crossing_outlasts_a_rebuild_but_not_an_alarm():
    run = Run()
    run.split({"a": 100, "b": 200})
    decided = run.comparison().decided
    rebuild(run.experiment)
    assert (run.comparison().verdict, run.comparison().decided) == ("better", decided)
    run.expose(names("extra", 1000), "a")
    assert (run.comparison().verdict, run.comparison().decided) == ("withheld", None)


def test_no_difference_says_what_is_possible_and_may_still_change():
    run = Run(min_effect=0.5)
    run.split({"a": 300, "b": 300})
    assert run.comparison().verdict == "no_difference"
    assert run.results().headline.sentence.endswith("any change is smaller than ±31.8%.")
    run.split({"a": 100, "b": 600}, prefix="later")
    assert run.comparison().verdict == "better"


def test_a_fixed_horizon_shows_nothing_before_its_end_and_keeps_its_one_look():
    run = Run(method="fixed_horizon", planned_units=4000)
    run.split({"a": 100, "b": 300})
    assert (run.comparison().verdict, run.comparison().interval) == ("collecting", None)
    assert run.arm("b").probability_best is None
    run.split({"a": 300, "b": 100}, prefix="second")
    assert run.comparison().verdict == "no_difference"
    run.split({"a": 0, "b": 900}, prefix="third")
    assert run.comparison().verdict == "no_difference"


def test_lower_is_better_turns_the_verdict_and_the_policy_round():
    policy = [{"key": "all", "policy": {"name": "thompson"}}]
    run = Run(metrics=[metric("conversion", "crash", lower_is_better=True)], buckets=policy)
    run.split({"a": 200, "b": 100}, event="crash")
    assert run.comparison().verdict == "better"
    assert min(run.arm("b").weight, run.arm("b").probability_best) > 0.95


def test_the_confidence_is_used_and_stated():
    runs = Run("usual"), Run("ninety", confidence=0.9)
    for run in runs:
        run.split({"a": 100, "b": 200}, prefix=run.experiment.key)
    wide, narrow = (run.comparison().interval for run in runs)
    assert wide[0] < narrow[0] < narrow[1] < wide[1]
    assert "90% interval" in runs[1].results().headline.sentence


def test_secondary_metrics_share_their_error():
    run = Run(metrics=[metric("conversion", "click", key) for key in ("first", "second", "third")])
    run.split({"a": 100, "b": 170})
    first, *rest = (one.p_value for one in run.results().comparisons)
    assert rest == approx([2 * first] * 2)


def test_a_percentile_cap_does_not_zero_rare_revenue():
    run = Run(metrics=[metric("sum", "order", cap_percentile=99)])
    run.split({"a": 0, "b": 0}, 500)
    run.event("order", names("a", 5), value=100)
    assert run.comparison().baseline_mean == 1


@pytest.mark.parametrize("known_before", [False, True])
def test_a_percentile_cap_is_fixed_once_from_a_thousand_values(known_before):
    run = Run(metrics=[metric("sum", "order", cap_percentile=99)])
    if known_before:
        run.event("order", names("past", 1000), at=-60, value=10)
    run.split({"a": 0, "b": 0}, 600)
    run.event("order", names("a", 600) + names("b", 600), values=[10] * 1199 + [1e6])
    assert run.comparison().variant_mean == 10
    run.event("order", names("b", 600), value=50)
    rebuild(run.experiment)
    assert run.comparison().variant_mean == 10


def test_both_sides_of_a_ratio_are_capped_together():
    run = Run(metrics=[metric("ratio", numerator="order", denominator="order", cap=50)])
    run.split({"a": 0, "b": 0}, 10)
    run.event("order", ["a-0"] * 30 + ["a-1", "b-0"], value=20)
    assert run.comparison().baseline_mean == approx(20)


def test_the_variance_is_right_near_a_billion():
    widths = []
    for offset in (50_000, 1e9):
        run = Run(f"near-{offset:.0f}", metrics=[metric("sum", "e")], planned_units=400)
        for arm in "ab":
            units = names(f"{offset}{arm}", 200)
            run.expose(units, arm)
            run.event("e", units, values=[offset + (-1) ** i for i in range(200)])
        widths.append(run.comparison().interval[1])
    assert widths == approx([2.498 * (2 / 200) ** 0.5] * 2, rel=1e-3)


def test_cuped_uses_each_units_own_past_with_no_set_up():
    chance, run = random.Random(1), Run(metrics=[metric("sum", "watch")])
    for arm in "ab":
        units, habits = names(arm, 500), [chance.gauss(100, 20) for _ in range(500)]
        run.event("watch", units, at=-HOUR, values=habits)
        run.expose(units, arm)
        run.event("watch", units, values=[habit + chance.gauss(0, 10) for habit in habits])
    assert run.comparison().variance_removed == approx(0.8, abs=0.05)
    assert run.check("imbalance").level == "ok"
    run.event("watch", names("b", 500), at=-HOUR, value=30)
    assert run.check("imbalance").level == "alarm"


def test_a_metric_that_goes_silent_is_reported():
    run = Run()
    run.split({"a": 100, "b": 100})
    assert run.check("silent").level == "ok"
    run.split({"a": 0, "b": 0}, at=5 * HOUR, prefix="later")
    assert run.check("silent").message == "ctr has had no event in the last 2,000 units."


def test_best_arm_retires_losers_and_names_the_last_one_left():
    run = Run(arms="abc", buckets=[{"key": "all", "policy": {"name": "best_arm"}}])
    run.split({"a": 50, "b": 300, "c": 290})
    assert [arm.retired for arm in run.results().buckets[0].arms] == [True, False, False]
    assert run.arm("a").weight < 0.01
    assert run.results().headline.winner is None
    run.event("click", names("c", 500), at=9)
    assert run.results().headline.winner == "c"


def test_excluding_one_arms_units_shows_as_a_sample_ratio_alarm():
    run = Run()
    run.split({"a": 0}, 500)
    run.expose(names("b", 500), "b", attributes={"slow": True})
    spec = ExclusionSpec(rule={"attribute": "slow", "op": "exists"})
    exclusion_add(project=run.project, spec=spec, actor=COMMAND_LINE)
    assert run.results().srm.alarm


@pytest.mark.parametrize("key", ["ctr", "quantile"])
def test_a_breakdown_by_an_attribute_and_by_day(key, monkeypatch):
    monkeypatch.setattr("experiments.core.sql.aside", lambda work: work())
    run = Run(metrics=[metric("ctr", "click"), metric("quantile", "click")])
    for country, clicks, at in (("GB", 80, 0), (None, 20, 24 * HOUR)):
        for arm in "ab":
            units = names(f"{country}{arm}", 100)
            run.expose(units, arm, at=at, attributes={"country": country})
            run.event("click", units[: clicks if arm == "b" else 20], at=at + 1, value=clicks)
    run.results()
    job = breakdown_start(run.experiment, BreakdownSpec(by=["day", "country"], metric=key), None)
    job_run(job.pk)
    job.refresh_from_db()
    first, second = job.result["segments"]
    assert (first["values"], second["values"][1]) == ([str(run.zero.date()), "GB"], None)
    means = [segment["comparisons"][0]["variant_mean"] for segment in (first, second)]
    assert means == approx([0.8, 0.2] if key == "ctr" else [80, 20], rel=0.02)
