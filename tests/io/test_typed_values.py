"""Test that a typed value is read independently of other rows, its source and its storage type."""

import datetime as dt
import io
import json
import random
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import fit_linear, run_command, write_file

import streamlearn
from streamlearn import DataError

both_engines = pytest.mark.parametrize("engine", ["numba", "numpy"])


def read_column(source, name="c"):
    return [text for batch in streamlearn.read(source) for text in batch[name].to_pylist()]


def write_json_lines(rows):
    return write_file("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def create_frame(row_count=400):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, row_count).round(2)
    return pd.DataFrame({"x": x, "y": (x + rng.normal(size=row_count) > 5).astype(int)})


@both_engines
@pytest.mark.parametrize("adjacent_value", ["", "N/A", "2,5", "1.234", None])
@pytest.mark.parametrize("repeat_count", [1, 80])
def test_typed_number_ignores_the_decimal_comma_of_other_rows(engine, adjacent_value, repeat_count):
    text = create_frame().to_csv(sep=";", decimal=",", index=False)
    model = fit_linear(io.StringIO(text), label="y", engine=engine, passes=1)
    (expected,) = model.predict_all(io.StringIO("x;other\n2,125;a\n"))
    rows = [{"x": 2.125}, {"x": adjacent_value}] * repeat_count
    for source in (rows, iter(rows), pd.DataFrame(rows), write_json_lines(rows)):
        np.testing.assert_array_equal(model.predict_all(source, quiet=True)[::2], expected)


def test_string_keeps_its_decimal_comma_in_a_column_with_a_typed_number():
    text = create_frame().to_csv(sep=";", decimal=",", index=False)
    model = fit_linear(io.StringIO(text), label="y", passes=1)
    rows = [{"x": "2,125"}, {"x": 7.5}, {"x": 6.5}]
    for source in (rows, write_json_lines(rows)):
        assert model.predict_all(source)[0] == pytest.approx(model.predict_one({"x": 2.125}))


def test_joined_float_ignores_the_decimal_comma_of_another_column():
    pd.DataFrame({"key": ["a"], "rate": [1.234], "tags": ["1,2"]}).to_parquet("rates.parquet")
    options = {"join": "rates.parquet:key", "where": "rate < 2"}
    assert len(next(streamlearn.read([{"key": "a"}], **options))) == 1


def test_large_json_integer_is_not_rounded_in_a_column_with_a_float():
    assert read_column(write_json_lines([{"c": 2**53 + 1}, {"c": 0.5}])) == [str(2**53 + 1), "0.5"]


@pytest.mark.parametrize("seed", range(10))
def test_nested_object_text_is_the_same_for_every_source(seed):
    rng = random.Random(seed)
    objects = [
        {key: rng.choice([1, 2, 2.5]) for key in rng.sample("abcé", rng.randint(1, 4))}
        for _ in range(20)
    ]
    expected = [json.dumps(value, sort_keys=True, ensure_ascii=False) for value in objects]
    rows = [{"c": value} for value in objects]
    map_table = pa.table({"c": pa.array(objects, pa.map_(pa.string(), pa.float64()))})
    struct_table = pa.table({"c": objects})
    sources = (
        rows,
        write_json_lines(rows),
        map_table,
        map_table.to_pandas(),
        struct_table,
        pl.from_arrow(struct_table),
    )
    for source in sources:
        assert read_column(source) == expected


@pytest.mark.parametrize("data_type", [pa.decimal128(38, 10), pa.decimal256(50, 7)])
def test_decimal_text_does_not_depend_on_the_scale(data_type):
    expected = ["0", "1200", "-0.5", "10.01", "1e-7", "123456789012345678901.25"]
    values = list(map(Decimal, expected))
    assert read_column(pa.table({"c": pa.array([*values, None], data_type)})) == [*expected, ""]
    assert read_column([{"c": value} for value in values]) == expected


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_timestamp_text_does_not_depend_on_the_unit_or_the_batch(unit):
    values = [dt.datetime(2024, 3, 10, 8, 20), dt.datetime(2024, 3, 10, 8, 20, 10, 50_000)]
    table = pa.table({"c": pa.array(values, pa.timestamp(unit))})
    assert read_column(table) == ["2024-03-10 08:20:00", "2024-03-10 08:20:10.05"]
    assert read_column(table[:1]) == ["2024-03-10 08:20:00"]


def write_parquet(frame):
    frame.to_parquet("frame.parquet")
    return "frame.parquet"


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.from_pandas, write_parquet])
def test_category_dtype_is_inferred_as_categorical(convert):
    frame = create_frame()
    frame["code"] = frame.x.astype(int).astype(str).astype("category")
    frame["digits"] = frame.code.astype(str)
    columns = fit_linear(convert(frame), label="y", passes=1).schema.columns
    assert {c.name: c.kind for c in columns} == {"code": "text", "digits": "number", "x": "number"}


def test_category_of_integers_is_categorical_as_a_feature_and_as_a_label():
    frame = create_frame()
    frame["code"], frame["y"] = frame.x.astype(int), (frame.x * 8).astype(int)
    model = fit_linear(frame.astype({"code": "category", "y": "category"}), label="y", passes=1)
    assert {column.name: column.kind for column in model.schema.columns}["code"] == "text"
    assert sorted(map(int, model.classes)) == sorted(set(frame.y))


def test_index_of_a_frame_subclass_is_not_read():
    frame_subclass = type("Subclass", (pd.DataFrame,), {})
    frame = frame_subclass({"c": [1, 2]}, index=pd.Index([7, 9], name="key"))
    assert next(streamlearn.read(frame)).schema.names == ["c"]


def test_single_use_duckdb_relation_is_read_completely():
    with duckdb.connect() as connection:
        relation = connection.from_arrow(pa.table(create_frame()).to_reader(50))
        assert fit_linear(relation, label="y").summary["rows"] == 400


def test_key_inside_a_nested_object_or_a_string_is_not_a_column():
    model = fit_linear(create_frame().assign(shop=["a", "b"] * 200), "m", label="y", passes=1)
    path = write_json_lines([{"shop": "a", "items": [{"x": 1}]}])
    with pytest.raises(DataError, match='"x" occurs only inside a nested object'):
        model.predict_all(path)
    with open(path, "rb") as file:
        assert "nested object" in run_command("predict", "m", stdin=file.read(), status=1).stderr
    with pytest.raises(DataError, match='no row has the key "x"'):
        model.predict_all(write_json_lines([{"shop": "x"}]))
