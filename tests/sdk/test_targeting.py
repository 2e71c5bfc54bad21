import enum
import itertools
from uuid import UUID

import numpy as np
import pytest

from manyarms_sdk import limits
from manyarms_sdk.targeting import OPERATORS, RuleError, compile_rule, describe_rule


class Tier(enum.Enum):
    PRO = "pro"


def condition(op, value=None, attribute="x"):
    return {"attribute": attribute, "op": op, "value": value}


CASES = [
    ("eq", "US", ["US"], ["us", "", ["US"]]),
    ("eq", 17, [17, "17", 17.0, np.int64(17)], [18, "017"]),
    ("eq", True, [True, "true"], [1, False]),
    ("eq", 1, [1], [True]),
    ("eq", "pro", [Tier.PRO], ["PRO"]),
    ("eq", str(UUID(int=1)), [UUID(int=1)], [UUID(int=2)]),
    ("ne", "US", ["FR", 1], ["US", {}]),
    ("in", ["US", 2], ["US", "2"], ["FR"]),
    ("not_in", ["US"], ["FR"], ["US"]),
    ("has_any", ["a", "b"], [["c", "b"], "a", {"a"}], [[], ["c", ["a"]]]),
    ("lt", 10, [9, "9.5", -1], [10, "ten", True, float("-inf")]),
    ("lte", 10, [10], [10.1]),
    ("gt", "10", [11, 10**400], [10, "nan", "inf", []]),
    ("gte", 10, [10, np.float32(10)], [9]),
    ("version_eq", "1.2", ["1.2.0", "v1.2", "1.2+build.5"], ["1.20", "1.2.0-rc.1"]),
    ("version_lt", "1.10", ["1.9", "1.10.0-beta"], ["1.10", "latest"]),
    ("version_lte", "2", ["2.0", 2], ["2.0.1"]),
    ("version_gt", "1.9.9", ["1.10"], ["1.9.9", "9" * 5000]),
    ("version_gte", "1.9.9", ["1.9.9"], ["1.9"]),
    ("starts_with", "en-", ["en-GB"], ["fr-en-"]),
    ("ends_with", "@example.org", ["a@example.org"], ["a@example.org.uk"]),
    ("contains", "bot", ["a bot b"], ["b.t", ["bot"]]),
    ("exists", None, [0, "", False], []),
]


@pytest.mark.parametrize(("op", "value", "matching", "others"), CASES)
def test_a_condition_matches_what_it_says_and_never_a_missing_value(op, value, matching, others):
    matches = compile_rule(condition(op, value))
    assert [found for found in matching if not matches({"x": found})] == []
    assert [found for found in [*others, None] if matches({"x": found})] == []
    assert not matches({})


def test_only_not_exists_matches_a_missing_value():
    matches = compile_rule({"attribute": "x", "op": "not_exists"})
    assert [matches({}), matches({"x": None}), matches({"x": 0})] == [True, True, False]
    assert {case[0] for case in CASES} | {"not_exists"} == set(OPERATORS)


def test_pre_releases_sort_as_semantic_versioning_says():
    labels = ["-alpha", "-alpha.1", "-alpha.beta", "-beta", "-beta.2", "-beta.11", "-rc.1", ""]
    for earlier, later in itertools.combinations(labels, 2):
        assert compile_rule(condition("version_lt", f"1.0.0{later}"))({"x": f"1.0.0{earlier}"})


def test_groups_combine_and_read_as_a_sentence():
    rule = {
        "all": [
            condition("in", ["US", "CA"], "country"),
            {"any": [condition("gte", 18, "age"), {"not": condition("exists", None, "parent")}]},
        ]
    }
    matches = compile_rule(rule)
    assert matches({"country": "US", "age": 20, "parent": 1})
    assert matches({"country": "CA"})
    assert not matches({"country": "US", "age": 12, "parent": 1})
    assert not matches({"country": "FR"})
    assert describe_rule(rule) == (
        'country is one of "US", "CA" and (age is at least 18 or not (parent is set))'
    )


def test_no_rule_means_everyone_and_long_lists_are_summarised():
    assert compile_rule(None)({})
    assert describe_rule({}) == "everyone"
    assert describe_rule(condition("in", list(range(2000)))).endswith("8, 9 (1,990 more)")


def test_a_dotted_name_reads_a_flat_or_a_nested_attribute():
    matches = compile_rule(condition("eq", "ios", "device.os"))
    assert matches({"device.os": "ios"})
    assert matches({"device": {"os": "ios"}})
    assert not matches({"device": "ios"})


def negated(times):
    return {"not": negated(times - 1)} if times else condition("exists")


@pytest.mark.parametrize(
    ("rule", "path"),
    [
        ([], "targeting"),
        ({"all": []}, "targeting.all"),
        ({"all": [condition("exists")], "any": []}, "targeting"),
        ({"any": [condition("exists"), condition("like", "a")]}, "targeting.any[1].op"),
        ({"not": condition("in", "US")}, "targeting.not.value"),
        (condition("in", [["US"]]), "targeting.value"),
        (condition("eq"), "targeting.value"),
        (condition("eq", "\0"), "targeting.value"),
        (condition("exists", False), "targeting.value"),
        (condition("gt", "many"), "targeting.value"),
        (condition("version_gt", "new"), "targeting.value"),
        (condition("eq", 1, ""), "targeting.attribute"),
        (condition("in", [0] * (limits.MAX_RULE_VALUES + 1)), "targeting.value"),
        (negated(100), "targeting" + ".not" * limits.MAX_RULE_DEPTH),
        ({"all": [condition("exists")] * 5000}, f"targeting.all[{limits.MAX_RULE_NODES - 1}]"),
    ],
)
def test_a_bad_rule_is_refused_with_its_path(rule, path):
    with pytest.raises(RuleError) as refusal:
        compile_rule(rule)
    assert refusal.value.field == path
