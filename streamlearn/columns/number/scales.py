"""The features of a number: its bin and rank in the inference sample, and its token."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streamlearn.columns.kernel_types import Elementwise
from streamlearn.columns.murmur import hash_feature, hash_number, hash_with_seeds
from streamlearn.columns.privacy import round_edges
from streamlearn.runtime.arithmetic import Array, jitable, select

MAX_KNOT_COUNT = 16
MIN_SPIKE_FRACTION = 0.1  # of the rows, for the mode to get its own bin
CONTINUOUS_RANK_SCALE = 2.0  # a continuous column's ranks are in [-2, 2]
BIN, RANK, FIRST_DATE_FEATURE_ID = range(3)  # feature IDs for `hash_feature`
TOKEN_MODES = ("none", "whole", "all")
INTEGER_TOKENS, ALL_TOKENS = TOKEN_MODES.index("whole"), TOKEN_MODES.index("all")
FIRST_OUTER_BIN = 64  # bins outside the knots' range are numbered from ±64 outwards

# The primary hash, the secondary hash, the secondary feature's value, and the rank.
NumberFeatures = tuple[Elementwise, Elementwise, Elementwise, Elementwise]


class ScaleSource(Protocol):
    """The attributes of a `ScaledColumn` that `Scales.from_columns` reads."""

    @property
    def knots(self) -> Sequence[float]: ...

    @property
    def ranks(self) -> Sequence[float]: ...

    @property
    def token_mode(self) -> str: ...

    @property
    def float32_threshold(self) -> float: ...

    @property
    def feature_value(self) -> float: ...

    @property
    def seed(self) -> int: ...


class Scale(NamedTuple):
    """The scalar parameters of a column's features, or arrays of them for several columns."""

    low: Elementwise
    high: Elementwise
    inverse_step: Elementwise  # of the first bins outside [low, high]; later ones are wider
    has_knot_per_value: Elementwise  # each distinct value of the inference sample is a knot
    token_mode: Elementwise
    feature_value: Elementwise
    seed: Elementwise
    rank_hash: Elementwise
    missing_hash: Elementwise
    float32_threshold: Elementwise


class Segment(NamedTuple):
    """The interval between two knots that contains a value, or the nearest interval."""

    bin_index: Elementwise
    knot: Elementwise
    rank: Elementwise
    slope: Elementwise


class Scales(NamedTuple):
    """The scales of several columns. `column` is an index in kernels, and an array in numpy."""

    parameters: Scale
    knots: Array  # float64 (column_count, MAX_KNOT_COUNT), padded with infinity
    ranks: Array  # at each knot
    slopes: Array  # of the rank, from each knot to the next

    @classmethod
    def from_columns(cls, columns: Sequence[ScaleSource]) -> "Scales":
        knots = np.full((len(columns), MAX_KNOT_COUNT), np.inf)
        ranks, rank_deltas, knot_deltas = np.zeros((3, len(columns), MAX_KNOT_COUNT))
        for column_index, column in enumerate(columns):
            knot_count = len(column_knots := column.knots or (0.0,))
            knots[column_index, :knot_count], ranks[column_index, :knot_count] = (
                column_knots,
                column.ranks or 0,
            )
        float32_thresholds = np.array([column.float32_threshold for column in columns])
        with np.errstate(over="ignore"):
            knots = round_to_float32(knots, float32_thresholds[:, None])
        has_next_knot = np.isfinite(knots[:, 1:])
        np.subtract(ranks[:, 1:], ranks[:, :-1], out=rank_deltas[:, :-1], where=has_next_knot)
        np.subtract(knots[:, 1:], knots[:, :-1], out=knot_deltas[:, :-1], where=has_next_knot)
        slopes = np.divide(rank_deltas, knot_deltas, out=rank_deltas, where=knot_deltas != 0)
        low, high = knots[:, 0].copy(), knots.max(axis=1, where=knots < np.inf, initial=-np.inf)
        feature_values = np.array([column.feature_value for column in columns], np.float32)
        seeds = np.array([column.seed for column in columns], np.uint32)
        parameters = Scale(
            low,
            high,
            inverse_step=4 / np.where(high > low, high - low, 4),
            has_knot_per_value=knots[:, -1] == np.inf,
            token_mode=np.array(
                [TOKEN_MODES.index(column.token_mode) for column in columns], np.int32
            ),
            feature_value=feature_values,
            seed=seeds,
            rank_hash=hash_feature(seeds * 0, RANK, seeds),
            missing_hash=hash_with_seeds("", seeds),
            float32_threshold=float32_thresholds,
        )
        rank_scale = np.where(feature_values < 1, CONTINUOUS_RANK_SCALE, 1)[:, None]
        return cls(parameters, knots, ranks * rank_scale, slopes * rank_scale)

    @jitable
    def get_scale(self, column: Elementwise) -> Scale:
        parameters = self.parameters
        return Scale(
            parameters.low[column],
            parameters.high[column],
            parameters.inverse_step[column],
            parameters.has_knot_per_value[column],
            parameters.token_mode[column],
            parameters.feature_value[column],
            parameters.seed[column],
            parameters.rank_hash[column],
            parameters.missing_hash[column],
            parameters.float32_threshold[column],
        )

    def find_segments(self, column: Elementwise, values: Array) -> Segment:
        is_knot_below = (knots[column] <= values for knots in self.knots.T)
        return self.get_segment(column, sum(is_knot_below, np.zeros(values.shape, np.int8)))

    def compute_features(self, column: Array, values: Array) -> tuple[Array, Array, Array, Array]:
        with np.errstate(over="ignore"):
            values = round_to_float32(values, self.parameters.float32_threshold[column])
            return compute_number_features(
                values, self.find_segments(column, values), self.get_scale(column)
            )

    @jitable
    def get_segment(self, column: Elementwise, lower_knot_count: Elementwise) -> Segment:
        index = np.uint8(lower_knot_count - (lower_knot_count > 0))
        return Segment(
            index, self.knots[column, index], self.ranks[column, index], self.slopes[column, index]
        )


def fit_knots(
    values: Array, counts: Array, row_count: int, is_time: bool
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return knots and ranks for ascending distinct `values` with frequencies `counts`."""
    values = values.clip(-1e300, 1e300)
    edges, edge_counts = _list_candidate_edges(values, counts)
    if not len(edges):
        return (), ()
    if len(edges) > MAX_KNOT_COUNT:
        cumulative_mass = np.cumsum(_compute_bin_masses(edge_counts))
        quantile_indices = np.searchsorted(
            cumulative_mass, np.linspace(0, cumulative_mass[-1], MAX_KNOT_COUNT)
        )
        knot_offsets = np.arange(MAX_KNOT_COUNT)
        knot_indices = (
            np.minimum(
                np.maximum.accumulate(quantile_indices - knot_offsets), len(edges) - MAX_KNOT_COUNT
            )
            + knot_offsets
        )
        edges, edge_counts = edges[knot_indices], edge_counts[knot_indices]
    is_integral = not (values % 1).any()
    knots = np.sort(round_edges(edges.tolist(), edge_counts, row_count, is_time, is_integral))
    ranks = np.interp(knots, values, (2 * np.cumsum(counts) - counts) / counts.sum() - 1)
    is_increasing = np.append(True, knots[1:] - knots[:-1] > 1e-300)
    return tuple(knots[is_increasing].tolist()), tuple(ranks[is_increasing].round(4).tolist())


def _list_candidate_edges(values: Array, counts: Array) -> tuple[Array, Array]:
    """Return ascending candidate edges and their row counts, excluding singleton `values`.

    A singleton (count 1) is dropped if it is the minimum or maximum, or if the column consists
    mostly of a few repeated values. Otherwise its edge is the midpoint between it and the adjacent
    value towards the median.
    """
    is_kept = counts > 1
    if is_kept.sum() > MAX_KNOT_COUNT or (~is_kept).sum() > min(MAX_KNOT_COUNT, counts.sum() / 10):
        is_kept[1:-1] = True
    values, counts = values[is_kept], counts[is_kept]
    if len(values) == 1 and counts[0] == 1:
        return values[:0], counts[:0]
    is_lower = np.arange(len(values)) < len(values) // 2
    adjacent_values = np.where(is_lower, np.roll(values, -1), np.roll(values, 1))
    edges = np.where(counts > 1, values, (values + adjacent_values) / 2)
    edges, first_indices = np.unique(edges, return_index=True)
    return edges, counts[first_indices]


def exceeds_float32(knots: Sequence[float]) -> bool:
    """Whether float32 lacks the range or the precision to distinguish the bins of `knots`."""
    magnitudes, gaps = np.abs(knots), np.diff(knots)
    out_of_range_count = (((magnitudes > 0) & (magnitudes < 1e-37)) | (magnitudes > 1e38)).sum()
    # Under 64 steps of a float32, and more than the rounding error of a float64.
    is_narrow = (gaps < magnitudes[1:] * 2.0**-17) & (gaps > magnitudes[1:] * 2.0**-50)
    return len(knots) > 1 and bool(
        out_of_range_count >= min(2, len(knots) / 3) or is_narrow.mean() > 2 / 3
    )


def compute_knot_positions(values: Array, knots: Sequence[float]) -> Array:
    """Return the fractional index of `values` in two or more `knots`, with extrapolation."""
    edges = np.array(knots)
    indices = np.searchsorted(edges[1:-1], values)
    with np.errstate(over="ignore"):
        return indices + (values - edges[indices]) / np.diff(edges)[indices]


def _compute_bin_masses(counts: Array) -> Array:
    """Return each distinct value's weight for the knot quantiles, from its row `counts`."""
    # The counts are capped, so a column that is mostly zeros gets bins for its other values.
    masses = (
        np.minimum(counts, max(counts.sum() - counts.max(), MAX_KNOT_COUNT) / MAX_KNOT_COUNT)
        ** 0.75
    )
    mode_index = int(counts.argmax())
    if counts[mode_index] >= MIN_SPIKE_FRACTION * counts.sum():
        # A frequent mode often means "none", so a knot on each side gives it its own bin.
        mode_masses = masses[
            max(mode_index, 1) : mode_index + 2
        ]  # the first value is a knot anyway
        mode_masses[:] = mode_masses.clip(
            min=(masses.sum() - mode_masses.sum()) / (MAX_KNOT_COUNT - 1 - len(mode_masses))
        )
    return masses


@jitable
def round_to_float32(x: Elementwise, threshold: Elementwise) -> Elementwise:
    """Round `x` if |x| < `threshold`, so that 0.2 and a float32's 0.20000000298 are equal."""
    return select(np.abs(x) < threshold, np.float64(np.float32(x)), x)


@jitable
def compute_bin_and_rank(
    x: Elementwise, segment: Segment, scale: Scale
) -> tuple[Elementwise, Elementwise]:
    clipped_value = select(x < scale.low, scale.low, select(x > scale.high, scale.high, x))
    rank = segment.rank + (clipped_value - segment.knot) * segment.slope
    steps = np.abs(x - clipped_value) * scale.inverse_step
    # A float's leading bits approximate its logarithm: four bins per power of two.
    bits = np.float32(1 + select(steps < 1e30, steps, 1e30)).view(np.int32)
    outer_bin = np.int32(FIRST_OUTER_BIN + (bits >> 21) - (127 << 2))
    bin_index = select(x < clipped_value, np.int32(-outer_bin), np.int32(segment.bin_index))
    return select(x > clipped_value, outer_bin, bin_index), rank


def compute_outer_bin_steps(bin_index: int) -> list[float]:
    """Return the two edges of the outer bin `bin_index`, in steps from the knots' range."""
    bits = (
        np.arange(bin_index, bin_index + 2, dtype=np.int32) - FIRST_OUTER_BIN + (127 << 2)
    ) << 21
    return [steps - 1 for steps in bits.view(np.float32).tolist()]


@jitable
def compute_number_features(x: Elementwise, segment: Segment, scale: Scale) -> NumberFeatures:
    """Return the `NumberFeatures` of the value `x`. A missing `x` is NaN."""
    bin_index, rank = compute_bin_and_rank(x, segment, scale)
    bin_hash, token_hash = hash_feature(bin_index, BIN, scale.seed), hash_number(x, scale.seed)
    is_category, is_number = scale.token_mode == ALL_TOKENS, ~np.isnan(x)
    # If every value has its own bin, the bin would only duplicate the token.
    has_own_bin = scale.has_knot_per_value & (x == segment.knot)
    has_secondary = (is_category & ~has_own_bin) | (
        (scale.token_mode == INTEGER_TOKENS) & (x == np.floor(x))
    )
    missing_primary, missing_secondary, missing_value = compute_token_features(
        scale.missing_hash, scale.feature_value
    )
    return (
        select(is_number, select(is_category, token_hash, bin_hash), missing_primary),
        select(is_number, select(is_category, bin_hash, token_hash), missing_secondary),
        select(is_number, select(has_secondary, scale.feature_value, np.float32(0)), missing_value),
        select(is_number, rank, 0.0),
    )


@jitable
def compute_token_features(
    token_hash: Elementwise, feature_value: Elementwise
) -> tuple[Elementwise, Elementwise, Elementwise]:
    """Return the first three `NumberFeatures` of a missing, unparsed or sentinel cell.

    If `feature_value` is below 1, a secondary feature gives the token a value of 1.
    """
    return token_hash, np.uint32(~token_hash), np.float32(feature_value < 1)
