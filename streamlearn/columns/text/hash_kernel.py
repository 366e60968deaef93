"""The kernel that hashes texts which need no normalisation except trimming spaces."""

import numpy as np

from streamlearn.columns.kernel_types import Integer
from streamlearn.columns.murmur import finalize_hash, mix_block, mix_state
from streamlearn.columns.text.fold_kernel import FALLBACK_BYTE, casefold_bytes
from streamlearn.columns.tiles import (
    END,
    FLAG,
    HASH,
    SELECTED,
    SPACE,
    START,
    STATE,
    TILE_CELLS,
    Tiles,
    TileScratch,
    repeat_for_band,
    scratch,
    select_flagged_cells,
    trim_spaces,
)
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, jitable, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.runtime.jit.kernel import kernel

# At each boundary, UTF-8 lead bytes alternate between supported and needing the fallback. The
# supported ones are precomposed Latin, Cyrillic and Han, which trimming and NFC do not change.
FALLBACK_BOUNDARIES = (0xC0, 0xC3, 0xCC, 0xD0, 0xD2, 0xE4, 0xEA)
FOLDED_FALLBACK_BOUNDARIES = (FALLBACK_BYTE, FALLBACK_BYTE + 1, *[256] * 5)  # only FALLBACK_BYTE
FALLBACK_FLAG, UNFINISHED_FLAG = 1, 2  # bits of FLAG


def hash_plain_texts(
    batch: TextBatch, column_indices: Array, seeds: Array, out: Array, folds_case: bool
) -> Array:
    """Hash columns into the first columns of `out`, uint32 with one row for each row of `batch`.

    Return the int32 flat indices of the cells that need the reference implementation.
    """
    tiles = Tiles.from_batch(batch, column_indices)
    fallback_indices = np.empty(len(batch) * len(column_indices), np.int32)
    if folds_case:
        folded_data = casefold_bytes(
            tiles.data, tiles.ends, tiles.cell_offsets[: len(column_indices)]
        )
        tiles = tiles._replace(data=folded_data)
    band_buffers = np.empty((2, len(tiles.cell_offsets)), np.uint32)
    boundaries = FOLDED_FALLBACK_BOUNDARIES if folds_case else FALLBACK_BOUNDARIES
    scratches = scratch.first, scratch.second
    fallback_count = _hash_tiles(
        tiles, seeds, boundaries, band_buffers, scratches, out, fallback_indices
    )
    return fallback_indices[:fallback_count]


@jitable
def _has_fallback_byte(block: np.uint32, boundaries: tuple[int, ...]) -> bool:
    parity, low_bits = np.uint32(0), np.uint32(block & 0x7F7F7F7F)
    for byte in boundaries:  # the sum sets a byte's high bit if it is at least `byte`
        parity = np.uint32(parity ^ np.uint32(low_bits + np.uint32(0x01010101 * (256 - byte))))
    return np.uint32(parity & block & 0x80808080) != 0


@jitable
def _mix_next_word(
    tile: Array, words: Array, count: Integer, offset: np.uint32, boundaries: tuple[int, ...]
) -> None:
    """Mix each cell's 8 bytes at `offset` into its STATE, and update its HASH and FLAG."""
    for i in range((count + LANES - 1) & -LANES):  # padded to a multiple of LANES
        size, state = np.uint32(tile[END + i] - tile[START + i]), tile[STATE + i]
        remaining_size = np.uint32(size - offset)
        # Use 32-bit blocks, for twice the SIMD lanes. A final block under 4 bytes is the tail.
        low, high = words[2 * i], words[2 * i + 1]
        tail_bits = np.uint32(np.uint32(remaining_size & 3) << 3)
        tail = np.uint32(
            select(remaining_size < 4, low, high) & np.uint32(0xFFFFFF >> np.uint32(24 - tail_bits))
        )
        low = select(remaining_size < 4, tail, low)
        high = select(remaining_size < 4, np.uint32(0), select(remaining_size < 8, tail, high))
        state = mix_block(state, low)
        state = mix_block(select(remaining_size < 4, state, mix_state(state)), high)
        state = select(remaining_size < 8, state, mix_state(state))
        tile[STATE + i], tile[HASH + i] = state, finalize_hash(np.uint32(state ^ size))
        last_byte = np.uint32(
            select(remaining_size > 4, high, low) >> np.uint32(np.uint32(tail_bits - 8) & 31)
        )
        has_space = ((offset == 0) & (np.uint8(low) <= SPACE)) | (
            (remaining_size <= 8) & (last_byte <= SPACE)
        )
        needs_fallback = (
            has_space & (size > 0)
            | _has_fallback_byte(low, boundaries)
            | _has_fallback_byte(high, boundaries)
        )
        tile[FLAG + i] = np.uint32(needs_fallback) | np.uint32(
            np.uint32(remaining_size > 8) * UNFINISHED_FLAG
        )


@jitable
def _hash_tile(
    data: Array,
    tile_scratch: TileScratch,
    overflow_scratch: TileScratch,
    count: Integer,
    boundaries: tuple[int, ...],
) -> Integer:
    """Hash `count` cells. Select those that need the fallback, and return their count.

    Cells of over 8 bytes are compacted into `overflow_scratch` for each later word.
    """
    (tile, words), (overflow_tile, overflow_words) = tile_scratch, overflow_scratch
    _mix_next_word(tile, words, count, np.uint32(0), boundaries)
    selected_count, offset = select_flagged_cells(tile, count), 8
    if not selected_count:
        return 0
    while selected_count:
        unfinished_count = np.uint64(0)
        for i in range(selected_count):
            tile[SELECTED + np.int64(unfinished_count)] = cell = tile[SELECTED + i]
            unfinished_count += np.uint64(tile[FLAG + cell] >= UNFINISHED_FLAG)
        selected_count = np.int64(unfinished_count)
        for i in range(selected_count):
            cell = tile[SELECTED + i]
            overflow_tile[START + i], overflow_tile[END + i] = tile[START + cell], tile[END + cell]
            overflow_tile[STATE + i] = tile[STATE + cell]
            cpu.store_word(overflow_words, 2 * i, cpu.load_word(data, tile[START + cell] + offset))
        _mix_next_word(overflow_tile, overflow_words, selected_count, np.uint32(offset), boundaries)
        for i in range(selected_count):
            cell = tile[SELECTED + i]
            tile[STATE + cell] = overflow_tile[STATE + i]
            tile[HASH + cell] = overflow_tile[HASH + i]
            tile[FLAG + cell] = tile[FLAG + cell] & FALLBACK_FLAG | overflow_tile[FLAG + i]
        offset += 8
    return select_flagged_cells(tile, count)


@jitable
def _trim_selected(data: Array, tile: Array, words: Array, count: Integer) -> bool:
    is_changed = False
    for i in range(count):
        cell = tile[SELECTED + i]
        start, end = trim_spaces(data, tile[START + cell], tile[END + cell])
        is_changed |= end - start < tile[END + cell] - tile[START + cell]
        tile[START + cell], tile[END + cell] = start, end
        cpu.store_word(words, 2 * cell, cpu.load_word(data, start))
    return is_changed


@kernel
def _hash_tiles(
    tiles: Tiles,
    seeds: Array,
    boundaries: tuple[int, ...],
    band_buffers: Array,
    scratches: tuple[TileScratch, TileScratch],
    out: Array,
    fallback_indices: Array,
) -> int:
    (tile_scratch, overflow_scratch), column_count, fallback_count = scratches, len(seeds), 0
    tile, words = tile_scratch
    band_seeds, hashes = band_buffers[0], band_buffers[1]
    repeat_for_band(seeds, band_seeds)
    for row in range(0, tiles.row_count, tiles.band_row_count):
        row_count = min(tiles.band_row_count, tiles.row_count - row)
        # The contiguous runs in `out`.
        run_count, run_length = (
            (1, row_count * column_count)
            if out.shape[1] == column_count
            else (row_count, column_count)
        )
        for i in range(run_count):  # otherwise the final stores would stall on cache misses
            cpu.prefetch_range(out[row + i], 0, run_length + LANES - 1)
        for first_cell in range(0, row_count * column_count, TILE_CELLS):
            cell_count = min(row_count * column_count - first_cell, TILE_CELLS)
            selected_count: Integer = 0
            needs_hashing = True
            tiles.load_tile(row, first_cell, cell_count, tile, words)
            while needs_hashing:
                _copy_items(band_seeds, first_cell, tile, STATE, cell_count)
                selected_count = _hash_tile(
                    tiles.data, tile_scratch, overflow_scratch, cell_count, boundaries
                )
                needs_hashing = _trim_selected(tiles.data, tile, words, selected_count)
            _copy_items(tile, HASH, hashes, first_cell, cell_count)
            for i in range(selected_count):
                fallback_indices[fallback_count + i] = (
                    row * column_count + first_cell + tile[SELECTED + i]
                )
            fallback_count += int(selected_count)
        for i in range(run_count):
            _copy_items(hashes, i * run_length, out[row + i :], 0, run_length)
    return fallback_count


@jitable
def _copy_items(
    source: Array, source_offset: Integer, target: Array, target_offset: Integer, count: Integer
) -> None:
    cpu.move_bytes(source, source_offset, target, target_offset, count * source.itemsize)
