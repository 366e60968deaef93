"""Out-of-fold predictions, and their alignment across models by row ID."""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array

MAX_STORED_PREDICTION_COUNT = 10_000_000  # rows times outputs, in one fold


class LabelledPredictions(NamedTuple):
    predictions: Array  # float32, (row_count, output_count)
    labels: Array  # (row_count,), as the task encodes them
    weights: Array  # float32, (row_count,)

    @classmethod
    def concat(cls, batches: Iterable["LabelledPredictions"]) -> "LabelledPredictions":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take(self, rows: Array | slice) -> "LabelledPredictions":
        return LabelledPredictions(*(array[rows] for array in self))


class FoldPredictions(NamedTuple):
    """One model's predictions for one validation fold, or for a subset of its rows."""

    row_ids: Array  # int64, (row_count,), without duplicates
    values: LabelledPredictions


OutOfFoldPredictions = list[FoldPredictions]  # by fold index


def align_by_row_id(models: Sequence[OutOfFoldPredictions]) -> list[list[LabelledPredictions]]:
    """For each fold that all `models` have, return each model's predictions for the same rows.

    These are the rows that every model has predicted, in the first model's order.
    """
    return [_align_fold(folds) for folds in zip(*models, strict=False)]


def find_common_row_ids(folds: Sequence[FoldPredictions]) -> Array:
    """Return the IDs of the rows that all `folds` have, in the order of the first."""
    first_ids = folds[0].row_ids
    masks = (np.isin(first_ids, fold.row_ids) for fold in folds)
    return first_ids[functools.reduce(np.logical_and, masks)]


def _align_fold(folds: Sequence[FoldPredictions]) -> list[LabelledPredictions]:
    first_ids = folds[0].row_ids
    if all(np.array_equal(fold.row_ids, first_ids) for fold in folds):
        return [fold.values for fold in folds]
    common_ids = find_common_row_ids(folds)
    aligned_predictions = []
    for fold in folds:
        order = np.argsort(fold.row_ids)
        indices = order[np.searchsorted(fold.row_ids, common_ids, sorter=order)]
        aligned_predictions.append(fold.values.take(indices))
    return aligned_predictions
