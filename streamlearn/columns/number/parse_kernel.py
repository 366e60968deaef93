"""The kernel that parses plain decimals."""

import numpy as np

from streamlearn.columns.kernel_types import Integer
from streamlearn.columns.tiles import (
    END,
    FLAG,
    HIGH_BITS,
    LOW_BITS,
    SCRATCH_STRIDE,
    SELECTED,
    START,
    TILE_CELLS,
    ZERO,
    Tiles,
    parse_digits,
    repeat_for_band,
    scratch,
    select_flagged_cells,
    trim_spaces,
)
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, compute_power_of_ten, jitable, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.jit.kernel import kernel

SECOND_WORD, THIRD_WORD = 2 * SCRATCH_STRIDE, 4 * SCRATCH_STRIDE
MAX_NUMBER_BYTES = 23  # so that the power of ten is exact in float64
PLUS, MINUS = b"+-"


def parse_plain_numbers(
    batch: TextBatch, column_indices: Array, decimal_marks: Array, out: Array
) -> Array:
    """Parse columns into `out`, float64 of shape (row_count, len(column_indices)).

    `decimal_marks` has one byte value for each column. An empty cell is NaN. Return the int32 flat
    indices in `out` of the cells that need the reference implementation, which are also NaN.
    """
    tiles, fallback_indices = Tiles.from_batch(batch, column_indices), np.empty(out.size, np.int32)
    buffers = *scratch.first, np.empty(TILE_CELLS), np.empty(len(tiles.cell_offsets), np.uint8)
    fallback_count = _parse_tiles(tiles, decimal_marks, buffers, out.reshape(-1), fallback_indices)
    return fallback_indices[:fallback_count]


@jitable
def _remove_decimal_mark(
    word: np.uint64, next_word: np.uint64, mark: np.uint64, is_before_mark: bool
) -> tuple[np.uint64, np.int64]:
    """Delete the byte `mark` from `word`. Return the result, and the mark's byte offset.

    If `is_before_mark` is false, an earlier word had the mark, so all of `word` is shifted.
    """
    differences = word ^ LOW_BITS * mark
    mark_bits = (differences - LOW_BITS) & ~differences & HIGH_BITS
    prefix_mask = select(
        is_before_mark, ((mark_bits & -mark_bits) >> np.uint64(7)) - np.uint64(1), np.uint64(0)
    )
    shifted_word = word >> np.uint64(8) | next_word << np.uint64(56)
    prefix_length = (prefix_mask & LOW_BITS) * LOW_BITS >> np.uint64(56)
    return word & prefix_mask | shifted_word & ~prefix_mask, np.int64(prefix_length)


@jitable
def _divide_exactly(mantissa: np.int64, power: float) -> float:
    """Return the correctly rounded `mantissa / power`, or NaN if it is too close to a tie."""
    rounded_mantissa = np.float64(mantissa)
    quotient = rounded_mantissa / power
    correction = (
        cpu.multiply_add(-quotient, power, rounded_mantissa)
        + (mantissa - np.int64(rounded_mantissa))
    ) / power
    rounded_quotient = quotient + correction * (1 - 1e-9)
    return select(rounded_quotient == quotient + correction * (1 + 1e-9), rounded_quotient, np.nan)


@jitable
def _strip_signs_and_marks(tile: Array, words: Array, count: Integer, is_long: bool) -> None:
    """Remove each cell's decimal mark from its words, and replace its sign with a zero digit.

    END becomes the digit count, or 0 for an invalid cell. START becomes the number of decimal
    places, and FLAG whether the number is negative.
    """
    for i in range(count):
        byte_count, mark = np.int64(tile[END + i]), np.uint64(tile[START + i])
        first_word = cpu.load_word(words, 2 * i)
        second_word = cpu.load_word(words, SECOND_WORD + 2 * i)
        sign = first_word & np.uint64(255)
        is_signed = (sign == MINUS) | (sign == PLUS)
        first_word = select(is_signed, first_word ^ sign ^ np.uint64(ZERO), first_word)
        first_word, mark_offset = _remove_decimal_mark(first_word, second_word, mark, True)
        cpu.store_word(words, 2 * i, first_word)
        if is_long:
            third_word = cpu.load_word(words, THIRD_WORD + 2 * i)
            second_word, second_prefix_length = _remove_decimal_mark(
                second_word, third_word, mark, mark_offset == 8
            )
            third_word, third_prefix_length = _remove_decimal_mark(
                third_word, np.uint64(0), mark, second_prefix_length == 8
            )
            cpu.store_word(words, SECOND_WORD + 2 * i, second_word)
            cpu.store_word(words, THIRD_WORD + 2 * i, third_word)
            mark_offset += second_prefix_length + third_prefix_length
        mark_offset = min(mark_offset, byte_count)
        digit_count = byte_count - (mark_offset < byte_count)
        tile[END + i] = select(
            (digit_count > is_signed) & (byte_count <= MAX_NUMBER_BYTES), digit_count, 0
        )
        tile[START + i], tile[FLAG + i] = digit_count - mark_offset, sign == MINUS


@jitable
def _read_digits(tile: Array, words: Array, count: Integer, is_long: bool) -> None:
    """Replace each cell's first word with its mantissa of up to 18 significant digits, or -1."""
    for i in range(count):
        digit_count = np.int64(tile[END + i])
        mantissa, is_plain = parse_digits(cpu.load_word(words, 2 * i), digit_count)
        if is_long:
            middle, is_middle_valid = parse_digits(
                cpu.load_word(words, SECOND_WORD + 2 * i), digit_count - 8
            )
            tail, is_tail_valid = parse_digits(
                cpu.load_word(words, THIRD_WORD + 2 * i), digit_count - 16
            )
            head = (
                mantissa * np.int64(compute_power_of_ten(min(max(digit_count - 8, 0), 8))) + middle
            )
            tail_scale = compute_power_of_ten(min(max(digit_count - 16, 0), 7))
            mantissa = head * np.int64(tail_scale) + tail
            is_plain &= is_middle_valid & is_tail_valid & (head * tail_scale < 1e18)
        cpu.store_word(words, 2 * i, select(is_plain & (digit_count > 0), np.int64(mantissa), -1))


@jitable
def _parse_decimals(
    tile: Array, words: Array, count: Integer, is_long: bool, values: Array
) -> None:
    """Parse `count` decimals from `words` into `values`.

    The work is split into three short loops, which pipeline better than one long loop.
    """
    _strip_signs_and_marks(tile, words, count, is_long)
    _read_digits(tile, words, count, is_long)
    for i in range(count):
        mantissa = np.int64(cpu.load_word(words, 2 * i))
        power = compute_power_of_ten(tile[START + i])
        value = _divide_exactly(mantissa, power) if is_long else mantissa / power
        values[i] = select(mantissa < 0, np.nan, select(tile[FLAG + i] != 0, -value, value))


@jitable
def _parse_selected(
    data: Array, tile: Array, words: Array, count: Integer, decimal_marks: Array, values: Array
) -> None:
    """Parse the SELECTED cells into `values`.

    They are compacted to the front of `tile`, with the decimal mark in START and the size in END.
    """
    max_byte_count = np.int64(0)
    for i in range(count):
        cell = tile[SELECTED + i]
        start, end = trim_spaces(data, tile[START + cell], tile[END + cell])
        tile[START + i], tile[END + i] = decimal_marks[cell], end - start
        max_byte_count = max(max_byte_count, end - start)
        cpu.store_word(words, 2 * i, cpu.load_word(data, start))
        cpu.store_word(words, SECOND_WORD + 2 * i, cpu.load_word(data, start + 8))
        cpu.store_word(words, THIRD_WORD + 2 * i, cpu.load_word(data, start + 16))
    padded_count = (count + LANES - 1) & -LANES
    if max_byte_count > 8:  # a constant `is_long` specialises the loops
        _parse_decimals(tile, words, padded_count, True, values)
    else:
        _parse_decimals(tile, words, padded_count, False, values)


@kernel
def _parse_tiles(
    tiles: Tiles,
    decimal_marks: Array,
    buffers: tuple[Array, Array, Array, Array],
    out: Array,
    fallback_indices: Array,
) -> int:
    """Parse `tiles` into `out`, and return the number of `fallback_indices` written.

    The first pass parses integers of up to 8 digits, and the second parses the other cells.
    """
    (tile, words, values, band_marks), column_count, fallback_count = buffers, len(decimal_marks), 0
    repeat_for_band(decimal_marks, band_marks)
    for row in range(0, tiles.row_count, tiles.band_row_count):
        band_cell_count = min(tiles.band_row_count, tiles.row_count - row) * column_count
        for first_cell in range(0, band_cell_count, TILE_CELLS):
            cell_count = min(band_cell_count - first_cell, TILE_CELLS)
            out_offset = np.uint64(row * column_count + first_cell)
            tiles.load_tile(row, first_cell, cell_count, tile, words)
            for i in range(cell_count):
                byte_count = np.uint32(tile[END + i] - tile[START + i])
                integer, is_integer = parse_digits(
                    cpu.load_word(words, 2 * i), np.int64(byte_count)
                )
                out[out_offset + np.uint64(i)] = select(byte_count > 0, np.float64(integer), np.nan)
                tile[FLAG + i] = (byte_count > 8) | ~is_integer
            selected_count = select_flagged_cells(tile, cell_count)
            _parse_selected(
                tiles.data, tile, words, selected_count, band_marks[first_cell:], values
            )
            for i in range(selected_count):
                out[out_offset + tile[SELECTED + i]] = values[i]
                if np.isnan(values[i]):
                    fallback_indices[fallback_count] = out_offset + tile[SELECTED + i]
                    fallback_count += 1
    return fallback_count
