"""Test that several files or tables are read like the same rows in a single table."""

import gzip
import io
import json
import os
from glob import glob
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import fit_linear, read_text_batches, run_command, write_file

import streamlearn
from streamlearn import DataError
from streamlearn.io.arrow import tables

FILE_FORMATS = ["csv", "csv.gz", "jsonl", "parquet"]


def create_frame(row_count=600):
    rng = np.random.default_rng(0)
    price, city = rng.normal(size=row_count).round(3), rng.choice(["Oslo", "Rome"], row_count)
    labels = price + (city == "Oslo") + rng.normal(size=row_count) / 2 > 0.5
    nights = rng.integers(1, 9, row_count)
    return pd.DataFrame({"y": labels.astype(int), "nights": nights, "price": price, "city": city})


def create_input(frame, stem, input_format):
    if input_format in ("frame", "dicts"):
        return frame if input_format == "frame" else frame.to_dict("records")
    path = Path(f"{stem}.{input_format}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if input_format == "parquet":
        frame.to_parquet(path, index=False)
    elif input_format == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return str(path)


def read_columns(source, **options):
    return pa.Table.from_batches(streamlearn.read(source, **options)).to_pydict()


def split_frame(frame):
    """Split `frame` into parts. The first lacks two columns, and the last lacks another."""
    return [
        frame[:40].drop(columns=["price", "city"]),
        frame[40:500],
        frame[500:].drop(columns="nights"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("input_format", [*FILE_FORMATS, "frame", "dicts"])
def test_inputs_with_different_columns_equal_their_concatenation(input_format, engine):
    frames = split_frame(create_frame())
    inputs = [create_input(frame, f"t/{index}", input_format) for index, frame in enumerate(frames)]
    concatenated_input = create_input(pd.concat(frames).astype({"nights": "Int64"}), "whole", "csv")
    model = fit_linear(inputs, label="y", engine=engine)
    expected = fit_linear(concatenated_input, label="y", engine=engine).predict_all(
        concatenated_input
    )
    np.testing.assert_array_equal(model.predict_all(concatenated_input), expected)
    np.testing.assert_array_equal(model.predict_all(inputs), expected)
    assert model.evaluate(inputs).log_loss == pytest.approx(
        model.evaluate(concatenated_input).log_loss
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_inputs_are_aligned_by_column_name(seed):
    rng, frames, inputs = np.random.default_rng(seed), [], []
    for index in range(rng.integers(1, 5)):
        names = ["key", *rng.choice(list("abcdefg"), rng.integers(8), replace=False).tolist()]
        frames.append(
            pd.DataFrame({name: [f"{name}{index}x", f"{name}{index}y"] for name in names})
        )
        input_format = rng.choice([*FILE_FORMATS, "frame", "dicts"])
        inputs.append(create_input(frames[-1], str(index), input_format))
    assert read_columns(inputs) == pd.concat(frames).fillna("").to_dict("list")


@pytest.mark.parametrize("input_format", ["parquet", "jsonl", "frame", "dicts"])
def test_an_added_column_keeps_its_declared_type(input_format):
    frame = create_frame().assign(zone=lambda rows: pd.Categorical(rows.nights * 1.5))
    frame["vector"] = [[price, 0.5] for price in frame.pop("price")]
    frames = [frame[:40].drop(columns=["zone", "vector"]), frame[40:].drop(columns="city")]
    inputs = [create_input(rows, str(index), input_format) for index, rows in enumerate(frames)]

    def get_column_types(source):
        columns = fit_linear(source, label="y").schema.columns
        return {column.name: type(column) for column in columns if column.name != "city"}

    result = get_column_types(inputs)
    assert "vector[0]" in result and result == get_column_types(inputs[1])


@pytest.mark.slow
def test_commands_read_a_directory_with_an_added_column():
    frames = split_frame(create_frame())
    for index, frame in enumerate(frames):
        create_input(frame, f"t/{index}", "parquet")
    concatenated_input = create_input(pd.concat(frames).astype({"nights": "Int64"}), "whole", "csv")
    for arguments in (["convert", "--label", "y"], ["profile", "--label", "y", "--json"]):
        assert (
            run_command(*arguments, "t").stdout
            == run_command(*arguments, concatenated_input).stdout
        )


def test_a_joined_directory_has_all_its_columns():
    create_input(pd.DataFrame({"key": ["a"]}), "t/zone=east/0", "parquet")
    create_input(pd.DataFrame({"key": ["b"], "size": [7]}), "t/zone=west/0", "parquet")
    expected = {"key": ["b", "a"], "size": ["7", ""], "zone": ["west", "east"]}
    assert read_columns(write_file("rows.csv", "key\nb\na\n"), join="t:key") == expected


def test_names_are_case_sensitive_only_if_one_header_has_both_cases():
    first_path = write_file("1.csv", "key,b\n1,2\n")
    second_path = write_file("2.csv", "KEY,b,B\n3,4,5\n")
    assert read_columns([first_path, second_path]) == {
        "key": ["1", "3"],
        "b": ["2", "4"],
        "B": ["", "5"],
    }


@pytest.mark.parametrize("input_format", ["csv", "parquet"])
def test_batch_cell_count_is_bounded_after_adding_missing_columns(input_format, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_CELLS", 5000)
    narrow_input = create_input(pd.DataFrame({"c0": range(1000)}), "narrow", input_format)
    wide_input = create_input(
        pd.DataFrame({f"c{index}": [1] for index in range(50)}), "wide", input_format
    )
    result = read_text_batches([narrow_input, wide_input])
    assert max(len(batch) * len(batch.names) for batch in result) <= 5000
    assert [int(x) for batch in result for x in batch.get_column("c0").to_pylist()] == [
        *range(1000),
        1,
    ]


def test_a_stream_adds_columns_only_as_the_first_input():
    path = write_file("a.csv", "a,b\n1,2\n")
    expected = {"a": ["3", "1"], "c": ["4", ""], "b": ["", "2"]}
    assert read_columns([io.BytesIO(gzip.compress(b"a,c\n3,4\n")), path]) == expected
    assert read_columns([path, io.StringIO("a\n3\n")]) == {"a": ["1", "3"], "b": ["2", ""]}
    with pytest.raises(DataError, match='earlier inputs lack: "c"'):
        read_columns([path, io.StringIO("a,c\n3,4\n")])


def test_json_key_absent_from_one_input_sample_is_scored():
    frame = create_frame()
    model = fit_linear(frame, label="y")
    rows = [{"nights": 1, "city": "Oslo"}] * 6000 + [{"nights": 1, "city": "Oslo", "price": -2.5}]
    json_path = write_file("late.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    result = model.predict_all([create_input(frame, "full", "jsonl"), json_path])
    assert result[-1] == model.predict_all(rows[-1:])[0] != result[-2]


@pytest.mark.parametrize("input_format", FILE_FORMATS)
def test_scoring_rejects_a_renamed_or_absent_feature_column(input_format):
    frame = create_frame()
    model, complete_input = fit_linear(frame, label="y"), create_input(frame, "full", input_format)
    renamed_input = create_input(frame.rename(columns={"price": "cost"}), "renamed", input_format)
    with pytest.raises(DataError, match=r'renamed\S+ there is no column "price", and "cost"'):
        model.predict_all([complete_input, renamed_input])
    with pytest.raises(DataError, match='"price"'):
        model.predict_all([renamed_input, renamed_input])


@pytest.mark.parametrize("input_format", FILE_FORMATS)
def test_label_column_is_required_in_every_input(input_format):
    frame = create_frame()
    labelled_input = create_input(frame, "full", input_format)
    unlabelled_input = create_input(frame.drop(columns="y"), "unlabelled", input_format)
    with pytest.raises(DataError, match=r'unlabelled\S+ there is no column "y"'):
        fit_linear([labelled_input, unlabelled_input], label="y")
    with pytest.raises(DataError, match=r'unlabelled\S+ there is no column "y"'):
        fit_linear(labelled_input, label="y").evaluate([labelled_input, unlabelled_input])


def test_input_without_common_columns_is_rejected():
    with pytest.raises(DataError, match=r"a\.csv has no column in common with b\.csv"):
        read_columns([write_file("a.csv", "a,b\n1,2\n"), write_file("b.csv", "c,d\n1,2\n")])


def write_partitions(input_format):
    frame = create_frame().sort_values("city", kind="stable")
    for city, rows in frame.groupby("city"):
        create_input(rows.drop(columns="city"), f"run=1/t/city={city}/0", input_format)
    return frame, sorted(glob("run=1/t/*/*"))


@pytest.mark.parametrize("input_format", FILE_FORMATS)
def test_glob_adds_varying_or_required_partition_keys(input_format):
    frame, paths = write_partitions(input_format)
    model = fit_linear(paths, label="y")
    assert sorted(model.schema.names) == ["city", "nights", "price"]
    expected = fit_linear(frame, label="y").predict_all(frame)
    np.testing.assert_array_equal(model.predict_all(paths), expected)
    np.testing.assert_array_equal(model.predict_all(paths[1]), expected[frame.city == "Rome"])
    assert list(read_columns(paths[0])) == ["y", "nights", "price"]
    assert fit_linear(paths, label="city").classes == ["Oslo", "Rome"]


def test_a_holdout_file_has_the_partition_keys_of_training():
    frame, paths = write_partitions("parquet")
    concatenated_input = create_input(frame[frame.city == "Rome"], "whole", "parquet")
    expected = fit_linear(paths, label="y", holdout=concatenated_input).predict_all(frame)
    result = fit_linear(paths, label="y", holdout=paths[1]).predict_all(frame)
    np.testing.assert_array_equal(result, expected)


def test_hive_subdirectories_give_the_same_columns_as_their_root():
    write_partitions("parquet")
    assert read_columns(sorted(glob("run=1/t/*"))) == read_columns("run=1/t")


def test_hive_value_is_used_only_if_the_column_is_not_stored():
    input_with_day = create_input(pd.DataFrame({"x": [1], "Day": [5]}), "day=1/0", "parquet")
    input_without_day = create_input(pd.DataFrame({"x": [2]}), "day=2/0", "parquet")
    assert read_columns([input_with_day, input_without_day]) == {"x": ["1", "2"], "Day": ["5", "2"]}


@pytest.mark.parametrize(
    ("marker", "description"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-5f2f.gz.metadata.json", "Iceberg"),
    ],
)
def test_table_with_a_transaction_log_is_rejected_by_any_path(marker, description):
    frame = pd.DataFrame({"x": [1]})
    paths = [create_input(frame, f"lake/t/data/day=1/{version}", "parquet") for version in (1, 2)]
    Path("lake/t", marker).parent.mkdir()
    write_file(Path("lake/t", marker), "{}")
    os.symlink("lake/t/data", "link")
    for source in ("lake", "lake/t", "lake/t/data/day=1", "link", paths, paths[0]):
        with pytest.raises(DataError, match=f"lake/t is .*{description}"):
            read_columns(source)
    assert read_columns(create_input(frame, "lake/plain/0", "parquet")) == {"x": ["1"]}
    assert read_columns(create_input(frame, "lake/t/exports/0", "csv")) == {"x": ["1"]}


def test_uncommitted_spark_files_are_rejected():
    frame = pd.DataFrame({"x": [1]})
    os.makedirs("sink/_spark_metadata")
    for stem, input_format in (("sink/day=1/0", "csv"), ("job/_temporary/0/task/0", "parquet")):
        with pytest.raises(DataError, match="Spark"):
            read_columns(create_input(frame, stem, input_format))


def test_plain_metadata_directory_is_not_detected_as_iceberg():
    os.mkdir("metadata")
    write_file("metadata/survey.metadata.json", "{}")
    assert read_columns(create_input(pd.DataFrame({"x": [1]}), "data/0", "parquet")) == {"x": ["1"]}


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_flipped_bit_fails_the_page_checksum(use_dictionary):
    table = pa.table({"x": np.arange(1000)})
    options = {"compression": "none", "use_dictionary": use_dictionary}
    pq.write_table(table, "t.parquet", write_page_checksum=True, **options)
    assert read_columns("t.parquet") == {"x": list(map(str, range(1000)))}
    content = bytearray(Path("t.parquet").read_bytes())
    content[4000] ^= 1
    for source in (write_file("t.parquet", bytes(content)), io.BytesIO(content)):
        with pytest.raises(DataError, match=r"damaged .*checksum"):
            read_columns(source)
