"""Infinity, extreme magnitudes, sentinels, UTC offsets and durations."""

import datetime as dt
import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import fit_linear, run_command

import streamlearn
from streamlearn.columns.date.offsets import parse_offsets
from streamlearn.columns.number import durations
from streamlearn.columns.number.sentinels import find_sentinels
from streamlearn.storage.migrations import _migrate_schema_from_format_2

ENGINES = ["numba", "numpy"]


def to_csv(**columns):
    return io.StringIO(pd.DataFrame(columns).to_csv(index=False))


def sample_labels(log_odds):
    return (log_odds + np.random.default_rng(1).logistic(size=len(log_odds)) > 0).astype(int)


def compute_test_loss(values, labels, model_name="linear"):
    """Return the log loss on the second half of the rows, after training on the first."""
    training_row_count = len(labels) // 2
    trained_model = streamlearn.fit(
        to_csv(x=values[:training_row_count], y=labels[:training_row_count]),
        label="y",
        model=model_name,
    )
    probabilities = trained_model.predict_all(to_csv(x=values[training_row_count:]))
    return -np.log(np.where(labels[training_row_count:], probabilities, 1 - probabilities)).mean()


@pytest.mark.parametrize("engine", ENGINES)
def test_infinity_is_ordered_outside_the_finite_range(engine):
    values = np.random.default_rng(0).normal(size=1000).round(3)
    model = fit_linear(to_csv(x=values, y=sample_labels(3 * values)), label="y", engine=engine)
    high_prediction, low_prediction = model.predict_all(to_csv(x=[1e300, -1e300]))
    assert low_prediction < 0.1 and high_prediction > 0.9
    for text in ("inf", "Inf", "Infinity", "∞", "1e999", "1.#INF"):
        actual = model.predict_all(to_csv(x=[text, f"-{text}", f"+{text}"]))
        np.testing.assert_array_equal(actual, [high_prediction, low_prediction, high_prediction])
    infinities = pd.DataFrame({"x": [np.inf, -np.inf]})
    np.testing.assert_array_equal(model.predict_all(infinities), [high_prediction, low_prediction])
    assert model.predict_one({"x": np.inf}) == high_prediction


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"model": "trees"}, {"engine": "vw"}])
def test_infinity_in_training_is_learned_and_saved(options):
    values = np.random.default_rng(0).normal(size=1000).round(3)
    values[::10] = np.inf
    with fit_linear(to_csv(x=values, y=sample_labels(3 * values)), label="y", **options) as model:
        assert model.summary["stray_words"] == {}
        assert max(model.schema.columns[0].knots) < 5
        model.save("m.model")
    with streamlearn.load("m.model") as loaded_model:
        assert loaded_model.predict_one({"x": "inf"}) > 0.85


def test_expressions_and_profiles_accept_infinity():
    pd.DataFrame({"x": [1.5, np.inf, 2.5, -np.inf] * 10}).to_csv("rows.csv", index=False)
    (batch,) = streamlearn.read("rows.csv", where="x > 100")
    assert batch["x"].to_pylist() == ["inf"] * 10
    text = run_command("profile", "rows.csv", "--json").stdout
    assert "Infinity" not in text and "e+308" not in text and json.loads(text)


def test_a_format_2_column_leaves_infinity_unparsed():
    schema = {"columns": [{"kind": "number"}], "preparation": {"sources": [{"kind": "text"}]}}
    _migrate_schema_from_format_2(schema)
    assert schema["columns"] == [{"kind": "number", "reads_infinity": False}]
    assert schema["preparation"]["sources"] == [{"kind": "text"}]


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["linear", "trees"])
@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-49, 0), (1e60, 0), (0.2, 1e7), (0.2, 1.5e9), (1e-4, -5e4)]
)
def test_the_loss_does_not_depend_on_the_scale_or_offset(model_name, scale, offset):
    values = np.random.default_rng(0).normal(size=3000).round(4)
    labels = sample_labels(4 * np.sin(2 * values))
    expected = compute_test_loss(values, labels, model_name)
    assert compute_test_loss(values * scale + offset, labels, model_name) < 1.05 * expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sentinel", "options"), [(-999, {"model": "trees"}), (9999, {}), (-32768, {"engine": "numpy"})]
)
def test_sentinels_give_no_higher_error_than_empty_cells(sentinel, options):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 5)).round(3)
    labels, is_missing = features.sum(axis=1), rng.random(features.shape) < 0.01
    is_missing[:1000, 0] = False  # this column inherits the sentinel from the other columns
    errors = []
    for fill_value in (sentinel, np.nan):
        table = pd.DataFrame(np.where(is_missing, fill_value, features)).add_prefix("x")
        model = fit_linear(table[:1000].assign(y=labels[:1000]), label="y", **options)
        errors.append(np.sqrt(np.mean((model.predict_all(table[1000:]) - labels[1000:]) ** 2)))
    assert errors[0] < 1.05 * errors[1]


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [-999, np.inf])
def test_trees_are_robust_to_a_single_outlier(outlier):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 6)).round(3)).add_prefix("x")
    table["y"] = table.sum(axis=1)
    errors = []
    for fill_value in (outlier, np.nan):
        for index in range(6):
            table.iloc[index, index] = fill_value
        model = streamlearn.fit(table[:1000], label="y", model="trees")
        errors.append(np.abs(model.predict_all(table[1000:]) - table.y[1000:]).mean())
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.parametrize("seed", range(20))
def test_a_long_tail_has_no_sentinel(seed):
    rng = np.random.default_rng(seed)
    for values in (rng.zipf(2, 20_000), rng.lognormal(3, 2, 20_000).round().clip(max=9999)):
        assert find_sentinels(*np.unique(values.astype(float), return_counts=True)) == ()


def generate_timestamps(row_count):
    seconds = np.random.default_rng(0).integers(1_700_000_000, 1_730_000_000, row_count)
    return pd.to_datetime(seconds, unit="s")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("time_format", ["%Y-%m-%dT%H:%M:%S", "%d %b %Y %H:%M ", "%H:%M"])
def test_a_time_with_an_offset_has_the_features_of_its_local_time(engine, time_format):
    times = generate_timestamps(1000)
    local_texts = times.strftime(time_format).to_numpy(object)
    texts_with_offsets = local_texts + np.random.default_rng(2).choice(
        ["-08:00", "+0530", "Z", "+09"], 1000
    )
    labels = sample_labels(4 * (times.hour.to_numpy() >= 12) - 2)
    actual, expected = (
        fit_linear(to_csv(x=texts, y=labels), label="y", engine=engine).predict_all(to_csv(x=texts))
        for texts in (texts_with_offsets, local_texts)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_rows_of_one_zone_keep_their_hours_when_exported_in_utc():
    times = generate_timestamps(1000).tz_localize("Asia/Tokyo")
    table = pd.DataFrame({"x": times, "y": sample_labels(4 * (times.hour.to_numpy() >= 12) - 2)})
    model = fit_linear(table, label="y")
    expected = model.predict_all(table)
    for exported_times in (times, times.tz_convert("UTC"), times.tz_localize(None)):
        np.testing.assert_array_equal(model.predict_all(to_csv(x=exported_times)), expected)
        np.testing.assert_array_equal(
            model.predict_all(pd.DataFrame({"x": exported_times})), expected
        )


def test_trees_learn_the_hour_in_utc_from_several_zones():
    times, hours = generate_timestamps(3000), np.random.default_rng(2).integers(-11, 12, 3000)
    texts = [
        time.tz_localize("UTC").astimezone(dt.timezone(dt.timedelta(hours=int(hour)))).isoformat()
        for time, hour in zip(times, hours, strict=True)
    ]
    assert compute_test_loss(texts, (times.hour.to_numpy() >= 12).astype(int), "trees") < 0.1


def test_date_suffix_is_not_parsed_as_a_utc_offset():
    texts = pa.array(["2024-01-05", "05-01-2024", "2024-01-05 10:00", "2024-01-05 10:00-05", ""])
    np.testing.assert_array_equal(parse_offsets(texts), [np.nan, np.nan, np.nan, -18_000, np.nan])


DURATION_FORMATS = {
    "spreadsheet": lambda delta: (
        f"{delta.days * 24 + delta.seconds // 3600}:{delta.seconds // 60 % 60:02}:"
        f"{delta.seconds % 60:02}"
    ),
    "iso": pd.Timedelta.isoformat,
    "pandas": str,
    "python": lambda delta: str(delta.to_pytimedelta()),
    "units": lambda delta: "{}d {}h {}m {}s".format(*delta.components[:4]),
}


@pytest.mark.parametrize("format_name", DURATION_FORMATS)
def test_duration_text_has_the_features_of_a_typed_duration(format_name):
    seconds = np.random.default_rng(0).integers(0, 300_000, 1000)
    deltas, labels = pd.to_timedelta(seconds, unit="s"), sample_labels(seconds / 30_000 - 5)
    texts = list(map(DURATION_FORMATS[format_name], deltas))
    np.testing.assert_array_equal(durations.parse_seconds(pa.array(texts)), seconds)
    typed_frame = pd.DataFrame({"x": deltas, "y": labels})
    expected = fit_linear(typed_frame, label="y").predict_all(typed_frame)
    model = fit_linear(to_csv(x=texts, y=labels), label="y")
    np.testing.assert_allclose(model.predict_all(to_csv(x=texts)), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_all(typed_frame), expected, atol=1e-5)


def test_duration_parser_handles_signs_fractions_and_invalid_text():
    expected = {"-1:30:00": -5400, "-1 days +23:00:00": -3600, "-PT1,5M": -90, "1:02.5": 62.5}
    expected |= {"P2W": 1_209_600, "1.01:00:00": 90_000, "1s 250ms": 1.25}
    expected |= dict.fromkeys(["", "P", "PT", "-", "1:75", "12", "P1"], np.nan)
    actual = durations.parse_seconds(pa.array(list(expected)))
    np.testing.assert_array_equal(actual, list(expected.values()))


@pytest.mark.parametrize(("max_seconds", "expected_type"), [(600, "number"), (86_400, "time")])
def test_durations_are_distinguished_from_times_of_day(max_seconds, expected_type):
    seconds = np.random.default_rng(0).integers(0, max_seconds, 300)
    texts = [str(dt.timedelta(seconds=int(value))) for value in seconds]
    model = fit_linear(to_csv(x=texts, y=seconds % 2), label="y")
    assert model.summary["columns"] == {"x": expected_type}
