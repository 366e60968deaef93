"""Tiling, which the parsing and hashing kernels share.

A kernel processes up to TILE_CELLS cells at a time, in branch-free loops over contiguous rows of
scratch memory, which the compiler vectorises. A "word" in a kernel is 8 bytes of a cell.
"""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamlearn.columns.kernel_types import Integer
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, allocate_aligned, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES

TILE_CELLS = 512
SCRATCH_STRIDE = TILE_CELLS + LANES
# The offset of each row of the scratch array. As constants, they need no register and no aliasing
# check in the loops.
START, END, FLAG, SELECTED, STATE, HASH, SCRATCH_SIZE = range(0, 7 * SCRATCH_STRIDE, SCRATCH_STRIDE)
LOW_BITS, HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
SPACE, ZERO = b" 0"

# Two uint32 arrays: the rows START to HASH, and three rows of 64-bit words.
TileScratch = tuple[Array, Array]


class Tiles(NamedTuple):
    """Selected columns of a batch, in bands of complete rows.

    A band is as many rows as fit in one tile, or a single row that spans several tiles.
    """

    data: Array  # uint8, padded
    starts: Array  # int32 (row_count, batch_column_count): offsets in `data`
    ends: Array
    row_count: int
    band_row_count: int
    cell_offsets: Array  # uint32: the selected cells of a band, as flat indices in `starts`

    @classmethod
    def from_batch(cls, batch: TextBatch, column_indices: Array) -> "Tiles":
        batch, column_indices = batch.select_columns(column_indices)
        cell_offsets = _compute_cell_offsets(len(batch.names), tuple(column_indices.tolist()))
        bounds = np.ascontiguousarray(batch.starts), np.ascontiguousarray(batch.ends)
        return cls(
            batch.data, *bounds, len(batch), len(cell_offsets) // len(column_indices), cell_offsets
        )

    @jitable
    def load_tile(
        self, row: int, first_cell: int, cell_count: Integer, tile: Array, words: Array
    ) -> None:
        """Load `cell_count` cells, starting at `first_cell`, of the band that starts at `row`.

        Write their bounds to `tile[START:]` and `tile[END:]`, and their first 8 bytes to `words`.
        """
        starts = cpu.flatten(self.starts[row:])
        ends = cpu.flatten(self.ends[row:])
        cell_offsets = self.cell_offsets[first_cell:]
        for i in range(cell_count):
            start, end = np.uint32(starts[cell_offsets[i]]), ends[cell_offsets[i]]
            tile[START + i], tile[END + i] = start, end
            cpu.store_word(words, 2 * i, cpu.load_word(self.data, start))


@lru_cache(maxsize=32)
def _compute_cell_offsets(column_count: int, column_indices: tuple[int, ...]) -> Array:
    rows = np.arange(TILE_CELLS // len(column_indices) or 1)
    return (rows[:, None] * column_count + column_indices).astype(np.uint32).ravel()


class _Scratch(threading.local):
    """Each thread's `TileScratch` for two tiles."""

    def __init__(self) -> None:
        buffers = (
            allocate_aligned(SCRATCH_SIZE + 3 * 2 * SCRATCH_STRIDE, np.uint32) for _ in range(2)
        )
        self.first, self.second = (
            (buffer[:SCRATCH_SIZE], buffer[SCRATCH_SIZE:]) for buffer in buffers
        )


scratch = _Scratch()


@jitable
def repeat_for_band(column_values: Array, band: Array) -> None:
    """Fill `band` with repetitions of `column_values`, one for each of its rows."""
    for i in range(len(band)):
        band[i] = column_values[i] if i < len(column_values) else band[i - len(column_values)]


@jitable
def select_flagged_cells(tile: Array, cell_count: Integer) -> Integer:
    """Write the indices of the cells with a non-zero FLAG to SELECTED, and return their count."""
    selected_count = 0
    for offset in range(0, cell_count, LANES):
        selected_count += cpu.append_nonzero_indices(
            tile[FLAG:], offset, cell_count, tile, SELECTED + selected_count
        )
    return selected_count


@jitable
def trim_spaces(data: Array, start: Integer, end: Integer) -> tuple[np.int64, np.int64]:
    start, end = np.int64(start), np.int64(end)
    while start < end and data[np.uint64(start)] == SPACE:
        start += 1
    while start < end and data[np.uint64(end - 1)] == SPACE:
        end -= 1
    return start, end


@jitable
def parse_digits(word: np.uint64, byte_count: Integer) -> tuple[Integer, bool]:
    """Return the first `byte_count` bytes of `word` as a decimal, and whether all are digits.

    Adjacent digits are combined pairwise in one register (SWAR).
    """
    half_shift = np.uint64(32 - 4 * min(max(byte_count, 0), 8))  # a shift by 64 is undefined
    x = (word ^ LOW_BITS * np.uint64(ZERO)) << half_shift << half_shift
    is_valid = (x | (x + LOW_BITS * np.uint64(128 - 10))) & HIGH_BITS == 0
    x = (x * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    x = (x * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return np.int32(x * np.uint64(10_000 << 32 | 1) >> np.uint64(32)), is_valid
