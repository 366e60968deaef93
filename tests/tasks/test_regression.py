"""Regression: task inference, losses, metrics, calibration and the commands."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, parse_csv, predict_all, run_command
from sklearn import metrics
from sklearn.linear_model import LinearRegression, PoissonRegressor

import streamlearn
from streamlearn.errors import DataError, UsageError
from streamlearn.schema import inference_sample
from streamlearn.tasks.regression.reservoir import Reservoir

QUANTILES = "quantile:0.1,0.5,0.9"
LOSSES = ["squared", "poisson", QUANTILES]


def generate_houses(row_count, seed=0):
    """Return a frame of houses with two labels.

    `y` is a Poisson count. `price` is linear, with noise of standard deviation 20.
    """
    parameter_rng, rng = np.random.default_rng(7), np.random.default_rng(seed)
    town, house_type = rng.integers(0, 15, row_count), rng.integers(0, 5, row_count)
    size = rng.normal(0, 1, row_count).round(2)
    score = (
        parameter_rng.normal(0, 0.5, 15)[town]
        + parameter_rng.normal(0, 0.4, 5)[house_type]
        + 0.3 * size
    )
    return pd.DataFrame(
        {
            "town": np.char.add("t", town.astype(str)),
            "kind": np.char.add("k", house_type.astype(str)),
            "size": size,
            "price": (500 + 100 * score + rng.normal(0, 20, row_count)).round(2),
            "y": rng.poisson(np.exp(1 + score)),
        }
    )


TRAIN_FRAME, TEST_FRAME = generate_houses(6000), generate_houses(4000, seed=1)
FEATURES = ["town", "kind", "size"]


def fit_model(rows=TRAIN_FRAME, label="price", **options):
    options = {"model": "linear", "only": FEATURES, "bits": 18, **options}
    return fit_linear(rows, label=label, **options)


def encode_one_hot(rows):
    return pd.get_dummies(rows[FEATURES])


@pytest.fixture
def small_inference_sample(monkeypatch):
    """Shrink the inference sample, so that an input of a few thousand rows exceeds it."""
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 4000)


def create_frame(values):
    return pd.DataFrame({"x": [f"v{index % 3}" for index in range(len(values))], "y": values})


RNG = np.random.default_rng(0)
CLASS_PROBABILITIES = RNG.dirichlet(np.full(100, 1.0))
ZIPF_WEIGHTS = RNG.permutation(1 / np.arange(1, 61) ** 1.2)


@pytest.mark.parametrize(
    ("values", "expected_task"),
    [
        (RNG.normal(0, 1, 50).round(2), "regression"),
        (RNG.integers(2, 11, 500) / 2, "regression"),
        (RNG.normal(5, 30, 5000).astype(int), "regression"),
        (RNG.negative_binomial(1, 0.25, 5000), "regression"),
        (RNG.normal(70, 10, 5000).astype(int), "regression"),
        (RNG.lognormal(5, 0.5, 1500).astype(int) * 1000, "regression"),
        ([120, 340, 95, 410, 220, 180], "regression"),
        ([f"${amount:,}" for amount in RNG.integers(1, 6, 200) * 600], "regression"),
        (RNG.integers(1, 6, 500), "classification"),
        (RNG.integers(1, 6, 500).astype(float), "classification"),
        (RNG.choice([0.5, 1.5], 500), "classification"),
        (RNG.choice(100, 8000, p=CLASS_PROBABILITIES), "classification"),
        (RNG.choice(60, 8000, p=ZIPF_WEIGHTS / ZIPF_WEIGHTS.sum()), "classification"),
        (RNG.choice([200, 301, 404, 500, 503], 500), "classification"),
        ([f"{code:03}" for code in RNG.geometric(0.2, 3000)], "classification"),
    ],
)
def test_task_is_inferred_from_label_distribution(values, expected_task):
    model = fit_model(create_frame(values), "y", only=None, passes=1)
    assert model.task.kind == expected_task
    if len(model.classes) > 2:
        assert "--task regression" in model.task.reporter.describe_label()


def test_options_override_task_inference():
    ratings, decimal_labels = create_frame([1, 2, 3] * 30), create_frame([1.5, 2.5, 3.5] * 30)
    assert fit_model(ratings, "y", only=None, task="regression").classes == []
    assert fit_model(ratings, "y", only=None, loss="poisson").classes == []
    assert fit_model(decimal_labels, "y", only=None, task="classification").classes == [
        "1.5",
        "2.5",
        "3.5",
    ]
    with pytest.raises(
        UsageError, match="--positive is for classes, and --loss for a numeric target"
    ):
        fit_model(loss="squared", positive="1")
    for invalid_loss in ("huber", "quantile", "quantile:0", "quantile:10,90"):
        with pytest.raises(UsageError, match="--loss"):
            fit_model(loss=invalid_loss)


@pytest.mark.parametrize(
    ("invalid_label", "options", "message"),
    [
        ("-1", {"loss": "poisson"}, 'line 52: label "y" is "-1", but a count cannot be negative'),
        ("lots", {}, 'line 52: label "y" is "lots", which is not a number'),
        ("1e300", {}, 'line 52: label "y" is "1e300", which is past'),
    ],
)
def test_invalid_label_error_names_line(invalid_label, options, message):
    text = create_frame([*(np.arange(50) / 4), invalid_label, "", "NA", "?"]).to_csv(index=False)
    with pytest.raises(DataError, match=message):
        fit_model(io.StringIO(text), "y", only=None, **options)
    summary = fit_model(io.StringIO(text), "y", only=None, skip_bad_rows=True, **options).summary
    assert (summary["rows"], summary["skipped"], summary["unlabelled"]) == (50, 1, 3)
    assert not summary["stray_words"]


def test_labels_accept_currency_and_decimal_comma():
    numeric_frame = TRAIN_FRAME[:800].assign(price=(TRAIN_FRAME.price * 10).round(2))
    currency_frame = numeric_frame.assign(price=numeric_frame.price.map("${:,.2f}".format))
    expected = predict_all(fit_model(numeric_frame), TEST_FRAME)
    for text in (
        currency_frame.to_csv(index=False),
        numeric_frame.to_csv(index=False, sep=";", decimal=","),
    ):
        np.testing.assert_array_equal(
            predict_all(fit_model(io.StringIO(text)), TEST_FRAME), expected
        )


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy", "vw"])
def test_each_engine_is_as_accurate_as_sklearn(engine):
    reference_predictions = (
        LinearRegression()
        .fit(encode_one_hot(TRAIN_FRAME), TRAIN_FRAME.price)
        .predict(encode_one_hot(TEST_FRAME))
    )
    with fit_model(engine=engine) as model:
        assert model.evaluate(TEST_FRAME).rmse < 1.05 * metrics.root_mean_squared_error(
            TEST_FRAME.price, reference_predictions
        )
    reference_predictions = (
        PoissonRegressor(alpha=0)
        .fit(encode_one_hot(TRAIN_FRAME), TRAIN_FRAME.y)
        .predict(encode_one_hot(TEST_FRAME))
    )
    with fit_model(label="y", loss="poisson", engine=engine) as model:
        assert model.evaluate(TEST_FRAME).deviance < 1.04 * metrics.mean_poisson_deviance(
            TEST_FRAME.y, reference_predictions
        )
        assert predict_all(model, TEST_FRAME).min() > 0
    with pickle.loads(pickle.dumps(fit_model(loss=QUANTILES, engine=engine))) as model:
        assert model.evaluate(TEST_FRAME).coverage == pytest.approx([0.1, 0.5, 0.9], abs=0.04)
        assert model.evaluate(TEST_FRAME).mae < 19
        assert (np.diff(predict_all(model, TEST_FRAME)) >= 0).all()


@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("loss", [*LOSSES, "quantile:0.8"])
def test_metrics_match_sklearn(loss, engine):
    label = "y" if loss == "poisson" else "price"
    rows = TEST_FRAME.assign(w=np.random.default_rng(0).integers(0, 4, len(TEST_FRAME)))
    model = fit_model(label=label, loss=loss, engine=engine, passes=1)
    labels = rows[label]
    weights = rows.w
    result = model.evaluate(rows, weight="w")
    predictions = predict_all(model, rows).reshape(len(weights), -1)
    point_predictions = predictions[:, predictions.shape[1] // 2]
    weight_options = {"sample_weight": weights}

    def predict_constant(quantile=None):
        repeated_labels = np.repeat(labels, weights)
        return np.full(
            len(weights), repeated_labels.quantile(quantile) if quantile else repeated_labels.mean()
        )

    expected = {
        "rmse": metrics.root_mean_squared_error(labels, point_predictions, **weight_options),
        "base_rmse": metrics.root_mean_squared_error(labels, predict_constant(), **weight_options),
        "mae": metrics.mean_absolute_error(labels, point_predictions, **weight_options),
        "base_mae": metrics.mean_absolute_error(labels, predict_constant(0.5), **weight_options),
        "r2": metrics.r2_score(labels, point_predictions, **weight_options),
        "mean_label": predict_constant()[0],
        "mean_prediction": np.average(point_predictions, weights=weights),
    }
    if loss == "poisson":
        expected["deviance"] = metrics.mean_poisson_deviance(
            labels, point_predictions, **weight_options
        )
        expected["base_deviance"] = metrics.mean_poisson_deviance(
            labels, predict_constant(), **weight_options
        )
    if quantiles := model.task.quantiles:
        for key, columns in (("", predictions.T), ("base_", map(predict_constant, quantiles))):
            expected[f"{key}pinball_loss"] = np.mean(
                [
                    metrics.mean_pinball_loss(labels, column, alpha=quantile, **weight_options)
                    for column, quantile in zip(columns, quantiles, strict=True)
                ]
            )
        expected_coverage = np.average(
            labels.to_numpy()[:, None] <= predictions, axis=0, weights=weights
        )
        assert result.coverage == pytest.approx(expected_coverage)
    assert {key: result.to_json()[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("unit", "offset"), [(100, 0), (1e-6, 0), (3.7e9, 0), (1, 1e9)])
def test_predictions_are_equivariant_to_label_scale_and_offset(loss, unit, offset):
    offset = 0 if loss == "poisson" else offset  # a count has a true zero
    rescaled_model = fit_model(
        TRAIN_FRAME.assign(price=TRAIN_FRAME.price * unit + offset), loss=loss, passes=2
    )
    expected = predict_all(fit_model(loss=loss, passes=2), TEST_FRAME)
    # The pinball gradient is discontinuous, so label rounding can change the updates.
    tolerance = 3 if loss == QUANTILES else 0.01
    np.testing.assert_allclose(
        (predict_all(rescaled_model, TEST_FRAME) - offset) / unit, expected, atol=tolerance
    )


MODEL_OPTIONS = {
    "linear": {},
    "numpy": {"engine": "numpy"},
    "vw": {"engine": "vw"},
    "net": {"model": "net", "bits": 20},
    "counts": {"model": "counts", "key": ["town,kind", "town"], "only": None},
    "poisson": {"loss": "poisson"},
    "median": {"loss": "quantile:0.5"},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", MODEL_OPTIONS.values(), ids=MODEL_OPTIONS)
@pytest.mark.parametrize("row_index", [0, 3000])
def test_training_is_robust_to_one_outlier_label(options, row_index, small_inference_sample):
    outlier_rows = TRAIN_FRAME.copy()
    outlier_rows.loc[row_index, "price"] = 1e15
    with fit_model(outlier_rows, **options) as outlier_model, fit_model(**options) as clean_model:
        assert outlier_model.evaluate(TEST_FRAME).mae < 1.35 * clean_model.evaluate(TEST_FRAME).mae


@pytest.mark.parametrize(
    "values",
    [
        RNG.lognormal(0, 1.5, 60_000) * (RNG.random(60_000) < 0.1),
        np.where(RNG.random(60_000) < 5e-4, 1000, RNG.random(60_000)),
    ],
)
def test_mean_prediction_is_unbiased_for_heavy_tail(values):
    claims = create_frame(values)
    for loss in ("squared", "poisson"):
        result = fit_model(claims, "y", only=None, loss=loss).evaluate(claims)
        assert result.mean_prediction == pytest.approx(result.mean_label, rel=0.02)


def test_network_quantiles_are_calibrated():
    rows, test_rows = (
        frame.assign(price=np.exp(frame["size"] + frame.price / 200))
        for frame in (TRAIN_FRAME, TEST_FRAME)
    )
    model = fit_model(rows, model="net", bits=20, loss="quantile:0.1,0.9")
    assert any(model.task.calibration_shifts)
    assert model.evaluate(test_rows).coverage == pytest.approx([0.1, 0.9], abs=0.03)


@pytest.mark.parametrize("model_name", ["linear", "numpy", "vw", "net", "poisson", "median"])
def test_model_tracks_label_drift(model_name, small_inference_sample):
    rows = generate_houses(60_000)
    rows.price += np.linspace(0, 8000, len(rows))
    with fit_model(rows, shuffle="never", **MODEL_OPTIONS[model_name]) as model:
        # The overall mean has an MAE of 3,900. The network lags, since it averages its weights.
        assert model.evaluate(rows[-2000:]).mae < (3200 if model_name == "net" else 1500)


@pytest.mark.parametrize("label", ["price", "y"])
def test_label_sorted_input_is_shuffled(label, small_inference_sample):
    model = fit_model(TRAIN_FRAME.sort_values(label), label, passes=3)
    assert model.summary["shuffled"]
    shuffled_model = fit_model(label=label, task="regression", passes=3)
    assert model.evaluate(TEST_FRAME).rmse < 1.05 * shuffled_model.evaluate(TEST_FRAME).rmse


@pytest.mark.parametrize("loss", LOSSES)
def test_feature_sorted_input_keeps_accuracy(loss, small_inference_sample):
    sorted_model, shuffled_model = (
        fit_model(rows, loss=loss) for rows in (TRAIN_FRAME.sort_values("size"), TRAIN_FRAME)
    )
    assert (
        sorted_model.evaluate(TEST_FRAME).metrics.loss
        < 1.1 * shuffled_model.evaluate(TEST_FRAME).metrics.loss
    )


def test_counts_model_predicts_smoothed_key_means():
    model = fit_model(model="counts", key=["town"], only=None)
    means = TEST_FRAME.town.map(TRAIN_FRAME.groupby("town").price.mean())
    np.testing.assert_allclose(predict_all(model, TEST_FRAME), means, atol=1.5)
    assert model.predict_one({"town": "new"}) == pytest.approx(TRAIN_FRAME.price.mean(), abs=0.1)
    sparse_key_frame = TRAIN_FRAME.assign(
        town=np.arange(len(TRAIN_FRAME)) // 2
    )  # an uninformative key
    result = fit_model(sparse_key_frame, model="counts", key=["town"], only=None).summary
    assert result["rmse"] < 1.03 * result["base_rmse"]
    with pytest.raises(UsageError, match="has no quantile loss"):
        fit_model(model="counts", key=["town"], only=None, loss=QUANTILES)


def test_row_weights_shift_mean_prediction():
    rows = create_frame([0.5, 10.5] * 3000).assign(w=[3, 1] * 3000)
    model = fit_model(rows, "y", only=None, task="regression", weight="w")
    assert predict_all(model, rows).mean() == pytest.approx(3, abs=0.15)


@pytest.mark.slow
def test_continued_training_keeps_scale_and_stream_is_checkpointed():
    initial_model = fit_model(TRAIN_FRAME[:300], passes=1)
    continued_model = streamlearn.fit(TRAIN_FRAME[300:], from_model=initial_model)
    assert continued_model.task.scale == initial_model.task.scale
    assert continued_model.evaluate(TEST_FRAME).rmse < 22 < initial_model.evaluate(TEST_FRAME).rmse
    text = TRAIN_FRAME.drop(columns="y").to_csv(index=False)
    run_command("fit", "--label", "price", "--save-every", 500, "-o", "m", "-", stdin=text)
    assert streamlearn.load("m").evaluate(TEST_FRAME).rmse < 23


def test_model_metadata_contains_no_training_label():
    rows = TRAIN_FRAME.assign(price=TRAIN_FRAME.price * 1234.567)
    metadata_json = json.dumps(fit_model(rows, loss=QUANTILES)._create_metadata())
    assert not any(f"{price:.2f}"[:-1] in metadata_json for price in rows.price)


@pytest.mark.slow
def test_commands_and_reports_support_regression():
    TRAIN_FRAME.drop(columns="y").assign(paid=TRAIN_FRAME.price * 1.2).to_csv(
        "train.csv", index=False
    )
    output = run_command(
        "profile", "train.csv", "--label", "price", "--report", "profile.html"
    ).stdout
    assert f"mean {TRAIN_FRAME.price.mean():.6g}" in output and output.count("possible leak") == 1
    assert "leak. paid" in output and "the mean of price" in Path("profile.html").read_text()
    options = "--label", "price", "--ignore", "paid", "--model", "linear", "--loss", QUANTILES
    assert "pinball" in run_command("fit", "train.csv", *options, "-o", "m").stderr
    header, *output_rows = parse_csv(run_command("predict", "m", "train.csv").stdout)
    assert header == ["price_q0.1", "price_q0.5", "price_q0.9"]
    single_prediction = streamlearn.load("m").predict_one(TRAIN_FRAME.iloc[0].to_dict())
    assert single_prediction == dict(zip(header, map(float, output_rows[0]), strict=True))
    assert (
        "labels at or below"
        in run_command("evaluate", "m", "train.csv", "--report", "e.html").stdout
    )
    page = Path("e.html").read_text()
    assert all(title in page for title in ("against actual", "Residuals", "Coverage", "Learning"))
    assert "is a number" in run_command("predict", "m", "train.csv", "--top", 2, status=2).stderr
    assert "town=" in run_command("inspect", "m").stdout


def test_weights_are_shown_in_the_labels_units():
    rows = create_frame([1000.5, 3000.5, 5000.5] * 2000)
    features = fit_model(rows, "y", only=None).diagnostics["features"]
    weights = {feature["name"]: feature["weight"] for feature in features}
    assert weights["x=v2"] - weights["x=v0"] == pytest.approx(4000, rel=0.02)


def test_convert_writes_labels_in_their_own_units():
    rows = create_frame(["$1,200", "", "-3.25", "1e-3", "7"])
    conversion = streamlearn.convert(rows, "out.vw", label="y", loss="quantile:0.9")
    labels = [line.partition("|")[0] for line in Path("out.vw").read_text().splitlines()]
    assert labels == ["1200 ", "", "-3.25 ", "0.001 ", "7 "]
    assert "--loss_function quantile --quantile_tau 0.9" in conversion.command
    assert "To train on them:" in conversion.describe()


def test_tune_finds_a_cross_and_reports_in_the_labels_units():
    rows = TRAIN_FRAME.assign(
        price=TRAIN_FRAME.price + 150 * ((TRAIN_FRAME.town < "t4") ^ (TRAIN_FRAME.kind < "k2"))
    )
    model = streamlearn.tune(rows, label="price", only=FEATURES, model="linear", trials=6)
    tuning = model.summary["tuning"]
    best_trial = tuning["trials"][tuning["winner"] - 1]
    assert ["kind", "town"] in best_trial["crosses"] and 19 < best_trial["rmse"] < 25


def test_reservoir_is_bounded_and_independent_of_batch_size():
    values, samples = np.arange(50_000), []
    for batch_count in (1, 37):
        reservoir = Reservoir(1000)
        for batch in np.array_split(values, batch_count):
            reservoir.add(batch)
        samples += reservoir.get_columns()
    np.testing.assert_array_equal(*samples)
    assert 500 <= len(samples[0]) <= 1000 and samples[0].mean() == pytest.approx(25_000, rel=0.01)
