import json
import tracemalloc

import numpy as np
import pytest
from pytest import approx

from allocation import Arm, make_policy
from allocation.lab import Log, LogRows, World, grid, replay, simulate
from allocation.lab.playground import frames
from experiments.files import Table
from experiments.lab.files import read_log
from experiments.lab.options import FileReplay
from manyarms_sdk.errors import Refused

RATES = np.array([0.05, 0.10, 0.20, 0.05])
ESTIMATORS = ("replay", "ipw", "snipw", "dm", "dr")


def logged(size=20_000, chances=(0.4, 0.3, 0.2, 0.1), seed=1, timed=False):
    rng = np.random.default_rng(seed)
    arms = rng.choice(4, size, p=chances)
    clicks = rng.random(size) < RATES[arms]
    return Log.of(arms, clicks, np.array(chances)[arms], times=np.arange(size) if timed else None)


def open_bandit(shared_data, name):
    options = FileReplay(policies=["fixed"])
    return read_log(Table(shared_data / f"obd/{name}.csv.gz"), options, lambda share: None)


@pytest.mark.parametrize("campaign", ["all", "men", "women"])
def test_open_bandit_estimates_equal_the_reference(shared_data, campaign):
    expected = json.loads((shared_data / "expected.json").read_text())["obd"][campaign]
    (found,) = replay(open_bandit(shared_data, f"bts_{campaign}"), ["fixed"], model=False).policies
    reference = [expected["uniform_from_bts"][name] for name in ("ipw", "snipw", "ess")]
    assert [found.ipw.value, found.snipw.value, found.effective_n] == approx(reference, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("bts_women", "effective sample size of 2"), ("random_men", "Too few clicks")],
)
def test_a_log_that_cannot_answer_says_so_in_place_of_a_ranking(shared_data, name, reason):
    report = replay(open_bandit(shared_data, name), ["fixed", "thompson"])
    assert (report.ranking, report.frontier) == (None, [])
    assert reason in report.verdict


def test_every_interval_covers_the_truth_about_as_often_as_it_says():
    target = {"name": "fixed", "weights": {"2": 3, "3": 1}}
    outcomes = [
        replay(logged(1500, seed=seed), [target], seed=seed).policies[0] for seed in range(100)
    ]
    for name in ESTIMATORS:
        ends = np.array([getattr(outcome, name).interval for outcome in outcomes])
        assert np.mean((ends[:, 0] < 0.1625) & (ends[:, 1] > 0.1625)) == approx(0.95, abs=0.06)


def test_a_learning_policy_earns_in_replay_what_it_earns_in_life():
    report = replay(logged(40_000), ["fixed", "thompson"], batch=50)
    learnt = report.policies[1]
    life = simulate(World(RATES.tolist()), ["thompson"], rounds=learnt.matched, batch=50, runs=5)
    for name in ESTIMATORS:
        assert getattr(learnt, name).value == approx(life.policies[0].ctr, abs=0.015)
    assert (report.ranking, report.verdict) == (["thompson", "fixed"], "thompson is clearly ahead.")


def test_delayed_feedback_delays_learning():
    log = logged(timed=True)
    prompt, late = (replay(log, ["thompson"], delay_seconds=d).policies[0] for d in (0, 14_000))
    assert late.earlier.dr.value == approx(RATES.mean(), abs=0.01)
    assert min(prompt.earlier.dr.value, late.later.dr.value) > 0.14


def test_context_makes_linucb_win_and_doubly_robust_tighter_than_ipw():
    rng = np.random.default_rng(1)
    kinds, arms = rng.integers(4, size=(2, 8000))
    clicks = rng.random(8000) < np.where(kinds == arms, 0.9, 0.3)
    log = Log.of(arms, clicks, 0.25, [{"kind": f"k{kind}"} for kind in kinds])
    report = replay(log, ["thompson", "linucb"])
    personal = report.policies[1]
    assert report.ranking[0] == "linucb"
    assert personal.later.dr.value == approx(0.9, abs=0.04)
    assert np.ptp(personal.dr.interval) < np.ptp(personal.ipw.interval) / 1.5


def test_without_probabilities_there_is_only_a_replay_and_no_ranking():
    arms = np.arange(8000) % 4
    report = replay(Log.of(arms, np.random.default_rng(1).random(8000) < RATES[arms]), ["ucb"])
    assert report.policies[0].replay.value > 0.15
    assert (report.ranking, report.policies[0].ipw, report.policies[0].dr) == (None, None, None)
    assert "no probabilities" in report.verdict


def test_a_log_that_never_explored_cannot_vouch_for_other_choices():
    arms = np.arange(8000) % 4
    report = replay(Log.of(arms, arms == 1, 1.0), ["fixed"])
    assert report.ranking is None
    assert "weights average 0.25" in report.verdict


@pytest.mark.parametrize("offered", [False, True])
def test_slates_are_judged_slot_by_slot_and_a_cap_trades_clicks_for_diversity(offered):
    arms = [Arm(key, [kind]) for key, kind in zip("abcd", "xxyz", strict=True)]
    rates, factor, rng = (
        np.array([0.5, 0.4, 0.1, 0.05]),
        np.array([1, 0.5]),
        np.random.default_rng(1),
    )
    logger = make_policy("fixed", arms, seed=1, weights={"a": 3, "b": 2, "c": 2, "d": 1})
    choices = [choice for _ in range(4000) for choice in logger.slate(2).choices]
    log = Log(arms, conditional=True)
    arm, position = log.numbers(c.arm for c in choices), np.tile([1, 2], 4000)
    clicks = (rng.random(8000) < rates[arm] * factor[position - 1]) * 1.0
    chances, candidates = np.array([c.probability for c in choices]), [list("abcd")] * 8000
    log.add(
        LogRows(
            arm,
            clicks,
            chances,
            position,
            None,
            position == 1,
            None,
            candidates if offered else None,
        )
    )

    report = replay(log, ["fixed", "given", "given:max_per_category=1"])
    for outcome, truth in zip(report.policies, (rates.mean() * 0.75, 0.35, 0.275), strict=True):
        assert [outcome.ipw.value, outcome.dr.value] == approx([truth, truth], abs=0.025)
    assert (report.measure, report.frontier) == ("ilad", ["given", "given:max_per_category=1"])


def test_memory_does_not_grow_with_the_log():
    def peak(chunks):
        log, rng = Log("ab"), np.random.default_rng(1)
        tracemalloc.start()
        for _ in range(chunks):
            log.add(LogRows(rng.integers(2, size=20_000), rng.random(20_000), np.full(20_000, 0.5)))
        replay(log, ["thompson"], batch=5000)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(100) < 1.2 * peak(25)


def test_a_grid_is_every_combination_once():
    assert grid("ucb:c=0.1,1:floor=0", {"name": "ucb", "c": [1, None], "floor": 0}) == [
        {"name": "ucb", "c": 0.1, "floor": 0},
        {"name": "ucb", "c": 1, "floor": 0},
        {"name": "ucb", "floor": 0},
    ]


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ("nope", "Unknown policy"),
        ("ucb:c", "not a policy"),
        ("ucb:c=-1", "between"),
        ("ucb:window_seconds=60", "needs a log with times"),
        ("ucb:skip_read=true", "each unit's past"),
        ({"name": "fixed", "weights": {"z": 1}}, "no arm 'z'"),
        ({"name": "ucb", "c": list(range(99))}, "over 64"),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_the_reason(policy, reason):
    with pytest.raises(Refused, match=reason):
        replay(logged(100), [policy])


def test_an_even_split_loses_what_arithmetic_says_and_too_much_exploring_is_flagged():
    found = simulate(World([0.04, 0.08]), ["fixed", "thompson", "ucb:c=3"], rounds=10_000, runs=5)
    even, thompson, restless = found.policies
    assert even.regret == approx([0.02 * rounds for rounds in found.rounds], abs=4)
    assert thompson.low[-1] <= thompson.regret[-1] <= thompson.high[-1] < 40
    assert (even.warning, thompson.warning) == (None, None)
    assert "Exploration is too high" in restless.warning


def test_drift_rewards_forgetting_and_audiences_reward_context():
    def regrets(world, *policies):
        return [
            curve.regret[-1] for curve in simulate(world, policies, rounds=8000, runs=2).policies
        ]

    plain, forgetful = regrets(
        World([0.5, 0.1], final_rates=[0.1, 0.5]), "ucb", "ucb:window_seconds=800"
    )
    assert forgetful < plain / 2
    blind, personal = regrets(World(audiences={"x": [0.3, 0.1], "y": [0.1, 0.3]}), "ucb", "linucb")
    assert personal < blind / 4


def test_rates_drawn_from_a_posterior_differ_between_runs():
    (curve,) = simulate(World([0.1, 0.1], impressions=[50, 50]), ["fixed"], rounds=1000).policies
    assert curve.high[-1] > 3 * curve.low[-1] > 0


@pytest.mark.parametrize(
    "world", [World(), World([0.1]), World([4, 5]), World([0.1, 0.2], final_rates=[0.1])]
)
def test_an_impossible_world_is_refused(world):
    with pytest.raises(Refused):
        simulate(world, ["fixed"])


def test_in_the_playground_only_linucb_gives_each_reader_their_own_story():
    last = {label: own[-1] for label, own in frames("different", 1).items()}
    assert np.argmax(last["LinUCB"]["weights"], axis=1).tolist() == [0, 1, 3]
    assert min(last, key=lambda label: last[label]["regret"]) == "LinUCB"


def test_a_pattern_in_the_log_does_not_starve_a_fold_of_the_reward_model():
    kinds, arms = np.arange(2000) % 2, np.random.default_rng(1).integers(2, size=2000)
    log = Log.of(arms, kinds == arms, 0.5, [{"kind": f"k{kind}"} for kind in kinds])
    assert replay(log, ["linucb"]).policies[0].later.dm.value > 0.95


def test_a_personalised_log_of_slates_is_judged_by_its_first_slots():
    rng, users = np.random.default_rng(1), 20_000
    liked = rng.integers(4, size=users)
    weights = np.where(np.arange(4) == liked[:, None], 0.85, 0.05)
    order = np.argsort(rng.exponential(size=(users, 4)) / weights)[:, :2]
    chances = np.take_along_axis(weights, order, 1)
    chances[:, 1] /= 1 - chances[:, 0]
    clicks = rng.random((users, 2)) < np.where(order == liked[:, None], 0.3, 0.02)
    position, log = np.tile([1, 2], users), Log("abcd", conditional=True)
    contexts = [{"likes": str(kind)} for kind in liked.repeat(2)]
    columns = (order.ravel(), clicks.ravel() * 1.0, chances.ravel(), position)
    log.add(LogRows(*columns, None, position == 1, contexts))
    (even,) = replay(log, ["fixed"]).policies
    assert [even.ipw.value, even.dr.value] == approx([0.09, 0.09], abs=0.006)


@pytest.mark.parametrize("order", [1, -1])
def test_an_arm_that_came_late_or_left_early_counts_only_meanwhile(order):
    rng, size = np.random.default_rng(0), 100_000
    offered = np.where(np.arange(size) >= 0.8 * size, 10, 9)[::order]
    arm = (rng.random(size) * offered).astype(int)
    clicks = rng.random(size) < np.where(arm == 9, 0.3, 0.03)
    (logger,) = replay(Log.of(arm, clicks, 1 / offered), ["fixed"]).policies
    assert logger.dr.value == approx(clicks.mean(), abs=0.002)
