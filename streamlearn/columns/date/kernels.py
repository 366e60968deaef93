"""Kernels that parse numeric dates with a 4-digit year, and compute date features."""

import numpy as np

from streamlearn.columns.date.calendar import (
    SECONDS_PER_DAY,
    compute_date_features,
    count_days_since_epoch,
)
from streamlearn.columns.features import Features
from streamlearn.columns.kernel_types import Integer
from streamlearn.columns.number.scales import Scales
from streamlearn.columns.tiles import SPACE, ZERO, parse_digits, trim_spaces
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, jitable, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

DASH, SLASH, DOT, COLON, NINE, TIME_SEPARATOR, UTC = b"-/.:9TZ"
MAX_DATE_BYTES = 40


def parse_plain_dates(batch: TextBatch, name: str, day_first: Array, month_first: Array) -> Array:
    """Parse the column `name` into `day_first` and `month_first`, float64 of shape (row_count,).

    Return the int32 indices of the non-empty rows that need the reference implementation.
    """
    batch, column_index = batch.select_columns(int(batch.get_column_indices([name])[0]))
    fallback_indices = np.empty(len(batch), np.int32)
    starts, ends = batch.starts[:, column_index].copy(), batch.ends[:, column_index].copy()
    fallback_count = _parse_column(
        batch.data, starts, ends, day_first, month_first, fallback_indices
    )
    return fallback_indices[:fallback_count]


@jitable
def _parse_field(text: Array, non_digit_mask: Integer, offset: Integer) -> tuple[Integer, Integer]:
    """Return the integer that starts at `text[offset]`, and its number of digits."""
    digit_count = cpu.count_trailing_zeros(non_digit_mask >> offset)
    return np.int64(parse_digits(cpu.load_word(text, offset), digit_count)[0]), digit_count


@jitable
def _parse_time(text: Array, length: Integer, non_digit_mask: Integer, offset: Integer) -> float:
    """Return the seconds of a suffix such as ` 9:30` or `T09:30:15.250Z`: 0 if empty, or NaN."""
    if offset >= length:
        return select(offset == length, 0.0, np.nan)
    end = length - (text[length - 1] == UTC)
    hour, digit_count = _parse_field(text, non_digit_mask, offset + 1)
    is_plain = (
        (text[offset] == SPACE or text[offset] == TIME_SEPARATOR)
        and 0 < digit_count <= 2
        and hour < 24
    )
    seconds, offset = 3600 * hour, offset + 1 + digit_count
    for unit_seconds in (60, 1):
        if offset < end:
            value, digit_count = _parse_field(text, non_digit_mask, offset + 1)
            is_plain &= text[offset] == COLON and digit_count == 2 and value < 60
            seconds, offset = seconds + unit_seconds * value, offset + 1 + digit_count
    if offset < end - 1 and text[offset] == DOT:
        offset += 1 + _parse_field(text, non_digit_mask, offset + 1)[1]
    return select(is_plain and offset == end, np.float64(seconds), np.nan)


@jitable
def _parse_candidates(text: Array, length: Integer) -> tuple[float, float]:
    """Return the timestamp of `text[:length]` with the day first and the month first, or NaN.

    `text` must extend for at least 64 bytes, which are loaded at once.
    """
    if not 0 < length <= MAX_DATE_BYTES:
        return np.nan, np.nan
    non_digit_mask = (
        cpu.match_bytes_greater(text, 0, NINE)
        | ~cpu.match_bytes_greater(text, 0, ZERO - 1)
        | -1 << length
    )
    first_field, first_length = _parse_field(text, non_digit_mask, 0)
    second_field, second_length = _parse_field(text, non_digit_mask, first_length + 1)
    third_field, third_length = _parse_field(text, non_digit_mask, first_length + second_length + 2)
    separator = text[first_length]
    if (
        separator in (DASH, SLASH, DOT)
        and text[first_length + 1 + second_length] == separator
        and 0 < second_length <= 2
    ):
        time = _parse_time(
            text, length, non_digit_mask, first_length + second_length + third_length + 2
        )
        if first_length == 4 and 0 < third_length <= 2:
            seconds = (
                count_days_since_epoch(first_field, second_field, third_field) * SECONDS_PER_DAY
                + time
            )
            return seconds, seconds
        if third_length == 4 and 0 < first_length <= 2:
            seconds = (
                count_days_since_epoch(third_field, second_field, first_field) * SECONDS_PER_DAY
                + time
            )
            if separator == DOT:
                return seconds, seconds
            month_first_days = count_days_since_epoch(third_field, first_field, second_field)
            return seconds, month_first_days * SECONDS_PER_DAY + time
    return np.nan, np.nan


@kernel
def _parse_column(
    data: Array,
    starts: Array,
    ends: Array,
    day_first: Array,
    month_first: Array,
    fallback_indices: Array,
) -> int:
    fallback_count = 0
    for row in range(len(starts)):
        start, end = trim_spaces(data, starts[row], ends[row])
        day_first[row], month_first[row] = _parse_candidates(data[start:], end - start)
        if start < end and np.isnan(day_first[row]) and np.isnan(month_first[row]):
            fallback_indices[fallback_count] = row
            fallback_count += 1
    return fallback_count


def fill_date_features(
    seconds: Array, scales: Scales, features: Features, hash_indices: Array, has_time: bool
) -> None:
    """Write the features of `seconds` to the columns `hash_indices` of `features.hashes`."""
    _fill_rows(seconds, scales, features.hashes, features.values, hash_indices, has_time)


@kernel
def _fill_rows(
    seconds: Array,
    scales: Scales,
    hashes: Array,
    values: Array,
    hash_indices: Array,
    has_time: bool,
) -> None:
    scale, primary_count = scales.get_scale(0), hashes.shape[1] - values.shape[1]
    for row in range(len(seconds)):
        segment = scales.get_segment(0, cpu.count_less_equal(scales.knots[0], 0, seconds[row]))
        row_hashes, row_values = compute_date_features(seconds[row], segment, scale, has_time)
        for i in range(len(row_hashes)):
            hashes[row, np.uint32(hash_indices[i])] = row_hashes[i]
        for i in range(len(row_values)):
            values[row, np.uint32(hash_indices[i + 1] - primary_count)] = row_values[i]
