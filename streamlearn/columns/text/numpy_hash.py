"""Hash short ASCII texts with numpy, 8 bytes of every cell at a time."""

import numpy as np

from streamlearn.columns.murmur import finalize_hash, mix_block, mix_state
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

MAX_CELL_BYTES = 32  # longer cells are faster to hash once per distinct value
SPACE, PERIOD, CAPITAL_A = b" .A"
NON_ASCII_BIT = 0x80
PREFIX_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def hash_short_texts(
    batch: TextBatch, column_indices: Array, seeds: Array, out: Array, folds_case: bool
) -> Array:
    """Hash columns into the first columns of `out`, uint32 with one row for each row of `batch`.

    Return the flat indices of the cells that are too long or may need normalisation.
    """
    batch, column_indices = batch.select_columns(column_indices)
    data = _lowercase_ascii(batch.data) if folds_case else batch.data
    starts, ends = (
        bounds.take(column_indices, axis=1).ravel() for bounds in (batch.starts, batch.ends)
    )
    sizes, starts = ends - starts, starts.astype(np.intp)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))  # overlapping, one at each byte
    states, bits = _mix_next_word(np.tile(seeds, len(batch)), words[starts], sizes)
    last_bytes = data.take(ends - 1)
    is_untrimmed = (bits.astype(np.uint8) <= SPACE) | (last_bytes <= SPACE)
    if folds_case:
        is_untrimmed |= last_bytes == PERIOD
    unfinished_indices = np.flatnonzero((sizes > 8) & (sizes <= MAX_CELL_BYTES))
    for offset in range(8, MAX_CELL_BYTES, 8):
        remaining_sizes = sizes[unfinished_indices] - offset
        states[unfinished_indices], next_words = _mix_next_word(
            states[unfinished_indices], words[starts[unfinished_indices] + offset], remaining_sizes
        )
        bits[unfinished_indices] |= next_words
        unfinished_indices = unfinished_indices[remaining_sizes > 8]
    hashes = finalize_hash(states ^ sizes.astype(np.uint32))
    out[:, : len(column_indices)] = hashes.reshape(len(batch), -1)
    is_ascii = bits & np.uint64(NON_ASCII_BIT * 0x0101010101010101) == 0
    return np.flatnonzero((is_untrimmed & (sizes > 0)) | ~is_ascii | (sizes > MAX_CELL_BYTES))


def _mix_next_word(states: Array, words: Array, remaining_sizes: Array) -> tuple[Array, Array]:
    """Mix 8 bytes into each hash state. Return the states, and `words` masked to the cells."""
    words &= PREFIX_MASKS.take(remaining_sizes, mode="clip")
    for block_end, block in ((4, words), (8, words >> np.uint64(32))):
        states = mix_block(states, block.astype(np.uint32))  # zeros change nothing
        # A multiplication is several times faster than `np.where`.
        states += (mix_state(states) - states) * (remaining_sizes >= block_end)
    return states, words


def _lowercase_ascii(data: Array) -> Array:
    """Lowercase `data`, and set NON_ASCII_BIT in the bytes that need full case folding."""
    is_space, needs_fallback = data == SPACE, data < SPACE
    needs_fallback[1:] |= is_space[1:] & is_space[:-1]
    is_uppercase = data - np.uint8(CAPITAL_A) < 26
    return data | is_uppercase * np.uint8(32) | needs_fallback * np.uint8(NON_ASCII_BIT)
