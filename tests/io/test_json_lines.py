"""Test JSON Lines against Python's parser and the equivalent CSV, and space-delimited input."""

import gzip
import io
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_linear,
    format_csv,
    generate_bookings,
    predict_all,
    read_output_line,
    read_text_batches,
    run_command,
    start_command,
    write_file,
)

import streamlearn
from streamlearn import DataError
from streamlearn.io.arrow.formatting import format_python_values
from streamlearn.io.csv import blocks
from streamlearn.io.json import json_keys, json_lines

both_engines = pytest.mark.parametrize("uses_kernels", [True, False])
KEYS = ["a", "ab", "é/", "a key longer than sixteen bytes", 'q"']
VALUES = [
    [0, -7, 10, 12345678901234567890123],
    [1.5, -0.0, 100.0, 1e-7, 0.25, -3.0, float("nan")],
    ["", "x", "é", "a/b", 'say "hi"\\', "two\nlines", "😀", "y" * 150, "2024-01-01", "}"],
    [True, False],
    [[], [1, "a]"], {"k": [1.0, {"m": None}], "j": "}"}],
]
TABLE = pd.read_csv(
    io.StringIO(format_csv(generate_bookings(400))), keep_default_na=False, na_values=[""]
)
ROWS = [
    {key: value for key, value in row.items() if value == value} for row in TABLE.to_dict("records")
]


def format_json_lines(rows, **dump_options):
    return "".join(json.dumps(row, **dump_options) + "\n" for row in rows)


def read_numbered_rows(text, uses_kernels=True, **options):
    return [
        (int(batch.line_numbers[n]), dict(zip(batch.names, batch.get_row(n), strict=True)))
        for batch in read_text_batches(write_file("t.jsonl", text), uses_kernels, **options)
        for n in range(len(batch))
    ]


def test_arrow_reads_identifiers_exceeding_int64(monkeypatch):
    monkeypatch.delattr(json_lines, "_parse_with_python")
    ids = [3, 2**64 - 1, 2**63]
    result = read_numbered_rows(
        format_json_lines({"id": identifier, "n": -1} for identifier in ids), uses_kernels=False
    )
    assert [row for _, row in result] == [{"id": str(identifier), "n": "-1"} for identifier in ids]


def create_random_rows(rng):
    mixed_values = [value for values in VALUES for value in values]
    candidates = {key: [*rng.choice([*VALUES, mixed_values]), None] for key in KEYS}
    rows = [{key: rng.choice(candidates[key]) for key in KEYS} for _ in range(30)]
    if rng.random() < 0.5:
        rows[1:] = [dict(rng.sample(list(row.items()), rng.randint(0, 5))) for row in rows[1:]]
    return rows


@pytest.mark.parametrize("seed", range(40))
def test_random_rows_match_their_dicts(seed, monkeypatch):
    rng = random.Random(seed)
    rows, line_step = create_random_rows(rng), rng.choice([1, 1, 2])
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    text = format_json_lines(rows, ensure_ascii=rng.random() < 0.5, separators=separators)
    text = text.replace("\n", rng.choice(["\n", "\r\n", " \n"]) * line_step)
    expected = [
        (
            1 + line_step * n,
            dict(zip(KEYS, format_python_values([row.get(key) for key in KEYS]), strict=True)),
        )
        for n, row in enumerate(rows)
    ]
    monkeypatch.setattr(json_lines, "BLOCK_CELLS", rng.choice([4, 10_000]))
    assert read_numbered_rows(text, uses_kernels=False) == expected
    monkeypatch.setattr(json_lines, "_parse_with_arrow", lambda *_: None)
    assert read_numbered_rows(text) == expected


@pytest.mark.slow
def test_arrow_parser_matches_the_python_parser(monkeypatch):
    def read_outcome(text, uses_arrow):
        with monkeypatch.context() as patch:
            if not uses_arrow:
                patch.setattr(json_lines, "_parse_with_arrow", lambda *_: None)
            result = read_text_batches(io.BytesIO(text), skip_bad_rows=True)
        return [
            (batch.skipped_lines, list(map(batch.get_row, range(len(batch))))) for batch in result
        ]

    valid_line = b'{"a": "x\\n", "b": -10.50, "c": 12, "d": "]\\u00e9", "e": null, "f": true}\n'
    for seed in range(1500):
        rng, mutated_line = random.Random(seed), bytearray(valid_line)
        for _ in range(rng.randint(1, 2)):
            offset = rng.randrange(len(mutated_line))
            mutated_line[offset : offset + rng.randint(0, 2)] = rng.choices(
                b'{}[]",:\\ .-0e\n', k=seed % 2
            )
        text, results = valid_line + mutated_line + valid_line, []
        for uses_arrow in (True, False):
            results.append(read_outcome(text, uses_arrow))
        assert results[0] == results[1], text


def test_arrow_reads_plain_blocks_without_kernels(monkeypatch):
    expected = read_numbered_rows(format_json_lines(ROWS))
    monkeypatch.setattr(json_lines, "_parse_with_python", None)
    assert read_numbered_rows(format_json_lines(ROWS), uses_kernels=False) == expected


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_json_lines_and_csv_give_the_same_model(engine, compress):
    first_index = next(n for n, row in enumerate(ROWS) if "price" not in row)
    TABLE[first_index:].to_csv("t.csv", index=False)
    write_file("t.jsonl", compress(format_json_lines(ROWS[first_index:]).encode()))
    model = fit_linear("t.csv", "csv.model", label="cancelled", engine=engine)
    fit_linear("t.jsonl", "json.model", label="cancelled", engine=engine)
    assert Path("csv.model").read_bytes() == Path("json.model").read_bytes()
    np.testing.assert_array_equal(predict_all(model, "t.jsonl"), predict_all(model, "t.csv"))


def test_live_pipe_is_scored_line_by_line(model_path):
    rows = [{"city": "Oslo"}, ROWS[0], {}, {"CITY": "NA", "new": 1}]
    loaded_model = streamlearn.load(model_path)
    with start_command("predict", model_path) as process:
        for index, row in enumerate(rows):
            process.stdin.write(format_json_lines([row]).encode())
            if index == 0:
                assert read_output_line(process).startswith("cancelled")
            complete_row = dict.fromkeys(TABLE) | {key.lower(): value for key, value in row.items()}
            assert float(read_output_line(process)) == pytest.approx(
                loaded_model.predict_one(complete_row)
            )
        process.stdin.close()


def test_key_absent_from_the_sample_is_read_only_if_expected(model_path, monkeypatch):
    monkeypatch.setattr(json_keys, "KEY_SAMPLE_LINE_COUNT", 5)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 500)
    rows_without_price = [{key: row[key] for key in row if key != "price"} for row in ROWS[:50]]
    text, loaded_model = format_json_lines(rows_without_price + ROWS), streamlearn.load(model_path)
    with pytest.raises(DataError, match=r'line 51: the key "price" is new.*\n.*--columns'):
        read_numbered_rows(text)
    assert read_numbered_rows(text, columns="price")[50][1]["price"] == str(ROWS[0]["price"])
    np.testing.assert_array_equal(
        predict_all(loaded_model, "t.jsonl")[50:], predict_all(loaded_model, ROWS)
    )
    with pytest.raises(DataError, match=r'no row has the key "price"\. Did you mean "prize"'):
        predict_all(
            loaded_model, write_file("t.jsonl", format_json_lines(ROWS).replace("price", "prize"))
        )


@both_engines
@pytest.mark.parametrize(
    ("bad_line", "cause"),
    [
        ('{"a": 1', "not JSON"),
        ('{"a": 1} {"a": 2}', "not JSON"),
        ('{"a": 01}', "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"a": "\\ud800"}', "broken Unicode"),
        ('{"a": ' + "[" * 32 + "]" * 32 + "}", "limit of 32"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "limit of 32"),
    ],
    ids=range(7),
)
def test_bad_line_is_reported_or_skipped(bad_line, cause, uses_kernels):
    text = f'{{"a": 1}}\n{{"a": 2}}\n{bad_line}\n{{"a": 3}}'
    with pytest.raises(DataError, match=rf"t\.jsonl, line 3: .*{cause}"):
        read_numbered_rows(text, uses_kernels)
    assert [row["a"] for _, row in read_numbered_rows(text, uses_kernels, skip_bad_rows=True)] == [
        "1",
        "2",
        "",
        "3",
    ]


def test_comments_above_the_rows_are_skipped():
    assert read_numbered_rows('// exported today\n\n# by us\n{"a": 1}\n') == [(4, {"a": "1"})]


@both_engines
def test_maximum_nesting_depth_is_read(uses_kernels):
    assert read_numbered_rows('{"a": ' + "[" * 31 + "7" + "]" * 31 + "}", uses_kernels) == [
        (1, {"a": "7"})
    ]


@pytest.mark.parametrize("text", [json.dumps(ROWS), json.dumps(ROWS[0], indent=1)], ids=["[", "{"])
def test_json_document_is_rejected(text):
    with pytest.raises(DataError, match=r"one object on each line.\n.*jq -c"):
        read_numbered_rows(text)


def format_aligned(justify):
    cells = TABLE.astype(object).fillna("NA").replace("São Paulo", '"São Paulo"').map(str)
    rows = [list(TABLE), *cells.to_numpy().tolist()]
    return "".join(" ".join(justify(cell, 14) for cell in row) + "\n" for row in rows)


SPACE_DELIMITED = {
    "single": TABLE.to_csv(sep=" ", index=False),
    "left": format_aligned(str.ljust),
    "right": format_aligned(str.rjust).replace("\n", "\r\n"),
    "titled": "Bookings of June\n\n" + format_aligned(str.ljust),
}


@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("layout", SPACE_DELIMITED)
def test_space_and_comma_delimiters_give_the_same_model(layout, engine):
    TABLE.to_csv("t.csv", index=False)
    model = fit_linear("t.csv", label="cancelled", engine=engine, passes=1)
    other_model = fit_linear(
        write_file("t", SPACE_DELIMITED[layout]), label="cancelled", engine=engine, passes=1
    )
    np.testing.assert_array_equal(predict_all(other_model, "t"), predict_all(model, "t.csv"))
    assert next(streamlearn.read("t")).schema.names == list(TABLE)


def test_spaces_in_values_are_not_delimiters():
    assert read_numbered_rows("full name\nAnn Lee\nBo Berg\n")[0][1] == {"full name": "Ann Lee"}
    assert read_numbered_rows("a b,c\nx 1,2\nx 3,4\n")[0][1] == {"a b": "x 1", "c": "2"}
    path = write_file("t.csv", "id,total price\n" + "a b,1\n" * 9)
    assert (
        "Did you mean" in run_command("fit", path, "--label", "price", "-o", "m", status=2).stderr
    )


def test_space_delimited_input_without_header_or_with_row_names():
    assert read_numbered_rows(" 1  2\n30 40\n", columns="a,b")[0][1] == {"a": "1", "b": "2"}
    assert read_numbered_rows(" a b\n0 x y\n1  z\n", delimiter=" ")[1][1] == {
        "column_1": "1",
        "a": "",
        "b": "z",
    }
    with pytest.raises(DataError, match="row names"):
        fit_linear(write_file("t", '"x" "y"\n"1" 5 1\n"2" 6 0\n"3" 6 0\n'), label="y")
