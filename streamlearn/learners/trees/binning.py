"""Map each column's values to at most BIN_COUNT bins. Bin 0 holds the missing values.

Bin b holds the values above `edges[b - 1]` and at most `edges[b]`.
"""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array, find_unique_sorted, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.runtime.jit.kernel import kernel

BIN_COUNT = BLOCK_LANES  # one comparison with a vector of edges finds a value's bin
EQUAL_WIDTH_FRACTION = 0.2  # of the edges are spaced by value, not by rank, for long tails


class BinnedData(NamedTuple):
    """Bin indices, stored row-major for histograms and column-major for splits."""

    by_row: Array  # uint8, (row_count, column_count padded to a multiple of LANES)
    by_column: Array  # uint8, (column_count, padded row_count)
    edges: Array  # float32, (column_count, BIN_COUNT)
    is_ordered: Array  # float32 for each padded column: 1, or 0 if one bin may be split off
    median_bins: Array  # the median's bin, or 0 in a column with missing values

    def hide_columns(self, columns: Array | list[int] | slice) -> None:
        """Put all rows of `columns` into bin 0, in place, so that no tree splits on them."""
        self.by_row[:, columns] = self.by_column[columns] = 0


def allocate_columns(column_count: int, row_count: int, dtype: type) -> Array:
    """Return zeros of shape (column_count, at least row_count), in whole blocks of rows.

    The number of blocks is odd, so that the columns map to different cache sets.
    """
    return np.zeros((column_count, (-(-row_count // BLOCK_LANES) | 1) * BLOCK_LANES), dtype)


def allocate_bins(sample: Array, row_count: int, is_ordered: Array, phase: float) -> BinnedData:
    """Fit the edges, and allocate the bins of `row_count` rows for `fill_bins`.

    Args:
        sample: float32, (column_count, sample_size). Each column's values, sorted.
        is_ordered: bool, (column_count,).
        phase: From 0 to 1. It shifts the edges, so that bags get different ones.
    """
    width = -(-len(sample) // LANES) * LANES
    edges = np.stack([fit_edges(values[np.isfinite(values)], phase) for values in sample])
    median_bins = (edges < sample[:, sample.shape[1] // 2, None]).sum(axis=1)
    median_bins[np.isnan(sample[:, -1])] = 0
    return BinnedData(
        by_row=np.zeros((row_count, width), np.uint8),
        by_column=allocate_columns(len(sample), row_count, np.uint8),
        edges=edges,
        is_ordered=np.pad(is_ordered, (0, width - len(sample))).astype(np.float32),
        median_bins=median_bins,
    )


def fit_edges(sorted_values: Array, phase: float) -> Array:
    """Return BIN_COUNT float32 edges near the quantiles, rounded to disclose no input value."""
    edges = np.full(BIN_COUNT, np.inf, np.float32)
    edges[0] = -np.inf
    starts = np.flatnonzero(np.diff(sorted_values, prepend=np.nan) != 0)
    distinct_values = sorted_values[starts].astype(float)
    if len(distinct_values) < BIN_COUNT:
        lower_values, upper_values = distinct_values[:-1], distinct_values[1:]
    else:
        positions = _compute_positions(distinct_values, np.diff(starts, append=len(sorted_values)))
        quantiles = (np.arange(BIN_COUNT - 2) + 0.15 + 0.7 * phase) / (BIN_COUNT - 2)
        tolerance = 0.12 / BIN_COUNT
        lower_indices = np.searchsorted(positions, quantiles - tolerance, "right") - 1
        lower_values = distinct_values[lower_indices]
        upper_values = distinct_values[np.searchsorted(positions, quantiles + tolerance)]
    inner_edges = find_unique_sorted(_round_between(lower_values, upper_values).astype(np.float32))
    edges[1 : 1 + len(inner_edges)] = inner_edges
    return edges


def _compute_positions(distinct_values: Array, counts: Array) -> Array:
    """Return each distinct value's position in [0, 1]. A frequent value spans at most one bin."""
    for _ in range(4):
        counts = np.minimum(counts, max(counts.sum() / BIN_COUNT, 1))
    rank_steps = counts[:-1] + counts[1:]
    gaps = np.diff(distinct_values)
    gaps = np.minimum(gaps, gaps.sum() / BIN_COUNT)
    rank_increments = (1 - EQUAL_WIDTH_FRACTION) * rank_steps / rank_steps.sum()
    increments = rank_increments + EQUAL_WIDTH_FRACTION * gaps / gaps.sum()
    return np.concatenate([[0], np.cumsum(increments)])


def _round_between(lower_values: Array, upper_values: Array) -> Array:
    step = 10 ** np.floor(np.log10((upper_values - lower_values) / 2))
    return np.round((lower_values + upper_values) / 2 / step) * step


@jitable
def to_unsigned(index: int) -> Any:
    """Cast `index` to uint64, to skip numba's wraparound check, which prevents vectorisation."""
    return np.uint64(index)


@kernel
def fill_bins(
    binned: BinnedData, values: Array, row_count: int, first_column: int, first_row: int
) -> None:
    """Bin `values`, float32 of shape (column_count, at least row_count), into `binned`."""
    for start in range(0, row_count, 4 * BLOCK_LANES):
        for column_offset in range(len(values)):
            column = to_unsigned(first_column + column_offset)
            for row_offset in range(start, min(start + 4 * BLOCK_LANES, row_count)):
                bin_index = cpu.count_less_than(
                    binned.edges, column * BIN_COUNT, values[column_offset, to_unsigned(row_offset)]
                )
                row = to_unsigned(first_row + row_offset)
                binned.by_row[row, column] = binned.by_column[column, row] = bin_index
