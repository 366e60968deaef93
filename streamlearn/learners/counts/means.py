"""The label's weighted mean for each key.

A key's prediction is (sum + strength * next key's prediction) / (weight + strength). Each key's
strength is learned by gradient descent on the next row's squared error.
"""

import numpy as np

from streamlearn.learners.counts.table import (
    PREFETCH_ROW_COUNT,
    CountsTable,
    find_slot,
    insert_entry,
    prefetch_entry,
    update_strength,
)
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit.kernel import kernel
from streamlearn.tasks.loss import Loss

WEIGHT, SUM, SQUARED_ERRORS = range(3)  # indices in `CountsTable.totals`


def update_means(
    table: CountsTable,
    loss: Loss,
    keys: Array,
    labels: Array,
    weights: Array,
    validated_rows: Array,
) -> Array:
    """Add the rows to `table`, and return the pre-update predictions for `validated_rows`."""
    predictions = np.empty((len(keys), 1), np.float32)
    _update_rows(table, loss, keys, labels, weights, predictions)
    return predictions[validated_rows]


def predict_means(table: CountsTable, loss: Loss, keys: Array) -> Array:
    predictions = np.empty((len(keys), 1), np.float32)
    _predict_rows(table, loss, keys, predictions)
    return predictions


@jitable
def _compute_global_mean(table: CountsTable, loss: Loss) -> float:
    return (table.totals[SUM] + loss.apply_inverse_link(np.float32(0))) / (table.totals[WEIGHT] + 1)


@jitable
def _compute_smoothed_mean(table: CountsTable, slot: int, key_index: int, prior: float) -> float:
    strength = table.strengths[key_index, 0]
    return (table.sums[slot] + strength * prior) / (table.weights[slot] + strength)


@jitable
def _predict_row(table: CountsTable, loss: Loss, keys: Array, row: int) -> float:
    mean = _compute_global_mean(table, loss)
    prefetched_row = min(row + PREFETCH_ROW_COUNT, len(keys) - 1)
    for key_index in range(keys.shape[1] - 1, -1, -1):
        prefetch_entry(table, keys[prefetched_row, key_index])
        slot = find_slot(table, keys[row, key_index]) if keys[row, key_index] else -1
        if slot >= 0:
            mean = _compute_smoothed_mean(table, slot, key_index, mean)
    return mean


@kernel
def _predict_rows(table: CountsTable, loss: Loss, keys: Array, out: Array) -> None:
    for row in range(len(keys)):
        out[row, 0] = _predict_row(table, loss, keys, row)


@kernel
def _update_rows(
    table: CountsTable, loss: Loss, keys: Array, labels: Array, weights: Array, out: Array
) -> None:
    for row in range(len(keys)):
        out[row, 0] = prediction = _predict_row(table, loss, keys, row)
        weight, prior = np.float64(weights[row]), _compute_global_mean(table, loss)
        if weight == 0:
            continue
        error = loss.compute_gradient(prediction, np.float64(labels[row]), 0)
        label = prediction - error  # the loss clips an outlier
        table.totals[WEIGHT] += weight
        table.totals[SUM] += weight * label
        table.totals[SQUARED_ERRORS] += weight * error * error
        variance = table.totals[SQUARED_ERRORS] / table.totals[WEIGHT] + 1e-12
        for key_index in range(keys.shape[1] - 1, -1, -1):
            if keys[row, key_index] == 0:
                continue
            slot = find_slot(table, keys[row, key_index])
            if slot < 0:
                table.sums[insert_entry(table, keys[row, key_index], weight)] = weight * label
                continue
            mean = _compute_smoothed_mean(table, slot, key_index, prior)
            strength = table.strengths[key_index, 0]
            sensitivity = (prior - mean) * strength / (table.weights[slot] + strength)
            update_strength(
                table, key_index, min(max((label - mean) * sensitivity / variance, -2.0), 2.0)
            )
            table.weights[slot] += weight
            table.sums[slot] += weight * label
            prior = mean
