"""Inverse document frequencies, indexed by hash so that the model saves no word's text."""

import numpy as np

from streamlearn.runtime.arithmetic import Array

MAX_TABLE_BITS = 16
LEVEL_COUNT = 26  # one letter for each level, which is round(2 * log2(document frequency))


def build_idf_table(hashes: Array) -> str:
    """Return each hash bucket's quantised document frequency, encoded as one letter.

    `hashes` (uint32) is the concatenation of each document's distinct word hashes.
    """
    distinct_hashes, document_counts = np.unique(hashes, return_counts=True)
    bit_count = min((4 * len(distinct_hashes)).bit_length(), MAX_TABLE_BITS)
    document_counts[document_counts == 1] = 0  # for privacy, ignore words of a single row
    counts = np.bincount(
        distinct_hashes & (1 << bit_count) - 1, document_counts, minlength=1 << bit_count
    )
    levels = np.minimum(np.round(2 * np.log2(np.maximum(counts, 1))), LEVEL_COUNT - 1)
    return (levels.astype(np.uint8) + ord("a")).tobytes().decode()


def compute_idf_weights(table: str, document_count: int) -> Array:
    """Return the float32 inverse document frequency of each bucket of `table`."""
    counts = 2 ** ((np.frombuffer(table.encode(), np.uint8) - ord("a")) % LEVEL_COUNT / 2)
    return (1 + np.log(np.maximum((document_count + 1) / (counts + 1), 1))).astype(np.float32)
