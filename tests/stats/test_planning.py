import pytest

from experiments.stats import Cell, compare, plan


@pytest.mark.parametrize(
    ("base", "effect", "units"),
    [(0.05, 0.2, 16_300), (0.03, 0.1, 106_400), (0.01, 0.05, 1_274_000)],
)
def test_one_look_needs_the_textbook_size(base, effect, units):
    found = plan(base, min_effect=effect, method="fixed_horizon")
    assert found.units == pytest.approx(units, rel=0.005)


@pytest.mark.parametrize("shares", [[1, 1], [9, 1], [1, 1, 1, 1]])
def test_progress_reaches_one_at_the_planned_size(shares):
    sizes = plan(0.03, shares=shares).units_per_arm
    cells = [[Cell(n / sum(sizes), n, 0.03 * n, 0.03 * n)] for n in sizes[:2]]
    assert compare(*cells, comparisons=len(shares) - 1).progress == pytest.approx(1, abs=0.001)


def test_a_mean_is_planned_from_its_variance_and_days_are_whole():
    found = plan(20, variance=1600, daily_units=5000)
    assert plan(20, variance=3200).units == pytest.approx(2 * found.units, abs=4)
    assert found.days == -(-found.units // 5000)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"baseline": 0}, "baseline"),
        ({"baseline": 20}, "variance"),
        ({"baseline": 0.1, "arms": 1}, "two arms"),
        ({"baseline": 0.1, "daily_units": 0}, "daily_units"),
        ({"baseline": 0.1, "min_effect": 1e-200}, "too small"),
    ],
)
def test_an_impossible_plan_says_why(options, named):
    with pytest.raises(ValueError, match=named):
        plan(**options)
