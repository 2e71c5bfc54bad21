import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.stats import beta

from allocation import POLICIES, Arm, Feedback, PolicyError, check_policy, load_policy, make_policy

LEARNERS = ["thompson", "ucb", "epsilon_greedy", "auto", "linucb"]


def counted(policy, clicks, shown=1000, **keywords):
    policy.update(Feedback(policy.keys[: len(clicks)], shown, clicks, clicks, **keywords))
    return policy


@pytest.mark.parametrize("name", ["thompson", "ucb", "auto", "linucb"])
def test_an_arm_without_a_click_in_a_thousand_gets_about_the_floor(name):
    weights = counted(make_policy(name, "abc"), [0, 50, 30]).weights()
    assert weights["a"] == approx(0.01 / 3, rel=0.1)
    assert weights["b"] > 0.9


def test_thompson_gives_each_arm_its_chance_of_being_best():
    clicks = np.array([20, 25, 28])
    draws = beta.rvs(clicks + 1, 1001 - clicks, size=(200_000, 3), random_state=1)
    weights = counted(make_policy("thompson", "abc", floor=0), clicks).probabilities()
    assert weights == approx(np.bincount(draws.argmax(axis=1)) / len(draws), abs=0.02)


@pytest.mark.parametrize("given_c", [{}, {"c": 1.4}])
def test_an_idle_arms_bonus_grows_with_the_total_count(given_c):
    policy = counted(make_policy("ucb", "ab", **given_c), [50, 40])

    def bound_of_b():
        return next(arm["bound"] for arm in policy.describe()["arms"] if arm["key"] == "b")

    before = bound_of_b()
    counted(policy, [5000], 100_000)
    assert bound_of_b() > before * 1.1


def test_ucb_with_c_is_the_textbook_formula():
    arms = counted(make_policy("ucb", "ab", c=2**0.5), [50, 40]).describe()["arms"]
    assert arms[0]["bound"] == approx(0.05 + (2 * np.log(2000) / 1000) ** 0.5)


def test_epsilon_is_spread_evenly_on_top_of_the_floor():
    policy = counted(make_policy("epsilon_greedy", "ab", epsilon=0.2, floor=0.5), [10, 90])
    assert policy.weights() == approx({"a": 0.3, "b": 0.7})


def test_fixed_keeps_its_weights_whatever_happens():
    policy = counted(make_policy("fixed", "abc", weights={"a": 3, "b": 1}), [0, 900, 900])
    assert policy.weights() == approx({"a": 0.75, "b": 0.25, "c": 0})


def test_best_arm_keeps_testing_rivals_and_leaves_retired_arms_the_floor():
    weights = counted(make_policy("best_arm", "abc", retired=["a"]), [10, 50, 48]).weights()
    assert weights == approx({"a": 0.0033, "b": 0.498, "c": 0.498}, abs=0.002)


@pytest.mark.parametrize("name", [*LEARNERS, "best_arm"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    rewards=st.lists(st.sampled_from([0, 1, -1, -7.5, 5e4, 1e9 + 1, 1e300, -1e300]), max_size=9),
    constant=st.booleans(),
    timed=st.booleans(),
)
def test_any_rewards_give_probabilities_that_sum_to_one(name, rewards, constant, timed):
    rewards = rewards[:1] * 9 if constant else rewards
    policy, rows = make_policy(name, "abc"), np.arange(len(rewards))
    for _ in range(2):
        contexts = [{"n": int(row)} for row in rows]
        policy.learn(rows % 3, rewards, contexts, at=1e9 + rows if timed else None)
    weights = np.array(list(policy.weights({"n": 1}).values()))
    assert weights.min() > 0
    assert weights.sum() == approx(1)
    json.dumps(policy.describe(), allow_nan=False)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("level", [-5.0, 40.0, 1e9])
def test_values_are_ranked_at_any_level(name, level):
    rng, policy = np.random.default_rng(1), make_policy(name, "ab")
    policy.learn(np.arange(2000) % 2, level + np.arange(2000) % 2 * 40 + rng.normal(size=2000))
    assert policy.weights()["b"] > 0.9


def two_stretches(policy, stretches, **keywords):
    """Each stretch gives, per arm, the impressions in each of its 20 minutes and the click rate."""
    for minute in range(20 * len(stretches)):
        shown, rate = map(np.array, stretches[minute // 20])
        at, clicks = 1e9 + 60 * minute, shown * rate
        contexts = [{"device": "ios"}] * 2
        policy.update(
            Feedback(["a", "b"], shown, clicks, clicks, at, None, contexts), at, **keywords
        )
    return policy.weights({"device": "ios"})


@pytest.mark.parametrize("name", LEARNERS)
def test_no_arm_wins_for_having_had_the_good_hours(name):
    good_hours, bad_hours = ([900, 100], [0.08, 0.10]), ([100, 900], [0.02, 0.025])
    assert two_stretches(make_policy(name, "ab"), [good_hours, bad_hours])["b"] > 0.9


@pytest.mark.parametrize("name", LEARNERS)
def test_decisions_still_waiting_do_not_count_against_the_arm_now_favoured(name):
    closed, waiting = ([500, 500], [0.04, 0.05]), ([50, 2950], [0.004, 0.005])
    assert two_stretches(make_policy(name, "ab"), [closed, waiting], window=1200)["b"] > 0.9


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("forgetting", [{"window_seconds": 900}, {"half_life_seconds": 300}])
def test_forgetting_follows_a_change_of_winner(name, forgetting):
    story = [([500, 500], [0.08, 0.04])] * 3 + [([500, 500], [0.04, 0.08])]
    assert two_stretches(make_policy(name, "ab"), story)["a"] > 0.9
    assert two_stretches(make_policy(name, "ab", **forgetting), story)["b"] > 0.9


@pytest.mark.parametrize("name", LEARNERS)
def test_the_top_position_gets_no_credit(name):
    shown = np.array([9000, 1000, 1000, 9000])
    clicks = shown * [0.08, 0.02, 0.10, 0.025]
    policy = make_policy(name, "ab")
    policy.update(Feedback(list("aabb"), shown, clicks, clicks, position=[1, 2, 1, 2]))
    assert policy.weights()["b"] > 0.9
    assert policy.describe()["positions"] == approx([1, 0.25], abs=0.02)


def test_a_new_arm_starts_from_its_category_and_keeps_to_its_share():
    old = [Arm("goal", ["sport"]), Arm("match", ["sport"]), Arm("vote", ["politics"])]
    policy = counted(make_policy("thompson", old, floor=0), [1000, 1000, 200], 10_000)
    policy.add_arms([Arm("cup", ["sport"]), Arm("poll", ["politics"])])
    weights = policy.weights()
    assert weights["cup"] + weights["poll"] == approx(0.1)
    assert weights["cup"] > 2 * weights["poll"]

    policy.update(Feedback(["cup"], 100, 2, 2))
    new_arms = policy.describe()["new_arms"]
    assert (new_arms["on_trial"], new_arms["impressions"]) == (1, 100)
    assert new_arms["cost"] == approx(100 * (2200 / 30_000 - 0.02), rel=0.01)


@pytest.mark.parametrize("name", list(POLICIES))
def test_a_published_model_decides_as_the_original_does(name):
    policy = counted(make_policy(name, "abc"), [20, 25, 28], at=1e9)
    assert load_policy(policy.dumps()).weights() == policy.weights()


@pytest.mark.parametrize("data", [b"", b"something else", make_policy("ucb", "ab").dumps()[:-9]])
def test_a_damaged_model_is_refused(data):
    with pytest.raises(PolicyError, match="model"):
        load_policy(data)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize(
    ("rows", "field"),
    [
        ((["a", "z"], [1, 1]), "arms"),
        ((["a", "b"], [1]), "rewards"),
        ((["a"], [float("nan")], [[1.0]]), "rewards"),
        ((["a"], ["yes"], [[1.0]]), "rewards"),
        ((["a"], [1], [{}, {}]), "contexts"),
    ],
)
def test_bad_feedback_is_named_and_changes_nothing(name, rows, field):
    policy = counted(make_policy(name, "ab"), [20, 25])
    before = policy.dumps()
    with pytest.raises(PolicyError) as refusal:
        policy.learn(*rows)
    assert refusal.value.field == field
    assert policy.dumps() == before


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"name": "nope"}, "name"),
        ({"name": "linucb"}, "name"),
        ({"name": "ucb", "alpha": 1}, "alpha"),
        ({"name": "ucb", "c": float("nan")}, "c"),
        ({"name": "thompson", "floor": 2}, "floor"),
        ({"name": "thompson", "mmr": 0.5}, "mmr"),
        ({"name": "thompson", "window_seconds": 9, "half_life_seconds": 9}, "half_life_seconds"),
        ({"name": "fixed", "weights": {"z": 1}}, "weights"),
        ({"name": "fixed", "weights": {"a": 0}}, "weights"),
    ],
)
def test_a_bad_setting_is_named(spec, field):
    with pytest.raises(PolicyError) as refusal:
        check_policy(spec, ["a", "b"], "sticky")
    assert refusal.value.field == field


def test_policies_without_context_load_no_compiler():
    script = (
        "import sys, allocation; policy = allocation.make_policy('auto', 'ab');"
        "policy.learn('a', [1], [{}]); policy.slate(1); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_described_rates_are_on_the_scale_of_the_clicks_that_were_seen():
    rng, rates = np.random.default_rng(1), np.linspace(0.05, 0.16, 24)
    policy = make_policy("thompson", [str(arm) for arm in range(24)], seed=1)
    for second in range(90):
        shown = [choice.arm for _ in range(8) for choice in policy.slate(3).choices]
        positions = np.tile([1, 2, 3], 8)
        clicks = rng.random(24) < rates[list(map(int, shown))] * (1.2 - 0.2 * positions)
        policy.update(Feedback(shown, 1, clicks, clicks, 1e9 + second, positions), 1e9 + second, 10)
    arms = policy.describe()["arms"]
    believed = sum(arm["mean"] * arm["impressions"] for arm in arms)
    true = sum(rates[int(arm["key"])] * arm["impressions"] for arm in arms)
    assert believed == approx(true, rel=0.2)
