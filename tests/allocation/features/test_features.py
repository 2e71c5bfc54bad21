import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from allocation import PolicyError, make_policy
from allocation.features.encoding import Declared, Inferred
from allocation.features.schema import Schema

CASES = [
    ({"kind": "number", "field": "visit.pages", "mean": 1, "scale": 4}, [0.5]),
    ({"kind": "number", "field": "age", "transform": "log"}, [math.log(37)]),
    ({"kind": "number", "field": "age", "transform": "sqrt"}, [6]),
    ({"kind": "number", "field": "tags"}, [0]),
    ({"kind": "bins", "field": "age", "edges": [18, 36]}, [0, 0, 1]),
    ({"kind": "one_hot", "field": "age", "values": ["35", "36"]}, [0, 1]),
    ({"kind": "multi_hot", "field": "tags", "values": ["x", "y", "z"]}, [1, 0, 1]),
    ({"kind": "hash", "field": "tags", "size": 1}, [2]),
    ({"kind": "cross", "fields": ["age", "tags"], "size": 1}, [1]),
    ({"kind": "cross", "fields": ["age", "absent"], "size": 1}, [0]),
    ({"kind": "vector", "field": "taste", "size": 3}, [0.5, -1, 0]),
    ({"kind": "time_of_day"}, [1, 0]),
    ({"kind": "unit_ctr"}, [0, 1]),
]
READER = {"age": 36, "tags": ["x", "z"], "visit": {"pages": 3}, "taste": [0.5, -1], "_hour": 6}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(("feature", "expected"), CASES)
def test_a_declared_feature_gives_its_columns(feature, expected):
    encoder = Declared(msgspec.convert({"context": [feature]}, Schema).context)
    assert encoder.encode([READER])[0] == approx(expected)


def test_inferred_columns_keep_their_meaning_as_more_arrive():
    encoder = Inferred(limit=12, values_per_field=2)
    first = encoder.encode([READER], grow=True)[0].tolist()
    assert encoder.names[:4] == ["age", "tags=x", "tags=z", "visit.pages"]
    encoder.encode([{"tags": str(n), str(n): 1} for n in range(99)], grow=True)
    assert encoder.encode([READER])[0].tolist() == first + [0] * (12 - len(first))


@pytest.mark.parametrize("features", [None, {"context": [feature for feature, _ in CASES]}])
@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    contexts=st.lists(st.dictionaries(st.sampled_from(list(READER)), JSON), min_size=1, max_size=40)
)
def test_any_json_is_a_usable_context(features, contexts):
    policy = make_policy("auto", "ab", features=features)
    policy.learn(["a"] * len(contexts), [n % 2 for n in range(len(contexts))], contexts)
    assert policy.probabilities(contexts).sum(axis=1) == approx(1)


@pytest.mark.parametrize(
    "features",
    [
        {"context": [{"kind": "cube", "field": "age"}]},
        {"context": [{"kind": "bins", "field": "age", "edges": [3, 2]}]},
        {"context": [{"kind": "hash", "field": "id", "size": 100}] * 2},
        {"context": [{"kind": "item_ctr"}]},
        {"arm": [{"kind": "time_of_day"}]},
    ],
)
def test_a_bad_schema_is_refused(features):
    with pytest.raises(PolicyError, match="features"):
        make_policy("linucb", "ab", features=features)
