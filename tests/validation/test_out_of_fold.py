"""Several models' out-of-fold predictions are aligned by row ID."""

import numpy as np
import pytest

from streamlearn.validation.out_of_fold import FoldPredictions, LabelledPredictions, align_by_row_id


def create_fold(row_ids, offset=0):
    """Return a fold with labels and weights `row_ids`, and predictions `row_ids + offset`."""
    values = np.array(row_ids, np.float32)
    predictions = LabelledPredictions(values[:, None] + offset, labels=values, weights=values)
    return FoldPredictions(np.array(row_ids, np.int64), predictions)


@pytest.mark.parametrize(
    ("first_ids", "second_ids", "expected_ids"),
    [
        ([3, 1, 2], [3, 1, 2], [3, 1, 2]),
        ([3, 1, 2], [1, 2, 3], [3, 1, 2]),
        ([7, 3, 1, 5], [5, 9, 3, 0], [3, 5]),
        ([1, 2], [3, 4], []),
        ([1, 2], [], []),
    ],
)
def test_common_rows_are_returned_in_first_models_order(first_ids, second_ids, expected_ids):
    models = [[create_fold(first_ids)], [create_fold(second_ids, offset=100)]]
    ((first_predictions, second_predictions),) = align_by_row_id(models)
    assert first_predictions.labels.tolist() == second_predictions.labels.tolist() == expected_ids
    assert first_predictions.weights.tolist() == second_predictions.weights.tolist() == expected_ids
    assert first_predictions.predictions[:, 0].tolist() == expected_ids
    assert (second_predictions.predictions[:, 0] - 100).tolist() == expected_ids


def test_folds_that_a_model_lacks_are_dropped():
    folds = [create_fold([0, 1]), create_fold([2, 3]), create_fold([4, 5])]
    aligned_folds = align_by_row_id([folds, folds[:2], folds])
    labels = [[model.labels.tolist() for model in fold] for fold in aligned_folds]
    assert labels == [[[0, 1]] * 3, [[2, 3]] * 3]
