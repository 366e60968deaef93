"""Histograms: for each leaf, column and bin, the sums of the rows' gradients and hessians.

Both are rounded to integers and packed in one int64, so one addition adds both. Integer addition is
associative, so the rows may be divided among threads in any way, and a leaf's histogram is exactly
its parent's minus its sibling's. A histogram is divided into tiles of shape (BIN_COUNT, LANES): a
tile fits the L1 cache, and one bin of it fits a vector register.
"""

from streamlearn.learners.trees.binning import BIN_COUNT, to_unsigned
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES

TILE_SIZE = BIN_COUNT * LANES
HESSIAN_MASK = 0xFFFFFFFF  # the gradient is in the upper 32 bits
CACHED_ROW_COUNT = 256  # rows that stay in the cache from one tile to the next
PREFETCH_ROW_COUNT = 24


@jitable
def accumulate_histogram(
    bins_by_row: Array, packed_derivatives: Array, rows: Array, tiles: Array, histogram: Array
) -> None:
    """Add the row indices `rows` to `histogram`, int64 of shape (len(tiles), TILE_SIZE)."""
    width = bins_by_row.shape[1]
    for start in range(0, len(rows), CACHED_ROW_COUNT):
        for tile_index in range(len(tiles)):
            sums, first_column = histogram[tile_index], tiles[tile_index] * LANES
            for index in range(start, min(start + CACHED_ROW_COUNT, len(rows))):
                if tile_index == 0:
                    prefetched_row = rows[
                        to_unsigned(min(index + PREFETCH_ROW_COUNT, len(rows) - 1))
                    ]
                    cpu.prefetch(bins_by_row, prefetched_row * width + first_column)
                    cpu.prefetch(bins_by_row, prefetched_row * width + width - 1)
                    cpu.prefetch(packed_derivatives, prefetched_row)
                row = rows[to_unsigned(index)]
                pair, bins = packed_derivatives[row], bins_by_row[row]
                for lane in range(LANES):
                    sums[to_unsigned(bins[to_unsigned(first_column + lane)] * LANES + lane)] += pair


@jitable
def merge_partial_histograms(
    partial_histograms: Array, pair: int, tile_index: int, out: Array
) -> None:
    """Write the sum of all threads' copies of one tile to `out`, and zero those copies."""
    thread_tile = partial_histograms[0, pair, tile_index]
    for index in range(TILE_SIZE):
        out[index], thread_tile[index] = thread_tile[index], 0
    for thread in range(1, len(partial_histograms)):
        thread_tile = partial_histograms[thread, pair, tile_index]
        for index in range(TILE_SIZE):
            out[index] += thread_tile[index]
            thread_tile[index] = 0


@jitable
def subtract_histogram(parent: Array, child: Array) -> None:
    for index in range(TILE_SIZE):
        parent[index] -= child[index]


@jitable
def sum_bins(tile: Array, lane: int, start: int, stop: int) -> int:
    total = 0
    for bin_index in range(start, stop):
        total += tile[to_unsigned(bin_index * LANES + lane)]
    return total


@jitable
def partition_rows(rows: Array, buffer: Array, bins: Array, low: int, high: int) -> int:
    """Move the `rows` whose bin is in (`low`, `high`] to the end. Return their start index."""
    outside_count = 0
    for index in range(len(rows)):
        row = rows[index]
        # Writing to both arrays avoids an unpredictable branch.
        rows[to_unsigned(outside_count)] = buffer[to_unsigned(index - outside_count)] = row
        outside_count += to_unsigned(bins[row] - low - 1) >= to_unsigned(high - low)
    inside_rows = rows[outside_count:]
    for index in range(len(inside_rows)):
        inside_rows[index] = buffer[index]
    return outside_count
