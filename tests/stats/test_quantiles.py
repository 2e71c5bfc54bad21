import numpy as np
import pytest

from experiments.stats import Histogram, bin_of, compare_quantiles, estimate_quantile


def latencies(seed, units=3000, scale=100):
    return (scale * np.random.default_rng(seed).lognormal(0, 1, (units, 2))).tolist()


def test_bins_keep_the_order_of_values():
    bins = [bin_of(value) for value in (-1e15, -5, -0.001, 0, 0.001, 5, 5.2, 1e15)]
    assert bins == sorted(set(bins))


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.99])
@pytest.mark.parametrize("scale", [100, -100, 1e9])
def test_a_quantile_is_within_a_bin_of_the_exact_one(quantile, scale):
    units = latencies(1, scale=scale)
    found = estimate_quantile([Histogram.of(1, units)], quantile=quantile)
    assert found.mean == pytest.approx(np.quantile(units, quantile), rel=0.02)
    assert found.interval[0] < found.mean < found.interval[1]


def test_histograms_add_up_to_that_of_all_their_units():
    units = latencies(2, 100)
    assert Histogram.of(1, units[:30]) + Histogram.of(1, units[30:]) == Histogram.of(1, units)


def test_repeating_a_units_values_adds_no_evidence():
    units = latencies(3, 500)
    once, often = (
        estimate_quantile([Histogram.of(1, [unit * times for unit in units])]) for times in (1, 10)
    )
    assert often.se == pytest.approx(once.se)


def test_a_slower_variant_is_worse():
    baseline, variant = ([Histogram.of(0.5, latencies(scale, scale=scale))] for scale in (100, 130))
    result = compare_quantiles(baseline, variant, quantile=0.9, lower_is_better=True)
    assert result.verdict == "worse"
    assert result.lift_interval[0] < 0.3 < result.lift_interval[1]


def test_traffic_in_the_slow_hours_loses_nothing():
    baseline = [Histogram.of(0.9, latencies(4, 4500)), Histogram.of(0.1, latencies(5, 500, 300))]
    variant = [Histogram.of(0.1, latencies(6, 500)), Histogram.of(0.9, latencies(7, 4500, 300))]
    low, high = compare_quantiles(baseline, variant).interval
    assert low < 0 < high


@pytest.mark.parametrize("units", [[], [[]] * 100, [[5.0]] * 100, [[1.0], [2.0]]])
def test_too_little_spread_keeps_collecting(units):
    group = [Histogram.of(0.5, units)]
    result = compare_quantiles(group, group)
    assert (result.verdict, result.interval) == ("collecting", None)
