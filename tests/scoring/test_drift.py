"""Drift detection reports the shifted columns, and nothing for the training distribution."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import fit_linear, generate_bookings, run_command, write_csv

import streamlearn


def generate_store_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    rows = generate_bookings(row_count, seed)
    for row in rows:
        row["store"] = f"s{rng.integers(300)}"
        row["user"] = f"u{rng.zipf(1.2)}"
        row["refund"] = round(rng.gamma(2, 5), 2) if rng.random() < 0.2 else 0
        row["tags"] = " ".join(rng.choice(list("abcdefgh"), 2))
    return rows


@pytest.fixture(scope="module")
def store_model():
    return streamlearn.fit(
        generate_store_rows(6000, 0), label="cancelled", model="linear", tokens="tags"
    )


def detect_drift(model, rows):
    return model.evaluate(rows, quiet=True).drift


@pytest.mark.parametrize("row_count", [1, 30, 100, 3000])
def test_no_drift_for_samples_of_the_training_distribution(store_model, row_count):
    for seed in range(1, 2 + 600 // max(row_count, 30)):
        assert detect_drift(store_model, generate_store_rows(row_count, seed)) == []


def test_row_order_is_not_drift(small_buffers):
    def sort_by_store(rows):
        return sorted(rows, key=lambda row: (row["store"], row["nights"]))

    path = write_csv("train.csv", sort_by_store(generate_store_rows(12_000, 0)))
    model = streamlearn.fit(path, label="cancelled", model="linear", shuffle="always")
    for rows in (generate_store_rows(3000, 1), sort_by_store(generate_store_rows(6000, 2))):
        assert detect_drift(model, write_csv("test.csv", rows)) == []


@pytest.mark.parametrize(
    ("column", "transform", "change"),
    [
        ("city", lambda row: row["city"] + "x" * (int(row["nights"]) < 8), "new values"),
        ("store", lambda row: "new " + row["store"], "new values"),
        ("tags", lambda row: "yy zz", "new values"),
        ("store", lambda row: row["store"] * (int(row["nights"]) < 10), "missing"),
        ("arrival", lambda row: "", "missing"),
        ("price", lambda row: row["price"] and float(row["price"]) * 100, "above"),
        ("price", lambda row: row["price"] and float(row["price"]) / 2, "above"),
        ("refund", lambda row: row["refund"] * 100, "above"),
    ],
)
def test_only_the_shifted_column_is_reported(store_model, column, transform, change):
    findings = detect_drift(
        store_model, [row | {column: transform(row)} for row in generate_store_rows(2000, 1)]
    )
    (column_finding,) = [finding for finding in findings if finding["column"]]
    assert column_finding["column"] == column and column_finding["change"].startswith(change)


def test_reported_fractions_are_accurate_and_later_dates_are_not_drift(store_model):
    rows = generate_store_rows(3000, 1)
    assert (
        detect_drift(store_model, [row | {"arrival": "2034" + row["arrival"][4:]} for row in rows])
        == []
    )
    rows = [row | {"price": row["price"] and 2 * float(row["price"])} for row in rows]
    findings = {finding["column"]: finding for finding in detect_drift(store_model, rows)}
    edge = float(findings["price"]["change"].split()[1])
    for key, sample_rows in (("now", rows), ("training", generate_store_rows(6000, 0))):
        fraction = np.mean([float(row["price"]) > edge for row in sample_rows if row["price"]])
        assert findings["price"][key] == pytest.approx(fraction, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"model": "net"}, {"model": "counts", "key": "city,nights"}])
def test_commands_and_python_api_warn_of_drift(train_path, test_path, options):
    model = fit_linear(train_path, "m", label="cancelled", **options)
    shifted_path = write_csv(
        "moved.csv", [row | {"nights": "14"} for row in generate_bookings(500, 1)]
    )
    for command in ("predict", "evaluate"):
        column_line, mean_line = run_command(command, "m", shifted_path).stderr.splitlines()[-2:]
        assert "nights: 100% above" in column_line and "mean prediction" in mean_line
        assert "Drift" not in run_command(command, "m", test_path).stderr
    assert run_command("predict", "m", shifted_path, "--quiet").stderr == ""
    with pytest.warns(streamlearn.DriftWarning, match="nights") as warning_records:
        model.predict_all(shifted_path)
    assert warning_records[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        model.predict_all(shifted_path, quiet=True)
        model.diagnostics.pop("drift")
        model.predict_all(shifted_path)


def test_drift_reference_stores_no_cell_values():
    rows = [
        row | {"mail": f"ann{index % 3}@example.org"}
        for index, row in enumerate(generate_bookings(900))
    ]
    fit_linear(rows, "m", label="cancelled", no_names=True)
    assert json.dumps(streamlearn.load("m").diagnostics["drift"]["columns"]).count("mail") == 1
    assert not any(word in Path("m").read_bytes() for word in (b"example.org", b"Lisboa"))
