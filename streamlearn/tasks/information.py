"""Each column's information gain about the label, and detection of target leakage.

`labels` are stratum indices below 1,024, shape (row_count,). A gain is the fraction of the
baseline's log loss that a column removes.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.crosses import cross_hashes
from streamlearn.schema.encode import FeatureEncoder

MIN_VALUE_FREQUENCY = 5  # rarer values are pooled, so that an identifier has no gain
LEAK_THRESHOLD = 0.85
# A date leaks jointly with another column if the pair's gain exceeds JOINT_LEAK_THRESHOLD, and
# exceeds the sum of their separate gains by MIN_INTERACTION_GAIN.
JOINT_LEAK_THRESHOLD = 0.5
MIN_INTERACTION_GAIN = 0.35
PERIOD_SECONDS = (86_400, 7 * 86_400)  # a date is paired at day and at week resolution
MAX_PAIRED_CELL_COUNT = 2_000_000
MIN_MINORITY_ROW_COUNT = 20  # for any leak to be reported

# A combination is packed into an int64: the feature index, a 32-bit value, and the label.
LABEL_BITS = 10
LABEL_MASK = (1 << LABEL_BITS) - 1
FEATURE_SHIFT = 32 + LABEL_BITS


class ColumnInformation(NamedTuple):
    """Arrays of shape (column_count,), in the schema's order."""

    gains: Array  # float64, from 0 to 1
    is_leak: Array  # bool


def compute_column_information(
    encoder: FeatureEncoder, cells: TextBatch, features: Features, labels: Array
) -> ColumnInformation:
    """Return the information gain about `labels` and the leak flag of each column.

    `features` are the encoded `cells`. A token column is represented by its lowest hash.
    """
    layout, field_count = encoder.layout, encoder.layout.field_count
    hashes, column_indices = layout.get_representative_hashes(features)
    label_counts = np.bincount(labels)
    gains = np.zeros(len(layout.columns))
    np.maximum.at(gains, column_indices, _compute_information_gain(hashes, labels))
    has_minority = len(labels) - label_counts.max() >= MIN_MINORITY_ROW_COUNT
    is_leak = (gains > LEAK_THRESHOLD) & has_minority
    if has_minority:
        is_leak[_find_joint_leaks(encoder, cells, features, labels, gains)] = True
    # With over two classes, a column also leaks if it is missing for exactly one class.
    minority_counts = np.minimum(label_counts, len(labels) - label_counts)
    is_frequent = minority_counts >= max(MIN_MINORITY_ROW_COUNT, len(labels) / 10)
    for label in np.flatnonzero(is_frequent & (len(label_counts) > 2)):
        is_missing = features.hashes[:, :field_count] == layout.missing_hashes
        missingness_gains = _compute_missingness_gain(is_missing, labels == label)
        is_leak[:field_count] |= missingness_gains > LEAK_THRESHOLD
    return ColumnInformation(gains, is_leak)


def _find_joint_leaks(
    encoder: FeatureEncoder, cells: TextBatch, features: Features, labels: Array, gains: Array
) -> list[int]:
    """Return the indices of date columns that leak the label jointly with another column.

    An example is a booking's last update with its arrival date. Of two such dates, the one with
    the higher value in `gains` is returned.
    """
    layout = encoder.layout
    field_count = layout.field_count
    date_indices = [index for index, column in enumerate(layout.columns) if column.is_time]
    if not date_indices:
        return []
    stride = len(labels) * field_count * len(date_indices) // MAX_PAIRED_CELL_COUNT + 1
    row_slice = slice(None, None, stride)
    cells, labels = cells.take(row_slice), labels[row_slice]
    hashes, field_gains = features.hashes[row_slice, :field_count], gains[:field_count]
    seconds = np.column_stack(
        [layout.columns[index].read_floats(cells, ()) for index in date_indices]
    )
    leak_indices = []
    for period_seconds in PERIOD_SECONDS:
        periods = np.nan_to_num(seconds // period_seconds, nan=-1)
        periods = periods.astype(np.int64).astype(np.uint32)
        for index, date_periods in zip(date_indices, periods.T, strict=True):
            other_hashes = hashes.copy()
            # Two dates are paired by their difference.
            other_hashes[:, date_indices] = periods - date_periods[:, None]
            pair_hashes = cross_hashes(date_periods[:, None], other_hashes)
            pair_hashes[:, date_indices] = other_hashes[:, date_indices] | np.uint32(1 << 31)
            joint_gains = _compute_information_gain(pair_hashes, labels)
            is_leak = (joint_gains > JOINT_LEAK_THRESHOLD) & (
                joint_gains > gains[index] + field_gains + MIN_INTERACTION_GAIN
            )
            is_leak[date_indices] &= field_gains[date_indices] <= gains[index]
            if is_leak.any():
                leak_indices.append(index)
    return leak_indices


def _compute_missingness_gain(is_missing: Array, is_class: Array) -> Array:
    """Return the information gain about `is_class` of each column of the mask `is_missing`."""
    class_counts = np.array([(~is_class).sum(), is_class.sum()])
    missing_counts = np.stack(
        [is_missing[~is_class].sum(axis=0), is_missing[is_class].sum(axis=0)], axis=1
    )

    def compute_log_loss(counts: Array) -> Array:
        fractions = (counts + 1e-9) / (counts.sum(axis=-1, keepdims=True) + 1e-9)
        return -(counts * np.log(fractions)).sum(axis=-1)

    split_loss = compute_log_loss(missing_counts) + compute_log_loss(class_counts - missing_counts)
    return 1 - split_loss / compute_log_loss(class_counts)


def _compute_information_gain(hashes: Array, labels: Array) -> Array:
    """Return the gain of each column of `hashes`, uint32 of shape (row_count, feature_count).

    The loss is leave-one-out, so a chance association has no gain.
    """
    combinations, counts = _count_combinations(hashes, labels)
    label_counts = np.bincount(labels)
    prior, is_present = label_counts / label_counts.sum(), label_counts > 0
    value_ids = _assign_value_ids(combinations)
    value_counts = np.bincount(value_ids, counts)[value_ids]
    probabilities = (counts - 1 + 2 * prior[combinations & LABEL_MASK]) / (value_counts + 1)
    baseline_loss = -label_counts[is_present] @ np.log(prior[is_present])
    losses = np.bincount(combinations >> FEATURE_SHIFT, -counts * np.log(probabilities))
    return np.maximum(1 - losses / baseline_loss, 0) if baseline_loss > 0 else np.zeros(len(losses))


def _count_combinations(hashes: Array, labels: Array) -> tuple[Array, Array]:
    """Return the sorted (feature, hash, label) combinations and counts. Rare hashes become 0."""
    packed_combinations = np.left_shift(hashes.T, LABEL_BITS, dtype=np.int64, order="C")
    packed_combinations |= labels
    packed_combinations.sort(axis=1)
    packed_combinations |= np.arange(len(packed_combinations))[:, None] << FEATURE_SHIFT
    packed_combinations = packed_combinations.ravel()
    run_starts = np.flatnonzero(
        np.concatenate([[True], packed_combinations[1:] != packed_combinations[:-1]])
    )
    combinations = packed_combinations[run_starts]
    counts = np.diff(run_starts, append=len(packed_combinations))
    value_ids = _assign_value_ids(combinations)
    value_ids[np.bincount(value_ids, counts)[value_ids] < MIN_VALUE_FREQUENCY] = 0
    feature_bits = combinations >> FEATURE_SHIFT << FEATURE_SHIFT
    pooled_combinations, inverse_indices = np.unique(
        feature_bits | value_ids << LABEL_BITS | combinations & LABEL_MASK, return_inverse=True
    )
    return pooled_combinations, np.bincount(inverse_indices, counts)


def _assign_value_ids(combinations: Array) -> Array:
    """Number the distinct (feature, value) pairs of the sorted `combinations`, from 1."""
    return np.cumsum(np.diff(combinations >> LABEL_BITS, prepend=-1) != 0)
