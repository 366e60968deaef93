"""Detect dates without separators: compact formats such as `20240131T0930`, and Unix times."""

import numpy as np
import pyarrow as pa

from streamlearn.columns.date.calendar import count_days_since_epoch
from streamlearn.columns.text.text import match_regex
from streamlearn.runtime.arithmetic import Array

_MONTH_AND_DAY_PATTERN = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_DAY_PATTERN = rf"(19|20)\d\d{_MONTH_AND_DAY_PATTERN}"
_HOUR_PATTERN, _MINUTE_OR_SECOND_PATTERN = r"([01]\d|2[0-3])", r"[0-5]\d"
_PATTERN_BY_TIME_FORMAT = {
    "%H%M%S": _HOUR_PATTERN + 2 * _MINUTE_OR_SECOND_PATTERN,
    "%H%M": _HOUR_PATTERN + _MINUTE_OR_SECOND_PATTERN,
    "%H": _HOUR_PATTERN,
}
COMPACT_PATTERN = rf"^{_DAY_PATTERN}([T_ -]?\d\d(\d\d){{0,2}}(\.\d+)?Z?)?$"
COMPACT_HOUR_FORMAT = "%y%m%d%H"
_COMPACT_HOUR_PATTERN = rf"^\d\d{_MONTH_AND_DAY_PATTERN}{_HOUR_PATTERN}$"
MIN_VALID_HOUR_FRACTION = 0.99  # of the distinct values
MIN_COVERED_DAY_FRACTION = 0.25  # of the days from the first to the last; codes are sparser
MIN_FULL_DAY_HOUR_COUNT, MIN_HOUR_COUNT = 20, 6
EPOCH_PATTERN = r"^(9\d{8}|[12]\d{9})((\d\d\d){0,3}|\.\d+|(\d\d\d)\.\d+)$"
MIN_EPOCH_SECONDS, MAX_EPOCH_SECONDS = 0.9e9, 2.2e9  # 1998 to 2039
MIN_SPAN_SECONDS = 3600  # unsorted numbers in a smaller range are measurements, as 1e9 ± 0.2
MIN_TIMESTAMP, MAX_TIMESTAMP = -62_135_596_800, 253_402_300_799  # of the years 1 to 9999


def infer_compact_format(texts: pa.Array) -> str | None:
    """Return the compact format of at least 90% of the distinct `texts`, or None."""
    is_match = match_regex(texts, COMPACT_PATTERN)
    if is_match.mean() < 0.9:
        return None
    example = texts[is_match.argmax()].as_py()
    time_text, zone = example[8:].removesuffix("Z"), "Z" if example.endswith("Z") else ""
    separator = time_text[:1] if not time_text[:1].isdigit() else ""
    digits, point, _ = time_text.removeprefix(separator).partition(".")
    if not digits:
        return "%Y%m%d"
    time_format = "%H%M%S"[: len(digits)]
    pattern = rf"^{_DAY_PATTERN}{separator}{_PATTERN_BY_TIME_FORMAT[time_format]}(\.\d+)?{zone}$"
    if match_regex(texts, pattern).mean() < 0.9:
        return None
    return f"%Y%m%d{separator}{time_format}{'.%f' if point else ''}{zone}"


def is_compact_hour_column(texts: pa.Array) -> bool:
    """Whether the distinct `texts` are hours such as 14102100, and not codes or 8-digit dates."""
    is_match = match_regex(texts, _COMPACT_HOUR_PATTERN)
    if is_match.mean() < MIN_VALID_HOUR_FRACTION:
        return False
    texts = texts.filter(is_match)
    if match_regex(texts, COMPACT_PATTERN).all():
        return False
    values = texts.cast(pa.int64()).to_numpy()
    year, month, day, hour = (values // 100**power % 100 for power in (3, 2, 1, 0))
    days = count_days_since_epoch((year + 31) % 100 + 1969, month, day)
    if np.isnan(days).mean() > 1 - MIN_VALID_HOUR_FRACTION:
        return False
    days, hours = np.unique(days[~np.isnan(days)]), np.unique(hour)
    if len(days) < MIN_COVERED_DAY_FRACTION * (np.ptp(days) + 1) or len(hours) < MIN_HOUR_COUNT:
        return False
    rolls_over = hours[0] == 0 and hours[-1] == 23 and len(days) > 1
    # The last field of a hierarchical code counts from 0 or 1.
    has_opening_hours = len(days) > 2 and hours[0] > 1 and hours[-1] > 12
    return bool(len(hours) >= MIN_FULL_DAY_HOUR_COUNT or rolls_over or has_opening_hours)


def convert_epochs_to_seconds(values: Array) -> Array:
    """Convert Unix times `values` to seconds, with NaN for out-of-range values.

    Each value's unit (s, ms, µs or ns) is inferred from its magnitude.
    """
    magnitudes = np.abs(values)
    units_per_second = np.select(
        [magnitudes >= 1e17, magnitudes >= 1e14, magnitudes >= 1e11], [1e9, 1e6, 1e3], 1
    )
    seconds = np.floor(values / units_per_second)
    return np.where((seconds >= MIN_TIMESTAMP) & (seconds <= MAX_TIMESTAMP), seconds, np.nan)


def is_epoch_column(values: Array, counts: Array) -> bool:
    """Whether distinct `values`, in order of first occurrence, are Unix times and not IDs.

    `counts` is the number of rows with each value.
    """
    seconds = convert_epochs_to_seconds(values)
    in_range = (seconds > MIN_EPOCH_SECONDS) & (seconds < MAX_EPOCH_SECONDS)
    if counts[in_range].sum() < 0.95 * counts[values > 0].sum() or in_range.sum() < 20:
        return False
    seconds, counts = seconds[in_range], counts[in_range]
    if not (seconds % 60).any() and np.ptp(seconds):
        return True
    if seconds.min() % 1e9 < 1e6:  # identifiers count up from a round number
        return False
    is_sorted = (
        (np.diff(seconds) >= 0).mean() > 0.9 and np.ptp(seconds) > 1 and seconds.min() > 1.2e9
    )
    has_wide_range = np.ptp(seconds) > MIN_SPAN_SECONDS
    return bool(is_sorted or (has_wide_range and 2 * len(seconds) > counts.sum()))
