"""A new policy is one class and one entry in the table, and then works everywhere."""

import numpy as np
import pytest
from pytest import approx

from allocation import POLICIES, PolicyError, PolicyInfo, Setting, load_policy, make_policy
from allocation.lab import World, simulate
from allocation.luck import MetricTotals, Traffic, luck_of
from allocation.policies.learner import Learner
from allocation.policies.settings import LEARNING
from allocation.selection import rules
from experiments.core import jobs, sql
from experiments.models import Bucket, Job
from experiments.worker.jobs import job_run
from tests.support.logs import Run
from tests.support.pages import Fields, P, submit

# `ucb` has a setting of this name too, with no default, no upper limit and other words.
C = Setting("c", "Quantile", "Posterior deviations above the mean.", default=2.0, maximum=5)


class BayesUcb(Learner):
    info = PolicyInfo(
        label="Bayes-UCB",
        description="Serves the arm with the highest posterior quantile.",
        settings=(C, *LEARNING),
    )
    rule = rules.highest

    def _score(self, posteriors):
        return posteriors.location + self.settings["c"] * posteriors.spread, posteriors.spread


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(POLICIES, "bayes_ucb", BayesUcb)


def test_the_library_makes_checks_and_reloads_it():
    policy = make_policy("bayes_ucb", "ab", seed=1, floor=0)
    policy.learn(["a", "b"] * 100, [0, 1] * 100)
    assert load_policy(policy.dumps()).weights() == {"a": 0, "b": 1}
    with pytest.raises(PolicyError, match="between 0 and 5"):
        make_policy("bayes_ucb", "ab", c=6)


def test_the_api_stores_it_and_checks_its_settings(api):
    def buckets(c):
        return [{"key": "all", "policy": {"name": "bayes_ucb", "c": c}}]

    api.started(buckets=buckets(1))
    assert api("GET", "experiments/x")["buckets"][0]["policy"] == {"name": "bayes_ucb", "c": 1}
    field, _ = api.refused("PATCH", "experiments/x", {"buckets": buckets(6)})
    assert field == "buckets[0].policy.c"


def test_the_form_keeps_its_setting_apart_from_another_of_that_name(editor):
    def new(key, policy, **settings):
        typed = {f"buckets__0__{name}": value for name, value in settings.items()}
        return submit(editor, "/new?from=ab", key=key, buckets__0__name=policy, **typed)

    page = editor.get(f"{P}/new?from=ab").text
    assert all(words in page for words in ("Bayes-UCB", C.help, "Use the textbook bonus"))
    assert 'id="id_buckets-0-bayes_ucb_c_error"' in new("bad", "bayes_ucb", bayes_ucb_c=6).text

    new("ours", "bayes_ucb", bayes_ucb_c=3, c=9)
    new("theirs", "ucb", bayes_ucb_c=3, c=C.default)
    assert dict(Bucket.objects.values_list("experiment__key", "policy")) == {
        "ours": {"name": "bayes_ucb", "c": 3},
        "theirs": {"name": "ucb", "c": 2},
    }
    shown = Fields(editor.get(f"{P}/experiments/ours/edit").text).values
    assert (shown["buckets-0-bayes_ucb_c"], shown["buckets-0-c"]) == ("3.0", "")


def test_a_bucket_learns_with_it(db):
    run = Run(buckets=[{"key": "all", "policy": {"name": "bayes_ucb", "floor": 0.1}}])
    run.split({"a": 100, "b": 200})
    believed = {arm["key"]: arm["weight"] for arm in run.results().buckets[0].model["arms"]}
    assert believed == approx({"a": 0.05, "b": 0.95})


def test_a_comparison_allows_for_its_luck():
    shown = np.full(20, 1000.0)
    clicks = MetricTotals(shown, np.linspace(10, 60, 20), 0.035)
    traffic = Traffic(shown, batch=100, one_contest=True)
    assert luck_of({"name": "bayes_ucb"}, traffic, clicks, [clicks], horizon=20_000)[0] > 0


def test_the_lab_simulates_a_grid_of_its_settings():
    found = simulate(World([0.1, 0.3]), ["fixed", "bayes_ucb:c=1,2"], rounds=2000, runs=2)
    even, *learnt = (curve.regret[-1] for curve in found.policies)
    assert len(learnt) == 2
    assert max(learnt) < even / 3


def test_the_labs_page_replays_a_log_with_it(editor, monkeypatch):
    monkeypatch.setattr(sql, "aside", lambda work: work())
    monkeypatch.setattr(jobs, "send", lambda job_id: None)
    run = Run()
    run.split({"a": 100, "b": 300})
    sql.execute("UPDATE exposure SET probability = 0.5")
    run.results()
    editor.post(f"{P}/lab", {"experiment": "test", "policies": "bayes_ucb", "batch": 100})
    job_run(Job.objects.get().pk)
    (replayed,) = Job.objects.get().result["report"]["policies"]
    assert replayed["spec"] == {"name": "bayes_ucb"}
    assert replayed["matched"] > 100
