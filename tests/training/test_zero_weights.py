"""Rows of weight 0 give the same results as the same input without them."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    create_csv_stream,
    fit_linear,
    format_csv,
    generate_bookings,
    run_command,
    write_csv,
    write_file,
)

import streamlearn
from streamlearn.errors import DataError
from streamlearn.options import DataOptions
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema import inference_sample
from streamlearn.sklearn import StreamClassifier, StreamRegressor
from streamlearn.transforms.open_table import open_table

OPTIONS = {"label": "cancelled", "weight": "w"}


def create_rows(row_count, seed=0):
    """Return `row_count` weighted rows, and a copy interleaved with invalid rows of weight 0."""
    rng = np.random.default_rng(seed)
    weighted_rows = [
        row | {"w": str(rng.integers(1, 4))} for row in generate_bookings(row_count, seed)
    ]
    excluded_row = {"ref": "same", "city": "Nowhere", "nights": "many", "price": "1e12"}
    excluded_row |= {"arrival": "never", "cancelled": "unknown"}
    padded_rows = []
    for index, row in enumerate(weighted_rows):
        for _ in range(rng.integers(3) if index else 50):
            padded_rows.append(excluded_row | {"w": rng.choice(["0", "0.0", "-0", "0e0"]).item()})
        padded_rows.append(row)
    return weighted_rows, padded_rows


def assert_same_model(actual, expected):
    actual.save("actual.model")
    expected.save("expected.model")
    assert actual.summary == expected.summary
    assert Path("actual.model").read_bytes() == Path("expected.model").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"engine": "numpy"},
        {"model": "auto"},
        {"model": "counts", "key": "city"},
        {"label": "price"},
        {"holdout": "20%"},
        {"holdout": "last:20%", "refit": True},
        {"holdout_where": "nights > 11"},
        {"derive": "long_stay=nights > 7", "where": "nights > 1"},
        {"derive": "doubled=2 * w", "weight": "doubled"},
        {"keep_negatives": 0.5},
        {"half_life": 300},
    ],
    ids=str,
)
def test_model_file_is_identical(options):
    weighted_rows, padded_rows = create_rows(600)
    assert_same_model(
        *(
            fit_linear(create_csv_stream(rows), **OPTIONS | options)
            for rows in (padded_rows, weighted_rows)
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("source_format", ["gzip", "parquet", "frame", "dicts"])
def test_model_is_identical_past_the_inference_sample(source_format, monkeypatch):
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 7000)

    def create_source(rows):
        if source_format == "dicts":
            return iter(rows)
        if source_format == "gzip":
            return write_file("rows.csv.gz", gzip.compress(format_csv(rows).encode()))
        frame = pd.DataFrame(rows).astype({"w": float})
        frame.to_parquet("rows.parquet")
        return frame if source_format == "frame" else "rows.parquet"

    weighted_rows, padded_rows = create_rows(3000)
    assert_same_model(
        *(fit_linear(create_source(rows), **OPTIONS) for rows in (padded_rows, weighted_rows))
    )


def test_whole_blocks_of_weight_zero_are_not_retained():
    weighted_rows, padded_rows = create_rows(300)
    path = write_csv("rows.csv", padded_rows[:1] * 150_000 + weighted_rows)
    table = open_table(path, DataOptions(**OPTIONS), ReadMonitor())
    assert sum(batch.data.nbytes for batch in table.sample.buffered_batches) < 100_000
    assert_same_model(
        fit_linear(path, **OPTIONS), fit_linear(create_csv_stream(weighted_rows), **OPTIONS)
    )


def test_cluster_model_is_identical(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 7000)
    options = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(protocol="tcp://", **options) as client:
        models = [
            fit_linear(write_csv("rows.csv", rows), cluster=client, **OPTIONS)
            for rows in create_rows(3000)
        ]
    for model in models:
        assert model.summary.pop("rounds")  # it holds timings
    assert_same_model(*models)


def test_weights_from_a_join_are_applied():
    write_file(
        "weights.csv", "city,factor\nNowhere,0\nLisboa,1\nSão Paulo,2\nZürich,1\nNA,1\nOslo,3\n"
    )
    options = {"label": "cancelled", "weight": "factor", "join": "weights.csv:city", "na": "?"}
    weighted_rows, padded_rows = create_rows(300)
    actual, expected = (
        fit_linear(create_csv_stream(rows), **options) for rows in (padded_rows, weighted_rows)
    )
    assert_same_model(actual, expected)


def test_continued_training_and_holdout_file_are_identical():
    initial_model = fit_linear(create_rows(300, 1)[0], **OPTIONS)
    pairs = zip(create_rows(400), create_rows(200, 2), strict=True)
    models = [
        streamlearn.fit(
            create_csv_stream(rows),
            from_model=initial_model,
            holdout=create_csv_stream(holdout_rows),
        )
        for rows, holdout_rows in pairs
    ]
    assert_same_model(*models)


def test_evaluate_profile_and_convert_are_identical():
    weighted_rows, padded_rows = create_rows(400)
    model = fit_linear(weighted_rows, **OPTIONS)

    def compute_results(rows):
        streamlearn.convert(create_csv_stream(rows), "rows.vw", **OPTIONS)
        scores = model.evaluate(create_csv_stream(rows), weight="w", by="city").to_json()
        return (
            scores,
            streamlearn.profile(create_csv_stream(rows), **OPTIONS),
            Path("rows.vw").read_text(),
        )

    assert compute_results(padded_rows) == compute_results(weighted_rows)


def test_scoring_keeps_every_row():
    rows = [row | {"w": index % 2} for index, row in enumerate(generate_bookings(200))]
    assert len(fit_linear(rows, **OPTIONS).predict_all(rows)) == 200
    unlabelled_rows = [{"city": row["city"], "w": row["w"]} for row in rows]
    assert streamlearn.convert(unlabelled_rows, "rows.vw", **OPTIONS).rows == 200


def test_invalid_weight_is_reported_only_in_selected_rows():
    weighted_rows, _ = create_rows(200)
    rows = [*weighted_rows, weighted_rows[0] | {"city": "Nowhere", "w": "heavy"}]
    with pytest.raises(DataError, match='line 202: weight "w" is "heavy"'):
        fit_linear(create_csv_stream(rows), **OPTIONS)
    summary = fit_linear(
        create_csv_stream(rows), **OPTIONS, where="city IS DISTINCT FROM 'Nowhere'"
    ).summary
    assert (summary["rows"], summary["stray_words"]) == (200, {})


def test_all_zero_weights_name_the_column():
    path = write_csv("rows.csv", create_rows(10)[1][:50])
    result = run_command("fit", path, "--label", "cancelled", "--weight", "w", "-o", "m", status=1)
    assert 'no row has a weight above 0 in "w"' in result.stderr


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("estimator_type", "label"), [(StreamClassifier, "cancelled"), (StreamRegressor, "price")]
)
def test_estimators_are_identical(estimator_type, label, method):
    def compute_predictions(rows):
        frame = (
            pd.DataFrame(rows).replace({"price": {"": "1"}}).astype({"price": float, "w": float})
        )
        estimator, names = estimator_type(model="linear"), ["city", "nights"]
        getattr(estimator, method)(frame[names], frame[label], sample_weight=frame.w)
        predict = getattr(estimator, "predict_proba", estimator.predict)
        return predict(pd.DataFrame(generate_bookings(20, 1))[names])

    np.testing.assert_array_equal(*map(compute_predictions, create_rows(300)))
