import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import generate_bookings
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamlearn
from streamlearn.sklearn import StreamClassifier, StreamRegressor

EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "a large step is not several small ones"
}


@pytest.mark.slow
@parametrize_with_checks(
    [StreamClassifier(bits=16), StreamRegressor(bits=16)],
    expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def create_raw_data(row_count, seed=0, class_count=2):
    frame = pd.DataFrame(generate_bookings(row_count, seed, class_count))
    frame = frame.assign(price=pd.to_numeric(frame.price), arrival=pd.to_datetime(frame.arrival))
    return frame.drop(columns="cancelled"), frame.cancelled


@pytest.mark.slow
def test_classifier_supports_pipeline_search_and_pickle_on_raw_columns():
    X, y = create_raw_data(1500)
    pipeline = make_pipeline(
        FunctionTransformer(lambda frame: frame.drop(columns="ref")), StreamClassifier()
    )
    assert cross_val_score(pipeline, X, y, cv=3, scoring="roc_auc").min() > 0.75
    search = GridSearchCV(
        StreamClassifier(passes=2), {"l1": [1e4, 1]}, cv=2, scoring="neg_log_loss"
    ).fit(X, y)
    assert search.best_params_ == {"l1": 1} and set(search.predict(X)) == {"no", "yes"}
    restored_estimator = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(
        restored_estimator.predict_proba(pl.from_pandas(X)), search.predict_proba(X)
    )


def test_partial_fit_continues_training():
    """Compare log loss, since accuracy varies more between seeds than over six batches."""
    estimator, (X, y), losses = StreamClassifier(ignore="ref"), create_raw_data(1000, 99, 4), []
    for seed in range(6):
        estimator.partial_fit(*create_raw_data(150, seed, 4), classes=list("dcba"))
        losses.append(log_loss(y, estimator.predict_proba(X)))
    assert estimator.classes_.tolist() == list("abcd") and losses[-1] < 0.98 * losses[0]


@pytest.mark.slow
def test_regressor_fits_raw_columns():
    frame = create_raw_data(2000)[0].drop(columns="ref")
    y = 30.0 * frame.nights.astype(int) + 50 * (frame.city == "Oslo")
    assert cross_val_score(StreamRegressor(), frame, y, cv=2).min() > 0.98
    interval = StreamRegressor(loss="quantile:0.1,0.9").fit(frame, y).predict(frame)
    assert interval.shape == (2000, 2) and (interval[:, 0] <= interval[:, 1]).all()
    estimator = StreamRegressor()
    scores = [estimator.partial_fit(frame[n::8], y[n::8]).score(frame, y) for n in range(8)]
    assert scores[-1] > max(scores[0], 0.9)


def create_named_data():
    x = np.random.default_rng(0).uniform(1, 9, 300).round(3)
    return pd.DataFrame({"x": x}), x > 5


def test_float_column_ignores_a_comma_in_another_column():
    X, y = create_named_data()
    estimator = StreamClassifier(model="linear").fit(X.assign(pair=["1,2", "7"] * 150), y)
    rows = pd.DataFrame({"x": [2.125, 2.125], "pair": ["7", "1,2"]})
    expected = estimator.predict_proba(rows[:1])[0]
    np.testing.assert_array_equal(estimator.predict_proba(rows)[0], expected)
    assert expected[0] > 0.9


@pytest.mark.parametrize(
    ("classes", "saved_classes"),
    [
        (["no", "yes"], ["no", "yes"]),
        (["Stay", "leave"], ["Stay", "leave"]),
        (["10", "9"], ["10", "9"]),
        (["a, b", "null"], ["a, b", "null"]),
        ([False, True], ["false", "true"]),
        (["A", "a"], ["0", "1"]),
    ],
)
def test_saved_model_has_the_name_and_the_classes_of_y(classes, saved_classes):
    X, is_high = create_named_data()
    y = pd.Series(np.array(classes)[is_high.astype(int)], name="outcome")
    estimator = StreamClassifier(model="linear").fit(X, y).partial_fit(X, y.to_numpy())
    assert estimator.score(X, y) > 0.9
    estimator.model_.save("m")
    model = streamlearn.load("m")
    assert (model.task.name, model.classes) == ("outcome", saved_classes)
    labels = np.array(saved_classes)[is_high.astype(int)]
    assert model.evaluate(X.assign(outcome=labels)).auc > 0.95


def test_label_name_differs_from_every_column():
    X, _ = create_named_data()
    assert StreamRegressor(model="linear").fit(X, X.x.to_numpy()).model_.task.name == "y"
    assert StreamRegressor(model="linear").fit(X, X.x).model_.task.name == "x_"


def test_zero_weight_rows_are_equivalent_to_deleted_rows():
    X, is_high = create_named_data()
    y, weights = np.where(is_high, "high", "low").astype(object), np.ones(300)
    y[::7], weights[::7] = "unused", 0
    weighted_estimator = StreamClassifier(model="linear").fit(X, y, sample_weight=weights)
    reference_estimator = StreamClassifier(model="linear").fit(X[weights > 0], y[weights > 0])
    assert weighted_estimator.classes_.tolist() == ["high", "low"]
    np.testing.assert_array_equal(
        weighted_estimator.predict_proba(X), reference_estimator.predict_proba(X)
    )


def test_category_and_float_list_keep_their_types():
    X, y = create_named_data()
    X = pd.DataFrame({"code": pd.Categorical(np.arange(300) % 9), "v": [[x, 0.5] for x in X.x]})
    estimator = StreamClassifier(model="linear").fit(X, y)
    column_types = {column.name: column.kind for column in estimator.model_.schema.columns}
    assert column_types == {"code": "text", "v[0]": "number", "v[1]": "number"}
    assert estimator.feature_importances_[1] > 0.8
