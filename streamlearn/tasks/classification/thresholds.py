"""Threshold metrics of a binary classifier.

`histograms` has shape (2, bin_count): the weights of the negative and of the positive rows, in bins
of ascending probability. `costs` are those of a false positive and of a false negative.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlearn.runtime.arithmetic import Array


def compute_average_precision(histograms: Array) -> float | None:
    """Return the average precision of `histograms`, or None if there is no positive row."""
    positive_weights = histograms[1]
    if not len(bins := np.flatnonzero(positive_weights)):
        return None
    false_positives, true_positives = (np.cumsum(row[::-1])[::-1][bins] for row in histograms)
    precisions = true_positives / (true_positives + false_positives)
    return float(positive_weights[bins] @ precisions / positive_weights.sum())


def compute_threshold_costs(histograms: Array, costs: Sequence[float]) -> Array:
    """Return the total cost of a threshold at each bin edge, shape (bin_count + 1,)."""
    true_negatives, false_negatives = np.pad(histograms.cumsum(axis=1), ((0, 0), (1, 0)))
    return costs[0] * (true_negatives[-1] - true_negatives) + costs[1] * false_negatives


def find_min_cost_threshold(
    histograms: Array, bin_edges: Array, costs: Sequence[float]
) -> dict[str, Any]:
    """Return the threshold fields of `ClassificationResult`. `bin_edges` are probabilities."""
    total_costs = compute_threshold_costs(histograms, costs)
    gap_start = int(total_costs.argmin())
    # The midpoint of a run of empty bins is robust to rounding.
    gap_end = gap_start + int(np.append(histograms[:, gap_start:].any(axis=0), True).argmax())
    threshold = bin_edges[[gap_start, gap_end]].mean()
    if gap_start == 0:  # all rows are predicted positive
        threshold = 0
    elif gap_end == len(bin_edges) - 1:  # all rows are predicted negative
        threshold = 1
    confusion_columns = [partition.sum(axis=1) for partition in np.hsplit(histograms, [gap_start])]
    return {
        "costs": list(costs),
        "threshold": float(threshold),
        "cost": float(total_costs[gap_start]),
        "base_cost": float(min(total_costs[0], total_costs[-1])),
        "threshold_confusion": convert_to_counts(np.column_stack(confusion_columns)),
    }


def convert_to_counts(weights: Array) -> list[list[float]]:
    """Return the matrix `weights` as nested lists, of integers if all values are integral."""
    return (weights if (weights % 1).any() else weights.astype(np.int64)).tolist()
