"""Read, normalize and clip sample weights."""

from typing import Any

import numpy as np

from streamlearn.columns.number import numbers
from streamlearn.errors import quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array


def compute_max_weight(row_count: Any) -> Any:
    """Return the clipping threshold among `row_count` rows, in multiples of the mean weight.

    A few outliers would otherwise dominate the model. The square root is the limit of truncated
    importance sampling (Ionides, 2008), whose bias vanishes as the row count grows.
    """
    return np.maximum(np.sqrt(row_count), 100)


def compute_mean_weight(weights: Array) -> float:
    """Return the mean of `weights` after clipping them at `compute_max_weight` times that mean."""
    mean = float((weights / len(weights)).sum())
    while mean and (max_weight := mean * compute_max_weight(len(weights))) < weights.max():
        mean, previous_mean = float((np.minimum(weights, max_weight) / len(weights)).sum()), mean
        if mean > 0.99 * previous_mean or mean < np.median(weights[weights > 0]) / len(weights):
            break
    return mean or 1.0


def read_weights(batch: TextBatch, name: str | None, unit: float = 1.0) -> Array:
    """Return the column `name` divided by `unit`, shape (row_count,); all 1 if `name` is None.

    A row with an invalid weight is rejected, and has weight 0 if bad rows are skipped.
    """
    if name is None:
        return np.ones(len(batch), np.float32)
    with np.errstate(over="ignore"):
        weights = numbers.read_numbers(batch, [name]).values[:, 0] / unit
    is_invalid = ~((weights >= 0) & (weights < (1e30 if unit != 1 else np.inf)))
    column_index = batch.get_column_indices([name])[0]
    batch.reject_rows(
        np.flatnonzero(is_invalid),
        lambda row: (
            f"weight {quote(name)} is {quote(batch.get_row(row)[column_index])}, "
            "not a number of 0 or more"
        ),
    )
    return np.where(is_invalid, 0, weights)
