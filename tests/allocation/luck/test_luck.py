"""The estimate of luck, and seeded slices of benchmarks/luck.py."""

import numpy as np
import pytest
from pytest import approx

from allocation import POLICIES
from allocation.luck import MetricTotals, Traffic, has_luck, is_even_split_for, luck_of
from benchmarks.luck import Bucket, Case, World, false_verdicts, luck_at, users_to_win

RATES = np.geomspace(0.01, 0.08, 20)
SHOWN = np.full(20, 1000.0)
CLICKS = MetricTotals(SHOWN, SHOWN * RATES, 0.034)


def luck(name="epsilon_greedy", reward=CLICKS, metric=None, one_contest=True, **more):
    traffic = Traffic(reward.shown, 50, one_contest)
    return luck_of({"name": name}, traffic, reward, [metric or reward], horizon=20_000, **more)[0]


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.mark.parametrize("name", [name for name in POLICIES if has_luck({"name": name})])
def test_every_policy_that_learns_has_luck_and_the_same_each_time(name):
    assert 0 < luck(name) == luck(name) < np.ptp(RATES) ** 2


def test_arms_that_are_alike_leave_little_to_luck():
    assert luck(reward=MetricTotals(SHOWN, SHOWN * 0.035, 0.034)) < luck() / 20


def test_a_metric_that_the_arms_do_not_move_has_little_of_the_luck():
    assert luck(metric=MetricTotals(SHOWN, SHOWN * 0.035, 0.034)) < luck() / 20


def test_arms_that_tie_on_the_reward_still_bring_luck_to_another_metric():
    assert luck(reward=MetricTotals(SHOWN, SHOWN * 0.035, 0.034), metric=CLICKS) > luck() / 5


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_luck_is_in_the_metrics_own_units(unit):
    scaled = MetricTotals(SHOWN, CLICKS.total * unit, CLICKS.variance * unit**2)
    assert luck(reward=scaled) == approx(luck() * unit**2, rel=0.01)


@pytest.mark.parametrize("lower_is_better", [False, True])
@pytest.mark.parametrize("shift", [-1, -0.03, 1e6])
def test_rewards_of_any_sign_and_size_have_luck(shift, lower_is_better):
    moved = CLICKS._replace(total=CLICKS.total + shift * SHOWN)
    assert 0 < luck(reward=moved, lower_is_better=lower_is_better) < RATES.var()


def test_no_rewards_mean_no_luck():
    assert luck(reward=MetricTotals(SHOWN, SHOWN * 0, 0.0)) == 0


def test_traffic_that_is_spread_over_many_winners_has_less_luck(rng):
    shown = np.full(5000, 20.0)
    feed = MetricTotals(shown, rng.poisson(shown * rng.gamma(2, 0.015, 5000)) * 1.0, 0.03)
    assert 0 < luck(reward=feed, one_contest=False) < luck(reward=feed) / 5


def test_only_a_plain_even_split_is_what_a_bandit_starts_from():
    bandit, even = {"name": "ucb"}, {"name": "fixed"}
    assert is_even_split_for(bandit, even)
    assert not is_even_split_for(bandit, even | {"weights": {"a": 1}})
    assert not is_even_split_for(bandit | {"skip_read": True}, even)
    assert not is_even_split_for({"name": "dueling"}, even)


@pytest.mark.parametrize("name", ["thompson", "ucb", "epsilon_greedy", "auto"])
def test_the_replay_keeps_in_step_with_the_real_policy(name, rng):
    case = Case(name, 20, sticky=True, requests=10_000, batch=250, looks=1)
    world = World.draw(case, rng)
    ends = [next(Bucket(name, case, world, rng).looks()) for _ in range(24)]
    real = np.var([end.shown @ world.rates[0] / case.requests for end in ends], ddof=1)
    estimated = np.mean([luck_at(case, name, *ends[i : i + 2]) for i in range(0, 12, 2)])
    assert real / 1.5 < estimated < real * 4


def test_buckets_of_one_policy_seldom_get_a_verdict(rng):
    case = Case("ucb", 50, sticky=True, requests=20_000, looks=20)
    uncorrected, corrected, by_time = false_verdicts(case, 20, rng)
    assert uncorrected > 0.25
    assert max(corrected, by_time) <= 0.05


def test_a_bandit_beats_an_even_split_as_early(rng):
    case = Case("auto", 50, sticky=True, batch=200, looks=500)
    before, after = np.median(users_to_win(case, 9, rng), axis=0)
    assert after <= 1.25 * before < np.inf
