"""Weighted class counts for each key.

A key's head entry holds its total weight, and in the fingerprint's low bits its only class or
MULTIPLE_CLASSES. Only a key with multiple classes, a rare case, has an entry for each class.

A key's prediction is (counts + strength * next key's prediction) / (total + strength). Each key's
strength is learned by gradient ascent on the next row's likelihood.
"""

import numpy as np

from streamlearn.learners.counts.table import (
    CLASS_BIT_COUNT,
    PREFETCH_ROW_COUNT,
    CountsTable,
    find_slot,
    insert_entry,
    prefetch_entry,
    update_strength,
)
from streamlearn.runtime.arithmetic import Array, jitable, mix64
from streamlearn.runtime.jit.kernel import kernel
from streamlearn.tasks.loss import Loss

MULTIPLE_CLASSES = 1023


def update_counts(
    table: CountsTable,
    loss: Loss,
    keys: Array,
    labels: Array,
    weights: Array,
    validated_rows: Array,
) -> Array:
    """Add the rows to `table`, and return the pre-update predictions for `validated_rows`."""
    probabilities = np.empty((len(validated_rows), max(loss.output_count, 2)))
    _update_rows(table, keys, labels, weights, validated_rows, probabilities)
    return probabilities[:, -loss.output_count :].astype(np.float32)


def predict_classes(table: CountsTable, loss: Loss, keys: Array) -> Array:
    probabilities = np.empty((len(keys), max(loss.output_count, 2)))
    _predict_rows(table, keys, probabilities)
    return probabilities[:, -loss.output_count :].astype(np.float32)


@jitable
def _compute_class_fingerprint(key: np.uint64, label: int | np.integer) -> np.uint64:
    return mix64(key + np.uint64(label + 1)) | np.uint64(MULTIPLE_CLASSES)


@jitable
def _add_row(table: CountsTable, key: np.uint64, label: int, weight: float) -> tuple[float, float]:
    """Add one row to `table`. Return the previous weights of its `label` and of its `key`."""
    head_slot = find_slot(table, key)
    if head_slot < 0:
        insert_entry(table, key >> CLASS_BIT_COUNT << CLASS_BIT_COUNT | np.uint64(label), weight)
        return 0.0, 0.0
    stored_class = np.int64(table.fingerprints[head_slot] & np.uint64(MULTIPLE_CLASSES))
    total = table.weights[head_slot]
    table.weights[head_slot] += weight
    if stored_class == label:
        return total, total
    if stored_class != MULTIPLE_CLASSES:
        table.fingerprints[head_slot] |= np.uint64(MULTIPLE_CLASSES)
        _add_to_class(table, _compute_class_fingerprint(key, stored_class), total)
    return _add_to_class(table, _compute_class_fingerprint(key, label), weight), total


@jitable
def _add_to_class(table: CountsTable, fingerprint: np.uint64, weight: float) -> float:
    """Add `weight` to the entry of `fingerprint`, and return its previous weight."""
    slot = find_slot(table, fingerprint)
    if slot < 0:
        insert_entry(table, fingerprint, weight)
        return 0.0
    table.weights[slot] += weight
    return table.weights[slot] - weight


@jitable
def _predict_row(table: CountsTable, keys: Array, row: int, out: Array, out_index: int) -> None:
    class_count, total = out.shape[1], 0.0
    for label in range(class_count):
        out[out_index, label] = table.totals[label] + 0.5
        total += out[out_index, label]
    for key_index in range(keys.shape[1] - 1, -1, -1):
        key, strength = keys[row, key_index], table.strengths[key_index, 0]
        head_slot = find_slot(table, key) if key else -1
        if head_slot < 0:
            continue
        stored_class = np.int64(table.fingerprints[head_slot] & np.uint64(MULTIPLE_CLASSES))
        scale = strength / total
        total = strength
        for label in range(class_count):
            slot = head_slot if stored_class == label else -1
            if stored_class == MULTIPLE_CLASSES:
                slot = find_slot(table, _compute_class_fingerprint(key, label))
            label_weight = table.weights[slot] if slot >= 0 else 0.0
            out[out_index, label] = out[out_index, label] * scale + label_weight
            total += label_weight
    for label in range(class_count):
        out[out_index, label] /= total


@kernel
def _predict_rows(table: CountsTable, keys: Array, out: Array) -> None:
    for row in range(len(keys)):
        _predict_row(table, keys, row, out, row)


@kernel
def _update_rows(
    table: CountsTable,
    keys: Array,
    labels: Array,
    weights: Array,
    validated_rows: Array,
    out: Array,
) -> None:
    predicted_count, total_weight = 0, 0.5 * out.shape[1]
    for label in range(out.shape[1]):
        total_weight += table.totals[label]
    for row in range(len(keys)):
        prefetched_row = min(row + PREFETCH_ROW_COUNT, len(keys) - 1)
        for key_index in range(keys.shape[1]):
            prefetch_entry(table, keys[prefetched_row, key_index])
            prefetch_entry(
                table,
                _compute_class_fingerprint(keys[prefetched_row, key_index], labels[prefetched_row]),
            )
        if predicted_count < len(validated_rows) and validated_rows[predicted_count] == row:
            _predict_row(table, keys, row, out, predicted_count)
            predicted_count += 1
        label, weight = labels[row], np.float64(weights[row])
        probability = (table.totals[label] + 0.5) / total_weight
        for key_index in range(keys.shape[1] - 1, -1, -1):
            if weight == 0 or keys[row, key_index] == 0:
                continue
            label_weight, total = _add_row(table, keys[row, key_index], label, weight)
            if total > 0:
                strength = table.strengths[key_index, 0]
                prior_count = strength * probability
                gradient = prior_count / (label_weight + prior_count) - strength / (
                    total + strength
                )
                probability = (label_weight + prior_count) / (total + strength)
                update_strength(table, key_index, gradient)
        table.totals[label] += weight
        total_weight += weight
