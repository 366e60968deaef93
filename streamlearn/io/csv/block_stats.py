"""Buffer statistics for row splitting and line numbering."""

from typing import NamedTuple

import numpy as np

from streamlearn.io.csv.quotes import CR, LF, find_line_ends
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel


class BlockStats(NamedTuple):
    line_count: int
    last_quote_offset: int  # -1 if there is none
    is_ascii: bool

    @classmethod
    def from_bytes(cls, padded_data: Array, size: int, quote: int) -> "BlockStats":
        """Scan the uint8 `padded_data[:size]`, which PADDING_BYTES zeros must follow."""
        if are_kernels_enabled():
            _compute_stats(padded_data, size, quote, stats := np.empty(3, np.int64))
            return cls._make(stats.tolist())
        data = padded_data[:size]
        last_quote_offset = np.flatnonzero(data == quote).max(initial=-1)
        return cls(len(find_line_ends(data)), int(last_quote_offset), data.max(initial=0) < 128)


def count_byte_before(padded_data: Array, byte: int, offsets: Array) -> Array:
    """Return the number of occurrences of `byte` before each of the ascending `offsets`."""
    if not are_kernels_enabled():
        return np.searchsorted(np.flatnonzero(padded_data == byte), offsets)
    counts = np.empty(len(offsets), np.int64)
    _count_byte_before(padded_data, byte, offsets.astype(np.int64), counts)
    return counts


@kernel
def _count_byte_before(data: Array, byte: int, offsets: Array, counts: Array) -> None:
    offset = match_count = 0
    for index in range(len(offsets)):
        while offset + 64 <= offsets[index]:
            match_count += cpu.count_bits(cpu.match_bytes_equal(data, offset, byte))
            offset += 64
        mask = (1 << offsets[index] - offset) - 1
        counts[index] = match_count + cpu.count_bits(
            cpu.match_bytes_equal(data, offset, byte) & mask
        )


@kernel
def _compute_stats(data: Array, size: int, quote: int, stats: Array) -> None:
    line_count, last_quote_offset, non_ascii_mask = 0, -1, 0
    for offset in range(0, size, 64):
        line_count += cpu.count_bits(cpu.match_bytes_equal(data, offset, LF))
        cr_mask = cpu.match_bytes_equal(data, offset, CR)
        quote_mask = cpu.match_bytes_equal(data, offset, quote)
        if cr_mask:
            line_count += cpu.count_bits(cr_mask & ~cpu.match_bytes_equal(data, offset + 1, LF))
        if quote_mask:
            last_quote_offset = offset + 63 - cpu.count_leading_zeros(quote_mask)
        non_ascii_mask |= cpu.match_bytes_greater(data, offset, 127)
    stats[0], stats[1], stats[2] = line_count, last_quote_offset, non_ascii_mask == 0
