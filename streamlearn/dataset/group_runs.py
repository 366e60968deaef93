"""Find runs of adjacent rows in an input that has no entity column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamlearn.dataset.group_ids import WINDOW_ROW_COUNT, compute_window_distances, decode_numbers
from streamlearn.dataset.group_sample import GroupSample
from streamlearn.runtime.arithmetic import Array

MAX_RELATIVE_CHANGE_RATE = 0.6  # runs of two rows give 0.5
LEVEL_RATIO = 1.5  # between the change rates of columns that are static in the same runs
MIN_COINCIDENCE = 0.8  # of a static column's changes with those of the others, over the expected
MIN_CHANGES_PER_BOUNDARY = 1.3

MIN_SMOOTH_COLUMN_COUNT, MAX_SMOOTH_COLUMN_COUNT = 3, 64
MAX_STEP_RATIO = 0.5  # a smooth column's median step, over that between random rows
SCALE_STEP_COUNT = 6  # a difference of this many median steps is a distance of 1
MAX_STEP_SAMPLE_COUNT = 256
# Positions between the median distance of adjacent rows (0) and that of random rows (1).
GAP_START, THRESHOLD_POSITION, GAP_END = 0.45, 0.65, 0.75
MAX_GAP_RATIO = 0.6  # distances in the gap, over those beyond it


class Jumps(NamedTuple):
    column_indices: Array
    scales: Array
    threshold: float
    is_run_start: Array  # of shape (row_count - 1,): it omits the first row


def find_run_columns(sample: GroupSample) -> Array:
    """Return a mask of the columns that repeat the value of the preceding row."""
    return sample.relative_change_rates <= MAX_RELATIVE_CHANGE_RATE


def iter_static_column_sets(sample: GroupSample) -> Iterator[Array]:
    """Yield the indices of features that change together, from the longest runs to the shortest.

    Runs can be nested: a hospital, a patient, and a measurement that is carried forward.
    """
    rates = sample.relative_change_rates
    is_candidate = find_run_columns(sample) & sample.is_feature
    level_rate, previous_indices = 0.0, np.empty(0, np.intp)
    for rate in np.sort(rates[is_candidate]):
        if rate <= level_rate * LEVEL_RATIO**0.5:
            continue
        level_rate = rate
        indices = _prune_columns(
            sample, np.flatnonzero(is_candidate & (rates <= LEVEL_RATIO * rate))
        )
        if len(indices) > 1 and not np.array_equal(indices, previous_indices):
            previous_indices = indices
            changes = sample.changes[indices]
            if changes.sum() >= MIN_CHANGES_PER_BOUNDARY * changes.any(axis=0).sum():
                yield indices


def _prune_columns(sample: GroupSample, indices: Array) -> Array:
    """Remove from `indices` the columns that often change when none of the others does."""
    changes = sample.changes[indices]
    changes = changes[:, changes.any(axis=0)]
    while len(indices) > 1:
        change_counts = np.count_nonzero(changes, axis=1)
        is_shared = np.count_nonzero(changes, axis=0) > 1
        observed = np.count_nonzero(changes & is_shared, axis=1) / change_counts
        # The probability that each column changes at a boundary, were all of them static.
        boundary_count = np.count_nonzero(changes.any(axis=0))
        log_unchanged = np.log1p(-np.minimum(change_counts / boundary_count, 0.999))
        expected = -np.expm1(log_unchanged.sum() - log_unchanged)
        worst = np.argmin(observed / expected)
        if observed[worst] >= MIN_COINCIDENCE * expected[worst]:
            break
        indices, changes = np.delete(indices, worst), np.delete(changes, worst, axis=0)
    return indices


def find_smooth_columns(sample: GroupSample) -> tuple[Array, Array]:
    """Return the indices and median row-to-row differences of the smooth numeric features.

    Both arrays are empty if there are fewer than MIN_SMOOTH_COLUMN_COUNT such features.
    """
    indices = np.flatnonzero(sample.is_ordered & sample.is_feature)
    rows = sample.permutation[sample.permutation > 0][:MAX_STEP_SAMPLE_COUNT]

    def compute_median_steps(other_rows: Array) -> Array:
        left, right = (decode_numbers(sample.keys[:, side][indices]) for side in (rows, other_rows))
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.sort(np.abs(left - right), axis=1)  # NaN sorts last
        return steps[np.arange(len(steps)), np.count_nonzero(~np.isnan(steps), axis=1) // 2]

    steps = compute_median_steps(rows - 1)
    is_smooth = (steps > 0) & (steps < MAX_STEP_RATIO * compute_median_steps(np.roll(rows, 1)))
    column_count = MAX_SMOOTH_COLUMN_COUNT if is_smooth.sum() >= MIN_SMOOTH_COLUMN_COUNT else 0
    return indices[is_smooth][:column_count], steps[is_smooth][:column_count]


def find_jumps(sample: GroupSample) -> Jumps | None:
    """Return the discontinuities between runs of similar rows, or None if there are none."""
    indices, steps = find_smooth_columns(sample)
    if not len(indices):
        return None
    # Rounded, so that a saved scale does not reveal the difference between two rows.
    scales = np.array([float(f"{SCALE_STEP_COUNT * step:.1e}") for step in steps.tolist()])
    if not np.isfinite(scales).all():
        return None
    values = decode_numbers(sample.keys[indices])
    earlier_values = np.hstack([np.full((len(indices), WINDOW_ROW_COUNT), np.nan), values])
    distances = compute_window_distances(values, earlier_values, scales)[1:]
    random_distances = compute_window_distances(
        values[:, sample.permutation[:MAX_STEP_SAMPLE_COUNT]], earlier_values, scales
    )
    if np.isnan(distances).all() or np.isnan(random_distances).all():
        return None
    low, high = np.nanmedian(distances), np.nanmedian(random_distances)
    gap_start, threshold, gap_end = (
        round(float(low + position * (high - low)), 3)
        for position in (GAP_START, THRESHOLD_POSITION, GAP_END)
    )
    jump_count = np.count_nonzero(distances > gap_end)
    gap_count = np.count_nonzero(distances > gap_start) - jump_count
    if high < 2 * low or gap_count >= MAX_GAP_RATIO * jump_count:
        return None
    return Jumps(indices, scales, threshold, distances > threshold)
