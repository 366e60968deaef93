"""Calendar arithmetic and date features, for numpy arrays and for kernels.

Internally a year starts in March, so that the leap day is last. An era is the 400-year cycle.
"""

import numpy as np

from streamlearn.columns.kernel_types import Elementwise
from streamlearn.columns.murmur import hash_feature
from streamlearn.columns.number.scales import (
    BIN,
    FIRST_DATE_FEATURE_ID,
    Scale,
    Segment,
    compute_bin_and_rank,
)
from streamlearn.runtime.arithmetic import Array, jitable, select

SECONDS_PER_DAY = 86_400
COMPONENT_NAMES = ("year", "month", "day", "weekday", "hour", "date")
YEAR, MONTH, DAY_OF_MONTH, WEEKDAY, HOUR, DATE = range(
    FIRST_DATE_FEATURE_ID, FIRST_DATE_FEATURE_ID + 6
)
DAYS_IN_400_YEARS, DAYS_BEFORE_1970 = 146_097, 865_565


def get_feature_names(has_time: bool) -> tuple[str, ...]:
    """Return the feature names in `compute_date_features` order, primary feature first."""
    leading_names = ("hour", "month") if has_time else ("month", "hour")
    return (*leading_names, "year", "day", "weekday", "date", "bin", "rank")


@jitable
def _divide(dividend: Elementwise, divisor: int) -> Elementwise:
    """Return `dividend // divisor` for a dividend in the uint32 range, which divides faster."""
    return np.int64(np.uint32(dividend) // divisor)


@jitable
def _count_days_before(year: Elementwise, month: Elementwise) -> Elementwise:
    """Count the days from the year -400 to the start of `month`, where March is month 0."""
    leap_day_count = _divide(year, 4) - _divide(year, 100) + _divide(year, 400)
    return 365 * year + leap_day_count + _divide(153 * month + 2, 5)


@jitable
def count_days_since_epoch(year: Elementwise, month: Elementwise, day: Elementwise) -> Elementwise:
    """Return the days since 1970-01-01 as float64, or NaN for an invalid date."""
    month_start = _count_days_before(400 + year - (month < 3), month - 3 + 12 * (month < 3))
    next_month_start = _count_days_before(400 + year - (month < 2), month - 2 + 12 * (month < 2))
    is_valid = (
        (year > 0)
        & (month >= 1)
        & (month <= 12)
        & (day >= 1)
        & (month_start + day <= next_month_start)
    )
    return select(is_valid, np.float64(month_start + day - 1 - DAYS_BEFORE_1970), np.nan)


@jitable
def split_timestamp(seconds: Elementwise) -> tuple[Elementwise, ...]:
    """Return the COMPONENT_NAMES of `seconds` since 1970, as integers. Monday is weekday 0."""
    hours = np.int64(np.floor(seconds / 3600)) + 24 * DAYS_BEFORE_1970
    days = _divide(hours, 24)
    era = _divide(days, DAYS_IN_400_YEARS)
    day = days - era * DAYS_IN_400_YEARS
    leap_day_count = _divide(day, 1460) - _divide(day, 36_524) + _divide(day, DAYS_IN_400_YEARS - 1)
    year = 400 * era + _divide(day - leap_day_count, 365)
    month = _divide(5 * (days - _count_days_before(year, 0)) + 2, 153)
    return (
        year - 400 + (month >= 10),
        month + 3 - 12 * (month >= 10),
        days - _count_days_before(year, month) + 1,
        days + 2 - 7 * _divide(days + 2, 7),
        hours - 24 * days,
        days - DAYS_BEFORE_1970,
    )


def compute_iso_weeks(days: Array) -> Array:
    """Return the ISO 8601 week, from 1 to 53, of `days` since 1970. Both are float64 with NaN."""
    day_numbers = np.nan_to_num(days)
    # A week belongs to the year of its Thursday. 1970-01-01 was a Thursday.
    thursdays = np.floor((day_numbers + 3) / 7) * 7
    years = split_timestamp(thursdays * SECONDS_PER_DAY)[0]
    year_starts = count_days_since_epoch(years, np.ones_like(years), 1)
    return np.where(np.isnan(days), np.nan, np.floor((thursdays - year_starts) / 7) + 1)


@jitable
def compute_date_features(
    seconds: Elementwise, segment: Segment, scale: Scale, has_time: bool
) -> tuple[tuple[Elementwise, ...], tuple[Elementwise, ...]]:
    """Return the 8 feature hashes and 7 feature values (0 for NaN) of `seconds`."""
    is_date, seed = ~np.isnan(seconds), scale.seed
    seconds = select(is_date, seconds, 0.0)
    year, month, day, weekday, hour, date = split_timestamp(seconds)
    bin_index, rank = compute_bin_and_rank(seconds, segment, scale)
    hour, month = hash_feature(hour, HOUR, seed), hash_feature(month, MONTH, seed)
    hashes = (
        select(is_date, select(has_time, hour, month), scale.missing_hash),
        select(has_time, month, hour),
        hash_feature(year, YEAR, seed),
        hash_feature(day, DAY_OF_MONTH, seed),
        hash_feature(weekday, WEEKDAY, seed),
        hash_feature(date, DATE, seed),
        hash_feature(bin_index, BIN, seed),
        scale.rank_hash,
    )
    value = is_date * 1.0  # a date without a time has no hour feature
    return hashes, (value * has_time, value, value, value, value, value, value * rank)
