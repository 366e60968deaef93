"""The compiled fast path of a join: a hash index that matches keys byte for byte."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamlearn.io.text.batch import PADDING_BYTES
from streamlearn.runtime.arithmetic import Array, jitable, mix64
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

EMPTY = -1
PREFETCH_KEY_COUNT = 64  # keys whose slots are prefetched together


class TextSpans(NamedTuple):
    """Strings as byte ranges `starts[i]:ends[i]` of the uint8 array `data`, which is padded."""

    data: Array
    starts: Array
    ends: Array

    @jitable
    def get_length(self, index: int) -> Any:
        return np.int64(self.ends[index] - self.starts[index])

    @jitable
    def load_word(self, index: int, offset: int) -> Any:
        """Return 8 bytes of the string `index` from `offset`, without those past its end."""
        excess_bits = np.uint64(8 * max(offset + 8 - self.get_length(index), 0))
        return cpu.load_word(self.data, self.starts[index] + offset) << excess_bits

    @jitable
    def compute_hash(self, index: int) -> Any:
        state = np.uint64(self.get_length(index))
        for offset in range(0, self.get_length(index), 8):
            state = mix64(state ^ self.load_word(index, offset))
        return state

    @jitable
    def equals(self, index: int, other_spans: "TextSpans", other_index: int) -> bool:
        if self.get_length(index) != other_spans.get_length(other_index):
            return False
        differences = np.uint64(0)
        for offset in range(0, self.get_length(index), 8):
            differences |= self.load_word(index, offset) ^ other_spans.load_word(
                other_index, offset
            )
        return differences == 0


class KeyIndex(NamedTuple):
    """A hash table with open addressing. A slot holds an index into `keys`, or EMPTY."""

    keys: TextSpans
    slots: Array

    @classmethod
    def from_keys(cls, keys: pa.LargeStringArray) -> "KeyIndex":
        """Index `keys`, which must be distinct or empty. An empty key never matches."""
        _, offsets, data = pa.concat_arrays(
            [keys, pa.array([" " * PADDING_BYTES], keys.type)]
        ).buffers()
        bounds = np.frombuffer(offsets, np.int64, len(keys) + 1)
        spans = TextSpans(np.frombuffer(data, np.uint8), bounds[:-1], bounds[1:])
        _insert_keys(index := cls(spans, np.full(2 << len(keys).bit_length(), EMPTY, np.int32)))
        return index

    def find(self, texts: TextSpans) -> Array:
        """Return int32 of shape (text_count,): each text's index in `keys`, or EMPTY."""
        key_indices = np.empty(len(texts.starts), np.int32)
        _find_keys(self, texts, np.empty(PREFETCH_KEY_COUNT, np.int64), key_indices)
        return key_indices

    @jitable
    def get_first_slot(self, texts: TextSpans, text_index: int) -> Any:
        return np.int64(texts.compute_hash(text_index)) & len(self.slots) - 1

    @jitable
    def probe_from(self, slot: int, texts: TextSpans, text_index: int) -> Any:
        """Return the first slot from `slot` that is empty or matches `texts` at `text_index`."""
        while self.slots[slot] != EMPTY and not texts.equals(
            text_index, self.keys, self.slots[slot]
        ):
            slot = slot + 1 & len(self.slots) - 1
        return slot


@kernel
def _insert_keys(index: KeyIndex) -> None:
    keys = index.keys
    for key in range(len(keys.starts)):
        if keys.get_length(key):
            index.slots[index.probe_from(index.get_first_slot(keys, key), keys, key)] = key


@kernel
def _find_keys(index: KeyIndex, texts: TextSpans, first_slots: Array, key_indices: Array) -> None:
    for start in range(0, len(key_indices), PREFETCH_KEY_COUNT):
        key_count = min(PREFETCH_KEY_COUNT, len(key_indices) - start)
        for offset in range(key_count):
            first_slots[offset] = index.get_first_slot(texts, start + offset)
            cpu.prefetch(index.slots, first_slots[offset])
        for offset in range(key_count):
            key_indices[start + offset] = index.slots[
                index.probe_from(first_slots[offset], texts, start + offset)
            ]
