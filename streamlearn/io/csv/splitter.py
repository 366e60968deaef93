"""The fast paths that split a regular block at its delimiters, in a kernel or in NumPy."""

import numpy as np

from streamlearn.io.csv.block_stats import count_byte_before
from streamlearn.io.csv.blocks import Block
from streamlearn.io.csv.quote_validation import check_multiline_rows
from streamlearn.io.csv.quotes import CR, LF
from streamlearn.io.text.batch import InputContext
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES, PADDING_ITEMS
from streamlearn.runtime.jit.kernel import kernel

TILE_BYTES = 8192  # a tile's cells are post-processed while they are in the L1 cache
IRREGULAR, PLAIN, DOUBLED_QUOTES = range(3)


def split_block(block: Block, context: InputContext) -> tuple[Array, Array, Array] | None:
    """Return a TextBatch's `starts`, `ends` and `line_numbers`, or None for an irregular block.

    In a regular block, every row is blank or has `field_count` fields, and a field with a quote is
    entirely quoted. Doubled quotes are unescaped in place, in `block.data`.
    """
    data, field_count = block.data, block.dialect.field_count
    capacity = min(block.line_count * field_count, block.size)
    starts, ends = np.empty((2, capacity + PADDING_ITEMS), np.int32)
    row_count = np.array([block.line_count])
    delimiter, quote = ord(block.dialect.delimiter), block.dialect.quote_byte
    status = _split_fields(data, block.size, delimiter, quote, field_count, starts, ends, row_count)
    if status == IRREGULAR:
        return None
    starts, ends = (bounds[: row_count[0] * field_count] for bounds in (starts, ends))
    if row_count[0] == block.line_count:
        first_lines = np.arange(block.line_count)
    else:
        first_lines = count_byte_before(data, LF, starts[::field_count])
        last_lines = count_byte_before(data, LF, ends[field_count - 1 :: field_count])
        check_multiline_rows(block, first_lines, last_lines, context)
    if status == DOUBLED_QUOTES:
        _unescape_quotes(data, quote, starts, ends)
    return (
        starts.reshape(-1, field_count),
        ends.reshape(-1, field_count),
        block.get_line_numbers(first_lines),
    )


def split_unquoted_block(block: Block) -> tuple[Array, Array, Array] | None:
    """The NumPy version of `split_block`, for a `block` without quotes or blank lines."""
    data = block.data[: block.size]
    field_count, row_count = block.dialect.field_count, block.line_count
    if field_count == 1 or (data == block.dialect.quote_byte).any():
        return None
    is_lf = data == LF
    bounds = np.flatnonzero(is_lf | (data == ord(block.dialect.delimiter))).astype(np.int32)
    row_ends = bounds[field_count - 1 :: field_count]
    if len(bounds) != row_count * field_count or not is_lf[row_ends].all():
        return None
    starts = np.append(np.int32(0), bounds[:-1] + 1)
    row_ends -= data[row_ends - 1] == CR
    return (
        starts.reshape(-1, field_count),
        bounds.reshape(-1, field_count),
        block.get_line_numbers(np.arange(row_count)),
    )


@jitable
def _compute_prefix_xor(mask: int) -> int:
    """Return a mask with the bits set from each opening quote up to its closing quote."""
    for shift in (1, 2, 4, 8, 16, 32):
        mask ^= mask << shift
    return mask


@kernel
def _split_fields(
    data: Array,
    size: int,
    delimiter: int,
    quote: int,
    width: int,
    starts: Array,
    ends: Array,
    row_count: Array,
) -> int:
    """Fill `starts` and `ends`, and return IRREGULAR, PLAIN or DOUBLED_QUOTES.

    `row_count[0]` is the line count on entry. Blank lines and quoted line breaks are subtracted
    from it. Each mask has one bit for each of 64 bytes.
    """
    cell_count = has_cr = quoted_carry = close_carry = has_doubled_quotes = has_quotes = 0
    after_line, after_blank_return, has_blank_lines = 1, 0, 0
    starts[0], after_cell, row_end = 0, 1, width - 1
    for tile_start in range(0, size, TILE_BYTES):
        first_cell = cell_count
        for offset in range(tile_start, min(tile_start + TILE_BYTES, size), 64):
            quote_mask = cpu.match_bytes_equal(data, offset, quote)
            lf_mask = cpu.match_bytes_equal(data, offset, LF)
            bounds = cpu.match_bytes_equal(data, offset, delimiter) | lf_mask
            cr_mask = cpu.match_bytes_equal(data, offset, CR)
            has_cr |= cr_mask
            if quote_mask | quoted_carry | close_carry:
                quoted_mask = _compute_prefix_xor(quote_mask) ^ quoted_carry
                open_mask, close_mask = quote_mask & quoted_mask, quote_mask & ~quoted_mask
                bounds &= ~quoted_mask
                after_close = close_mask << 1 | close_carry
                if open_mask & ~(bounds << 1 | after_cell & 1 | after_close):
                    return IRREGULAR
                if after_close & ~(bounds | open_mask | cr_mask):
                    return IRREGULAR
                quoted_carry, close_carry = quoted_mask >> 63, close_mask >> 63 & 1
                has_doubled_quotes = has_doubled_quotes | (open_mask & after_close)
                has_quotes = has_quotes | quote_mask
                row_count[0] -= cpu.count_bits(lf_mask & quoted_mask)
            line_starts, after_line = lf_mask << 1 | after_line, lf_mask >> 63 & 1
            after_cell = bounds >> 63
            if (line_starts & (lf_mask | cr_mask) | after_blank_return) and width > 1:
                blank_cr_mask = line_starts & cr_mask
                blank_mask = (
                    bounds & lf_mask & (line_starts | blank_cr_mask << 1 | after_blank_return)
                )
                bounds, has_blank_lines = bounds & ~blank_mask, has_blank_lines | blank_mask
                after_blank_return = blank_cr_mask >> 63 & 1
                row_count[0] -= cpu.count_bits(blank_mask)
            cpu.append_bit_indices(bounds, offset, ends, cell_count)
            cell_count += cpu.count_bits(bounds)
            if cell_count > len(ends) - PADDING_ITEMS:
                return IRREGULAR
        for cell in range(first_cell, cell_count, LANES):
            cpu.append_sums(ends, cell, LANES, 1, -1, starts, cell + 1)
        while row_end < cell_count:
            end = np.uint32(ends[np.uint64(row_end)])
            if data[end] != LF:
                return IRREGULAR
            if has_cr and end > starts[row_end] and data[end - 1] == CR:
                ends[row_end] -= 1
            row_end += width
        if has_blank_lines:
            for cell in range((first_cell + width - 1) // width * width, cell_count, width):
                while data[starts[cell]] == LF or data[starts[cell]] == CR:
                    starts[cell] += 1
        if has_quotes:
            for cell in range(np.uint64(first_cell), np.uint64(cell_count)):
                is_quoted = data[np.uint32(starts[cell])] == quote
                starts[cell], ends[cell] = starts[cell] + is_quoted, ends[cell] - is_quoted
    if quoted_carry or cell_count != row_count[0] * width:
        return IRREGULAR
    return DOUBLED_QUOTES if has_doubled_quotes else PLAIN


@kernel
def _unescape_quotes(data: Array, quote: int, starts: Array, ends: Array) -> None:
    """Replace each pair of quotes by one, moving the remainder of the cell towards its start."""
    for cell in range(len(starts)):
        read_offset = write_offset = scan_offset = np.int64(starts[cell])
        end = np.int64(ends[cell])
        while scan_offset < end:
            distance = cpu.count_trailing_zeros(cpu.match_bytes_equal(data, scan_offset, quote))
            scan_offset += distance
            if distance < 64 and scan_offset < end:
                cpu.move_bytes(data, read_offset, data, write_offset, scan_offset + 1 - read_offset)
                write_offset = write_offset + scan_offset + 1 - read_offset
                read_offset = scan_offset + 2
                scan_offset = read_offset
        if write_offset < read_offset:
            cpu.move_bytes(data, read_offset, data, write_offset, end - read_offset)
            ends[cell] = write_offset + end - read_offset
