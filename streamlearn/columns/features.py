"""`Features`, the encoded batch that is the input of learners."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import (
    Array,
    concatenate_ranges,
    lengths_to_offsets,
    mix64,
    take_rows,
)

RowIndexer = Array | slice


class Features(NamedTuple):
    """A batch of hashed features.

    A row of `hashes` starts with one primary feature for each column, which has a fixed value and
    is used in crosses. The valued features follow. A cell has a variable number of words, so all
    words are concatenated in row-major order.
    """

    hashes: Array  # uint32 (row_count, primary_count + valued_count)
    values: Array  # float32 (row_count, valued_count); 0 means that the feature is absent
    word_counts: Array  # int32 (row_count, word_column_count)
    word_hashes: Array  # uint32 (word_count,)
    word_values: Array  # float32 (word_count,)
    # float32 (row_count, numeric_count): the numeric features for trees, with NaN for missing. It
    # has no columns unless the encoder was asked for them.
    numeric_features: Array

    @classmethod
    def from_dense(
        cls, hashes: Array, values: Array | None = None, numeric_features: Array | None = None
    ) -> "Features":
        row_count = len(hashes)
        values = np.empty((row_count, 0), np.float32) if values is None else values
        numeric_features = (
            np.empty((row_count, 0), np.float32) if numeric_features is None else numeric_features
        )
        empty_word_arrays = (
            np.empty((row_count, 0), np.int32),
            np.empty(0, np.uint32),
            np.empty(0, np.float32),
        )
        return cls(hashes, values, *empty_word_arrays, numeric_features)

    @classmethod
    def concat(cls, batches: Sequence["Features"]) -> "Features":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    @property
    def row_count(self) -> int:
        return len(self.hashes)

    def compute_word_offsets(self) -> Array:
        """Return each row's start offset in `word_hashes`, as int64 of shape (row_count + 1,)."""
        if not len(self.word_hashes):
            return np.zeros(self.row_count + 1, np.int64)
        return lengths_to_offsets(self.word_counts.sum(axis=1))

    def compute_row_bytes(self) -> Array:
        width = self.hashes.shape[1] + self.values.shape[1] + self.numeric_features.shape[1]
        return 4 * width + 8 * np.diff(self.compute_word_offsets())

    def get_arrays_with_offsets(self, row_offsets: Array) -> list[tuple[Array, Array]]:
        """Return (array, offsets) for each field, with `row_offsets` mapped to array offsets."""
        word_offsets = self.compute_word_offsets()[row_offsets]
        return [(array, word_offsets if array.ndim == 1 else row_offsets) for array in self]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> "Features":
        return cls(*arrays)

    def compute_fingerprints(self) -> Array:
        """Return a uint64 hash of each row's features, with shape (row_count,)."""
        fingerprints = np.zeros(self.row_count, np.uint64)
        for block in (self.hashes, self.values.view(np.uint32)):
            multipliers = mix64(np.arange(1, block.shape[1] + 1, dtype=np.uint64))
            fingerprints = mix64(fingerprints) + block @ multipliers
        word_hash_sums = np.append(np.uint64(0), mix64(self.word_hashes.astype(np.uint64)).cumsum())
        return fingerprints + np.diff(word_hash_sums[self.compute_word_offsets()])

    def take(self, row_indices: RowIndexer) -> "Features":
        word_indices: RowIndexer = slice(0)
        if len(self.word_hashes):
            offsets = self.compute_word_offsets()
            starts, ends = offsets[:-1][row_indices], offsets[1:][row_indices]
            is_contiguous = isinstance(row_indices, slice) and not row_indices.step and len(starts)
            word_indices = (
                slice(starts[0], ends[-1])
                if is_contiguous
                else concatenate_ranges(starts, ends - starts)
            )
        dense_arrays = (
            take_rows(array, row_indices) for array in (self.hashes, self.values, self.word_counts)
        )
        word_arrays = self.word_hashes[word_indices], self.word_values[word_indices]
        return Features._make(
            [*dense_arrays, *word_arrays, take_rows(self.numeric_features, row_indices)]
        )
