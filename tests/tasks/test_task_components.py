"""Test the interface between a task and its components."""

import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from helpers import create_text_batch

from streamlearn.options import DataOptions
from streamlearn.tasks.classification.task import Classification
from streamlearn.tasks.regression.scale import LabelScale
from streamlearn.tasks.regression.task import Regression

OPTIONS = DataOptions()


def create_classification(texts):
    task = Classification.from_options(OPTIONS, "y", na=())
    task.label_encoder.encode(create_text_batch({"y": texts}))
    return task


def create_regression(**fields):
    return replace(Regression("y", (), "squared", (), LabelScale(offset=50, unit=10)), **fields)


@pytest.mark.parametrize("copy_task", [deepcopy, lambda task: pickle.loads(pickle.dumps(task))])
def test_copy_has_independent_components(copy_task):
    task = create_classification(["b", "a"])
    copied_task = copy_task(task)
    copied_task.label_encoder.encode(create_text_batch({"y": ["c"] * 3}))
    assert copied_task.classes == copied_task.formatter.output_names == ["b", "a", "c"]
    assert task.classes == ["b", "a"]


def test_merge_state_maps_class_indices():
    task, other_task = create_classification(["a", "b"]), create_classification(["c", "a"])
    assert task.label_encoder.merge_state(other_task.label_encoder).tolist() == [2, 0]
    assert task.classes == ["a", "b", "c"]


def test_copy_for_loss_removes_calibration():
    task, predictions = create_regression(calibration_shifts=(0.5,)), np.zeros((1, 1), np.float32)
    assert task.copy_for_loss(task.loss).calibrator.adjust_predictions(predictions) == 0
    assert task.calibrator.adjust_predictions(predictions) == 0.5


@pytest.mark.parametrize(
    ("task", "values"),
    [(Classification("y", ["0", "1"]), [0.25, 0.5]), (create_regression(), [-5.0, 72.5])],
)
def test_decode_predictions_inverts_encode_predictions(task, values):
    predictions = task.formatter.encode_predictions(np.array(values))
    assert task.formatter.decode_predictions(predictions).tolist() == values


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Classification("y", ["a"]), "classes has 1 items"),
        (create_regression(loss_name="huber"), "loss_name is 'huber'"),
        (create_regression(loss_name="quantile"), "quantiles has 0 items"),
        (create_regression(quantiles=(0.5,)), "quantiles has 1 items"),
        (create_regression(loss_name="quantile", quantiles=(2.0,)), "between 0 and 1"),
        (create_regression(loss_name="quantile", quantiles=(0.5,)), "scale.starts has 0 items"),
        (create_regression(calibration_shifts=(0.0, 0.0)), "shifts has 2 items"),
        (create_regression(scale=LabelScale(unit=0)), "scale.unit is 0"),
        (create_regression(scale=LabelScale(clip_threshold=0)), "scale.fence is 0"),
        (create_regression(scale=LabelScale(stratum_edges=(0, 1, 2, 3))), "scale.edges has 4"),
    ],
)
def test_validate_names_invalid_field(task, message):
    with pytest.raises(ValueError, match=message):
        task.validate()
