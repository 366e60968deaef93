"""The kernel that formats integers as `format_as_text` does."""

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

MAX_INTEGER_BYTES = 20  # the length of -2**63
DIGIT_GROUP_BASE = 100_000_000  # eight digits fill a word
ASCII_ZEROS = np.uint64(0x3030303030303030)
MINUS = ord("-")
TILE_ROW_COUNT = 256  # a tile's spans stay in the cache while its columns are formatted


@jitable
def unpack_eight_digits(value: int | np.uint64) -> np.uint64:
    """Return the decimal digits of `value` < 10**8, one in each byte, first digit lowest.

    Each step divides all the sub-words at once.
    """
    x = np.uint64(value)
    high = x // np.uint64(10_000)
    x = high | (x - high * np.uint64(10_000)) << np.uint64(32)
    high = (x * np.uint64(10_486) >> np.uint64(20)) & np.uint64(0x0000007F0000007F)
    x = high | (x - high * np.uint64(100)) << np.uint64(16)
    high = (x * np.uint64(103) >> np.uint64(10)) & np.uint64(0x000F000F000F000F)
    return high | (x - high * np.uint64(10)) << np.uint64(8)


@jitable
def _write_digit_group(data: Array, offset: int, value: np.uint64, digit_count: int) -> int:
    """Write the last `digit_count` of the eight digits of `value`. Return the end offset."""
    cpu.store_word(
        data, offset, (unpack_eight_digits(value) | ASCII_ZEROS) >> np.uint64(64 - 8 * digit_count)
    )
    return offset + digit_count


@jitable
def _write_leading_group(data: Array, offset: int, value: np.uint64) -> int:
    digits = unpack_eight_digits(value)
    zero_count = min(cpu.count_trailing_zeros(digits) >> 3, 7)
    cpu.store_word(data, offset, (digits | ASCII_ZEROS) >> np.uint64(8 * zero_count))
    return offset + 8 - zero_count


@jitable
def _write_integer(data: Array, offset: int, value: int) -> int:
    magnitude, group_base = np.uint64(abs(value)), np.uint64(DIGIT_GROUP_BASE)
    data[np.uint64(offset)] = MINUS
    offset += value < 0
    if magnitude < group_base:
        return _write_leading_group(data, offset, magnitude)
    if magnitude < group_base * group_base:
        offset = _write_leading_group(data, offset, magnitude // group_base)
    else:
        offset = _write_leading_group(data, offset, magnitude // (group_base * group_base))
        offset = _write_digit_group(data, offset, magnitude // group_base % group_base, 8)
    return _write_digit_group(data, offset, magnitude % group_base, 8)


@kernel
def format_integers(
    values: Array, column_indices: Array, data: Array, offset: int, starts: Array, ends: Array
) -> int:
    """Write int64 `values`, of shape (len(column_indices), row_count), from `data[offset]` on.

    Fill those columns of `starts` and `ends`, and return the offset after the text.
    """
    for tile_start in range(0, len(starts), TILE_ROW_COUNT):
        for index in range(len(column_indices)):
            column_values, column = values[index], np.uint64(column_indices[index])
            for row in range(
                np.uint64(tile_start), np.uint64(min(tile_start + TILE_ROW_COUNT, len(starts)))
            ):
                starts[row, column] = offset
                offset = _write_integer(data, offset, column_values[row])
                ends[row, column] = offset
    return offset
