"""End-to-end tests of the commands, each in a subprocess."""

import gzip
import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    COMMAND,
    fit_linear,
    format_csv,
    generate_bookings,
    parse_csv,
    predict_all,
    read_output_line,
    run_command,
    run_python,
    start_command,
    write_csv,
)

import streamlearn


@pytest.mark.slow
def test_fit_evaluate_and_predict_end_to_end(train_path, test_path):
    fit_result = run_command(
        "fit", "--label", "cancelled", "-o", "m", stdin=gzip.compress(Path(train_path).read_bytes())
    )
    assert fit_result.stdout == ""
    for expected_text in (
        "Trained on 2,000 rows",
        '"yes" is positive',
        "dates: arrival",
        "row identifier): ref",
        "baseline",
        "trees",
    ):
        assert expected_text in fit_result.stderr
    linear_result = run_command(
        "fit", train_path, "--label", "cancelled", "--model", "linear", "-o", "linear"
    )
    assert "full" in linear_result.stderr
    scores = json.loads(run_command("evaluate", "m", test_path, "--json").stdout)
    assert scores["rows"] == 600 and scores["log_loss"] < 0.85 * scores["base_log_loss"]
    assert scores["auc"] > 0.75 and scores["accuracy"] > scores["base_accuracy"]
    assert f"{scores['log_loss']:.4f}" in run_command("evaluate", "m", test_path).stdout
    header, *rows = parse_csv(run_command("predict", "m", test_path).stdout)
    assert header == ["cancelled"]
    np.testing.assert_allclose(
        np.array(rows, float)[:, 0], predict_all(streamlearn.load("m"), test_path), rtol=1e-6
    )


@pytest.mark.slow
def test_fit_prints_json(train_path):
    result = run_command(
        "fit",
        train_path,
        "--label",
        "cancelled",
        "-o",
        "m",
        "--json",
        "--quiet",
        "--holdout",
        "10%",
    )
    summary = json.loads(result.stdout)
    assert result.stderr == "" and summary["rows"] + summary["validation_rows"] == 2000
    assert {"log_loss", "base_log_loss", "accuracy", "auc"} <= summary.keys()


def test_ids_are_copied_verbatim(model_path):
    ids = ["007", "18446744073709551615", " padded ", 'a,"b"', "two\nlines", "", "é", "=1+1"]
    path = write_csv(
        "t.csv", [row | {"ref": name} for row, name in zip(generate_bookings(8), ids, strict=True)]
    )
    run_command(
        "predict", model_path, path, "--id", "ref", "--as", "chance, in full", "-o", "out.csv.gz"
    )
    header, *rows = parse_csv(gzip.decompress(Path("out.csv.gz").read_bytes()).decode())
    assert header == ["ref", "chance, in full"] and [row[0] for row in rows] == ids


def test_a_probability_is_never_zero_or_one():
    rows = [{"x": f"v{index % 2}", "y": index % 2} for index in range(2000)]
    fit_linear(rows, "m", label="y", passes=5, learning_rate=500)
    probabilities = [
        float(row[0])
        for row in parse_csv(run_command("predict", "m", write_csv("t.csv", rows[:2])).stdout)[1:]
    ]
    assert 0 < probabilities[0] < 1e-6 and 1 - 1e-6 < probabilities[1] < 1


@pytest.mark.slow
def test_multiclass_probability_columns_and_top_k():
    rows = generate_bookings(1000, 0, 4)
    fit_linear(rows, "m", label="cancelled")
    path = write_csv("t.csv", rows[:30])
    header, *wide_rows = parse_csv(run_command("predict", "m", path).stdout)
    top_classes = [
        [header[index] for index in np.argsort(-np.array(row, float))[:2]] for row in wide_rows
    ]
    assert header == list("abcd")
    assert parse_csv(run_command("predict", "m", path, "--top", 2).stdout) == [
        ["cancelled"],
        *([" ".join(classes)] for classes in top_classes),
    ]
    long_rows = parse_csv(
        run_command("predict", "m", path, "--top", 2, "--long", "--id", "ref", "--as", "k").stdout
    )
    assert long_rows == [
        ["ref", "k"],
        *(
            [row["ref"], name]
            for row, classes in zip(rows, top_classes, strict=False)
            for name in classes
        ),
    ]
    assert (
        json.loads(run_command("evaluate", "m", path, "--json", "--top", 4).stdout)["map_at_k"]
        > 0.5
    )
    fit_linear(
        [row | {"cancelled": f"class {row['cancelled']}"} for row in rows], "m", label="cancelled"
    )
    assert "--long" in run_command("predict", "m", path, "--top", 2, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"engine": "numpy"},
        {"engine": "vw"},
        {"model": "net"},
        {"model": "counts", "key": "city"},
        {"derive": "each=price/nights"},
    ],
    ids=str,
)
def test_predict_streams_one_output_line_per_piped_line(options, train_path):
    model = fit_linear(train_path, "m", label="cancelled", passes=1, **options)
    rows = generate_bookings(4, 1)
    header, *lines = format_csv(rows).encode().splitlines(keepends=True)
    with start_command("predict", "m") as process:
        process.stdin.write(b"A title\n" + header)
        assert read_output_line(process) == "cancelled\n"
        for row, csv_line in zip(rows, lines, strict=True):
            process.stdin.write(csv_line)
            assert float(read_output_line(process)) == pytest.approx(
                model.predict_one(row), rel=1e-6
            )
        process.stdin.close()
        assert process.wait(60) == 0


@pytest.mark.slow
def test_progress_shows_on_a_terminal_only(train_path):
    controller_fd, terminal_fd = pty.openpty()
    subprocess.run(["stty", "cols", "120", "rows", "40"], stdin=terminal_fd, check=True)
    subprocess.run(
        [*COMMAND, "fit", train_path, "--label", "cancelled", "-o", "m", "--passes", "1"],
        stderr=terminal_fd,
        check=True,
    )
    terminal_output = os.read(controller_fd, 100_000).decode()
    assert "rows/s" in terminal_output and "loss" in terminal_output and "B/s" in terminal_output
    assert "rows/s" not in run_command("fit", train_path, "--label", "cancelled", "-o", "m").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "train.csv", "-o", "m"], "--label"),
        (["fit", "train.csv", "--label", "canceled", "-o", "m"], 'Did you mean "cancelled"'),
        (["fit", "train.csv", "--label", "cancelled"], "--output"),
        (["fit", "train.csv", "--label", "cancelled", "-o", "m", "-b", "33"], "from 1 to 32"),
        (["fit", "train.csv", "--label", "cancelled", "-o", "m", "--pases", "3"], "--passes"),
        (
            ["fit", "train.csv", "--label", "cancelled", "-o", "m", "--holdout", "150%"],
            "between 0% and 100%",
        ),
        (["train"], "No such command"),
    ],
)
def test_usage_error_exits_with_status_2(arguments, message, train_path):
    error = run_command(*arguments, status=2).stderr
    assert message in error and len(error.splitlines()) <= 2


def test_help_does_not_import_numpy_pyarrow_or_numba():
    program = """if True:
        import sys, streamlearn.cli.main as cli
        cli.main(["fit", "--help"], standalone_mode=False)
        print(*sys.modules)
    """
    assert not {"numpy", "pyarrow", "numba"} & set(run_python(program).stdout.split())


@pytest.mark.slow
def test_the_numpy_engine_runs_without_numba_and_the_library_is_silent(model_path, train_path):
    program = """if True:
        import sys
        sys.modules.update(numba=None, duckdb=None, vowpalwabbit=None)
        import streamlearn
        options = {"engine": "numpy", "cross": "*,*", "tokens": "city"}
        model = streamlearn.fit("train.csv", label="cancelled", **options)
        for candidate in (model, streamlearn.load("a.model")):
            assert candidate.evaluate("train.csv").auc > 0.8
        try:
            streamlearn.fit("train.csv", label="cancelled")
        except streamlearn.StreamlearnError as error:
            print(error)
    """
    result = run_python(program)
    assert "--engine numpy" in result.stdout and result.stderr == ""
