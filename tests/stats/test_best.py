import math

import pytest
from scipy.stats import norm

from experiments.stats import Cell, chances, retire


def arm(*epochs):
    return [Cell(probability, units, events, events) for probability, events, units in epochs]


def even(*events, units=50_000):
    return [arm((1 / len(events), count, units)) for count in events]


def test_two_arms_have_the_normal_chance_and_loss():
    first, second = chances(even(1500, 1560))
    gap, se = 60 / 50_000, math.sqrt((0.03 * 0.97 + 0.0312 * 0.9688) / 50_000)
    assert second.best == pytest.approx(norm.cdf(gap / se), abs=0.01)
    loss = se * norm.pdf(gap / se) - gap * norm.sf(gap / se)
    assert second.expected_loss == pytest.approx(loss, rel=0.03)
    assert first.expected_loss == pytest.approx(loss + gap, rel=0.03)


def test_chances_add_up_repeat_and_turn_round_when_lower_is_better():
    groups = even(1400, 1500, 1520)
    found = [chance.best for chance in chances(groups)]
    assert sum(found) == pytest.approx(1)
    assert found == sorted(found) == [chance.best for chance in chances(groups)]
    assert chances(groups, lower_is_better=True)[0].best > 0.9


def test_traffic_in_the_good_hours_neither_raises_a_chance_nor_retires_an_arm():
    groups = [
        arm((0.9, 900, 90_000), (0.1, 500, 10_000)),
        arm((0.1, 100, 10_000), (0.9, 4500, 90_000)),
    ]
    assert chances(groups)[1].best == pytest.approx(0.5, abs=0.02)
    assert retire(groups) == []


def test_without_evidence_there_is_no_chance():
    assert chances([]) == []
    assert [chance.best for chance in chances(even(0, 0))] == [None, None]
    apart = [*even(30, 40, units=1000), arm((0, 0, 0))]
    assert [chance.best is None for chance in chances(apart)] == [False, False, True]


def test_only_beaten_arms_retire():
    groups = even(1500, 1000, 1520, 1100)
    assert retire(groups) == [1, 3]
    assert retire(groups, lower_is_better=True, min_effect=0.05) == [0, 2]
    assert retire(groups, live=[1, 3]) == []


def test_a_cycle_of_wins_retires_nobody():
    win, loss, absent = (0.5, 3000, 50_000), (0.5, 1500, 50_000), (0, 0, 0)
    groups = [arm(win, absent, loss), arm(loss, win, absent), arm(absent, loss, win)]
    assert retire(groups) == []


def test_a_rival_goes_once_the_control_is_beaten_and_it_cannot_lead_by_the_effect():
    assert retire(even(600, 900, 895, units=20_000)) == [0]
    assert retire(even(3000, 4500, 4480, units=100_000)) == [0, 2]
    assert retire(even(4500, 4500, 4480, units=100_000)) == []


def test_a_retired_arm_stays_out_only_while_the_data_agree():
    assert retire(even(1500, 1385)) == []
    assert retire(even(1500, 1385), retired=[1]) == [1]
    assert retire(even(1500, 1490), retired=[1]) == []
