"""Detect sentinels: numbers such as -999 that encode a missing value."""

import re
from collections.abc import Sequence
from typing import Protocol

from streamlearn.columns.number.scales import MAX_KNOT_COUNT
from streamlearn.columns.privacy import LONG_NUMBER_THRESHOLD, compute_min_stored_row_count
from streamlearn.runtime.arithmetic import Array

DEFAULT_SENTINELS = (-99.0, -999.0, -9999.0, -99999.0)
MAX_COUNT_PER_TAIL = 3  # of distinct sentinels, as in -999, -998 and -997
INTEGER_LIMITS = {2.0**bits - offset for bits in (15, 16, 31, 32) for offset in (0, 1)}
# A distance is from the range of the other values, in widths of that range.
MIN_DISTANCE, MIN_ROW_COUNT = 10, 5
MIN_CONVENTIONAL_DISTANCE, MIN_CONVENTIONAL_ROW_COUNT = 3, 2


def is_conventional(value: float) -> bool:
    """Whether `value` is all nines, or the limit of an integer type."""
    return abs(value) in INTEGER_LIMITS or bool(re.fullmatch(r"-?99+(\.9+|\.0)", repr(value)))


def is_sentinel(value: float, low: float, high: float) -> bool:
    """Whether `value` is a missing-value code, given its distance from [`low`, `high`]."""
    distance = max(low - value, value - high)
    if not is_conventional(value):
        return distance > MIN_DISTANCE * (high - low)
    if value < 0:  # unlike 99999, a negative value is never the cap of a long tail
        return low >= 0 or distance > high - low
    return distance > MIN_CONVENTIONAL_DISTANCE * (high - low)


def find_sentinels(values: Array, counts: Array) -> tuple[float, ...]:
    """Return the sentinels among ascending distinct `values` with frequencies `counts`."""
    if len(values) <= MAX_KNOT_COUNT:  # each value has its own bin and rank
        return ()
    low, high = values[[MAX_COUNT_PER_TAIL, -1 - MAX_COUNT_PER_TAIL]].tolist()
    sentinels, total_count = [], counts.sum()
    for index in (*range(MAX_COUNT_PER_TAIL), *range(-MAX_COUNT_PER_TAIL, 0)):
        value, row_count = float(values[index]), counts[index]
        if not MIN_CONVENTIONAL_ROW_COUNT <= row_count < total_count / 2:
            continue
        # `value` is saved, so it must have at most 3 significant digits, or be frequent and small.
        is_storable = float(f"{value:.3g}") == value or (
            row_count >= compute_min_stored_row_count(total_count)
            and abs(value) < LONG_NUMBER_THRESHOLD
        )
        is_plausible = is_conventional(value) or (row_count >= MIN_ROW_COUNT and is_storable)
        if is_plausible and is_sentinel(value, low, high):
            sentinels.append(value)
    return tuple(sentinels)


def find_outliers(values: Array, knots: Sequence[float]) -> Array:
    """Return the `values` more than MIN_DISTANCE range widths outside the range of `knots`."""
    if len(knots) < 2:
        return values[:0]
    margin = MIN_DISTANCE * (knots[-1] - knots[0])
    return values[(values < knots[0] - margin) | (values > knots[-1] + margin)]


class ColumnExtremes(Protocol):
    """The attributes of a numeric column that `propagate_sentinels` reads."""

    @property
    def knots(self) -> Sequence[float]: ...

    @property
    def sentinels(self) -> Sequence[float]: ...

    @property
    def has_negative_outliers(self) -> bool: ...


def propagate_sentinels(columns: Sequence[ColumnExtremes]) -> list[tuple[int, float]]:
    """Return (index in `columns`, sentinel) pairs, including sentinels shared across columns.

    Columns of one table usually use the same sentinel, so a column whose sample had no -999
    inherits it from the other columns. A sentinel that occurs in a single row is not stored, so a
    negative outlier enables DEFAULT_SENTINELS.
    """
    pairs = {(index, value) for index, column in enumerate(columns) for value in column.sentinels}
    shared_values = set(filter(is_conventional, {value for _, value in pairs}))
    for index, column in enumerate(columns):
        if len(knots := column.knots) > MAX_KNOT_COUNT // 2:
            values = shared_values.union(DEFAULT_SENTINELS if column.has_negative_outliers else ())
            pairs |= {(index, value) for value in values if is_sentinel(value, knots[0], knots[-1])}
    return sorted(pairs)
