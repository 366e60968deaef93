"""`predict --json` writes the same values as the CSV output."""

import json

import pytest
from helpers import generate_bookings, parse_csv, run_command, write_csv, write_file

import streamlearn

SPECIAL_IDS = ['a "b"', "back\\slash", "line\nbreak", "tab\t\x01\x1f", "São, \u2028😀", "", "\\n"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--top", "2", "--long", "--explain", "2"]])
def test_json_lines_match_csv_values(options):
    class_names = dict(zip("abc", ['the "first"', "x\\y", "é"], strict=True))
    rows = [
        row | {"cancelled": class_names[row["cancelled"]]}
        for row in generate_bookings(700, class_count=3)
    ]
    streamlearn.fit(rows, "m", label="cancelled", model="linear", passes=1)
    path = write_csv(
        "odd.csv", [row | {"ref": ref} for row, ref in zip(rows, SPECIAL_IDS, strict=False)]
    )
    header, *csv_rows = parse_csv(run_command("predict", "m", path, "--id", "ref", *options).stdout)
    output = run_command("predict", "m", path, "--id", "ref", "--json", *options).stdout
    records = [json.loads(line) for line in output.split("\n")[:-1]]
    assert list(dict.fromkeys(record["ref"] for record in records)) == SPECIAL_IDS
    for csv_row, record in zip(csv_rows, records, strict=True):
        assert list(record) == header
        for text, value in zip(csv_row, record.values(), strict=True):
            assert value == (text if isinstance(value, str) else float(text))


def test_skipped_row_is_null_and_duplicate_keys_are_rejected(model_path):
    path = write_file("bad.csv", "ref,city,nights,price,arrival\n1,Oslo,2,3,2023-01-02\n1,2\n")
    output = run_command(
        "predict", model_path, path, "--json", "--skip-bad-rows", "--explain", 1
    ).stdout
    valid_record, skipped_record = map(json.loads, output.splitlines())
    assert 0 < valid_record["cancelled"] < 1 and skipped_record == dict.fromkeys(valid_record)
    result = run_command(
        "predict", model_path, path, "--json", "--id", "ref", "--as", "ref", status=2
    )
    assert 'two keys of the JSON would be "ref"' in result.stderr
