"""Task inference for a uniformly distributed integer label, based on the features."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, predict_all, run_command

from streamlearn import DataError

ROW_COUNT = 2000


def infer_task_type(table, **options):
    return fit_linear(table, label="y", passes=1, **options).task.kind


def sample_labels(values, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice(values, ROW_COUNT), rng


@pytest.mark.parametrize(
    "values", [range(21, 70), range(1960, 2021), range(90), range(2012, 2022), range(20, 95, 5)]
)
@pytest.mark.parametrize("noise_scale", [0.3, 3])
def test_label_with_trend_is_regression(values, noise_scale):
    labels, rng = sample_labels(values)
    x = labels + noise_scale * labels.std() * rng.normal(size=ROW_COUNT)
    table = pd.DataFrame({"x": x, "z": rng.choice(list("abc"), ROW_COUNT), "y": labels})
    assert infer_task_type(table) == "regression"


def test_categorical_or_nonlinear_feature_implies_regression():
    ages, rng = sample_labels(range(18, 80))
    noisy_ages = ages + rng.normal(0, 8, ROW_COUNT)
    stages = np.array(["student", "working", "retired"])[np.digitize(noisy_ages, [27, 63])]
    assert infer_task_type(pd.DataFrame({"stage": stages, "y": ages})) == "regression"
    assert (
        infer_task_type(pd.DataFrame({"x": -((noisy_ages - 48) ** 2), "y": ages})) == "regression"
    )


def test_large_label_sorted_input_is_regression(small_buffers):
    rng = np.random.default_rng(0)
    ages = np.sort(rng.integers(18, 66, 60_000))
    table = pd.DataFrame({"x": (ages + rng.normal(0, 5, len(ages))).round(1), "y": ages})
    table.to_csv("t.csv", index=False)
    model = fit_linear("t.csv", label="y")
    assert np.std(predict_all(model, "t.csv") - ages) < 5


@pytest.mark.parametrize("class_count", [7, 10, 26, 100])
@pytest.mark.parametrize(("seed", "first_code"), [(0, 0), (1, 1), (2, 101)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_codes_in_arbitrary_order_are_classes(seed, class_count, first_code, is_sorted):
    codes, rng = sample_labels(range(class_count), seed)
    features = rng.normal(size=(class_count, 3))[codes] + rng.normal(size=(ROW_COUNT, 3))
    table = pd.DataFrame(features, columns=list("abc")).assign(y=codes + first_code)
    if is_sorted:
        table = table.sort_values("y").assign(counter=np.arange(ROW_COUNT) * 1000)
    assert infer_task_type(table) == "classification"


def test_hierarchical_codes_are_classes():
    codes, rng = sample_labels(range(100))
    table = pd.DataFrame({"department": [f"d{code // 10}" for code in codes], "y": codes})
    table["size"] = rng.normal(size=100)[codes] + rng.normal(size=ROW_COUNT)
    assert infer_task_type(table) == "classification"


@pytest.mark.parametrize("values", [range(1, 6), range(10), range(3, 10)])
def test_ratings_and_digits_are_classes_despite_a_trend(values):
    labels, rng = sample_labels(values)
    table = pd.DataFrame({"x": labels + rng.normal(size=ROW_COUNT), "y": labels})
    assert infer_task_type(table) == "classification"


def test_uninformative_features_imply_classes_only_for_zero_based_codes():
    codes, rng = sample_labels(range(40))
    table = pd.DataFrame({"x": rng.normal(size=ROW_COUNT), "y": codes})
    assert infer_task_type(table) == "classification"
    table["y"] += 1980
    table.to_csv("t.csv", index=False)
    message = run_command("fit", "t.csv", "--label", "y", "-o", "m", status=1).stderr
    assert "40 integer values from 1980 to 2019" in message and "--task regression" in message
    for task in ("regression", "classification"):
        assert infer_task_type(table, task=task) == task


def test_enumerated_codes_with_a_partial_trend_are_classes():
    codes, rng = sample_labels(range(100))
    class_means = np.linspace(-1, 1, 100) + rng.normal(0, 0.3, 100)
    table = pd.DataFrame({"x": class_means[codes] + rng.normal(0, 0.2, ROW_COUNT), "y": codes})
    assert infer_task_type(table) == "classification"


def test_sparse_codes_with_a_trend_are_ambiguous():
    labels, rng = sample_labels(np.random.default_rng(1).choice(90_000, 30) + 10_000)
    table = pd.DataFrame({"x": labels + rng.normal(0, 9000, ROW_COUNT), "y": labels})
    with pytest.raises(DataError, match="--task regression or --task classification"):
        infer_task_type(table)
