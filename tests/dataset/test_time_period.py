"""The bounded timestamp sample, and the training period that is estimated from it."""

import numpy as np
import pytest

from streamlearn.dataset.time_period import TimestampSample, is_in_time_order, merge_periods

DAY = 86_400.0


def create_sample(timestamps, max_size=100_000, boundaries=(), min_row_count=0):
    sample = TimestampSample(max_size, min_row_count)
    for batch in np.split(np.asarray(timestamps, float), boundaries):
        sample.add(batch)
    return sample


@pytest.mark.parametrize("seed", range(20))
def test_sample_is_strided_and_independent_of_batch_boundaries(seed):
    rng = np.random.default_rng(seed)
    row_count, max_size = int(rng.integers(10, 3000)), int(rng.integers(2, 200))
    timestamps = np.arange(row_count) + rng.random(row_count)
    boundaries = np.sort(rng.integers(0, row_count + 1, rng.integers(0, 300)))
    sample = create_sample(timestamps, max_size, boundaries, int(rng.integers(row_count)))
    stride = next(2**power for power in range(20) if len(timestamps[:: 2**power]) <= max_size)
    np.testing.assert_array_equal(sample.get_timestamps(), timestamps[::stride])
    assert sample.estimate_period() == create_sample(timestamps, max_size).estimate_period()


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("outlier_count", [0, 1, 200])
def test_period_ignores_placeholder_dates(is_sorted, outlier_count):
    rng = np.random.default_rng(0)
    days = np.r_[rng.integers(19_000, 19_365, 5000), [47_481] * outlier_count, [0] * outlier_count]
    days = np.sort(days) if is_sorted else rng.permutation(days)
    start, end = create_sample(days * DAY).estimate_period()
    assert 18_999 < start / DAY < 19_000
    assert end / DAY == 19_364


def test_period_of_ordered_rows_ends_at_last_rows_despite_glitches():
    timestamps = np.linspace(0, 0.886, 5000)
    timestamps[2000:2100] = np.linspace(0.887, 1, 100)
    assert create_sample(timestamps).estimate_period()[1] == pytest.approx(0.886, abs=0.002)


def test_period_includes_a_small_last_quarter():
    quarters = np.random.default_rng(0).permutation(np.repeat([1, 2, 3, 4], [500, 500, 500, 50]))
    assert create_sample(quarters).estimate_period() == pytest.approx((1, 4), abs=0.01)


@pytest.mark.parametrize("timestamps", [[], [3], [3, 3, 3], [-np.inf] * 9])
def test_no_period_without_distinct_timestamps(timestamps):
    assert create_sample(timestamps).estimate_period() is None


def test_time_order_allows_jitter_but_not_restarts():
    rng, days = np.random.default_rng(0), np.arange(5000.0)
    assert is_in_time_order(days + rng.normal(0, 5, 5000))
    assert is_in_time_order(days // 1000)
    assert not is_in_time_order(days % 1000)
    assert not is_in_time_order(days[::-1])


def test_merge_periods():
    assert merge_periods((2, 5), None, (3, 9)) == (2, 9)
    assert merge_periods(None, None) is None
