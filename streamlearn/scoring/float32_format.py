"""Format float32 exactly as Arrow's cast does. Without it, `predict` takes 10% to 20% longer.

The digits of a float32 fit a float64, so the search for them is vectorized.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.io.arrow.integer_format import (
    ASCII_ZEROS,
    DIGIT_GROUP_BASE,
    unpack_eight_digits,
)
from streamlearn.runtime.arithmetic import Array, compute_power_of_ten, jitable, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

# In this range an exponent has one digit, and an integer is exact.
MIN_FAST_FLOAT32, MAX_FAST_FLOAT32 = 1e-9, 2.0**24
MAX_LEADING_ZEROS = 5  # after the point. With more, Arrow writes an exponent
MAX_TEXT_BYTES = 24  # of one value, including the overhang of 8-byte stores
MINUS, POINT, ZERO = b"-.0"
FRACTION_PREFIX, EXPONENT_SUFFIX = np.frombuffer(b"0.000000e-000000", np.uint64)
TILE_SIZE = 256
# The offset of each section of `scratch`: a value's first digit, its next eight digits, its
# number of significant digits, and its number of digits before the decimal point.
FIRST_DIGIT, OTHER_DIGITS, DIGIT_COUNT, INTEGER_DIGIT_COUNT, SCRATCH_SIZE = range(
    0, 5 * TILE_SIZE, TILE_SIZE
)


def format_float32(values: pa.Array) -> pa.Array:
    """Return `values.cast(pa.string())` for float32 `values` without nulls."""
    data = np.empty(MAX_TEXT_BYTES * len(values), np.uint8)
    offsets = np.zeros(len(values) + 1, np.int32)
    _format_values(values.to_numpy(), np.empty(SCRATCH_SIZE, np.int64), data, offsets)
    texts = pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(data))
    needs_fallback = offsets[1:] == offsets[:-1]
    if not needs_fallback.any():
        return texts
    fallback_texts = values.filter(needs_fallback).cast(pa.string())
    return pc.replace_with_mask(texts, needs_fallback, fallback_texts)


@jitable
def _find_shortest_decimal(x: Any) -> tuple[Any, Any]:
    """Return `(digits, decimal_places)` such that `digits / 10**decimal_places` parses to `x`.

    `digits` has nine digits, with as many trailing zeros as possible, or is 0 if that is uncertain.
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits >> 52) - 1023
    decimal_places = 8 - (exponent * 1233 >> 12)  # 1233 / 4096 is log10(2)
    decimal_places -= x * compute_power_of_ten(decimal_places) >= 1e9
    scaled, digits = x * compute_power_of_ten(decimal_places), 0.0
    unscaled_half_ulp = np.int64(exponent - 24 + 1023 << 52).view(np.float64)
    half_ulp = compute_power_of_ten(decimal_places) * unscaled_half_ulp
    is_power_of_two = bits << 12 == 0  # the gap below it is half as wide
    for step in (1.0, 10.0, 100.0, 1000.0):
        nearest = np.rint(scaled * (1 / step)) * step
        distance = abs(nearest - scaled)
        is_uncertain = (distance > min(half_ulp, step / 2) - 1e-6) | (
            is_power_of_two & (distance > 0)
        )
        digits = select(distance < half_ulp + 1e-6, select(is_uncertain, 0.0, nearest), digits)
    is_in_range = (x >= MIN_FAST_FLOAT32) & (x < MAX_FAST_FLOAT32) & (digits < 1e9)
    return select(is_in_range, digits, 0.0), decimal_places


@jitable
def _find_digits(values: Array, scratch: Array) -> None:
    for index in range(len(values)):
        digits, decimal_places = _find_shortest_decimal(np.float64(abs(values[index])))
        first_digit = np.floor((digits + 0.5) * (1 / DIGIT_GROUP_BASE))
        scratch[FIRST_DIGIT + index] = first_digit
        scratch[OTHER_DIGITS + index] = digits - first_digit * DIGIT_GROUP_BASE
        scratch[INTEGER_DIGIT_COUNT + index] = 9 - decimal_places
    for index in range(len(values)):
        other_digits = unpack_eight_digits(scratch[OTHER_DIGITS + index])
        scratch[OTHER_DIGITS + index] = other_digits
        scratch[DIGIT_COUNT + index] = 9 - (cpu.count_leading_zeros(other_digits) >> 3)


@jitable
def _write_value(data: Array, offset: Any, is_negative: Any, scratch: Array, index: int) -> Any:
    """Write the digits at `index` of `scratch`, and return the offset after them."""
    first_digit, digit_count = scratch[FIRST_DIGIT + index], scratch[DIGIT_COUNT + index]
    integer_digit_count = scratch[INTEGER_DIGIT_COUNT + index]
    other_digits = np.uint64(scratch[OTHER_DIGITS + index]) | ASCII_ZEROS
    data[np.uint64(offset)] = MINUS
    offset += np.int64(is_negative)
    if -MAX_LEADING_ZEROS <= integer_digit_count <= 0:
        cpu.store_word(data, offset, FRACTION_PREFIX)
        offset += 2 - integer_digit_count
        data[np.uint64(offset)] = ZERO + first_digit
        cpu.store_word(data, offset + 1, other_digits)
        return offset + digit_count
    point_index = max(integer_digit_count, 1)
    data[np.uint64(offset)] = ZERO + first_digit
    cpu.store_word(data, offset + 1, other_digits)
    data[np.uint64(offset + point_index)] = POINT
    cpu.store_word(data, offset + point_index + 1, other_digits >> np.uint64(8 * point_index - 8))
    offset += select(digit_count > point_index, digit_count + 1, point_index)
    if integer_digit_count > 0:
        return offset
    exponent_digit = np.uint64(1 - integer_digit_count) << np.uint64(16)
    cpu.store_word(data, offset, EXPONENT_SUFFIX + exponent_digit)
    return offset + 3


@kernel
def _format_values(values: Array, scratch: Array, data: Array, offsets: Array) -> None:
    """Write `values` as strings to `data`. The string is empty if a value needs the fallback."""
    offset = 0
    for start in range(0, len(values), TILE_SIZE):
        tile = values[start : start + TILE_SIZE]
        _find_digits(tile, scratch)
        for index in range(len(tile)):
            if scratch[FIRST_DIGIT + index]:
                offset = _write_value(data, offset, tile[index] < 0, scratch, index)
            offsets[np.uint64(start + index + 1)] = offset
