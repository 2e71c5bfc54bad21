"""The luck of learning, from the logs to a verdict."""

import numpy as np
import pytest
from pytest import approx

from experiments.core import sql
from experiments.logs.definition import Definition
from experiments.models import Experiment, Luck, PolicyModel
from experiments.results import luck
from experiments.results.computing import compute
from experiments.results.figures import MetricSums
from experiments.services.breakdown import BreakdownSpec, breakdown_start
from experiments.worker.jobs import job_run
from tests.support.logs import Run, metric, names

pytestmark = pytest.mark.django_db

ARMS = [f"arm{number}" for number in range(8)]
RATES = dict(zip(ARMS, (0.3, 0.18, 0.14, 0.1, 0.08, 0.05, 0.04, 0.02), strict=True))
GREEDY = {"name": "epsilon_greedy"}


def two_buckets(first=GREEDY, second=GREEDY, **settings):
    buckets = [{"key": "one", "policy": first}, {"key": "two", "policy": second}]
    return Run(arms=ARMS, buckets=buckets, cuped=False, min_effect=0.1, **settings)


def serve(run, bucket, units, prefix="", events=("click",), filler=()):
    """For each arm so many new units, who send the events at the arm's rate."""
    for arm, count in units.items():
        everyone = names(f"{prefix}{bucket}-{arm}", count)
        if run.experiment.sticky:
            run.expose(everyone, arm, bucket)
        else:
            run.expose(everyone, bucket=bucket)
            sql.execute(
                """INSERT INTO decision (id, phase_id, at, unit, bucket, arms)
                SELECT gen_random_uuid(), %(phase)s, %(at)s, unit, %(bucket)s, %(arms)s::text[]
                FROM unnest(%(units)s::text[]) AS unit""",
                {"phase": run.experiment.phase_id, "at": run.time(0), "bucket": bucket}
                | {"units": everyone, "arms": [arm, *filler]},
            )
        for event in events:
            run.event(event, everyone[: round(count * RATES[arm])], value=20.0, named=True)


def settle_on(run, bucket, arm, prefix="", **more):
    """A first batch in which only this arm earns, then the traffic that a greedy policy gives."""
    serve(
        run, bucket, dict.fromkeys(set(ARMS) - {arm}, 6), f"{prefix}first", **more | {"events": ()}
    )
    serve(run, bucket, {arm: 6}, f"{prefix}first", **more)
    run.results()
    serve(run, bucket, dict.fromkeys(ARMS, 12) | {arm: 800}, prefix, **more)


def settled_apart(run, **more):
    """One bucket has settled on the second best arm, and the other on the best."""
    settle_on(run, "one", "arm1", **more)
    settle_on(run, "two", "arm0", **more)
    run.results()
    # The log came at once, so say that the policies learnt as it came.
    PolicyModel.objects.update(version=100)
    Luck.objects.all().delete()
    compute(run.experiment.phase_id)
    return run


def stored(key="ctr", bucket="one"):
    return Luck.objects.get(metric=key, bucket=bucket).variance


def measured(run):
    found = []
    for one in run.experiment.metrics.all():
        series = run.experiment.phase.series.get(metric=one.key)
        definition = Definition.of(one, run.experiment)
        found.append(MetricSums.read(one, series, definition, run.time(None)))
    return found


@pytest.mark.parametrize("mode", ["sticky", "per_request"])
def test_buckets_of_one_policy_that_settle_on_different_arms_get_no_verdict(mode):
    run = settled_apart(two_buckets(mode=mode))
    found = run.comparison(between="buckets")
    assert found.lift > 0.5
    assert found.verdict == "collecting"


def test_fixed_buckets_with_the_same_log_get_their_verdict():
    fixed = {"name": "fixed"}
    run = settled_apart(two_buckets(fixed, fixed, mode="per_request"))
    assert run.comparison(between="buckets").verdict == "better"
    assert not Luck.objects.exists()


def test_a_bandit_that_is_clearly_ahead_of_an_even_split_wins():
    run = two_buckets({"name": "fixed"})
    serve(run, "one", dict.fromkeys(ARMS, 116))
    settle_on(run, "two", "arm0")
    assert run.comparison(between="buckets").verdict == "better"
    assert stored(bucket="two") > 0


def verdict_of_the_only_segment(run, monkeypatch):
    monkeypatch.setattr("experiments.core.sql.aside", lambda work: work())
    job = breakdown_start(run.experiment, BreakdownSpec(by=["country"]), None)
    job_run(job.pk)
    job.refresh_from_db()
    (segment,) = job.result["segments"]
    return segment["comparisons"][0]["verdict"]


def test_a_breakdown_gives_no_verdict_on_luck_alone(monkeypatch):
    run = settled_apart(two_buckets())
    assert verdict_of_the_only_segment(run, monkeypatch) == "collecting"
    Luck.objects.update(variance=0)
    assert verdict_of_the_only_segment(run, monkeypatch) == "better"


def test_a_breakdown_limits_the_luck_against_an_even_split_as_the_results_do(monkeypatch):
    run = two_buckets({"name": "fixed"})
    serve(run, "one", dict.fromkeys(ARMS, 116))
    settle_on(run, "two", "arm0")
    run.results()
    Luck.objects.update(variance=1)
    assert verdict_of_the_only_segment(run, monkeypatch) == "better"


def test_a_bandit_that_is_behind_an_even_split_keeps_all_its_luck():
    run = two_buckets({"name": "fixed"})
    serve(run, "one", dict.fromkeys(ARMS, 116))
    settle_on(run, "two", "arm6")
    run.results()
    figures = measured(run)
    luck.add_luck(run.experiment.phase, figures)
    assert figures[0].luck == {"two": stored(bucket="two")}
    assert stored(bucket="two") > 0


@pytest.mark.parametrize("mode", ["sticky", "per_request"])
def test_each_metric_has_its_share_in_its_own_units(mode):
    metrics = [
        metric("ctr", "click"),
        metric("sum", "click", "revenue", role="guardrail"),
        metric("conversion", "never", "unmoved"),
        metric("quantile", "click", quantile=0.5),
    ]
    settled_apart(two_buckets(mode=mode, metrics=metrics))
    assert stored("revenue") == approx(20**2 * stored(), rel=0.01)
    assert stored("unmoved") == 0
    assert np.isfinite(stored("quantile"))


def test_a_reward_that_names_no_slot_still_has_luck():
    run = two_buckets(mode="per_request", metrics=[metric("count", "click")])
    settled_apart(run, filler=["filler"])
    assert not sql.value("SELECT sum(y) FROM item_tally")
    assert stored("count") > 0


def test_the_estimate_is_kept_until_the_traffic_has_grown_or_the_policy_changes():
    run = settled_apart(two_buckets())
    first = stored()
    serve(run, "one", {"arm1": 10}, prefix="few")
    run.results()
    assert stored() == first
    settle_on(run, "one", "arm1", prefix="many")
    run.results()
    assert (second := stored()) != first
    run.edit(buckets=[{"key": "one", "policy": {"name": "thompson"}}, {"key": "two"}])
    run.results()
    assert stored() != second


def test_rewards_that_arrive_after_their_impressions_renew_the_estimate():
    run = two_buckets()
    for bucket, arm in (("one", "arm1"), ("two", "arm0")):
        settle_on(run, bucket, arm, events=())
    run.results()
    assert stored() == 0
    run.event("click", names("one-arm1", 140) + names("two-arm0", 240), named=True)
    run.results()
    assert stored() > 0


@pytest.mark.parametrize("mode", ["sticky", "per_request"])
def test_a_missing_estimate_is_made_again_alike_without_the_logs(mode):
    run = settled_apart(two_buckets(mode=mode))
    before = stored()
    sql.execute("DELETE FROM event; DELETE FROM decision")
    Luck.objects.all().delete()
    compute(run.experiment.phase_id)
    assert stored() == before > 0


def test_an_import_has_no_luck():
    run = settled_apart(two_buckets())
    figures, phase = measured(run), run.experiment.phase
    phase.experiment.kind = Experiment.Kind.IMPORTED
    luck.add_luck(phase, figures)
    assert figures[0].luck == {}
