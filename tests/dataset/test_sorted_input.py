"""Sorted inputs are detected and shuffled, and logs in time order are not."""

import io

import numpy as np
import pytest
from helpers import (
    create_csv_stream,
    fit_linear,
    generate_clicks,
    list_current_directory,
    write_csv,
)

from streamlearn import DataError
from streamlearn.columns.features import Features
from streamlearn.dataset import spool
from streamlearn.dataset.batch import Batch
from streamlearn.schema import inference_sample

ROWS, TEST_ROWS = generate_clicks(40_000), generate_clicks(10_000, 1)
LABEL_SORTED_ROWS = sorted(ROWS, key=lambda row: row["y"])


ROWS_BY_ORDER = {
    "sorted": LABEL_SORTED_ROWS,
    "reversed": LABEL_SORTED_ROWS[::-1],
    "in runs": [
        row
        for start in range(0, 40_000, 1500)
        for row in sorted(ROWS[start : start + 1500], key=lambda row: row["y"])
    ],
    "sorted later": ROWS[:8000] + sorted(ROWS[8000:], key=lambda row: row["y"]),
    "sorted at the end": ROWS[:37_000] + sorted(ROWS[37_000:], key=lambda row: -row["y"]),
    "by a feature": sorted(ROWS, key=lambda row: row["a"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy", "vw"])
@pytest.mark.parametrize("order", ROWS_BY_ORDER)
def test_sorted_file_reaches_loss_of_shuffled_file(order, engine, small_buffers):
    unsorted_model, sorted_model = (
        fit_linear(write_csv("t.csv", rows), label="y", engine=engine)
        for rows in (ROWS, ROWS_BY_ORDER[order])
    )
    assert not unsorted_model.summary["shuffled"] and unsorted_model.summary["passes"] == 1
    assert sorted_model.summary["rows"] == 40_000
    assert (
        sorted_model.evaluate(TEST_ROWS).log_loss
        < 1.01 * unsorted_model.evaluate(TEST_ROWS).log_loss
    )
    assert list_current_directory() == ["t.csv"]


@pytest.mark.parametrize(
    "get_timestamp",
    [
        lambda index: 1_700_000_000 + index // 200 * 3600,
        lambda index: str(np.datetime64("2024-01-01") + index // 200),
    ],
)
def test_timestamp_column_has_no_scale_when_streamed(get_timestamp, small_buffers):
    log_rows = [row | {"when": get_timestamp(index)} for index, row in enumerate(ROWS)]
    early_rows = [
        row | {"when": get_timestamp(index % 3000)} for index, row in enumerate(TEST_ROWS)
    ]
    model_with_time, model_without_time = (
        fit_linear(log_rows, label="y", ignore=ignored_column) for ignored_column in (None, "when")
    )
    assert not model_with_time.summary["shuffled"]
    assert model_with_time.schema.columns[-1].knots == ()
    assert (
        model_with_time.evaluate(early_rows).log_loss
        < 1.02 * model_without_time.evaluate(early_rows).log_loss
    )
    assert fit_linear(log_rows, label="y", shuffle="always").schema.columns[-1].knots


def test_sorted_pipe_is_shuffled_or_rejected(small_buffers):
    assert fit_linear(create_csv_stream(ROWS_BY_ORDER["sorted"]), label="y").summary["shuffled"]
    with pytest.raises(DataError, match="--shuffle always"):
        fit_linear(create_csv_stream(ROWS_BY_ORDER["sorted later"]), label="y")
    assert fit_linear(
        create_csv_stream(ROWS_BY_ORDER["sorted later"]), label="y", shuffle="always"
    ).summary["shuffled"]
    assert fit_linear(
        create_csv_stream(ROWS_BY_ORDER["in runs"]), label="y", shuffle="never"
    ).summary["grouped"]


@pytest.mark.slow
def test_all_sorted_classes_are_found_before_training(small_buffers):
    rows = sorted((row | {"y": row["a"]} for row in ROWS), key=lambda row: row["y"], reverse=True)
    model = fit_linear(create_csv_stream(rows), label="y")
    assert model.classes == sorted({row["a"] for row in ROWS})
    assert model.evaluate([row | {"y": row["a"]} for row in TEST_ROWS]).accuracy == 1


def test_log_with_rare_positives_is_not_shuffled(monkeypatch):
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 200_000)
    rng = np.random.default_rng(0)
    labels = rng.random(400_000) < 1e-4 * (1 + 0.5 * np.sin(np.arange(400_000) / 20_000))
    lines = "".join(f"{index // 5000},{label:d}\n" for index, label in enumerate(labels))
    model = fit_linear(io.StringIO("hour,y\n" + lines), label="y")
    assert not model.summary["shuffled"] and not model.summary["leaks"]
    assert model.predict_one({"hour": 81}) < 1e-3


@pytest.mark.parametrize("chunk_bytes", [1000, 40_000, 10**9])
def test_spool_yields_each_row_once_in_random_order(chunk_bytes, monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(spool, "SEGMENTS_PER_CHUNK", 16)
    dataset, row_indices = spool.Spool(".", is_shuffled=True), np.arange(20_000, dtype=np.int32)
    for indices in np.array_split(row_indices, 9):
        dataset.add(
            Batch(
                Features.from_dense(indices[:, None].astype(np.uint32)),
                indices,
                np.ones(len(indices), np.float32),
            )
        )
    first_epoch_rows, second_epoch_rows = (
        Batch.concat(list(dataset.iter_batches(epoch))) for epoch in (0, 1)
    )
    assert (
        sorted(first_epoch_rows.labels)
        == row_indices.tolist()
        != first_epoch_rows.labels.tolist()
        != second_epoch_rows.labels.tolist()
    )
    assert (first_epoch_rows.features.hashes[:, 0] == first_epoch_rows.labels).all()
    assert np.abs(first_epoch_rows.labels.reshape(-1, 1000).mean(axis=1) - 10_000).max() < 1500
    assert list_current_directory() == []
    dataset.close()


def generate_rows_sorted_by_x(has_negative_values):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=50_000) if has_negative_values else 4 * rng.random(50_000))
    labels = rng.random(50_000) < 1 / (1 + np.exp(-0.4 * (x - x.mean())))
    return [
        row | {"x": round(a, 4), "y": int(b)}
        for row, a, b in zip(generate_clicks(50_000), x, labels, strict=True)
    ]


@pytest.mark.slow
def test_rows_sorted_by_numeric_column_are_shuffled(small_buffers):
    assert fit_linear(
        create_csv_stream(generate_rows_sorted_by_x(has_negative_values=True)), label="y"
    ).summary["shuffled"]
    time_like_rows = generate_rows_sorted_by_x(has_negative_values=False)
    assert fit_linear(write_csv("t.csv", time_like_rows), label="y").summary["shuffled"]
    with pytest.raises(DataError, match=r'sorted by "x".*\n.*--shuffle always'):
        fit_linear(create_csv_stream(time_like_rows), label="y")


@pytest.mark.parametrize("categorical", [None, "*"])
def test_drifting_log_in_time_order_is_not_shuffled(categorical, small_buffers):
    rows = [
        row | {"x": 14102100 + index // 500}
        for index, row in enumerate(generate_rows_sorted_by_x(has_negative_values=False))
    ]
    assert not fit_linear(create_csv_stream(rows), label="y", categorical=categorical).summary[
        "shuffled"
    ]
