"""Test that each export format gives the same training and scoring results as plain CSV."""

import csv
import datetime
import gzip
import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import (
    fit_linear,
    format_csv,
    generate_bookings,
    parse_csv,
    predict_all,
    run_command,
    write_csv,
    write_file,
)

import streamlearn
from streamlearn import DataError

ROWS = [
    {column_name: value for column_name, value in row.items() if column_name != "ref"}
    for row in generate_bookings(300)
]
CLEAN_CSV = format_csv(ROWS)
HEADER, *LINES = CLEAN_CSV.splitlines(keepends=True)


def format_with_transformed_column(column_name, transform, **dialect):
    return format_csv(
        [row | {column_name: row[column_name] and transform(row[column_name])} for row in ROWS],
        **dialect,
    )


def format_with_dates(date_format):
    return format_with_transformed_column(
        "arrival", lambda day: datetime.date.fromisoformat(day).strftime(date_format)
    )


VARIANTS = {
    "semicolons": format_csv(ROWS, delimiter=";"),
    "tabs": format_csv(ROWS, delimiter="\t"),
    "pipes": format_csv(ROWS, delimiter="|"),
    "quoted": format_csv(ROWS, quoting=csv.QUOTE_ALL),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "spaces and quotes": format_csv(ROWS, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator in rows only": HEADER + "".join(LINES).replace("\n", ",\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "CRLF and a mark": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "mixed line ends": HEADER
    + "".join(line[:-1] + ("\n", "\r\n", "\r")[n % 3] for n, line in enumerate(LINES)),
    "blank rows": "\n" + HEADER + "\n   \n,,\n".join(LINES) + "\n,,,,\n\n",
    "title": "Bookings, all hotels\nExported 2024-01-31\n\n" + CLEAN_CSV,
    "padded title": "cancelled,,,,\n,,,,\n" + CLEAN_CSV,
    "sep line": "sep=;\n" + format_csv(ROWS, delimiter=";"),
    "names in capitals": HEADER.upper() + "".join(LINES),
    "another order": format_csv([dict(reversed(row.items())) for row in ROWS]),
    "12.0": format_with_transformed_column("nights", lambda n: f"{n}.0"),
    "1.2e1": format_with_transformed_column("nights", lambda n: f"{int(n):e}"),
    "decimal commas": format_with_transformed_column(
        "price", lambda price: price.replace(".", ","), delimiter=";"
    ),
    "accents apart": unicodedata.normalize("NFD", CLEAN_CSV),
    "labels in capitals": format_with_transformed_column("cancelled", str.upper),
    "repeated header": HEADER + "".join(LINES[:100]) + "\ufeff" + HEADER + "".join(LINES[100:]),
    **{
        date_format: format_with_dates(date_format)
        for date_format in (
            "%Y/%m/%d",
            "%d.%m.%Y",
            "%d %b %Y",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%Y-%m-%d 00:00:00",
        )
    },
}


@pytest.fixture(scope="module", params=["numba", "numpy", "vw"])
def clean_baseline(request):
    model = fit_linear(io.StringIO(CLEAN_CSV), label="cancelled", engine=request.param, passes=1)
    return request.param, model, predict_all(model, io.StringIO(CLEAN_CSV))


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_export_variant_gives_the_clean_result(variant, clean_baseline):
    (engine, model, expected), path = clean_baseline, write_file("t.csv", VARIANTS[variant])
    np.testing.assert_array_equal(predict_all(model, path), expected)
    assert model.evaluate(path) == model.evaluate(io.StringIO(CLEAN_CSV))
    if variant == "names in capitals" and engine == "vw":
        expected = pytest.approx(expected, abs=1e-3)  # equal except for hash collisions
    variant_model = fit_linear(path, label="cancelled", engine=engine, passes=1)
    assert predict_all(variant_model, io.StringIO(CLEAN_CSV)).tolist() == (
        expected.tolist() if isinstance(expected, np.ndarray) else expected
    )


def create_frame():
    return pd.read_csv(
        io.StringIO(CLEAN_CSV), keep_default_na=False, na_values=[""], parse_dates=["arrival"]
    )


def write_parquet():
    pyarrow.parquet.write_table(pa.table(create_frame()), "t.parquet")
    return "t.parquet"


def create_duckdb_relation():
    import duckdb

    return duckdb.read_parquet(write_parquet())


SOURCES = {
    "gzip": lambda: write_file("t.gz", gzip.compress(CLEAN_CSV.encode())),
    "two files": lambda: [
        write_file("a", HEADER + "".join(LINES[:99])),
        write_file("b", HEADER + "".join(LINES[99:])),
    ],
    "binary file": lambda: io.BytesIO(CLEAN_CSV.encode()),
    "dicts of text": lambda: iter(ROWS),
    "dicts of values": lambda: create_frame().to_dict("records"),
    "pandas": lambda: (
        create_frame().astype({"city": "category", "nights": float}).set_axis(range(600, 0, -2))
    ),
    "polars": lambda: pl.from_pandas(create_frame()),
    "arrow": lambda: pa.table(create_frame()).to_reader(max_chunksize=70),
    "parquet": write_parquet,
    "duckdb": create_duckdb_relation,
}


@pytest.mark.slow
@pytest.mark.parametrize("source_name", SOURCES)
def test_every_source_gives_the_same_model(source_name):
    fit_linear(write_file("t.csv", CLEAN_CSV), "clean.model", label="cancelled")
    model = fit_linear(SOURCES[source_name](), "other.model", label="cancelled")
    with open("clean.model", "rb") as expected_file, open("other.model", "rb") as actual_file:
        assert expected_file.read() == actual_file.read()
    np.testing.assert_array_equal(
        predict_all(model, SOURCES[source_name]()), predict_all(model, "t.csv")
    )


def test_booleans_agree_between_a_file_and_a_frame():
    table = pd.DataFrame({"flag": [True, False, False] * 30, "y": [True, False, False] * 30})
    table.to_csv("t.csv", index=False)
    model = fit_linear("t.csv", label="y")
    assert model.evaluate(table).log_loss == model.evaluate("t.csv").log_loss < 0.2


@pytest.mark.slow
def test_parquet_and_zip_work_on_the_command_line_and_on_a_pipe(model_path):
    expected = run_command("predict", model_path, write_file("t.csv", CLEAN_CSV)).stdout
    with open(write_parquet(), "rb") as file:
        assert (
            run_command("predict", model_path, "t.parquet").stdout
            == run_command("predict", model_path, stdin=file.read()).stdout
            == expected
        )


def test_scoring_ignores_extra_columns_and_requires_model_columns(model_path):
    loaded_model = streamlearn.load(model_path)
    extended_rows = [{"note": "x"} | row for row in ROWS]
    np.testing.assert_array_equal(
        predict_all(loaded_model, extended_rows), predict_all(loaded_model, ROWS)
    )
    with pytest.raises(DataError, match=r'no column "price". Did you mean "prize"'):
        predict_all(loaded_model, write_file("t.csv", CLEAN_CSV.replace("price", "prize")))


@pytest.mark.parametrize(
    ("column_name", "transform", "message"),
    [
        ("nights", lambda n: f"{n} nights", "held numbers"),
        ("arrival", lambda day: f"day {day[-2:]}", "held dates"),
        ("city", lambda city: str(len(city)), "held words"),
    ],
)
def test_column_type_change_is_an_error(model_path, column_name, transform, message):
    with pytest.raises(DataError, match=f'line 2: column "{column_name}" {message} in training'):
        predict_all(
            streamlearn.load(model_path),
            write_file("t.csv", format_with_transformed_column(column_name, transform)),
        )


def test_uppercase_values_do_not_change_predictions(model_path):
    loaded_model = streamlearn.load(model_path)
    np.testing.assert_array_equal(
        predict_all(
            loaded_model, write_file("t.csv", format_with_transformed_column("city", str.upper))
        ),
        predict_all(loaded_model, ROWS),
    )


def test_unparsed_value_is_a_token_and_is_counted():
    rows = [row | {"nights": "many"} if n in (0, 50) else row for n, row in enumerate(ROWS)]
    model = fit_linear(write_csv("t.csv", rows), label="cancelled")
    assert model.summary["stray_words"] == {"nights": 2}
    assert np.isfinite(predict_all(model, "t.csv")).all()


@pytest.mark.slow
def test_skipped_rows_are_reported_and_keep_their_output_position(model_path):
    path = write_file(
        "t.csv", HEADER + LINES[0] + "short,row\n" + "".join(LINES[1:]) + "Total,1,2,3,4\n"
    )
    assert (
        "t.csv, line 3"
        in run_command("fit", path, "--label", "cancelled", "-o", "m", status=1).stderr
    )
    fit_result = run_command("fit", path, "--label", "cancelled", "-o", "m", "--skip-bad-rows")
    assert "Trained on 300 rows" in fit_result.stderr
    assert "Skipped 2 bad rows" in fit_result.stderr
    assert "line 303" in fit_result.stderr
    expected = parse_csv(
        run_command("predict", model_path, write_file("clean.csv", CLEAN_CSV)).stdout
    )
    result = parse_csv(run_command("predict", model_path, path, "--skip-bad-rows").stdout)
    assert result == [*expected[:2], [""], *expected[2:], [""]]
