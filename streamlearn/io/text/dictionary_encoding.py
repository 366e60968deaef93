"""The kernel that dictionary-encodes a low-cardinality column of short values, such as a label."""

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

MAX_VALUE_BYTES = 7  # so that a value and its length fit one 64-bit word
SLOT_BITS = 11
MAX_VALUE_COUNT = 1 << SLOT_BITS - 1


def encode_short_values(
    data: Array, starts: Array, ends: Array, column_index: int
) -> tuple[list[str], Array] | None:
    """Return the distinct values in order of appearance, and each row's index among them.

    Return None if the column exceeds MAX_VALUE_BYTES or MAX_VALUE_COUNT.
    """
    words, codes = np.empty(MAX_VALUE_COUNT + 1, np.uint64), np.empty(len(starts), np.intp)
    slots = np.zeros(2 * MAX_VALUE_COUNT, np.uint16)
    if (value_count := _encode_column(data, starts, ends, column_index, slots, words, codes)) < 0:
        return None
    packed_values = (word.to_bytes(8, "little") for word in words[1 : value_count + 1].tolist())
    return [packed_value[1 : 1 + packed_value[0]].decode() for packed_value in packed_values], codes


@kernel
def _encode_column(
    data: Array,
    starts: Array,
    ends: Array,
    column_index: int,
    slots: Array,
    words: Array,
    codes: Array,
) -> int:
    """Return the distinct value count, or -1. `slots` is a hash table of indices into `words`.

    Index 0 marks an empty slot.
    """
    value_count, column = 0, np.uint64(column_index)
    for row in range(len(codes)):
        start = starts[row, column]
        byte_count = np.uint64(ends[row, column] - start)
        if byte_count > MAX_VALUE_BYTES:
            return -1
        text_mask = (np.uint64(1) << np.uint64(8) * byte_count) - np.uint64(1)
        text = cpu.load_word(data, start) & text_mask
        word = text << np.uint64(8) | byte_count
        slot = np.uint32(word * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - SLOT_BITS))
        while slots[slot] and words[slots[slot]] != word:
            slot = np.uint32(slot + 1 & 2 * MAX_VALUE_COUNT - 1)
        if not slots[slot]:
            if value_count == MAX_VALUE_COUNT:
                return -1
            value_count += 1
            slots[slot], words[value_count] = value_count, word
        codes[row] = slots[slot] - 1
    return value_count
