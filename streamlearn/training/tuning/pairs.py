"""Rank pairs of columns by the estimated loss reduction from their feature cross."""

import itertools

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.threads import parallel_map_ordered
from streamlearn.schema.crosses import cross_hashes
from streamlearn.tasks.loss import Loss

MAX_OUTPUT_COUNT = 3  # only the most frequent classes are examined
MAX_PAIR_ROW_PRODUCT = 40_000_000  # bounds the work: pairs times rows times outputs
MIN_GAIN = 3.0
MAX_BUCKET_BITS = 17
L2_REGULARIZATION = 5


def rank_pairs(
    batch: Batch, loss: Loss, predictions: Array, thread_count: int | None
) -> list[tuple[int, int]]:
    """Return the pairs of column indices whose estimated gain exceeds MIN_GAIN, best first.

    `predictions`, of shape (row_count, output_count), are the current model's for `batch`.
    """
    targets = loss.compute_targets(batch.labels)
    output_indices = np.argsort(-targets.mean(axis=0), kind="stable")[:MAX_OUTPUT_COUNT]
    features, weights = batch.features, batch.weights.astype(np.float64)
    column_count = features.hashes.shape[1] - features.values.shape[1]
    hashes = np.ascontiguousarray(features.hashes[:, :column_count].T)
    gradients = list(loss.compute_gradients(predictions, batch.labels).T[output_indices] * weights)

    column_indices = list(range(column_count))
    max_column_count = int((2 * MAX_PAIR_ROW_PRODUCT / (len(batch) * len(gradients))) ** 0.5)
    if column_count > max_column_count:  # keep those that best predict the label alone
        baseline_gradients = [
            (target.mean() - target) * weights for target in targets.T[output_indices]
        ]
        column_indices.sort(key=lambda column: -_estimate_gain(hashes[column], baseline_gradients))
        column_indices = sorted(column_indices[:max_column_count])

    def estimate_pair_gain(pair: tuple[int, int]) -> float:
        return _estimate_gain(cross_hashes(hashes[pair[0]], hashes[pair[1]]), gradients)

    pairs = list(itertools.combinations(column_indices, 2))
    gains = list(parallel_map_ordered(estimate_pair_gain, pairs, thread_count))
    return [pairs[index] for index in np.argsort(gains)[::-1] if gains[index] > MIN_GAIN]


def _estimate_gain(hashes: Array, gradients: list[Array]) -> float:
    """Estimate the loss reduction from one weight per distinct value of the uint32 `hashes`."""
    mask = (1 << min(len(hashes).bit_length(), MAX_BUCKET_BITS)) - 1
    buckets, gain = (hashes & np.uint32(mask)).astype(np.intp), 0.0
    for gradient in gradients:
        gradient_sums = np.bincount(buckets, gradient)
        squared_sums = np.bincount(buckets, gradient * gradient)
        # Each row's product with itself is subtracted, so that noise has a gain of zero.
        cross_products = gradient_sums * gradient_sums - squared_sums
        gain += float((cross_products / (squared_sums + L2_REGULARIZATION)).sum()) / 2
    return gain
