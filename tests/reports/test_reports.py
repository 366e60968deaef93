"""The reports of inspect, profile, evaluate and tune, and leak detection."""

import json
import shlex
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    fit_linear,
    generate_bookings,
    generate_clicks,
    predict_all,
    run_command,
    write_csv,
)

import streamlearn
from streamlearn.errors import import_extra


def fit_and_inspect(rows, *options):
    run_command("fit", write_csv("t.csv", rows), "-o", "m", *options)
    Path("t.csv").unlink()
    return json.loads(run_command("inspect", "m", "--json", "--top", 1000).stdout)


@pytest.mark.slow
def test_inspect_names_features_with_sign_and_support():
    rows = [
        row
        | {
            "note": f"x {'paid' if row['cancelled'] == 'no' and index % 2 else 'y'}",
            "noise": index % 5,
        }
        for index, row in enumerate(generate_bookings(4000))
    ]
    result = fit_and_inspect(rows, "--label", "cancelled", "--tokens", "note", "-q", "city,noise")
    features = {entry["name"]: entry for entry in result["features"]}
    assert features["city=São Paulo"]["weight"] > 0 > features["city=Lisboa"]["weight"]
    assert features["city=Lisboa"]["support"] == sum(row["city"] == "Lisboa" for row in rows)
    assert result["features"][0]["name"] == "note has paid"
    assert features["price, as it rises"]["weight"] > 0
    assert features["arrival weekday=Sunday"]["weight"] > 0
    assert any(name.startswith("price in ") for name in features)
    assert any(" & noise=" in name for name in features)
    importance = {entry["name"]: entry["importance"] for entry in result["columns"]}
    assert importance["noise"] < 0.5 * importance["city"]
    assert sum(importance.values()) == pytest.approx(1, abs=0.01)
    assert "note has paid" in run_command("inspect", "m").stdout


@pytest.mark.slow
def test_model_file_omits_rare_values_and_all_values_with_no_names():
    rows = generate_bookings(1500)
    for row in rows[:19]:
        row |= {"city": "Secretville", "price": "987654.32", "cancelled": "yes"}
    fit_and_inspect(rows, "--label", "cancelled")
    model_bytes = Path("m").read_bytes()
    assert b"Lisboa" in model_bytes
    assert b"Secretville" not in model_bytes
    assert b"987654.32" not in model_bytes
    assert fit_and_inspect(rows, "--label", "cancelled", "--no-names")["features"] is None
    assert b"Lisboa" not in Path("m").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        ["--model", "net"],
        ["--engine", "vw", "--passes", 1],
        ["--model", "counts", "--key", "city,nights"],
    ],
    ids=str,
)
def test_every_model_can_be_inspected(options):
    result = fit_and_inspect(generate_bookings(1500, 0, 3), "--label", "cancelled", *options)
    assert result["columns"][0]["importance"] > 0.25
    assert (result["features"] is None) == ("net" not in options)  # a net has a linear model
    assert "importance" in run_command("inspect", "m").stdout


LEAKY_COLUMNS = {
    "a status": (
        2,
        lambda index, row: {"no": "Check-Out", "yes": ("Canceled", "No-Show")[index % 2]}[
            row["cancelled"]
        ],
    ),
    "a date that is missing": (
        4,
        lambda index, row: "" if row["cancelled"] == "b" else row["arrival"],
    ),
    "a receipt that is missing": (
        2,
        lambda index, row: f"receipt{index}" if row["cancelled"] == "no" else "",
    ),
    "a refund": (2, lambda index, row: round(1 + index / 7, 2) if row["cancelled"] == "yes" else 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("leak_name", LEAKY_COLUMNS)
def test_fit_and_profile_report_leaking_column(leak_name):
    class_count, compute_value = LEAKY_COLUMNS[leak_name]
    rows = [
        row | {"later on": compute_value(index, row)}
        for index, row in enumerate(generate_bookings(2000, 0, class_count))
    ]
    assert streamlearn.profile(rows, label="cancelled")["leaks"] == ["later on"]
    assert (
        "--ignore 'later on'"
        in run_command("fit", write_csv("t.csv", rows), "--label", "cancelled", "-o", "m").stderr
    )


def test_identifiers_and_rare_labels_are_not_reported_as_leaks():
    rows = [
        row | {"id": f"r{index}", "pair": f"p{index // 2}", "y": int(index % 400 == 0)}
        for index, row in enumerate(generate_clicks(12_000))
    ]
    assert streamlearn.fit(rows, label="y", categorical="*", passes=1).summary["leaks"] == []
    assert streamlearn.profile(generate_bookings(900), label="cancelled")["leaks"] == []


@pytest.mark.parametrize("is_large", [False, True])
def test_profile_matches_pandas(is_large, request, monkeypatch):
    if is_large:
        request.getfixturevalue("small_buffers")
        monkeypatch.setattr("streamlearn.reports.profile.SAMPLE_CELL_COUNT", 25_000)
    frame = pd.read_csv(
        write_csv("t.csv", generate_bookings(12_000)), keep_default_na=False, na_values=[""]
    )
    statistics = streamlearn.profile("t.csv", label="cancelled")
    tolerance = 0.05 if is_large else 1e-9
    columns = {column["name"]: column for column in statistics["columns"]}
    assert statistics["rows"] == 12_000
    assert (statistics["sample_rows"] < 12_000) == is_large
    assert 16 <= statistics["bits"] <= 18
    assert {
        entry["name"]: entry["rows"] for entry in statistics["classes"]
    } == frame.cancelled.value_counts().to_dict()
    for name, column in columns.items():
        assert column["missing"] == pytest.approx(frame[name].isna().mean())
        assert column["distinct"] == pytest.approx(frame[name].nunique(), rel=tolerance)
    price = columns["price"]["quantiles"]
    assert (price["min"], price["max"]) == (frame.price.min(), frame.price.max())
    assert price["median"] == pytest.approx(frame.price.median(), rel=max(tolerance, 1e-3))
    assert columns["city"]["commonest"][0]["share"] == pytest.approx(
        frame.city.value_counts(normalize=True).max(), rel=2 * tolerance
    )
    assert columns["ref"]["likely_identifier"]
    assert columns["ref"]["information"] < 0.005 < 0.05 < columns["city"]["information"]
    assert columns["arrival"]["quantiles"]["min"] == "2023-01-01"


class PageParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.urls, self.text = [], [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [
            value
            for key, value in attributes
            if key.endswith(("src", "href")) and not value.startswith("#")
        ]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
def test_pages_are_self_contained_and_escape_markup(class_count):
    markup = "<script>$\\x$</script>"
    rows = [
        {
            markup: row["city"].replace("Oslo", "<img src=x>"),
            "y": "<b>" + row["cancelled"],
            "empty": "",
            "same": 1,
        }
        | {name: row[name] for name in ("price", "nights", "arrival")}
        for row in generate_bookings(1000, 0, class_count)
    ]
    run_command("fit", write_csv("t.csv", rows), "--label", "y", "-o", "m")
    run_command("profile", "t.csv", "--label", "y", "--report", "p.html")
    run_command("profile", "t.csv", "--report", "unlabelled.html")
    run_command("evaluate", "m", "t.csv", "--report", "e.html")
    expected = {
        "p.html": ["Distributions", "Over time", "Missing values", "Correlations", "<img src=x>"],
        "unlabelled.html": ["Distributions"],
        "e.html": [
            "ROC",
            "Precision and recall",
            "Calibration",
            "Confusion matrix",
            "Learning curve",
            "Column importance",
        ],
    }
    for path, expected_texts in expected.items():
        page = PageParser(path)
        assert page.tags.count("svg") >= 6
        assert not {"script", "img", "image", "link"} & set(page.tags)
        assert not page.urls
        assert all(text in page.text for text in [*expected_texts, markup])


def test_missing_extra_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(streamlearn.StreamlearnError, match=r'pip install "\.\[report\]"'):
        import_extra("jinja2", "report")


@pytest.mark.slow
def test_tune_finds_interaction_and_its_command_reproduces_model():
    path = write_csv("t.csv", generate_clicks(8000, 0, interaction_scale=1))
    test_rows = generate_clicks(3000, 1, interaction_scale=1)
    result = json.loads(
        run_command(
            "tune", "--label", "y", "-o", "m", "--model", "linear", "--trials", 12, "--json", path
        ).stdout
    )
    default_model = fit_linear(path, label="y")
    assert len(result["trials"]) == 12
    assert result["rows"] == 8000
    assert result["trials"][0]["learning_rate"] == default_model.hyperparameters.learning_rate
    assert ["a", "b"] in result["trials"][result["winner"] - 1]["crosses"]
    assert any(trial["log_loss"] is None for trial in result["trials"])
    tuned_model = streamlearn.load("m")
    assert (
        tuned_model.evaluate(test_rows).log_loss < 0.95 * default_model.evaluate(test_rows).log_loss
    )
    run_command(*shlex.split(result["command"])[1:])
    np.testing.assert_array_equal(
        predict_all(streamlearn.load("m"), test_rows), predict_all(tuned_model, test_rows)
    )
    assert (
        "defaults"
        in run_command(
            "tune", "--label", "y", "-o", "m", "--trials", 2, stdin=Path(path).read_bytes()
        ).stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize("order", ["mixed", "sorted", "sorted later"])
def test_tune_reads_large_stream_once_in_any_order(order, small_buffers):
    rows = generate_clicks(30_000, 0, interaction_scale=1)
    start = {"mixed": 30_000, "sorted": 0, "sorted later": 6000}[order]
    rows[start:] = sorted(rows[start:], key=lambda row: -row["y"])
    model = streamlearn.tune(iter(rows), label="y", trials=8, l2=0.5)
    default_model = fit_linear(generate_clicks(30_000, 0, interaction_scale=1), label="y")
    tuned_loss, default_loss = (
        candidate.evaluate(generate_clicks(3000, 1, interaction_scale=1)).log_loss
        for candidate in (model, default_model)
    )
    assert model.summary["rows"] == 30_000
    assert model.summary["shuffled"] == (order != "mixed")
    assert tuned_loss < 0.92 * default_loss
    assert model.hyperparameters.l2 == 0.5


@pytest.mark.slow
def test_tune_is_deterministic_and_searches_hidden_size():
    first_trials, second_trials = (
        streamlearn.tune(
            generate_bookings(800), label="cancelled", model="net", trials=4, threads=thread_count
        ).summary["tuning"]["trials"]
        for thread_count in (1, 2)
    )
    assert first_trials == second_trials
    assert len({trial["hidden"] for trial in first_trials}) > 1
