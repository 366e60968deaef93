"""Find the best split in one tile of a histogram, for LANES columns at once.

A split's gain is G²/(H + l2) of its two sides minus that of the parent, where G and H are the sums
of the gradients and hessians (Chen and Guestrin, XGBoost, 2016). Each bin gives two candidates: the
bins above it, which puts missing values with the low values; and the bins from 1 up to it, which
puts them with the high values. In an unordered column, the second is that bin alone.
"""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.learners.trees.binning import BIN_COUNT, BinnedData, to_unsigned
from streamlearn.learners.trees.histograms import HESSIAN_MASK, TILE_SIZE, sum_bins
from streamlearn.runtime.arithmetic import Array, clip, jitable, mix64
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES

SPLIT_DTYPE = np.dtype([("gain", "f4"), ("column", "i4"), ("low", "i4"), ("high", "i4")])
GAIN_MULTIPLIER_COUNT = 8 * TILE_SIZE  # each split search uses TILE_SIZE, from a random offset


class SplitParams(NamedTuple):
    """The values that all split searches of one tree share."""

    gradient_unit: float  # the value of 1 in a histogram's integer sums
    hessian_unit: float
    l2: float
    min_child_hessian: float  # on each side
    column_subsample: float
    column_noise: float  # scales the noise added to the square root of each column's best gain
    seed: int


@jitable
def hash_to_uniform(seed: int, counter: int) -> Any:
    """Return a pseudo-random float32 in [0, 1) that depends only on `seed` and `counter`."""
    bits = mix64(np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15))
    return np.float32(np.int32(bits >> np.uint64(40))) * np.float32(2.0**-24)


@jitable
def _compute_gain(
    left_gradient: Array,
    left_hessian: Array,
    total_gradient: float,
    total_hessian: float,
    params: SplitParams,
) -> Array:
    """Return each lane's gain, or 0 where a side's hessian is not above `min_child_hessian`."""
    right_gradient, right_hessian = total_gradient - left_gradient, total_hessian - left_hessian
    left_denominator, right_denominator = left_hessian + params.l2, right_hessian + params.l2
    gain = (
        left_gradient * left_gradient * right_denominator
        + right_gradient * right_gradient * left_denominator
    ) / (left_denominator * right_denominator)
    min_hessian = clip(left_hessian, 0.0, right_hessian)
    is_allowed = clip((min_hessian - params.min_child_hessian) * 1e20, 0.0, 1.0)
    return (gain - total_gradient * total_gradient / (total_hessian + params.l2)) * is_allowed


@jitable
def accumulate_gains(
    tile: Array, binned: BinnedData, first_column: int, params: SplitParams, gains: Array
) -> None:
    """Add the gain of each candidate split of one leaf's `tile` to `gains`."""
    sums = sum_bins(tile, 0, 0, BIN_COUNT)
    total_gradient = (sums >> 32) * params.gradient_unit
    total_hessian = (sums & HESSIAN_MASK) * params.hessian_unit
    if total_hessian <= 2 * params.min_child_hessian:
        return
    is_ordered = cpu.load(binned.is_ordered, first_column)
    prefix_gradient = prefix_hessian = range_gradient = range_hessian = is_ordered * 0.0
    for offset in range(0, TILE_SIZE, LANES):
        gradient, hessian = cpu.load_int32_pairs(tile, offset)
        gradient, hessian = gradient * params.gradient_unit, hessian * params.hessian_unit
        prefix_gradient, prefix_hessian = prefix_gradient + gradient, prefix_hessian + hessian
        gain = _compute_gain(prefix_gradient, prefix_hessian, total_gradient, total_hessian, params)
        cpu.store(gains, offset, cpu.load(gains, offset) + gain)
        if offset:
            range_gradient = range_gradient * is_ordered + gradient
            range_hessian = range_hessian * is_ordered + hessian
            gain = _compute_gain(
                range_gradient, range_hessian, total_gradient, total_hessian, params
            )
            cpu.store(gains, TILE_SIZE + offset, cpu.load(gains, TILE_SIZE + offset) + gain)


@jitable
def select_best_split(
    gains: Array,
    multipliers: Array,
    binned: BinnedData,
    first_column: int,
    params: SplitParams,
    seed_offset: int,
    best_split: Any,
) -> None:
    """Write the best candidate in `gains` to `best_split`, a SPLIT_DTYPE, and zero `gains`."""
    seed = params.seed + 1 + seed_offset
    start = int(hash_to_uniform(seed, -1 - first_column) * (GAIN_MULTIPLIER_COUNT - TILE_SIZE))
    multipliers = multipliers[start:]
    max_gains = cpu.load(multipliers, 0) * 0.0
    for offset in range(0, 2 * TILE_SIZE, LANES):
        max_gains = clip(
            cpu.load(gains, offset) * cpu.load(multipliers, offset % TILE_SIZE), max_gains, np.inf
        )
    cpu.store(gains, 2 * TILE_SIZE, max_gains)
    column_count = min(len(binned.edges) - first_column, LANES)  # the other lanes are padding
    lane, best_split.gain = _choose_lane(
        gains[2 * TILE_SIZE : 2 * TILE_SIZE + column_count], first_column, params, seed
    )
    for offset in range(lane, 2 * TILE_SIZE if best_split.gain > 0 else 0, LANES):
        gain = gains[to_unsigned(offset)] * multipliers[to_unsigned(offset % TILE_SIZE)]
        if gain == gains[2 * TILE_SIZE + lane]:
            _set_split_bounds(binned, first_column + lane, offset // LANES, best_split)
            break
    for offset in range(2 * TILE_SIZE):
        gains[offset] = 0


@jitable
def _choose_lane(
    gains: Array, first_column: int, params: SplitParams, seed: int
) -> tuple[int, float]:
    """Return the best lane and its score, after column noise and column subsampling."""
    best_lane, best_score = 0, 0.0
    for lane in range(len(gains)):
        if gains[lane] > 0:
            noise = params.column_noise * hash_to_uniform(seed, first_column + lane)
            score = np.sqrt(gains[lane]) + noise
            if hash_to_uniform(params.seed, -1 - first_column - lane) >= params.column_subsample:
                score *= 1e-3  # only if no other column can be split
            if score > best_score:
                best_lane, best_score = lane, score
    return best_lane, best_score


@jitable
def _set_split_bounds(binned: BinnedData, column: int, candidate: int, split: Any) -> None:
    threshold_bin, median_bin = candidate % BIN_COUNT, binned.median_bins[column]
    split.column = column
    if candidate >= BIN_COUNT and not binned.is_ordered[column]:
        split.low, split.high = threshold_bin - 1, threshold_bin
    # If training had no missing value, a later one goes to the side of the median.
    elif threshold_bin < median_bin if median_bin else candidate >= BIN_COUNT:
        split.low, split.high = 0, threshold_bin
    else:
        split.low, split.high = threshold_bin, BIN_COUNT - 1
