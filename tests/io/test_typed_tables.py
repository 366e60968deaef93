"""Parquet, data frames and dicts give the same text for each value."""

import datetime as dt
import itertools
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import fit_linear, predict_all, read_text_batches, write_file

import streamlearn
from streamlearn import DataError
from streamlearn.columns.date import dates
from streamlearn.io.arrow import tables, typed_batch
from streamlearn.io.arrow.formatting import format_as_text, format_python_values


def read_columns(source):
    return pa.Table.from_batches(streamlearn.read(source)).to_pydict()


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([1.0, 2.5, None, 1e-7, 1e22], ["1", "2.5", "", "1e-7", "1e+22"]),
        ([dt.time(9, 0, 10, 500_000), None], ["09:00:10.5", ""]),
        (pd.to_datetime(["2024-05-01 10:00", None]), ["2024-05-01 10:00:00", ""]),
        (pd.to_datetime(["2024-05-01 10:00:00.250"], utc=True), ["2024-05-01 10:00:00.25Z"]),
        (pd.to_datetime(["2024-05-01"]).tz_localize("Europe/Oslo"), ["2024-05-01 00:00:00+0200"]),
        ([dt.date(2024, 5, 1), dt.datetime(2024, 5, 1, 9)], ["2024-05-01", "2024-05-01 09:00:00"]),
        (pd.to_timedelta(["36h", None]), ["1.5", ""]),
        ([Decimal("1.50"), None], ["1.5", ""]),
        ([b"abc", b"\xff"], ["abc", "\\xff"]),
        ([[1.0, 2.5], [], None, np.array([3, 4])], ["1 2.5", "", "", "3 4"]),
        ([{"b": np.ones(1), "a": "x"}, None], ['{"a": "x", "b": [1]}', ""]),
        ([uuid.UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        (pd.period_range("2024-01", periods=1, freq="M"), ["648"]),
        (pd.cut([1, 9], [0, 5, 10]), ['{"left": 0, "right": 5}', '{"left": 5, "right": 10}']),
        (pd.array([True, None], "boolean"), ["true", ""]),
        ([1, "a", 2.0, True, pd.NA, 2**70], ["1", "a", "2", "true", "", str(2**70)]),
    ],
)
@pytest.mark.parametrize("repeat_count", [1, 150])
def test_dicts_and_frames_give_the_same_text(column, expected, repeat_count):
    frame = pd.concat([pd.DataFrame({"c": column})] * repeat_count)
    assert (
        read_columns(frame)
        == read_columns(frame.to_dict("records"))
        == {"c": expected * repeat_count}
    )


def test_polars_frame_matches_its_dicts():
    frame = pl.DataFrame(
        {
            "day": [dt.datetime(2024, 5, 1, 9), None],
            "list": [[1.0, None], None],
            "struct": [{"a": 1}, {"a": None}],
            "span": [dt.timedelta(hours=1), None],
            "bytes": [b"a", None],
            "code": pl.Series(["x", None], dtype=pl.Categorical),
        }
    )
    assert read_columns(frame) == read_columns(frame.to_dicts())


def test_timestamp_unit_does_not_change_predictions():
    rng = np.random.default_rng(0)
    timestamps = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, 600), "h")
    frame = pd.DataFrame(
        {"at": timestamps, "time": timestamps.time, "y": (timestamps.hour > 11) * 1}
    )
    frame.to_csv("t.csv", index=False)
    nanosecond_frame = pl.from_pandas(frame).cast({"at": pl.Datetime("ns")})
    sources = [
        "t.csv",
        frame,
        nanosecond_frame,
        nanosecond_frame.to_dicts(),
        frame.astype({"at": "M8[s]"}),
    ]
    models = [streamlearn.fit(value, label="y", model="linear", passes=1) for value in sources]
    expected = predict_all(models[0], "t.csv")
    for model, source in itertools.product(models, sources):
        np.testing.assert_array_equal(predict_all(model, source), expected)


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Kolkata", "Europe/Amsterdam"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "day"])
@pytest.mark.parametrize("min_seconds", [-2_000_000_000, 100_000_000])
def test_typed_dates_match_their_parsed_text(zone, unit, min_seconds):
    rng = np.random.default_rng(0)
    timestamps = rng.integers(min_seconds * 10**9, 4 * 10**18, 500)
    column = pa.array(timestamps, pa.timestamp("ns", zone), mask=rng.random(500) < 0.1)
    column = column.cast(pa.date32() if unit == "day" else pa.timestamp(unit, zone), safe=False)
    (date_batch,), (text_batch,) = (
        read_text_batches(pa.table({"d": value})) for value in (column, format_as_text(column))
    )
    assert (date_batch.get_typed_seconds("d") is None) == (min_seconds < 0)
    np.testing.assert_array_equal(
        dates.read_dates(date_batch, "d").values, dates.read_dates(text_batch, "d").values
    )


def test_python_float_fast_path_matches_arrow():
    rng = np.random.default_rng(0)
    values = rng.normal(size=5000) * 10.0 ** rng.integers(-9, 20, 5000)
    values = [*values.tolist(), *values.round(2).tolist(), -0.0, np.inf, np.nan]
    assert format_python_values(values) == format_as_text(pa.array(values)).to_pylist()


def read_columns_with_kernels(table):
    batches = read_text_batches(table)
    return {
        n: [t for batch in batches for t in batch.get_column(n).to_pylist()]
        for n in table.schema.names
    }


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_float_text_round_trips(dtype):
    rng = np.random.default_rng(1)
    values = rng.normal(size=60_000) * 10.0 ** rng.integers(-7, 12, 60_000)
    powers = np.concatenate([2.0 ** np.arange(-30, 64), 10.0 ** np.arange(-9, 20)]).astype(dtype)
    values = [
        values,
        values.astype(np.float32),
        *(values[:5000].round(decimal_places) for decimal_places in range(12)),
        rng.integers(-(2**30), 2**30, 20_000) / 2.0 ** rng.integers(0, 30, 20_000),
        powers,
        *(np.nextafter(powers, dtype(direction)) for direction in (0, np.inf)),
        [0.0, -0.0, np.nan, np.inf, -np.inf],
    ]
    table = pa.table({"x": np.concatenate(values).astype(dtype)})
    texts = read_columns_with_kernels(table)["x"]
    assert texts == read_columns(table)["x"]
    assert texts[-5:] == ["0", "0", "", "inf", "-inf"]
    parsed_values = np.array([float(text or "nan") for text in texts]).astype(dtype)
    np.testing.assert_array_equal(parsed_values, table["x"].to_numpy())


def test_kernels_format_mixed_column_types():
    boundary_values = [
        sign * (10**n + step) for n in range(19) for step in (-1, 0) for sign in (1, -1)
    ]
    integers = [*boundary_values, 2**63 - 1, -(2**63), None] * 20
    words = [None if n % 7 == 0 else "é" * (n % 5) for n in range(len(integers))]
    columns = {
        "whole": integers,
        "words": words,
        "small": pa.array([n % 100 or None for n in range(len(integers))], pa.uint8()),
        "coded": pa.array(words).dictionary_encode(),
        "huge": pa.array([2**64 - 1] * len(integers), pa.uint64()),
        "flag": [word and len(word) > 2 if word else None for word in words],
        "tiny": [-1.2345678901234567e-300 if word else None for word in words],
        "again": integers[::-1],
    }
    table = pa.table(columns).slice(3)
    assert read_columns_with_kernels(table) == read_columns(table)


def create_mixed_frame(row_count):
    rng = np.random.default_rng(0)
    price = np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(size=row_count))
    return pd.DataFrame(
        {
            "price": price,
            "signed": np.round(rng.normal(size=row_count)),  # with -0.0
            "count": pd.array(rng.integers(0, 9, row_count), "Int8").take(
                np.arange(-1, row_count - 1)
            ),
            "large": rng.integers(2**60, 2**62, row_count) // 2**58 * (2**58 + 1),
            "city": pd.Categorical(rng.choice(["Oslo", "Tromsø", " Bern", None], row_count)),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(0, 99, row_count), "D"),
            "y": (np.nan_to_num(price) + rng.logistic(size=row_count) > 1).astype(int),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("extra_value", [None, np.float32(0.1), np.inf])
def test_large_typed_table_gives_the_model_of_its_csv(
    engine, extra_value, small_buffers, monkeypatch
):
    monkeypatch.setattr(tables, "BATCH_CELLS", 9000)
    frame = create_mixed_frame(12_000)
    if extra_value:
        frame["extra"] = np.arange(len(frame), dtype=type(extra_value)) % 50 / 7
        frame.loc[::500, "extra"] = extra_value
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    options = {"label": "y", "engine": engine, "model": "linear", "holdout": "10%", "passes": 2}
    expected = predict_all(fit_linear("t.csv", **options), "t.csv")
    for source in ("t.parquet", frame, pl.from_pandas(frame)):
        result = predict_all(fit_linear(source, **options), source)
        np.testing.assert_array_equal(result, expected)


def test_scoring_does_not_format_typed_numbers(monkeypatch):
    frame = create_mixed_frame(3000)
    model = streamlearn.fit(frame, label="y", model="linear", passes=1)
    formatted_types, original_format_columns = set(), typed_batch.format_columns
    monkeypatch.setattr(
        typed_batch,
        "format_columns",
        lambda columns, legacy: (
            formatted_types.update(c.type for c in columns)
            or original_format_columns(columns, legacy)
        ),
    )
    predict_all(model, frame)
    assert formatted_types and pa.float64() not in formatted_types


def test_the_unnamed_index_of_pandas_is_not_a_column():
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[5, 3, 9])
    frame.to_parquet("t.parquet")
    assert read_columns("t.parquet") == read_columns(pa.table(frame)) == {"a": ["1", "2", "3"]}
    frame.rename_axis("id").to_parquet("t.parquet")
    assert read_columns("t.parquet")["id"] == ["5", "3", "9"]


def test_int96_timestamps_do_not_overflow():
    table = pa.table({"t": [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1)]})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_columns("t.parquet") == {
        "t": [f"{day} 00:00:00" for day in ("9999-12-31", "1500-01-01")]
    }


@pytest.mark.parametrize("storage", ["coded", "plain", "frame"])
def test_batch_text_size_is_bounded(storage, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_BYTES", 100_000)
    table = pa.table({"t": ["x"] * 500 + [f"{n % 5}" * 5000 for n in range(500)]})
    pq.write_table(table, "t.parquet", use_dictionary=storage == "coded", row_group_size=700)
    batches = read_text_batches(table.to_pandas() if storage == "frame" else "t.parquet")
    assert max(batch.count_text_bytes() for batch in batches) <= 200_000
    assert [text for batch in batches for text in batch.get_column("t").to_pylist()] == table[
        0
    ].to_pylist()


def test_directory_has_its_hive_partition_columns():
    table = pa.table({"zip": ["010", "a/b", None, "2", "10"], "x": [1, 2, 3, 4, 5]})
    pq.write_to_dataset(table, "t", partition_cols=["zip"])
    write_file("t/_SUCCESS", "")
    assert read_columns("t") == {"x": list("41532"), "zip": ["2", "010", "10", "", "a/b"]}
    write_file("t/notes.csv", "x\n1\n")
    with pytest.raises(DataError, match=r"notes\.csv is not Parquet"):
        read_columns("t")
    Path("empty").mkdir()
    with pytest.raises(DataError, match="no Parquet file"):
        read_columns("empty")


def test_corrupt_parquet_error_names_the_file():
    pq.write_table(pa.table({"a": range(1000)}), "t.parquet")
    with pytest.raises(DataError, match=r"cut\.parquet: .*truncated or damaged"):
        read_columns(write_file("cut.parquet", Path("t.parquet").read_bytes()[:-20]))
