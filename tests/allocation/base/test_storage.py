from allocation import load_policy, make_policy
from allocation.selection.arms import KEPT_FROM


def test_versions_of_a_large_model_share_their_arms_until_those_change():
    policy = make_policy("thompson", arms=[f"arm-{number}" for number in range(KEPT_FROM)])
    first = load_policy(policy.dumps())
    policy.learn(["arm-7"] * 50 + ["arm-8"] * 500, [1] * 50 + [0] * 500)
    second = load_policy(policy.dumps())
    assert second.table is first.table
    assert second.weights() == policy.weights() != first.weights()
    second.retire_arms(["arm-7"])
    assert "arm-7" not in load_policy(second.dumps()).weights()
    assert "arm-7" in first.weights()
