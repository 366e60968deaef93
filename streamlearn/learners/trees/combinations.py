"""Search for the keys, of one or more columns, that predict the residuals of a probe model.

A key is scored by predicting each row's residual from the other rows with the same value. The best
key is selected, its predictions are subtracted from the residuals, and its extensions by one column
become candidates. Gains seldom rise as the residuals shrink, so only the leading candidate is
scored again (Minoux's lazy greedy algorithm).
"""

import heapq
import itertools
import math
from collections.abc import Iterable

import numpy as np

from streamlearn.learners.trees.statistics import hash_keys
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit.kernel import kernel

KeyColumns = tuple[int, ...]

MAX_KEY_COLUMN_COUNT = 4
MAX_COMBINED_COLUMN_COUNT = 24  # columns that may occur in keys of several columns
MAX_SEARCH_COST = 3e8  # scored keys times rows; beyond it, only selected keys are extended
MIN_Z_SCORE = 4.0  # of the covariance between the residuals and a key's predictions
MIN_GAIN_FRACTION = 2e-4  # of the sum of the squared residuals
SMOOTHING = 8.0


def find_keys(
    tokens: Array, cardinalities: dict[int, int], residuals: Array, max_key_count: int
) -> list[KeyColumns]:
    """Return up to `max_key_count` keys, in the order of their selection.

    Args:
        tokens: uint32, (column_count, row_count), without duplicate rows.
        cardinalities: The distinct value count of each column to use, the most predictive first.
        residuals: float32, (row_count, target_count).
    """
    residuals = residuals.copy()
    keys = np.empty((1, len(residuals)), np.uint32)
    sums = np.empty((1 << len(residuals).bit_length(), residuals.shape[1] + 1), np.float32)
    predictions, moments = np.empty_like(residuals), np.empty(3)
    min_gain = MIN_GAIN_FRACTION * np.square(residuals).sum()

    def compute_gain(key: KeyColumns) -> float:
        hash_keys(tokens, np.array([key], np.int32), keys)
        cardinality = math.prod(cardinalities[column] for column in key)
        key_sums = sums[: 8 << cardinality.bit_length()]
        key_sums.fill(0)
        _predict_leave_one_out(keys[0], residuals, key_sums, predictions, moments)
        covariance, squared_norm, product_squares = moments
        # Each pair of rows counts twice in the covariance.
        is_significant = covariance > MIN_Z_SCORE * np.sqrt(2 * product_squares)
        return covariance**2 / squared_norm if is_significant else 0.0

    scored_keys: set[KeyColumns] = set()
    heap: list[tuple[float, KeyColumns]] = []

    def push_candidates(candidates: Iterable[KeyColumns]) -> None:
        normalized_keys = {tuple(sorted(set(candidate))) for candidate in candidates}
        for key in sorted(normalized_keys - scored_keys):
            scored_keys.add(key)
            if len(key) <= MAX_KEY_COLUMN_COUNT and (gain := compute_gain(key)) > min_gain:
                heapq.heappush(heap, (-gain, key))

    combined_columns = list(cardinalities)[:MAX_COMBINED_COLUMN_COUNT]
    selected_keys = list[KeyColumns]()
    push_candidates((column,) for column in cardinalities)
    push_candidates(itertools.combinations(combined_columns, 2))
    while heap and len(selected_keys) < max_key_count:
        key = heapq.heappop(heap)[1]
        if len(scored_keys) * max(len(residuals), 50_000) < MAX_SEARCH_COST:
            push_candidates((*key, column) for column in combined_columns)
        if (gain := compute_gain(key)) <= min_gain:
            continue
        if heap and gain < -0.9 * heap[0][0]:
            heapq.heappush(heap, (-gain, key))
            continue
        selected_keys.append(key)
        residuals -= np.float32(moments[0] / moments[1]) * predictions
        push_candidates((*key, column) for column in combined_columns)
    return selected_keys


@kernel
def _predict_leave_one_out(
    keys: Array, residuals: Array, sums: Array, predictions: Array, moments: Array
) -> None:
    """Predict each residual from the key's other rows. Collisions in `sums` only add noise."""
    target_count, mask = residuals.shape[1], np.uint32(len(sums) - 1)
    for row in range(len(keys)):
        slot = keys[row] & mask
        sums[slot, target_count] += 1
        for target in range(target_count):
            sums[slot, target] += residuals[row, target]
    covariance = squared_norm = product_squares = 0.0
    for row in range(len(keys)):
        slot = keys[row] & mask
        scale, product = np.float32(1) / (sums[slot, target_count] + np.float32(SMOOTHING - 1)), 0.0
        for target in range(target_count):
            prediction = scale * (sums[slot, target] - residuals[row, target])
            predictions[row, target] = prediction
            product += prediction * residuals[row, target]
            squared_norm += prediction * prediction
        covariance += product
        product_squares += product * product
    moments[0], moments[1], moments[2] = covariance, squared_norm, product_squares
