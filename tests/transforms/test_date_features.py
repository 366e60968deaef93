"""The columns that are derived from dates: assembled dates, differences and ISO weeks."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, parse_csv, run_command, write_file

import streamlearn
from streamlearn import UsageError
from streamlearn.columns.date.calendar import compute_iso_weeks
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import ConvertOptions, DataOptions, FitOptions, PredictOptions
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema.date_derivations import DateDerivation
from streamlearn.serving.responder import Responder
from streamlearn.transforms.open_table import open_table

LEAD_TIME, WEEK, ARRIVAL = "days_booked_to_arrival_ymd", "arrival_ymd_iso_week", "arrival_ymd"


def generate_dates(row_count=1000, seed=0, day_count=900, start="2019-07-01"):
    days = np.random.default_rng(seed).integers(day_count, size=row_count)
    return pd.Series(pd.Timestamp(start) + pd.to_timedelta(days, "D"))


def generate_stays(row_count=1000, seed=0):
    """Return a frame whose label depends only on the lead time, and its arrival dates."""
    rng, arrivals = np.random.default_rng(seed + 100), generate_dates(row_count, seed)
    lead_seconds = rng.exponential(100 * 86_400, row_count).astype(int) - 86_399
    booked = arrivals - pd.to_timedelta(lead_seconds, "s")
    columns = {
        "booked": booked.dt.strftime("%Y-%m-%d %H:%M:%S"),
        "arrival_year": arrivals.dt.year,
        "arrival_month": arrivals.dt.month_name(),
        "arrival_day": arrivals.dt.day,
        "y": (lead_seconds > 70 * 86_400).astype(int),
    }
    return pd.DataFrame(columns), arrivals


def open_frame(frame, options_class=FitOptions, **options):
    path = write_file("rows.csv", frame.assign(y=np.arange(len(frame)) % 2).to_csv(index=False))
    return open_table(path, options_class.parse({"label": "y", **options}), ReadMonitor())


def list_derived_names(frame, options_class=FitOptions, **options):
    schema = open_frame(frame, options_class, **options).schema
    return {name for name in schema.names if name not in frame}


def list_date_parts(columns):
    derivations = open_frame(pd.DataFrame(columns)).schema.preprocessing.date_derivations
    return [step.input_names for step in derivations if step.operation == "assemble"]


def read_texts(table, name):
    return TextBatch.concat(table.sample.batches, [name]).get_column(name).to_pylist()


def read_numbers(table, name):
    return [float(text or "nan") for text in read_texts(table, name)]


def test_iso_weeks_equal_those_of_pandas():
    dates = pd.date_range("1890-01-01", "2110-01-01")
    days = (dates - pd.Timestamp("1970-01-01")).days.to_numpy(float)
    np.testing.assert_array_equal(compute_iso_weeks(days), dates.isocalendar().week.to_numpy(int))


def test_derived_values_equal_those_of_pandas():
    frame, arrivals = generate_stays()
    lead_days = (arrivals - pd.to_datetime(frame.booked).dt.normalize()).dt.days.astype(float)
    frame.loc[0, "booked"], frame.loc[1, "arrival_month"] = "unknown", None
    frame.loc[2, ["arrival_month", "arrival_day"]] = "April", 31
    arrivals[1:3], lead_days[:3] = pd.NaT, np.nan
    table = open_frame(frame)
    assert read_texts(table, ARRIVAL) == arrivals.dt.strftime("%Y-%m-%d").fillna("").tolist()
    np.testing.assert_array_equal(read_numbers(table, LEAD_TIME), lead_days)
    weeks = arrivals.dt.isocalendar().week.to_numpy(float, na_value=np.nan)
    np.testing.assert_array_equal(read_numbers(table, WEEK), weeks)
    columns = {column.name: column for column in table.schema.columns}
    assert columns[ARRIVAL].is_time
    assert columns[WEEK].is_ordered
    assert columns[WEEK].is_category


def test_difference_of_times_is_fractional_and_uses_offsets():
    departures = ["2024-03-01T10:00:00+01:00", "2024-03-02T10:00:00+01:00"]
    landings = ["2024-03-01T10:00:00-05:00", "2024-03-02T16:00:00-05:00"]
    table = open_frame(pd.DataFrame({"a": departures * 5, "b": landings * 5}))
    assert read_numbers(table, "days_a_to_b") == [0.25, 0.5] * 5


def test_differences_are_bounded_and_not_constant():
    dates = generate_dates(day_count=100)
    assert not list_derived_names(pd.DataFrame({"a": dates, "b": dates + pd.Timedelta(days=3)}))
    frame = pd.DataFrame({f"d{seed}": generate_dates(seed=seed, day_count=99) for seed in range(9)})
    assert len(list_derived_names(frame.iloc[:, :3])) == 3
    assert len(list_derived_names(frame)) == 10


def test_week_needs_over_a_year_of_dates():
    assert list_derived_names(pd.DataFrame({"d": generate_dates(day_count=400)})) == {"d_iso_week"}
    assert not list_derived_names(pd.DataFrame({"d": generate_dates(day_count=360)}))


@pytest.mark.parametrize("seed", range(3))
def test_parts_are_found_among_similar_columns(seed):
    rng, dates = np.random.default_rng(seed), generate_dates(2000, seed).dt
    similar_columns = {
        "week": dates.isocalendar().week,
        "nights": rng.geometric(0.15, 2000).clip(max=31),
        "age": rng.integers(18, 32, 2000),
        "code": rng.integers(1, 32, 2000),
        "grade": rng.integers(1, 13, 2000),
        "rating": rng.integers(1, 6, 2000),
        "birth_year": rng.normal(1975, 14, 2000).astype(int),
    }
    parts = {"p": dates.year, "q": dates.month, "r": dates.day}
    assert list_date_parts(similar_columns | parts) == [("p", "q", "r")]
    assert list_date_parts(similar_columns | {"p": dates.year}) == []


def test_parts_of_an_existing_date_are_not_assembled():
    dates = generate_dates()
    assert not list_date_parts(
        {"date": dates, "p": dates.dt.year, "q": dates.dt.month, "r": dates.dt.day}
    )


def test_year_and_month_need_names_or_row_order():
    dates = generate_dates(day_count=1500)
    sorted_dates = dates.sort_values(ignore_index=True).dt
    assert list_date_parts({"p": dates.dt.year, "q": dates.dt.month}) == []
    assert list_date_parts({"p": sorted_dates.year, "q": dates.dt.month}) == []
    assert list_date_parts({"p": sorted_dates.year, "q": sorted_dates.month}) == [("p", "q")]
    assert list_date_parts({"p": dates.dt.year, "q": dates.dt.strftime("%b")}) == [("p", "q")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"time": "none"}, {ARRIVAL, LEAD_TIME, WEEK}),
        ({"time": "booked"}, {ARRIVAL, LEAD_TIME, "booked_iso_week"}),
        ({"categorical": "arrival_*", "date": "*booked*"}, {ARRIVAL, LEAD_TIME, WEEK}),
        ({"only": f"arrival_*,{WEEK}"}, {ARRIVAL, WEEK}),
        ({"cross": f"{WEEK},{LEAD_TIME}"}, {ARRIVAL, LEAD_TIME, WEEK}),
        ({"ignore": "booked"}, {ARRIVAL, WEEK}),
        ({"ignore": f"{LEAD_TIME},*_iso_week"}, {ARRIVAL}),
        ({"ignore": ARRIVAL}, set()),
        ({"ignore": f"{ARRIVAL}*"}, set()),
        ({"ignore": ARRIVAL, "time": ARRIVAL}, set()),
        ({"engine": "vw"}, set()),
        ({"model": "counts"}, set()),
        ({"options_class": ConvertOptions}, set()),
        ({"options_class": DataOptions}, set()),
    ],
)
def test_options_select_derived_columns(options, expected):
    assert list_derived_names(generate_stays()[0], **options) == expected


@pytest.mark.parametrize("options", [{"ignore": "days_a_to_b"}, {"only": WEEK}])
def test_pattern_without_a_derived_column_is_a_usage_error(options):
    with pytest.raises(UsageError, match="no column matches"):
        open_frame(generate_stays()[0], **options)


def test_input_column_keeps_a_conflicting_name():
    table = open_frame(pd.DataFrame({"d": generate_dates(), "D_iso_week": "text"}))
    assert set(table.schema.names) == {"d", "D_iso_week", "d_iso_week_2"}
    assert set(read_texts(table, "D_iso_week")) == {"text"}


def test_invalid_saved_derivation_is_rejected():
    schema = open_frame(generate_stays()[0]).schema
    for operation, name in (("cube", "booked"), ("iso_week", "arrival_day"), ("iso_week", "z")):
        derivations = (DateDerivation(WEEK, operation, (name,)),)
        preprocessing = replace(schema.preprocessing, date_derivations=derivations)
        with pytest.raises(ValueError, match="its derived column"):
            replace(schema, preprocessing=preprocessing).validate()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
def test_all_scoring_paths_derive_the_columns(engine):
    frame, test_frame = generate_stays()[0], generate_stays(200, seed=1)[0]
    test_frame.to_csv("test.csv", index=False)
    test_frame.assign(booked=pd.to_datetime(test_frame.booked)).to_parquet("test.parquet")
    expected = fit_linear(frame, "m", label="y", engine=engine).predict_all(test_frame)
    assert np.mean((expected > 0.5) == test_frame.y) > 0.9
    model = pickle.loads(pickle.dumps(streamlearn.load("m")))
    np.testing.assert_allclose(model.predict_all("test.parquet"), expected, atol=1e-6)
    lines = run_command("predict", "m", "test.csv").stdout.splitlines()[1:]
    np.testing.assert_allclose(np.array(lines, float), expected, atol=1e-4)
    row = test_frame.drop(columns="y").to_dict("records")[0]
    assert model.predict_one(row) == pytest.approx(expected[0], abs=1e-6)
    assert 0 < model.predict_one(dict.fromkeys(row)) < 1
    responder = Responder(model, PredictOptions())
    responder.warm_up()
    assert set(responder.input_columns) == set(row)
    response = json.loads(responder.respond(json.dumps(row).encode()))
    assert response == pytest.approx(expected[0], abs=1e-4)
    explanations = parse_csv(run_command("predict", "m", "test.csv", "--explain", "1").stdout)
    assert LEAD_TIME in str(explanations)


@pytest.mark.slow
def test_holdout_file_and_continued_training_derive_the_columns():
    generate_stays(200, seed=1)[0].to_csv("later.csv", index=False)
    model = fit_linear(generate_stays()[0], "m", label="y", holdout="later.csv")
    continued_model = streamlearn.fit("later.csv", from_model="m")
    assert LEAD_TIME in continued_model.schema.names
    assert continued_model.schema.preprocessing == model.schema.preprocessing


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", ["never", "always"])
def test_rows_after_the_inference_sample_get_the_columns(small_buffers, shuffle):
    generate_stays(12_000)[0].to_csv("train.csv", index=False)
    model = fit_linear("train.csv", label="y", shuffle=shuffle, passes=1, date="*booked*")
    test_frame = generate_stays(200, seed=1)[0]
    assert np.mean((model.predict_all(test_frame) > 0.5) == test_frame.y) > 0.9


@pytest.mark.slow
def test_estimator_attributes_importance_to_the_sources():
    from streamlearn.sklearn import StreamClassifier

    frame = generate_stays()[0]
    features = frame.drop(columns="y")
    estimator = StreamClassifier(model="linear").fit(features, frame.y)
    assert estimator.score(features, frame.y) > 0.9
    assert estimator.feature_importances_.min() > 0.1
