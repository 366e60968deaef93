"""Test `cv` against `fit`, `evaluate` and `predict` on explicitly constructed folds."""

import csv
import datetime
import gzip
import io
import json
import math
import os
import signal
import subprocess
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import COMMAND, fit_linear, format_csv, generate_clicks, run_command, write_csv

import streamlearn
from streamlearn import DataError, UsageError
from streamlearn.training.cross_validation.folds import compute_period_starts

FIRST_DAY = datetime.date(2024, 1, 10)  # a Wednesday
K_FOLD = {"time": "none", "group": "none"}


def generate_sales(row_count, day_count=90, seed=0, is_sorted=False):
    rng = np.random.default_rng(seed)
    days = rng.integers(day_count, size=row_count)
    rows = []
    for index, day in enumerate((np.sort(days) if is_sorted else days).tolist()):
        shop, price = int(rng.integers(12)), round(float(rng.gamma(4, 3)), 2)
        sales = round(100 + 5 * shop - 2 * price + day + rng.normal(0, 5), 2)
        date = str(FIRST_DAY + datetime.timedelta(day))
        rows.append(
            {"ref": f"r{index}", "date": date, "shop": f"s{shop}", "price": price, "y": sales}
        )
    return rows


def run_cv(source, **options):
    """Return the result of `cross_validate` with the linear model, and its predictions."""
    options = {"label": "y", "model": "linear"} | options
    result = streamlearn.cross_validate(source, "oof.csv", **options)
    return result, list(csv.DictReader(io.StringIO(Path("oof.csv").read_text())))


def select_fold(rows, predictions, number):
    return [row for row, line in zip(rows, predictions, strict=True) if line["fold"] == str(number)]


def assert_fold_matches_fit(fold, rows, predictions, training_rows, loss_key, **options):
    model = fit_linear(write_csv("training.csv", training_rows), label="y", **options)
    validation_path = write_csv("validation.csv", select_fold(rows, predictions, fold["fold"]))
    expected = model.evaluate(validation_path, quiet=True, weight=options.get("weight")).to_json()
    assert fold["training_rows"] == len(training_rows)
    for key in ("rows", loss_key, f"base_{loss_key}"):
        assert fold[key] == pytest.approx(expected[key], rel=1e-6)
    lines = select_fold(predictions, predictions, fold["fold"])
    values = [[float(line[name]) for name in line if name != "fold"] for line in lines]
    expected_values = model.predict_all(validation_path, quiet=True)
    np.testing.assert_allclose(np.ravel(values), expected_values.ravel(), rtol=1e-6)


@pytest.mark.parametrize("row_count", [403, pytest.param(12_000, marks=pytest.mark.slow)])
def test_k_fold_equals_fit_on_the_other_folds(row_count, small_buffers):
    rows = generate_clicks(row_count)
    result, predictions = run_cv(write_csv("a.csv", rows), folds=3)
    assert result["validation"] == "random"
    sizes = [fold["rows"] for fold in result["folds"]]
    assert sum(sizes) == result["rows"] == row_count
    assert max(sizes) - min(sizes) <= 1
    for fold in result["folds"]:
        pairs = zip(rows, predictions, strict=True)
        training_rows = [row for row, line in pairs if line["fold"] != str(fold["fold"])]
        assert_fold_matches_fit(fold, rows, predictions, training_rows, "log_loss")
    probabilities = np.array([float(line["y"]) for line in predictions])
    likelihoods = np.where([row["y"] for row in rows], probabilities, 1 - probabilities)
    assert result["log_loss"] == pytest.approx(-np.log(likelihoods).mean(), rel=1e-5)
    losses = [fold["log_loss"] for fold in result["folds"]]
    assert result["mean"]["log_loss"] == pytest.approx(np.mean(losses))
    assert result["std"]["log_loss"] == pytest.approx(np.std(losses, ddof=1))


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("gap_days", [0, 7])
def test_backtest_equals_fit_on_the_earlier_rows(is_sorted, gap_days):
    rows = generate_sales(900, is_sorted=is_sorted)
    gap = datetime.timedelta(gap_days)
    result, predictions = run_cv(write_csv("a.csv", rows), ignore="ref", folds=2, gap=gap)
    assert (result["validation"], result["time_column"]) == ("time", "date")
    for fold in result["folds"]:
        dates = [row["date"] for row in select_fold(rows, predictions, fold["fold"])]
        assert fold["period"] == {"start": min(dates), "end": max(dates)}
        assert len(dates) == sum(min(dates) <= row["date"] <= max(dates) for row in rows)
        assert 240 < len(dates) < 330
        cutoff = str(datetime.date.fromisoformat(min(dates)) - gap)
        training_rows = [row for row in rows if row["date"] < cutoff]
        options = {"ignore": "ref", "time": "date"}
        assert_fold_matches_fit(fold, rows, predictions, training_rows, "rmse", **options)
    errors = []
    for row, line in zip(rows, predictions, strict=True):
        assert (line["y"] == "") == (row["date"] < result["folds"][0]["period"]["start"])
        errors += [float(line["y"]) - row["y"]] if line["y"] else []
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-5)


@pytest.mark.parametrize(
    ("every", "periods"),
    [
        ("day", [("2024-04-07", "2024-04-07"), ("2024-04-08", "2024-04-08")]),
        ("week", [("2024-04-01", "2024-04-07"), ("2024-04-08", "2024-04-08")]),
        ("month", [("2024-03-01", "2024-03-31"), ("2024-04-01", "2024-04-08")]),
    ],
)
def test_every_selects_the_latest_calendar_periods(every, periods):
    result, _ = run_cv(generate_sales(900), ignore="ref", every=every, folds=2, passes=1)
    assert [tuple(fold["period"].values()) for fold in result["folds"]] == periods


def test_period_starts_match_datetime():
    epoch = datetime.datetime(1970, 1, 1)
    timestamps = np.random.default_rng(0).uniform(-2e9, 4e9, 300)
    days = [(epoch + datetime.timedelta(seconds=value)).date() for value in timestamps]
    for every, expected in {
        "day": days,
        "week": [day - datetime.timedelta(day.weekday()) for day in days],
        "month": [day.replace(day=1) for day in days],
    }.items():
        starts = compute_period_starts(timestamps, every).tolist()
        assert starts == [(day - epoch.date()).total_seconds() for day in expected]


def test_backtest_of_three_numeric_times_skips_rows_without_one():
    rows = [row | {"year": 2001 + index % 3} for index, row in enumerate(generate_clicks(300))]
    rows[0]["year"] = None
    result, predictions = run_cv(rows, time="year")
    assert [fold["period"]["start"] for fold in result["folds"]] == [2002, 2003]
    assert [fold["training_rows"] for fold in result["folds"]] == [99, 199]
    assert (result["missing_time"], predictions[0]) == (1, {"y": "", "fold": ""})
    assert [fold["training_rows"] for fold in run_cv(rows, time="year", gap=1)[0]["folds"]] == [99]


@pytest.mark.parametrize("options", [{}, {"ignore": "date"}, {"model": "counts", "key": "shop"}])
def test_backtest_by_a_derived_column(options):
    rows = [row | {"y": int(row["y"] > 150)} for row in generate_sales(400)]
    derive = {"due": "date + interval 1 day"}
    result, _ = run_cv(rows, derive=derive, time="due", every="month", folds=1, **options)
    assert result["folds"][0]["period"] == {"start": "2024-04-01", "end": "2024-04-09"}
    assert result["rows"] == sum(row["date"] >= "2024-03-31" for row in rows)


def generate_date_parts():
    rows = generate_sales(900, day_count=800, is_sorted=True)
    for row in rows:
        row.update(zip(("year", "month", "day"), map(int, row.pop("date").split("-")), strict=True))
    return rows


def test_backtest_by_a_date_in_parts():
    rows = generate_date_parts()
    result, predictions = run_cv(rows, ignore="ref", every="month", folds=1)
    is_latest = [(row["year"], row["month"]) == (2026, 3) for row in rows]
    assert [line["fold"] == "1" for line in predictions] == is_latest
    assert result["folds"][0]["training_rows"] == is_latest.count(False)


def test_an_early_fold_may_have_a_constant_date_part():
    rows = generate_date_parts()
    result, _ = run_cv(rows, ignore="ref", folds=8, passes=1)
    assert result["folds"][0]["period"]["start"] < "2024-06-01"


def test_each_group_is_in_one_fold_of_similar_size():
    rows = generate_sales(600)
    result, predictions = run_cv(rows, group="shop", ignore=["ref", "shop"], folds=4, id="shop")
    assert (result["validation"], result["group_column"]) == ("group", "shop")
    assert [line["shop"] for line in predictions] == [row["shop"] for row in rows]
    pairs = {(line["shop"], line["fold"]) for line in predictions}
    assert Counter(fold for _, fold in pairs) == dict.fromkeys("1234", 3)


def test_five_groups_make_five_folds():
    rows = [row for row in generate_sales(400) if int(row["shop"][1:]) < 5]
    result, _ = run_cv(rows, group="shop", ignore="ref")
    sizes = sorted(fold["rows"] for fold in result["folds"])
    assert sizes == sorted(Counter(row["shop"] for row in rows).values())


def test_groups_are_detected():
    rng = np.random.default_rng(0)
    traits, labels = rng.normal(size=(60, 4)), rng.integers(2, size=60).tolist()
    rows = [
        dict(zip("abcd", (traits[patient] + rng.normal(0, 0.05, 4)).tolist(), strict=True))
        | {"patient": f"p{patient}", "y": labels[patient]}
        for patient in np.arange(60).repeat(10)
    ]
    with warnings.catch_warnings(action="ignore", category=streamlearn.StreamlearnWarning):
        result, predictions = run_cv(rows, folds=2, id="patient")
    assert (result["validation"], result["group_column"]) == ("group", "patient")
    assert len({(line["patient"], line["fold"]) for line in predictions}) == 60
    assert result["log_loss"] > 0.6


def test_duplicates_are_in_one_fold():
    rows = generate_sales(200) * 2
    result, predictions = run_cv(rows, ignore="ref", id="ref", folds=2, **K_FOLD)
    folds_by_ref = defaultdict(set)
    for line in predictions:
        folds_by_ref[line["ref"]].add(line["fold"])
    assert result["groups_duplicates"]
    assert {len(folds) for folds in folds_by_ref.values()} == {1}


def test_validation_labels_do_not_change_their_predictions():
    rows = generate_sales(400)
    options = {"ignore": "ref", "folds": 2, **K_FOLD}
    _, predictions = run_cv(rows, **options)
    for row in select_fold(rows, predictions, 1):
        row["y"] *= 1000
    _, new_predictions = run_cv(rows, **options)
    assert select_fold(new_predictions, predictions, 1) == select_fold(predictions, predictions, 1)
    assert select_fold(new_predictions, predictions, 2) != select_fold(predictions, predictions, 2)


def test_all_sources_give_the_same_result(small_buffers):
    rows = generate_clicks(3000)
    table = pa.Table.from_pylist(rows)
    os.mkdir("parts")
    for index in range(3):
        pq.write_table(table.slice(1000 * index, 1000), f"parts/{index}.parquet")
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    path, options = write_csv("a.csv", rows[:1200]), {"folds": 2, "passes": 1}
    expected, expected_predictions = run_cv(write_csv("all.csv", rows), threads=1, **options)
    for source in (
        table,
        iter(rows),
        "a.jsonl",
        ["parts"],
        [path, io.StringIO(format_csv(rows[1200:]))],
        [path, Path(write_csv("empty.csv", rows[:1])), table.slice(1200)],
    ):
        Path("empty.csv").write_text("a,b,c,d,y\n")
        result, predictions = run_cv(source, **options)
        assert predictions == expected_predictions
        assert result["log_loss"] == pytest.approx(expected["log_loss"])


def test_output_has_a_line_for_each_input_row():
    rows = [row | {"w": 1 + index % 3} for index, row in enumerate(generate_sales(300))]
    rows[1]["y"], rows[2]["w"], rows[3]["y"] = "", 0, "oops"
    lines = format_csv(rows).splitlines()
    lines[5] += ",extra"
    Path("a.csv").write_text("\n".join(lines))
    options = {"ignore": "ref", "weight": "w", "task": "regression", "skip_bad_rows": True}
    result, predictions = run_cv(
        "a.csv", where="ref <> 'r5'", id="ref", folds=2, **options, **K_FOLD
    )
    assert [line["ref"] for line in predictions[5:]] == [row["ref"] for row in rows[5:]]
    assert [index for index, line in enumerate(predictions) if not line["y"]] == [2, 3, 4, 5]
    assert (result["rows"], result["skipped"], result["unlabelled"]) == (295, 2, 1)
    pairs = [pair for pair in zip(rows, predictions, strict=True) if pair[0]["y"] and pair[1]["y"]]
    errors = [abs(row["y"] - float(line["y"])) for row, line in pairs]
    expected_mae = np.average(errors, weights=[row["w"] for row, _ in pairs])
    assert result["mae"] == pytest.approx(expected_mae, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "columns"),
    [({}, ["fold", "high", "low", "cv_fold"]), ({"positive": "high"}, ["y", "fold"])],
)
def test_a_class_may_be_absent_from_training(options, columns):
    rows = generate_sales(400)
    for row in rows:
        row["y"] = "fold" if row["date"] > "2024-04-03" else ("low", "high")[row["price"] > 12]
    with warnings.catch_warnings(action="ignore", category=streamlearn.StreamlearnWarning):
        result, predictions = run_cv(rows, ignore="ref", folds=2, **options)
    assert list(predictions[0]) == columns
    assert result["rows"] == sum(bool(line[columns[1]]) for line in predictions)
    assert math.isfinite(result["log_loss"])


@pytest.mark.parametrize(
    ("options", "loss_key"),
    [
        ({"loss": "quantile:0.1,0.9"}, "pinball_loss"),
        ({"loss": "poisson"}, "deviance"),
        ({"engine": "numpy"}, "rmse"),
        pytest.param({"model": "trees"}, "rmse", marks=pytest.mark.slow),
        pytest.param({"model": "net"}, "rmse", marks=pytest.mark.slow),
    ],
)
def test_losses_and_models_match_fit(options, loss_key):
    rows = generate_sales(400)
    result, predictions = run_cv(rows, ignore="ref", folds=1, **options)
    (fold,) = result["folds"]
    training_rows = [row for row in rows if row["date"] < fold["period"]["start"]]
    options = {"ignore": "ref", "time": "date", **options}
    assert_fold_matches_fit(fold, rows, predictions, training_rows, loss_key, **options)
    assert result[loss_key] == pytest.approx(fold[loss_key], rel=1e-5)


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"holdout": 0.1}, UsageError, "cv does not take --holdout"),
        ({"from_model": "a.model"}, UsageError, "cv does not take --from"),
        ({"save_every": 5}, UsageError, "cv does not take --save-every"),
        ({"cluster": "local:2"}, UsageError, "cv does not take --cluster"),
        ({"folds": 101}, UsageError, "from 1 to 100"),
        ({"folds": 1, **K_FOLD}, UsageError, "--folds 1 leaves no row"),
        ({"gap": "-1d"}, UsageError, "give a duration"),
        ({"gap": 7}, UsageError, "Add a unit, as in 7d"),
        ({"gap": "7d", "time": "price"}, UsageError, "Give a number"),
        ({"every": "day", "time": "price"}, UsageError, "--every day needs dates"),
        ({"every": "day", "time": "none"}, UsageError, "--every day needs a time column"),
        ({"every": "month", "folds": 4}, DataError, "only 3 months"),
        ({"gap": "99w"}, DataError, "a shorter --gap"),
        ({"group": "shop", "folds": 13}, DataError, "13 or more groups"),
        ({"id": "reff"}, DataError, 'Did you mean "ref"'),
    ],
)
def test_invalid_options_are_refused(options, error_type, message):
    with pytest.raises(error_type, match=message):
        run_cv(generate_sales(400), ignore="ref", **options)
    assert not os.listdir()


def test_a_failed_fold_is_named_and_keeps_the_old_output():
    rows = generate_sales(400)
    for row in rows:
        row["y"] = "abc"[2 if row["date"] > "2024-04-03" else row["price"] > 12]
    Path("oof.csv").write_text("old")
    with pytest.raises(UsageError, match=r'^fold 1 of 2: --positive "c"'):
        run_cv(rows, ignore="ref", folds=2, positive="c")
    assert Path("oof.csv").read_text() == "old"


@pytest.mark.slow
def test_command_reads_a_pipe_and_writes_all_outputs():
    name = "<script>day"
    text = format_csv(generate_sales(500)).replace("date", name, 1)
    arguments = ["cv", "--label", "y", "--ignore", "ref", "--model", "linear", "--every", "month"]
    outputs = ["-o", "oof.csv.gz", "--id", "ref", "--report", "cv.html"]
    lines = run_command(*arguments, *outputs, stdin=text).stdout.splitlines()
    assert lines[0].startswith(f"Backtest by {name} on the latest 3 months.")
    assert lines[2].split()[:7] == ["fold", "period", "trained", "on", "rows", "RMSE", "constant"]
    assert [line.split()[0] for line in lines[3:]] == ["1", "2", "3", "mean", "std", "pooled"]
    assert "2024-02-01 to 2024-02-29" in lines[3]
    predictions = gzip.decompress(Path("oof.csv.gz").read_bytes()).decode().splitlines()
    assert (predictions[0], len(predictions)) == ("ref,y,fold", 501)
    page = Path("cv.html").read_text()
    for fragment in ("Loss over time", "<svg", "2024-02-01 to 2024-02-29", "&lt;script&gt;day"):
        assert fragment in page
    assert "<script" not in page
    result = run_command(*arguments, "--json", "--quiet", stdin=text)
    assert (len(json.loads(result.stdout)["folds"]), result.stderr) == (3, "")


@pytest.mark.slow
def test_interrupt_writes_nothing():
    path = write_csv("a.csv", generate_clicks(3000))
    arguments = ["cv", path, "--label", "y", "--model", "linear", "--folds", "100", "-o", "oof.csv"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Fold 1 of 100")
        process.send_signal(signal.SIGTERM)
        assert process.stderr.read().endswith("error: interrupted.\n")
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir() == ["a.csv"]
