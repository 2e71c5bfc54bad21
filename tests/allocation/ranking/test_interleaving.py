from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

from allocation import Arm, PolicyError, Seen, Visit, check_policy, make_policy
from experiments.stats.paired import Pairs, compare_paired
from tests.support.shoppers import Feed, pairs_of

ARMS = [Arm(key, [topic]) for key, topic in zip("abcdef", "xxxyyz", strict=True)]
RANKINGS = st.lists(st.sampled_from("abcdef"), max_size=8)


def mixed(policy, current, candidate, count=4, **more):
    slate = policy.slate(
        count, visit=Visit(lists={"current": current, "candidate": candidate}), **more
    )
    return "".join(choice.arm for choice in slate.choices), slate


@settings(derandomize=True, deadline=None)
@given(RANKINGS, RANKINGS, st.integers(1, 7), st.integers(0, 99))
def test_each_slot_holds_the_best_that_its_list_has_left(current, candidate, count, seed):
    keys, slate = mixed(make_policy("interleave", ARMS, seed), current, candidate, count)
    assert len(set(keys)) == len(keys) == min(count, len({*current, *candidate}))
    lists = {"current": current, "candidate": candidate}
    for slot, source in enumerate(slate.sources):
        tops = {n: next((k for k in one if k not in keys[:slot]), None) for n, one in lists.items()}
        assert {keys[slot]} == ({tops[source]} if source else set(tops.values()) - {None})
    assert abs(slate.sources.count("current") - slate.sources.count("candidate")) <= 1


@pytest.mark.parametrize("rules", [{}, {"max_per_category": 2}, {"mmr": 0.7}])
def test_probabilities_are_exact_and_neither_list_gets_better_slots(rules):
    policy, seen, logged, lead = make_policy("interleave", ARMS, 1, **rules), Counter(), {}, 0
    for _ in range(2000):
        keys, slate = mixed(policy, "abcdef", "afcbe", 5)
        seen[keys] += 1
        logged[keys] = np.prod([choice.probability for choice in slate.choices])
        lead += np.array([{"current": 1, "candidate": -1, None: 0}[s] for s in slate.sources])
    assert sum(logged.values()) == approx(1)
    assert {keys: count / 2000 for keys, count in seen.items()} == approx(logged, abs=0.05)
    assert lead[0] == 0
    assert np.abs(lead).max() < 200


TOPICS = st.lists(st.lists(st.sampled_from("xyz"), max_size=2), min_size=6, max_size=6)
RULES = st.fixed_dictionaries(
    {
        "max_per_category": st.sampled_from([None, 1, 1, 2]),
        "mmr": st.sampled_from([0.0, 0.7]),
        "explore_slots": st.frozensets(st.integers(0, 3), max_size=1),
    }
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(RANKINGS, RANKINGS, TOPICS, RULES, st.integers(1, 6), st.sampled_from("a-"))
@example("ad", "bc", list("xxxyyz"), {"max_per_category": 1}, 2, "-")
def test_every_slot_is_as_likely_to_be_credited_to_either_list(
    current, candidate, topics, rules, count, pin
):
    """So clicks that depend on the position alone earn each the same."""
    arms = [Arm(k, list(t), pinned=k == pin) for k, t in zip("abcdef", topics, strict=True)]
    policy, chances, lead = make_policy("interleave", arms, 1), {}, np.zeros(count)
    policy.rules = policy.rules._replace(**rules)
    while sum(chances.values()) < 1 - 1e-9:
        keys, slate = mixed(policy, current, candidate, count)
        if keys not in chances:
            chances[keys] = np.prod([choice.probability for choice in slate.choices])
            signs = [{"current": 1, "candidate": -1, None: 0}[s] for s in slate.sources]
            lead[: len(keys)] += chances[keys] * np.array(signs)
    assert lead == approx(0, abs=1e-9)


def test_slate_rules_apply():
    arms = [*ARMS[:5], Arm("f", pinned=True)]
    policy = make_policy("interleave", arms, 1, max_per_category=1, skip_read=True)
    keys, slate = mixed(policy, "abcdef", "cbaed", 6, seen=Seen(clicks={"a": 1}))
    assert (keys[0], slate.sources[0], len(keys)) == ("f", None, 3)
    assert "a" not in keys


def test_lists_must_have_the_names_in_the_settings():
    with pytest.raises(PolicyError, match="'old' and 'candidate'"):
        mixed(make_policy("interleave", ARMS, baseline="old"), "ab", "ba")
    with pytest.raises(PolicyError, match="different names"):
        check_policy({"name": "interleave", "baseline": "candidate"})


def test_the_better_ranker_is_named():
    credits = Feed(1).readers(400, (2.0, 0.2))[:, 3:]
    assert compare_paired(Pairs(*pairs_of(credits))).verdict == "better"
    assert compare_paired(Pairs(*pairs_of(credits[:, ::-1]))).verdict == "worse"


def test_peeking_keeps_the_error_rate_among_units_of_very_different_weight():
    rng, wrong = np.random.default_rng(1), 0
    for _ in range(200):
        # Each unit has a real preference, and so many clicks are far from independent.
        clicks = rng.poisson(rng.lognormal(0, 1.2, 3000))
        won = rng.binomial(clicks, rng.beta(1, 1, 3000))
        credits = np.column_stack([clicks - won, won])
        looks = (Pairs(*pairs_of(credits[:n])) for n in range(30, 3000, 100))
        wrong += any(
            compare_paired(p, min_effect=0.3).verdict in ("better", "worse") for p in looks
        )
    assert wrong <= 10


def test_no_data_and_one_eager_unit_give_no_verdict():
    assert compare_paired(Pairs(0, 0, 0, 0, 0)).difference is None
    assert compare_paired(Pairs(100, 0, 500, 500**2, 1)).verdict == "collecting"
