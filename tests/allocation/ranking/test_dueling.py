import numpy as np
import pytest
from pytest import approx

from allocation import Arm, Feedback, load_policy, make_policy
from allocation.features.encoding import Inferred
from allocation.lab.log import LabError
from allocation.lab.settings import grid
from tests.support.shoppers import Feed


def test_it_improves_on_the_order_that_it_starts_from():
    feed = Feed(1)
    policy = make_policy("dueling", feed.arms, 1)
    ours, start = feed.duel(policy, 1200)[-300:].sum(axis=0)
    assert ours > 1.1 * start
    assert load_policy(policy.dumps()).describe() == policy.describe()


def duel(policy, context=None):
    offered = [Arm(f"new-{n}", features={"price": n * 37 % 11}) for n in range(11)]
    while not (slate := policy.slate(4, offered, context)).context:
        pass
    return slate.context, slate.context["_ranker"][0]


def test_a_win_moves_it_towards_the_perturbation_and_can_be_undone():
    policy = make_policy("dueling", seed=1, step=0.1, perturbation=2)
    context, note = duel(policy)
    winner = next(key for key, team in note["teams"].items() if team == 1)
    policy.update(Feedback([winner], 1, 30, 900, contexts=[context]))
    moved = {one["input"]: one["by"] for one in policy.describe()["moved"]}
    assert moved == approx({name: 0.1 * along for name, along in note["direction"].items()})
    policy.update(Feedback([winner], -1, -30, -900, contexts=[context]))
    assert not any(one["by"] for one in policy.describe()["moved"])
    assert policy.keys == []


def test_it_learns_who_likes_what_from_choose_and_learn():
    policy, rng = make_policy("dueling", ["a", "b"], 1), np.random.default_rng(1)
    for likes in rng.choice(["a", "b"], 1500).tolist():
        arm = policy.choose({"likes": likes}).arm
        policy.learn([arm], [arm == likes], [{"likes": likes}])
    assert [policy.weights({"likes": key})[key] for key in "ab"] == [1, 1]


def test_a_caller_cannot_write_the_note_and_other_policies_ignore_it():
    policy = make_policy("dueling", "a", 1, perturbation=2)
    forged = {"_ranker": [{"teams": {"a": 1}, "direction": {"x": 1}}]}
    assert policy.slate(1, context=forged).context is None
    policy.update(Feedback(["a"], 1, 1, 1, contexts=[{"_ranker": "text"}]))
    assert policy.describe()["moved"] == []
    encoder = Inferred(100, 10)
    encoder.encode([duel(policy)[0]], grow=True)
    assert encoder.names == []


@pytest.mark.parametrize("name", ["model", "dueling", "interleave"])
def test_the_lab_says_why_it_cannot_replay_them(name):
    with pytest.raises(LabError, match="only online: it "):
        grid(name)


@pytest.mark.parametrize("name", ["model", "dueling"])
@pytest.mark.parametrize("rules", [{}, {"mmr": 0.5}, {"max_per_category": 1}])
def test_odd_candidates_are_served(name, rules):
    policy = make_policy(name, seed=1, **rules)
    assert policy.slate(3, []).choices == policy.slate(3).choices == []
    odd = [Arm("a", ["x"], {"n": 1e300, "m": None}), Arm("b", [], [1.0, 2.0], 3), "c", "c"]
    assert sorted(c.arm for c in policy.slate(5, odd, [0.5]).choices) == ["a", "b", "c"]
