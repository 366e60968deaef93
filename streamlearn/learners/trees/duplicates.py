"""Prevent target leakage from rows that recur in a later window.

Such a row's target is already in its target statistics, so trees trained on the row would overfit.
The fingerprints of the latest rows with a rare key are kept, and matching rows are excluded from
training.

A model file holds no fingerprints. After loading one, a statistic is withheld from new trees if it
predicts a window's targets better than unseen rows would allow.
"""

import numpy as np

from streamlearn.learners.trees.binning import BinnedData
from streamlearn.learners.trees.statistics import SUMS, WEIGHT
from streamlearn.learners.trees.target_encoding import RARE_KEY_WEIGHT, TargetEncoder
from streamlearn.learners.trees.window import Window
from streamlearn.runtime.arithmetic import Array, find_unique_sorted

MAX_FINGERPRINT_COUNT = 1 << 21
LEAK_STANDARD_ERRORS = 3.0


def append_fingerprints(fingerprints: Array, window: Window, encoder: TargetEncoder) -> Array:
    """Return the uint32 `fingerprints` plus those of `window`, which was added to `encoder`."""
    new_fingerprints = window.fingerprints[encoder.has_rare_key(window)].astype(np.uint32)
    all_fingerprints = np.concatenate([fingerprints, find_unique_sorted(new_fingerprints)])
    return all_fingerprints[-MAX_FINGERPRINT_COUNT:]


def find_repeated_rows(fingerprints: Array, window: Window, encoder: TargetEncoder) -> Array:
    """Return the indices of the rows of `window` that have a rare key and are in `fingerprints`."""
    queries, sorted_fingerprints = window.fingerprints.astype(np.uint32), np.sort(fingerprints)
    order = np.argsort(queries)  # sorted queries have fewer cache misses
    indices = np.searchsorted(sorted_fingerprints, queries[order]).clip(max=len(fingerprints) - 1)
    rows = order[sorted_fingerprints[indices] == queries[order]] if len(fingerprints) else order[:0]
    return rows[encoder.has_rare_key(window.take(rows))]


def hide_leaking_statistics(binned: BinnedData, window: Window, encoder: TargetEncoder) -> None:
    """Zero the bins of each key whose rare statistics appear to include the window's own targets.

    On unseen rows, a smoothed mean predicts its target with a slope of about 1 or less.
    """
    targets = window.get_targets(encoder.target_count)
    for key_index, groups in enumerate(encoder.group_rows(window)):
        entries = encoder.table.find_entries(groups.keys)
        weights = entries[:, WEIGHT, None]
        means = (
            entries[:, SUMS:]
            * (weights < RARE_KEY_WEIGHT)
            / (weights + encoder.smoothing[key_index])
        )
        row_means = means[groups.group_indices]
        excess_covariances = (row_means * (targets - row_means)).sum(axis=1) * window.weights
        standard_error = np.sqrt(np.square(excess_covariances).sum())
        if excess_covariances.sum() > LEAK_STANDARD_ERRORS * standard_error:
            first_column = encoder.mean_columns.start + key_index * encoder.target_count
            binned.hide_columns(slice(first_column, first_column + encoder.target_count))
