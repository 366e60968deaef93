"""Decide whether equal rows are duplicates, which must be in the same fold of every split.

Duplicates in both the training and validation sets leak the label. But with few distinct feature
values, rows are equal by chance, and grouping them would remove those values from training.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

ENTROPY_MARGIN_BITS = 3  # a row equals another by chance at most once in 2**3
MAX_RELATIVE_DISAGREEMENT = 0.25  # between the labels of duplicates, over that of any two rows


def has_distinctive_rows(sample: TextBatch, column_names: Sequence[str], row_count: int) -> bool:
    """Return whether `row_count` rows distributed as `sample` are seldom equal by chance."""
    entropy_bits, pair_count = 0.0, len(sample) * (len(sample) - 1)
    for name in column_names:
        counts = np.bincount(sample.dictionary_encode(name)[1])
        entropy_bits -= math.log2((counts @ (counts - 1) + 1) / (pair_count + 1))
        if entropy_bits > math.log2(row_count) + ENTROPY_MARGIN_BITS:
            return True
    return False


def has_consistent_labels(fingerprints: Array, strata: Array) -> bool:
    """Return whether rows with equal features have equal labels, as true duplicates do.

    `fingerprints` (uint64) hash each row's features, and `strata` (int32) bin its label.
    """
    order = np.argsort(fingerprints, kind="stable")
    fingerprints, strata = fingerprints[order], strata[order]
    is_label_mismatch = (strata[1:] != strata[:-1])[fingerprints[1:] == fingerprints[:-1]]
    chance_rate = 1 - np.square(np.bincount(strata) / max(len(strata), 1)).sum()
    return bool(
        is_label_mismatch.sum() <= MAX_RELATIVE_DISAGREEMENT * chance_rate * len(is_label_mismatch)
    )
