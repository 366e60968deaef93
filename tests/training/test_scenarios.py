"""Test the scenario models for future timestamps, unseen groups and in-distribution rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import run_command
from sklearn.metrics import log_loss

import streamlearn
from streamlearn.sklearn import StreamRegressor

MODELS = [
    "linear",
    "trees",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("net", "auto")),
]
START = np.datetime64("2021-01-04")


def compute_rmse(predictions, labels):
    return np.sqrt(np.mean(np.square(predictions - labels)))


def generate_days(day_count=120, rows_per_day=20, seed=0):
    """Return `day_count` days of rows whose label has a large, independent per-day effect."""
    rng = np.random.default_rng(seed)
    days = np.repeat(np.arange(day_count), rows_per_day)
    x = rng.normal(size=len(days)).round(2)
    y = 2 * x + rng.normal(0, 2, day_count)[days] + rng.normal(0, 0.5, len(days))
    return pd.DataFrame({"date": (START + days).astype(str), "x": x, "y": y.round(2)})


def generate_trend(seed=0):
    rng = np.random.default_rng(seed)
    days = np.repeat(np.arange(500), 3)
    means = 20 * np.exp(days / 400)
    frame = pd.DataFrame({"date": (START + days).astype(str), "y": rng.poisson(means)})
    return frame[days < 400], frame[days >= 400], means[days >= 400]


def generate_customers(customer_count, prefix, seed):
    """Return 8 rows for each customer, who has one label and fixed features."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(customer_count, 3)).round(2)
    probabilities = 1 / (1 + np.exp(-features[:, 0]))
    indices = np.repeat(np.arange(customer_count), 8)
    frame = pd.DataFrame(features[indices]).add_prefix("x")
    frame["customer"] = [f"{prefix}{index}" for index in indices]
    frame["amount"] = rng.gamma(2, 20, len(indices)).round(2)
    frame["y"] = (rng.random(customer_count) < probabilities)[indices].astype(int)
    return frame, probabilities[indices]


@pytest.mark.parametrize("model_name", MODELS)
def test_default_serves_later_rows_and_rows_within_the_period(model_name):
    frame = generate_days(day_count=200)
    is_later, is_held_out = frame.index >= 2400, frame.index % 5 == 0
    model = streamlearn.fit(frame[~is_later & ~is_held_out], label="y", model=model_name)
    later, inside = frame[is_later], frame[~is_later & is_held_out]
    later_rmse = compute_rmse(model.predict_all(later), later.y)
    inside_rmse = compute_rmse(model.predict_all(inside), inside.y)
    assert later_rmse < 1.12 * compute_rmse(2 * later.x, later.y)
    assert inside_rmse < 0.6 * later_rmse

    summary = model.summary
    assert (summary["validation"], summary["time_column"]) == ("time", "date")
    assert summary["rmse"] == pytest.approx(later_rmse, rel=0.25)
    assert summary["random_split"]["rmse"] == pytest.approx(inside_rmse, rel=0.25)


def test_prediction_does_not_depend_on_the_other_rows_of_a_batch():
    frame = generate_days()
    model = streamlearn.fit(frame[:2000], "a.model", label="y", model="linear")
    rows = frame[1900:2100].sample(frac=1, random_state=0)
    rows.iloc[0, 0] = ""
    expected = [model.predict_one(row) for row in rows.to_dict("records")]
    for copy in (model, streamlearn.load("a.model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_all(rows), expected, rtol=1e-5, atol=1e-5)


def test_named_time_trains_one_model_and_none_restores_random_validation():
    frame = generate_days()
    named = streamlearn.fit(frame, label="y", model="linear", time="date").summary
    assert (named["validation"], named["random_split"]) == ("time", None)
    disabled = streamlearn.fit(frame, label="y", model="linear", time="none").summary
    assert (disabled["validation"], disabled["time_column"]) == ("tenth", None)
    assert disabled["rmse"] < 0.6 * named["rmse"]


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("loss", ["squared", "poisson", "quantile:0.5"])
def test_trend_is_extrapolated(model_name, loss):
    train, test, means = generate_trend()
    options = {"label": "y", "task": "regression", "loss": loss, "time": "date"}
    model = streamlearn.fit(train, "a.model", model=model_name, **options)
    predictions = streamlearn.load("a.model").predict_all(test)
    np.testing.assert_array_equal(predictions, model.predict_all(test))
    assert compute_rmse(predictions, means) < 0.8 * compute_rmse(train.y[-90:].mean(), means)


def test_reported_metrics_include_the_trend():
    train = generate_trend()[0]
    summary = streamlearn.fit(train, label="y", task="regression", model="linear").summary
    labels = train.y[-summary["validation_rows"] :]
    assert summary["base_rmse"] == pytest.approx(labels.std(ddof=0), rel=0.01)


def test_stationary_label_gets_no_trend():
    frame = generate_days()
    assert streamlearn.fit(frame, label="y", model="linear").predictor.trend is None


@pytest.mark.parametrize("model_name", MODELS)
def test_reversed_effect_is_followed(model_name):
    rng = np.random.default_rng(0)
    days, x = np.repeat(np.arange(130), 30), rng.normal(size=3900).round(2)
    probabilities = 1 / (1 + np.exp(-x * (days - 50) / 25))
    labels = (rng.random(3900) < probabilities).astype(int)
    frame = pd.DataFrame({"date": (START + days).astype(str), "x": x, "y": labels})
    train, test = frame[days < 110].sample(frac=1, random_state=0), frame[days >= 110]
    model = streamlearn.fit(train, label="y", model=model_name)
    best_loss = log_loss(test.y, probabilities[days >= 110])
    assert log_loss(test.y, model.predict_all(test)) < 1.3 * best_loss


@pytest.mark.parametrize("model_name", MODELS)
def test_default_serves_new_groups_and_known_groups(model_name):
    frame = generate_customers(300, "A", seed=0)[0]
    new, probabilities = generate_customers(300, "B", seed=1)
    known = frame[::8]
    model = streamlearn.fit(frame.drop(known.index), "a.model", label="y", model=model_name)
    loaded_model = streamlearn.load("a.model")
    new_loss = log_loss(new.y, loaded_model.predict_all(new))
    assert new_loss < 1.08 * log_loss(new.y, probabilities)
    assert log_loss(known.y, loaded_model.predict_all(known)) < 0.5 * new_loss
    assert (model.summary["validation"], model.summary["group_column"]) == ("group", "customer")
    assert model.summary["log_loss"] == pytest.approx(new_loss, rel=0.15)


@pytest.mark.parametrize("model_name", MODELS)
@pytest.mark.parametrize("options", [{}, {"shuffle": "never", "passes": 1}])
def test_continued_training_extends_the_period(model_name, options):
    frame = generate_days(day_count=160)
    streamlearn.fit(frame[:2000], "a.model", label="y", model=model_name)
    new_rows, later_rows = frame[2000:2600].sample(frac=1, random_state=0), frame[2600:]
    model = streamlearn.fit(new_rows, "b.model", from_model="a.model", **options)
    predictions = streamlearn.load("b.model").predict_all(frame)
    np.testing.assert_allclose(predictions, model.predict_all(frame), atol=1e-5)
    assert model.schema.time_axis.period[1] == pd.Timestamp(new_rows.date.max()).timestamp()
    best_rmse = compute_rmse(2 * later_rows.x, later_rows.y)
    assert compute_rmse(predictions[2600:], later_rows.y) < 1.3 * best_rmse


def test_holdout_of_later_rows_is_scored_by_the_model_for_later_rows():
    frame = generate_days(day_count=160)
    options = {"label": "y", "model": "trees", "holdout": "last:25%"}
    model = streamlearn.fit(frame, **options)
    later_rows = frame[2400:]
    assert model.summary["validation"] == "holdout"
    assert model.summary["rmse"] < 1.12 * compute_rmse(2 * later_rows.x, later_rows.y)
    refitted_model = streamlearn.fit(frame, refit=True, **options)
    assert compute_rmse(refitted_model.predict_all(later_rows), later_rows.y) < 1


@pytest.mark.slow
def test_thread_count_does_not_change_the_model():
    frame = generate_days()
    predictions = [
        streamlearn.fit(frame[:2000], label="y", threads=count).predict_all(frame)
        for count in (1, 3)
    ]
    np.testing.assert_array_equal(*predictions)


@pytest.mark.slow
def test_several_classes_are_validated_by_time():
    frame = generate_days()
    frame["y"] = pd.cut(frame.y, 4, labels=list("abcd")).astype(str)
    model = streamlearn.fit(frame[:1800], label="y")
    result = model.evaluate(frame[1800:])
    assert model.summary["validation"] == "time"
    assert result.log_loss < 0.9 * result.base_log_loss


def test_estimator_takes_the_time():
    train, test, means = generate_trend()
    estimator = StreamRegressor(model="linear", time="date").fit(train[["date"]], train.y)
    assert estimator.model_.summary["random_split"] is None
    assert train.y[-90:].mean() < estimator.predict(test[["date"]]).mean() < means.max()


def test_command_prints_the_realistic_loss_first():
    generate_days().to_csv("days.csv", index=False)
    arguments = "fit", "days.csv", "--label", "y", "--model", "linear", "-o", "a.model", "--json"
    result = run_command(*arguments)
    text = result.stderr
    assert "Time: date." in text
    assert text.index("On the latest 800 rows") < text.index("within the training period")
    summary = json.loads(result.stdout)
    assert summary["rmse"] > summary["random_split"]["rmse"]


def generate_irregular_table(seed):
    """Return a table and options, with uneven or missing times, rare labels and zero weights."""
    rng = np.random.default_rng(seed)
    row_count, day_count = rng.choice([60, 400, 3000]), rng.choice([4, 5, 13, 400])
    days = np.sort((day_count * rng.random(row_count) ** rng.choice([1, 4])).astype(int))
    x, shops = rng.normal(size=row_count).round(2), rng.integers(0, rng.choice([6, 300]), row_count)
    labels, options = [
        (x + rng.logistic(size=row_count) > rng.choice([0, 3]), {}),
        (np.array(list("abcd"))[(x > 0) + 2 * (days > np.quantile(days, 0.7))], {}),
        (x + days / day_count * 5, {"loss": "quantile:0.1,0.9"}),
        (rng.poisson(np.exp(x - 2 + 3 * days / day_count)), {"loss": "poisson"}),
        (1e6 * (days == days.max()) + x, {"task": "regression"}),
    ][seed % 5]
    dates = np.where(rng.random(row_count) < rng.choice([0, 0.15]), "", (START + days).astype(str))
    weights = rng.choice([0, 1, 1, 1, 20], row_count)
    frame = pd.DataFrame({"date": dates, "shop": shops, "x": x, "w": weights, "y": labels})
    split_options = rng.choice([{}, {"time": "date"}, {"group": "shop"}])
    return frame, {"label": "y", "weight": "w", **options, **split_options}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::streamlearn.errors.StreamlearnWarning")
@pytest.mark.parametrize("seed", range(20))
def test_irregular_table_gives_finite_predictions_or_a_clear_error(seed):
    frame, options = generate_irregular_table(seed)
    try:
        model = streamlearn.fit(frame, "a.model", **options)
    except streamlearn.StreamlearnError as error:
        assert str(error).startswith(("--time", "--group"))
        return
    rows = pd.concat([frame, frame.assign(date="2031-01-01", shop=-1)])
    predictions = streamlearn.load("a.model").predict_all(rows, quiet=True)
    assert np.isfinite(predictions).all()
    np.testing.assert_array_equal(predictions, model.predict_all(rows, quiet=True))


@pytest.mark.parametrize("model_name", MODELS)
def test_effects_sum_to_the_prediction_in_both_scenarios(model_name):
    frame = generate_days()
    frame["y"] += np.arange(len(frame)) / 50
    model = streamlearn.fit(frame[:2000], label="y", model=model_name)
    assert model.predictor.trend
    rows = frame[1900:2100]
    explanation = model.explain(rows, quiet=True)
    totals = explanation.effects.sum(axis=1) + explanation.baselines
    np.testing.assert_allclose(totals, model.predict_all(rows, quiet=True), atol=1e-3)
    x_effects = explanation.effects[:, explanation.columns.index("x")]
    assert np.corrcoef(x_effects, rows.x)[0, 1] > 0.9
