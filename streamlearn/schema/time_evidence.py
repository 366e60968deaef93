"""Evidence that a column is the rows' time, from its distribution and the row order.

An export covers a period, so the density of its event time is sharp at both edges. The density of
any other date or number tapers: birth dates and measurements at both edges, a booking date at the
left edge of an export by arrival, and an arrival date at the right edge of an export by booking.

Every array here is float64 of shape (row_count,), in input order.
"""

import numpy as np

from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import association

MAX_SUBSAMPLE_ROW_COUNT = 10_000  # for the statistics that sort the values
MIN_BLOCK_COUNT = 4
MIN_BLOCK_FRACTION = 0.02  # of the rows
MAX_MISSING_FRACTION = 0.2
MIN_LIFETIME_SPAN_SECONDS = 25 * 365 * SECONDS_PER_DAY  # of the middle 90% of the values
EDGE_QUANTILES = 0.01, 0.1  # the 1% of rows outside them may be errors
# The density at an edge, over that in the middle half. It is 1 for a uniform distribution, 0.23
# for a normal one, and 0.09 in the tail of an exponential one.
SHARP_EDGE_DENSITY_RATIO = 0.8
MIN_EDGE_SHARPNESS = 0.45  # as a fraction of SHARP_EDGE_DENSITY_RATIO
MIN_ORDER_AGREEMENT = 0.8
MIN_PANEL_ASCENDING_FRACTION = 0.7  # of adjacent rows; it is at most 0.5 in a random order
SCORE_TOLERANCE = 0.05
MIN_DISTINCT_NUMBER_COUNT = 20
MIN_YEAR, MAX_YEAR = 1900, 2100


def subsample_values(values: Array) -> Array:
    """Return up to MAX_SUBSAMPLE_ROW_COUNT of `values`, in order.

    One value is drawn per equal-sized stratum, since a fixed stride could alias with periodic rows.
    """
    if len(values) <= MAX_SUBSAMPLE_ROW_COUNT:
        return values
    positions = np.random.default_rng(0).random(MAX_SUBSAMPLE_ROW_COUNT)
    positions += np.arange(MAX_SUBSAMPLE_ROW_COUNT)
    return values[(positions * (len(values) / MAX_SUBSAMPLE_ROW_COUNT)).astype(np.intp)]


def has_blocks(timestamps: Array) -> bool:
    """Whether `timestamps` (no NaN) can be split into MIN_BLOCK_COUNT disjoint time blocks."""
    timestamps = subsample_values(timestamps)
    cumulative_counts = np.unique(timestamps, return_counts=True)[1].cumsum()
    min_row_count, end = max(MIN_BLOCK_FRACTION * len(timestamps), 2), 0
    for _ in range(MIN_BLOCK_COUNT):
        index = np.searchsorted(cumulative_counts, end + min_row_count)
        if index == len(cumulative_counts):
            return False
        end = cumulative_counts[index]
    return True


def score_dates(seconds: Array) -> float | None:
    """Return a score (maximum 5) that `seconds` are event timestamps, or None if implausible."""
    missing_fraction = np.isnan(seconds).mean()
    seconds = seconds[~np.isnan(seconds)]
    if missing_fraction > MAX_MISSING_FRACTION or not has_blocks(seconds):
        return None
    left_sharpness, right_sharpness = _measure_edge_sharpness(seconds)
    agreement = max(measure_step_agreement(seconds), abs(_compute_row_correlation(seconds)))
    is_ordered = agreement >= MIN_ORDER_AGREEMENT
    if measure_span(seconds, 0.05) > MIN_LIFETIME_SPAN_SECONDS:
        is_plausible = is_ordered and right_sharpness >= MIN_EDGE_SHARPNESS
    else:
        is_plausible = is_ordered or max(left_sharpness, right_sharpness) >= MIN_EDGE_SHARPNESS
    if not is_plausible:
        return None
    return float(2 * agreement + 2 * right_sharpness + left_sharpness - 10 * missing_fraction)


def is_elapsed_time(values: Array) -> bool:
    """Whether `values` ascend in row order and their density has a sharp right edge."""
    if np.isnan(values).mean() > MAX_MISSING_FRACTION:
        return False
    values = values[~np.isnan(values)]
    distinct_values = np.unique(subsample_values(values))
    if len(distinct_values) < MIN_DISTINCT_NUMBER_COUNT and not are_years(distinct_values):
        return False
    return (
        has_blocks(values)
        and association.is_monotonic(values)
        and _compute_row_correlation(values) >= MIN_ORDER_AGREEMENT
        and _measure_edge_sharpness(values)[1] >= MIN_EDGE_SHARPNESS
    )


def is_panel_year(values: Array) -> bool:
    """Whether `values` are years that ascend per entity, with a sharp right density edge."""
    values = values[~np.isnan(values)]
    if not (len(values) and are_years(values) and has_blocks(values)):
        return False
    steps = np.diff(values)
    is_ascending = np.mean(steps > 0) >= MIN_PANEL_ASCENDING_FRACTION
    return bool(is_ascending and _measure_edge_sharpness(values)[1] >= MIN_EDGE_SHARPNESS)


def are_years(values: Array) -> bool:
    """Whether `values`, without NaN, are all integers from MIN_YEAR to MAX_YEAR."""
    return bool(((values >= MIN_YEAR) & (values <= MAX_YEAR) & (values % 1 == 0)).all())


def measure_span(values: Array, trimmed_fraction: float) -> float:
    """Return the range of `values`, which have no NaN, without `trimmed_fraction` at each end."""
    quantiles = np.quantile(subsample_values(values), [trimmed_fraction, 1 - trimmed_fraction])
    return float(np.ptp(quantiles))


def measure_step_agreement(values: Array) -> float:
    """Return the sign agreement, in [0, 1], of the differences between adjacent `values`.

    Unlike a correlation, this detects rows that are sorted by time within each entity.
    """
    increase_count = int(np.count_nonzero(values[1:] > values[:-1]))
    decrease_count = int(np.count_nonzero(values[1:] < values[:-1]))
    return abs(increase_count - decrease_count) / max(increase_count + decrease_count, 1)


def _compute_row_correlation(values: Array) -> float:
    """Return Spearman's correlation of `values` with the row number, or 0 for a constant."""
    values = subsample_values(values)
    ranks = association.compute_ranks(values) - 0.5
    positions = (np.arange(len(values)) + 0.5) / len(values) - 0.5
    norm = np.sqrt(np.square(ranks).sum() * np.square(positions).sum())
    return float((ranks * positions).sum() / (norm or 1))


def _measure_edge_sharpness(values: Array) -> tuple[float, float]:
    """Return the sharpness, in [0, 1], of the left and right edges of the density of `values`."""
    values, (outer, inner) = subsample_values(values), EDGE_QUANTILES
    quantiles = np.quantile(values, [outer, inner, 0.25, 0.75, 1 - inner, 1 - outer])
    left_width, middle_width, right_width = np.diff(quantiles)[::2]
    sharp_width = middle_width * (inner - outer) / 0.5 / SHARP_EDGE_DENSITY_RATIO
    # An edge of discrete values may be one step wide, however many rows it has.
    sharp_width = max(sharp_width, np.median(np.diff(np.unique(values))))
    return sharp_width / max(left_width, sharp_width), sharp_width / max(right_width, sharp_width)
