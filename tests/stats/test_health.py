import numpy as np
import polars as pl
import pytest

from experiments.stats import Cell, imbalance, sample_ratio
from experiments.stats.health import log_evidence, log_ratios


def test_an_arm_without_units_or_without_a_share_raises_the_alarm():
    assert sample_ratio([100, 0], [0.5, 0.5]).alarm
    assert sample_ratio([100, 1], [1, 0]).alarm
    assert not sample_ratio([0, 0], [0.5, 0.5]).alarm


def test_each_epoch_is_held_to_its_own_weights():
    counts = [[5000, 5000], [1000, 9000]]
    fits = sample_ratio(counts, [[0.5, 0.5], [0.1, 0.9]])
    assert (fits.alarm, fits.expected) == (False, (6000, 14_000))
    assert sample_ratio(counts, [[0.5, 0.5], [0.5, 0.5]]).alarm


def test_constant_checking_seldom_alarms_but_finds_a_loss_of_five_per_cent():
    rng = np.random.default_rng(3)
    shares = np.array([0.5, 0.5])

    def share_of_runs_alarmed(kept, runs):
        counts = rng.binomial(rng.multinomial(1000, shares, (runs, 100)), [1, kept])
        evidence = log_evidence(log_ratios(counts, shares).cumsum(axis=1))
        return (evidence >= np.log(1000)).any(axis=1).mean()

    assert share_of_runs_alarmed(1, 1000) <= 0.003
    assert share_of_runs_alarmed(0.95, 100) >= 0.95


def test_upworthys_suspect_tests_are_flagged_and_the_rest_are_not(shared_data):
    arms = pl.read_csv(shared_data / "upworthy" / "upworthy_exploratory.csv.gz")
    alarms = {0: [], 1: []}
    tests = arms.group_by("test_id").agg("impressions", pl.max("suspect"))
    for _, counts, suspect in tests.iter_rows():
        alarms[suspect].append(sample_ratio(counts, [1] * len(counts)).alarm)
    assert np.mean(alarms[1]) >= 0.45
    assert np.mean(alarms[0]) < 0.005


@pytest.mark.parametrize(("active", "alarm"), [(3050, False), (3600, True)])
def test_groups_that_differed_before_exposure_are_flagged(active, alarm):
    def cell(count):
        return Cell(0.5, 10_000, 0, 0, covariate=count, covariate_sq=count, covariate_cross=0)

    assert imbalance([cell(3000)], [cell(active)]).alarm is alarm


@pytest.mark.parametrize(("counts", "shares"), [([1, 2], [1]), ([1, -2], [1, 1]), ([1], [np.nan])])
def test_bad_counts_are_refused(counts, shares):
    with pytest.raises(ValueError, match="counts and probabilities"):
        sample_ratio(counts, shares)
