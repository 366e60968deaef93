"""The SQL values that expressions receive, and the validation of constants and functions."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pytest
from helpers import fit_linear, run_command, write_file

import streamlearn
from streamlearn import UsageError
from streamlearn.options import DataOptions
from streamlearn.transforms.pipeline import Pipeline

TABLE = "day,name,n,y\n" + "2024-01-31,ab,3,0\n2024-02-29,cd,0,1\n,,,1\n" * 10


def derive_column(source, *steps, **options):
    """Return the texts of the derived column `result`."""
    pipeline = Pipeline(DataOptions.parse({"derive": steps, **options}))
    batches = pipeline.open(source)
    return [text for batch in batches for text in batch.parse().get_column("result").to_pylist()]


def test_timestamps_keep_their_microseconds():
    values = [
        dt.datetime(2024, 5, 1, 9, 30, 5, 250_000),
        dt.datetime(1969, 12, 31, 23, 59, 59, 1),
        dt.datetime(2024, 5, 1, 9, 30, 5),
    ]
    epoch, microsecond = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
    expected = [str((value - epoch) // microsecond) for value in values]
    for source in (pa.table({"t": values}), [{"t": value.isoformat()} for value in values]):
        assert derive_column(source, "result=epoch_us(t)") == expected
    date_format = "%Y%m%d-%H.%M.%S.%f"
    rows = [{"t": value.strftime(date_format)} for value in values]
    assert derive_column(rows, "result=epoch_us(t)", date=f"t:{date_format}") == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["result=zip::VARCHAR"], ["01234", "54321", ""]),
        (["result=left(zip, 2)"], ["01", "54", ""]),
        (["result=zip LIKE '0%'"], ["true", "false", ""]),
        (["result=zip || '/' || (zip + 1)"], ["01234/1235", "54321/54322", ""]),
        (["zip=zip + 1", "result=zip::VARCHAR"], ["1235", "54322", ""]),
    ],
)
def test_integer_column_used_as_text_keeps_its_leading_zeros(steps, expected):
    frame = pd.DataFrame({"zip": ["01234", "54321", None] * 5, "other": "a"})
    for source in (frame, write_file("t.csv", frame.to_csv(index=False))):
        assert derive_column(source, *steps) == expected * 5


@pytest.mark.parametrize(
    "expression",
    [
        "day > '31/01/2024'",
        "n > 100 AND day BETWEEN '2024-01-01' AND '2024-02-30'",
        "day IN ('2024-01-31', 'today')",
        "coalesce(day, 'never')",
        "CASE WHEN n > 100 THEN 'never' ELSE day END",
        "n = 'three'",
        "n + CAST('x' AS INTEGER)",
        "n % 0",
        "regexp_matches(lower(name), '[a')",
        "name SIMILAR TO '(a'",
        "regexp_replace(name, '*', '')",
        "date_trunc('fortnight', day)",
    ],
)
def test_invalid_constant_is_a_usage_error(expression):
    with pytest.raises(UsageError, match="--derive"):
        derive_column(write_file("t.csv", TABLE), f"result={expression}")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("6 // n", ["2", "", ""]),
        ("6 // (n > 1)::INTEGER", ["6", "", ""]),
        ("year(make_date(2000, coalesce(n, 0), 1))", ["2000", "", ""]),
        ("strptime(name, '%Y')", ["", "", ""]),
        ("year(make_date(2023, month(day), 31))", ["2023", "", ""]),
        ("coalesce(TRY('x'::INTEGER), n)", ["3", "0", ""]),
    ],
)
def test_error_that_depends_on_the_row_gives_a_missing_value(expression, expected):
    assert derive_column(write_file("t.csv", TABLE), f"result={expression}") == expected * 10


def test_predict_rejects_an_invalid_filter():
    fit_linear(write_file("t.csv", TABLE), "m", label="y")
    result = run_command("predict", "m", "t.csv", "--where", "day > 'May'", status=2)
    assert '"May"' in result.stderr and not result.stdout


def test_hash_function_is_rejected_only_in_stored_expressions():
    path, condition = write_file("t.csv", TABLE), "hash(name) >= 0"
    for options in ({"derive": "bucket=HASH(name) % 4"}, {"where": condition}):
        with pytest.raises(UsageError, match="cannot store the function hash"):
            fit_linear(path, label="y", **options)
    model = streamlearn.fit(path, label="y", model="linear", where="md5_number_lower(name) >= 0")
    assert len(model.predict_all(path, where=condition)) == 30
