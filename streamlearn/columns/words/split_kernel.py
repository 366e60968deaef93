"""Kernels that split trimmed texts into words, and drop a text's duplicate words."""

import os

import numpy as np

from streamlearn.columns.tiles import SPACE
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import PADDING_ITEMS
from streamlearn.runtime.jit.kernel import kernel

HASH_BITS = np.uint64(32)  # the low half of a slot
SLOTS_PER_WORD = 32  # keeps collisions rare
MAX_SPARE_SLOT_COUNT = 1 << 12
# Random, so that crafted input cannot force collisions. Results do not depend on its value.
SLOT_MULTIPLIER = int.from_bytes(os.urandom(4)) | 1


def find_words(data: Array, text_starts: Array, text_ends: Array) -> tuple[Array, Array, Array]:
    """Return the int32 start and end of each word in `data`, and each text's word count.

    An empty text has one empty word. `data` (uint8) must be padded.
    """
    max_word_count = int((text_ends - text_starts).sum()) // 2 + len(text_starts)
    starts, ends = np.empty((2, max_word_count + PADDING_ITEMS), np.int32)
    word_counts = np.empty(len(text_starts), np.int32)
    total_count = _find_word_spans(data, text_starts, text_ends, starts, ends, word_counts)
    return starts[:total_count], ends[:total_count], word_counts


def drop_duplicate_words(counts: Array, hashes: Array) -> tuple[Array, Array]:
    """Deduplicate each text's words in place, and return the new `counts` and `hashes`.

    `counts` is int32 of shape (text_count,), and `hashes` is uint32 of shape (counts.sum(),).
    """
    max_word_count = int(counts.max(initial=0))
    min_slot_count = max(
        2 * max_word_count, min(SLOTS_PER_WORD * max_word_count, MAX_SPARE_SLOT_COUNT)
    )
    slots = np.zeros(1 << min_slot_count.bit_length(), np.uint64)
    return counts, hashes[: _drop_duplicates(counts, hashes, slots, SLOT_MULTIPLIER)]


@kernel
def _find_word_spans(
    data: Array, text_starts: Array, text_ends: Array, starts: Array, ends: Array, counts: Array
) -> int:
    start_count = end_count = 0
    for text_index in range(len(text_starts)):
        start, end = np.int64(text_starts[text_index]), np.int64(text_ends[text_index])
        first_word, carry = start_count, 0
        if start == end:
            starts[start_count] = ends[end_count] = start
            start_count, end_count = start_count + 1, end_count + 1
        for offset in range(start, end + 1, 64):
            word_mask = cpu.match_bytes_greater(data, offset, SPACE)
            if end - offset < 64:
                word_mask &= (1 << end - offset) - 1
            shifted_mask, carry = word_mask << 1 | carry, word_mask >> 63 & 1
            cpu.append_bit_indices(word_mask & ~shifted_mask, offset, starts, start_count)
            cpu.append_bit_indices(shifted_mask & ~word_mask, offset, ends, end_count)
            start_count += cpu.count_bits(word_mask & ~shifted_mask)
            end_count += cpu.count_bits(shifted_mask & ~word_mask)
        counts[text_index] = start_count - first_word
    return start_count


@kernel
def _drop_duplicates(counts: Array, hashes: Array, slots: Array, multiplier: int) -> int:
    """Deduplicate each text's `hashes` in place, update `counts`, and return the total count.

    Each of `slots` holds (text index + 1, hash), so the table needs no clearing between texts.
    """
    offset, kept_count, mask = np.uint64(0), np.uint64(0), np.uint64(len(slots) - 1)
    for text_index in range(len(counts)):
        text_tag, first_word = np.uint64(text_index + 1) << HASH_BITS, kept_count
        for _ in range(counts[text_index]):
            entry, offset = text_tag | np.uint64(hashes[offset]), offset + np.uint64(1)
            slot = (
                np.uint64(np.uint32(entry * np.uint64(multiplier))) * np.uint64(len(slots))
                >> HASH_BITS
            )
            while (slots[slot] ^ entry) - np.uint64(1) < np.uint64(0xFFFFFFFF):  # a collision
                slot = slot + np.uint64(1) & mask
            hashes[kept_count] = entry
            kept_count += np.uint64(slots[slot] != entry)
            slots[slot] = entry
        counts[text_index] = kept_count - first_word
    return int(kept_count)
