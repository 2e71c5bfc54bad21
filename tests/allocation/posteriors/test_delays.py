from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from allocation import Feedback, load_policy, make_policy
from allocation.base import storage
from allocation.posteriors.delays import MAX_ARMS
from benchmarks.delays import DAY, HOUR, START, World, share_of_best

LEARNERS = ["thompson", "ucb", "epsilon_greedy", "auto", "linucb"]


def play(policy, delays, rates, hours=10, worth=1.0, step=HOUR, first=0):
    """Each step shows every arm 1,000 times; `rates(step)` of those convert `delays` steps on."""
    arms, delays = np.arange(len(delays)), np.array(delays)
    for number in range(first, hours):
        now, due = START + step * number, arms[delays <= number]
        at = number - delays[due]
        count = np.array([1000 * rates(one)[arm] for one, arm in zip(at, due, strict=True)])
        policy.update(Feedback(arms, 1000, 0, 0, now), now, DAY)
        policy.update(
            Feedback(due, 0, count * worth, count * worth**2, START + step * at), now, DAY
        )
    return policy


def means(policy):
    return dict(zip(policy.keys, policy.expected([{}])[0], strict=True))


def steady(_):
    return 0.05, 0.06


@pytest.mark.parametrize("name", [*LEARNERS, "best_arm"])
@pytest.mark.parametrize("delays", [(0, 6), (6, 0), (3, 3)])
def test_rates_compare_truly_before_any_window_has_closed(name, delays):
    found = means(play(make_policy(name, "ab"), delays, steady))
    assert found["b"] / found["a"] == approx(1.2, abs=0.12)


@pytest.mark.parametrize("forgetting", [{"window_seconds": DAY}, {"half_life_seconds": 4 * HOUR}])
def test_a_policy_that_forgets_allows_for_delay(forgetting):
    policy = play(make_policy("thompson", "ab", **forgetting), (0, 6), steady, hours=40)
    assert means(policy)["b"] / means(policy)["a"] == approx(1.2, abs=0.15)


@pytest.mark.parametrize(("worth", "best"), [(40.0, "b"), (0.01, "b"), (-1.0, "a")])
def test_late_amounts_and_late_costs_are_allowed_for(worth, best):
    policy = play(make_policy("thompson", "ab"), (0, 6), steady, worth=worth)
    assert policy.weights()[best] > 0.8


def test_an_arm_that_has_got_worse_is_not_taken_for_a_slow_one():
    def rates(minute):
        return (0.08, 0.04) if minute < 30 else (0.04, 0.08)

    policy = make_policy("thompson", "ab", half_life_seconds=300)
    assert play(policy, (1, 1), rates, hours=40, step=60).weights()["b"] > 0.9


def test_quick_rewards_are_learnt_in_seconds_under_a_window_of_a_day():
    policy = play(make_policy("thompson", "ab"), (1, 1), lambda _: (0.03, 0.06), hours=3, step=1)
    assert policy.weights()["b"] > 0.98


def test_rewards_that_come_with_their_impressions_are_not_late():
    """As with a mean order value, where one arm's orders take longer to be placed."""
    policy = make_policy("thompson", "ab")
    for hour in range(12):
        at = START + HOUR * np.maximum([hour, hour, hour - 6], 0)
        orders, value = np.array([100, 10, 90 * (hour >= 6)]), np.array([50, 40, 40])
        rows = Feedback(list("abb"), orders, orders * value, orders * (value**2 + 100), at)
        policy.update(rows, START + HOUR * hour, DAY)
    assert means(policy)["b"] / means(policy)["a"] == approx(0.8, abs=0.02)


def test_the_slow_arm_is_found_among_many_in_bounded_memory():
    rates = np.append(np.full(299, 0.01), 0.06)
    policy = make_policy("thompson", map(str, range(300)))
    play(policy, [0] * 299 + [6], lambda _: rates, hours=14)
    assert means(policy)["299"] / means(policy)["0"] == approx(6, rel=0.2)
    assert len(policy.tally.delays.arms) == MAX_ARMS


def test_a_stored_model_keeps_its_delays():
    policy = play(make_policy("thompson", "ab"), (0, 6), steady)
    stored = load_policy(policy.dumps())
    for one in (policy, stored):
        play(one, (0, 6), steady, hours=11, first=10)
    assert stored.weights() == policy.weights()


def test_a_model_stored_without_delays_goes_on_to_learn_them():
    model = storage.decode(play(make_policy("thompson", "ab"), (0, 6), steady, hours=5).dumps())
    del model.state["tally"]["delays"]
    policy = play(load_policy(storage.encode(model)), (0, 6), steady, first=5)
    assert policy.weights()["b"] > 0.9


def test_delays_follow_their_arms_into_a_fit_that_orders_them_otherwise():
    policy = make_policy("thompson", "cba")
    policy.follow(play(make_policy("thompson", "ab"), (0, 6), steady))
    at = START + HOUR * np.tile(np.arange(10), 2)
    clicks = np.array([50] * 10 + [60] * 4 + [0] * 6)
    policy.update(Feedback(list("a" * 10 + "b" * 10), 1000, clicks, clicks, at), at.max(), DAY)
    assert means(policy)["b"] / means(policy)["a"] == approx(1.2, abs=0.12)


@pytest.mark.parametrize("sticky", [True, False])
@pytest.mark.parametrize("spread", [True, False])
def test_the_better_arm_gets_most_traffic_though_it_is_slow(sticky, spread):
    world = replace(World(), rates=(0.05, 0.07), seconds=3 * DAY, sticky=sticky, spread=spread)
    shares = [share_of_best(world, np.random.default_rng(seed)) for seed in range(3)]
    assert np.mean(shares) > 0.72
