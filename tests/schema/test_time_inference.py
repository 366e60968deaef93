"""Test timestamp column inference, with and without --time."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_file

from streamlearn import UsageError
from streamlearn.options import FitOptions
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema.time_inference import infer_time_axis
from streamlearn.transforms.open_table import open_table

ROW_COUNT = 3000
SEEDS = range(3)


def convert_to_dates(days, start="2022-01-01"):
    return np.datetime64(start) + np.asarray(days).astype(int)


def open_columns(columns, **options):
    row_count = len(next(iter(columns.values())))
    rng = np.random.default_rng(99)
    defaults = {"x": rng.normal(size=row_count), "y": rng.integers(2, size=row_count)}
    source = pd.DataFrame(defaults | columns).to_csv(index=False)
    fit_options = FitOptions.parse({"label": "y", **options})
    return open_table(write_file("rows.csv", source), fit_options, ReadMonitor()), fit_options


def infer_time_column(columns, **options):
    table, fit_options = open_columns(columns, **options)
    time_axis = infer_time_axis(table.sample, table.schema, "y", fit_options)
    return time_axis and time_axis.column


def infer_time_name(columns, **options):
    column = infer_time_column(columns, **options)
    return column and column.name


@pytest.mark.parametrize("seed", SEEDS)
def test_event_date_is_selected_among_shuffled_dates(seed):
    rng = np.random.default_rng(seed)
    days = rng.integers(400, size=ROW_COUNT)
    other_dates = {
        "birth": convert_to_dates(rng.normal(-15_000, 5000, ROW_COUNT)),
        "booking": convert_to_dates(days - rng.exponential(90, ROW_COUNT)),
        "check_in": convert_to_dates(days + rng.exponential(90, ROW_COUNT)),
        "delivery": convert_to_dates(days + rng.integers(1, 4, ROW_COUNT)),
        "refund": pd.Series(convert_to_dates(days)).where(rng.random(ROW_COUNT) < 0.3),
    }
    assert infer_time_name({"event": convert_to_dates(days), **other_dates}) == "event"


def test_row_order_selects_between_uniform_dates():
    rng = np.random.default_rng(0)
    signups = convert_to_dates(rng.integers(-700, 0, ROW_COUNT))
    ascending_days = np.arange(ROW_COUNT) // 10
    for days in (ascending_days, ascending_days[::-1], np.arange(ROW_COUNT) % 100):
        assert infer_time_name({"a": signups, "b": convert_to_dates(days)}) == "b"


@pytest.mark.parametrize("seed", SEEDS)
def test_birth_date_is_not_the_time(seed):
    rng = np.random.default_rng(seed)
    normal_days = rng.normal(-15_000, 5000, ROW_COUNT)
    for days in (
        normal_days,
        np.sort(normal_days),
        rng.uniform(-30_000, -6500, ROW_COUNT),
        rng.normal(-7000, 500, ROW_COUNT),
    ):
        assert infer_time_name({"birth": convert_to_dates(days)}) is None


def test_ordered_series_may_span_decades():
    days = np.tile(np.arange(0, 18_000, 30), 40)
    assert infer_time_name({"date": convert_to_dates(days, "1970-01-01")}) == "date"


def test_too_few_rows_or_times_give_no_time_axis():
    assert infer_time_name({"t": convert_to_dates(range(299))}) is None
    assert infer_time_name({"t": convert_to_dates(range(299))}, time="t") == "t"
    assert infer_time_name({"t": convert_to_dates(range(300))}) == "t"
    assert infer_time_name({"t": convert_to_dates(range(300))}, time="none") is None
    for options in ({}, {"time": "t"}):
        assert infer_time_name({"t": convert_to_dates(np.arange(900) // 300)}, **options) is None


@pytest.mark.parametrize("seed", SEEDS)
def test_ascending_number_is_the_time(seed):
    rng = np.random.default_rng(seed)
    fractions = np.sort(rng.random(ROW_COUNT))
    glitches = np.where(rng.random(ROW_COUNT) < 0.002, rng.random(ROW_COUNT), fractions)
    for values in (fractions, glitches, fractions * 100 // 1, 2010 + fractions * 8 // 1):
        assert infer_time_name({"t": values}) == "t"
    days = np.arange(ROW_COUNT) // 5
    assert infer_time_name({"t": days, "y": np.sin(days / 50) + rng.normal(size=ROW_COUNT)}) == "t"


@pytest.mark.parametrize("seed", SEEDS)
def test_other_sort_keys_are_not_the_time(seed):
    rng = np.random.default_rng(seed)
    for values in (
        np.arange(ROW_COUNT),
        np.arange(500),
        np.arange(ROW_COUNT) % 200,
        np.sort(rng.normal(size=ROW_COUNT)),
        np.sort(rng.exponential(size=ROW_COUNT)),
        np.sort(rng.integers(600, size=ROW_COUNT)),
        np.repeat(np.arange(100), rng.geometric(1 / 40, 100)),
    ):
        assert infer_time_name({"key": values}) is None
    customers = np.arange(ROW_COUNT) // 30
    assert infer_time_name({"key": customers, "age": rng.integers(18, 80, 100)[customers]}) is None


@pytest.mark.parametrize(
    "options",
    [{}, {"categorical": "t"}, {"ignore": "t,other*"}, {"only": "x"}, {"derive": "t=t"}],
)
@pytest.mark.parametrize("is_date", [False, True])
def test_named_column_is_parsed_whatever_its_role(options, is_date):
    days = np.arange(1200)
    columns = {"t": convert_to_dates(days, "1970-01-01") if is_date else days}
    columns |= {f"other{index}": days % 2 for index in range(8)}
    table, fit_options = open_columns(columns, time="T", **options)
    column = infer_time_axis(table.sample, table.schema, "y", fit_options).column
    expected = days * (86_400 if is_date else 1)
    np.testing.assert_array_equal(table.sample.read_floats(column, ()), expected)


def test_ignored_column_uses_its_declared_format():
    texts = pd.date_range("2020-01-01", periods=100).strftime("%d|%m|%y")
    assert infer_time_column({"t": texts}, time="t", ignore="t", date="t:%d|%m|%y").is_time


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("colour", 'has no column "colour". Did you mean "color"'),
        ("Y", '--time and --label both name "y"'),
        ("color", 'column "color" has values like "red"; expected dates or numbers'),
        ("empty", 'column "empty" has no value'),
    ],
)
def test_invalid_named_column_is_a_usage_error(name, message):
    with pytest.raises(UsageError, match=message):
        infer_time_column({"color": ["red", "red", "blue"] * 20, "empty": [None] * 60}, time=name)


def format_hours(start, hour_count, hours=range(24)):
    times = pd.date_range(start, periods=hour_count, freq="h")
    return times[times.hour.isin(hours)].strftime("%y%m%d%H").repeat(5)


@pytest.mark.parametrize(
    "texts",
    [
        format_hours("2014-10-21", 240),
        format_hours("2014-10-21", 24),
        format_hours("2014-12-31 18:00", 12),
        format_hours("2020-01-01", 240),
        format_hours("2009-02-20", 480, range(9, 18)),
    ],
)
def test_compact_hour_is_a_date(texts):
    table = open_columns({"hour": texts})[0]
    column = next(column for column in table.schema.columns if column.name == "hour")
    expected = pd.to_datetime(texts, format="%y%m%d%H").to_numpy().astype("datetime64[s]")
    np.testing.assert_array_equal(table.sample.read_floats(column, ()), expected.astype(int))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(14102100, 14102400),
        [14102100, 14102205] * 20,
        [10010100 + 100 * group + item for group in range(9) for item in range(1, 10)],
        [10010100 + 1_000_000 * group + item for group in range(9) for item in range(24)],
    ],
)
def test_codes_are_not_compact_hours(values):
    assert not any(column.is_time for column in open_columns({"code": values})[0].schema.columns)


def test_compact_date_is_not_a_compact_hour():
    texts = pd.date_range("2010-01-01", "2010-01-23").strftime("%Y%m%d")
    assert open_columns({"day": texts})[0].schema.columns[-1].date_format == "%Y%m%d"


def test_compact_hour_is_a_number_for_expressions_and_declarations():
    columns = {"hour": format_hours("2014-10-21", 48)}
    batch = open_columns(columns, derive="day=hour//100")[0].sample.batches[0]
    assert set(batch.get_column("day").to_pylist()) == {"141021", "141022"}
    for options in ({"numeric": "hour"}, {"engine": "vw"}):
        schema = open_columns(columns, **options)[0].schema
        assert not any(column.is_time for column in schema.columns)


@pytest.mark.parametrize("seed", SEEDS)
def test_year_of_a_panel_is_the_time_only_in_its_order(seed):
    years = np.tile(np.arange(2011, 2021), ROW_COUNT // 10)
    assert infer_time_name({"year": years}) == "year"
    assert infer_time_name({"year": np.random.default_rng(seed).permutation(years)}) is None


def test_declared_date_may_be_a_compact_hour():
    hours = 14102100 + np.arange(ROW_COUNT) // 500 * 100 + np.arange(ROW_COUNT) % 24
    assert infer_time_column({"hour": hours}, date="hour").date_format == "%y%m%d%H"
