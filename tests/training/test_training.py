"""Test epochs, holdouts and continued training."""

import gc
import gzip
import io
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    create_csv_stream,
    fit_linear,
    format_csv,
    generate_bookings,
    generate_clicks,
    predict_all,
    write_csv,
    write_file,
)

import streamlearn
from streamlearn import DataError, UsageError
from streamlearn.io.csv import blocks
from streamlearn.runtime import tables

ROWS, TEST_ROWS = generate_clicks(40_000), generate_clicks(10_000, 1)


def test_third_class_during_training_reports_its_line(small_buffers):
    with pytest.raises(DataError, match=r'line 30002: label "y" is "2".*\n.*--classes "0,1,2"'):
        fit_linear(create_csv_stream([*ROWS[:30_000], ROWS[0] | {"y": 2}]), label="y")


@pytest.mark.slow
@pytest.mark.parametrize(
    "compute_value",
    [
        lambda n, y: n / 10 + 2000 * y * (n > 5000),
        lambda n, y: "" if n < 5000 else y + n % 7 / 9,
        lambda n, y: "" if n < 5000 else f"word{y}",
    ],
    ids=["rises", "starts empty", "starts empty, then words"],
)
def test_column_misrepresented_by_inference_sample_reduces_loss(compute_value, small_buffers):
    rows = [row | {"x": compute_value(n, row["y"])} for n, row in enumerate(ROWS)]
    result_with_column, result_without_column = (
        fit_linear(create_csv_stream(rows[:-500]), label="y", ignore=name).evaluate(
            create_csv_stream(rows[-500:])
        )
        for name in (None, "x")
    )
    assert result_with_column.log_loss < result_without_column.log_loss


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"engine": "numpy"},
        {"model": "net"},
        {"shuffle": "always", "passes": 2, "holdout": "5%"},
    ],
    ids=str,
)
def test_model_is_independent_of_threads_blocks_and_compression(
    options, small_buffers, monkeypatch
):
    text = format_csv(generate_bookings(9000))
    fit_linear(write_file("t.csv", text), "a", label="cancelled", threads=1, **options)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 7001)
    fit_linear(
        io.BytesIO(gzip.compress(text.encode())), "b", label="cancelled", threads=3, **options
    )
    test_rows = generate_bookings(300, 1)
    np.testing.assert_array_equal(
        *(predict_all(streamlearn.load(name), test_rows) for name in "ab")
    )
    assert options.get("model") or Path("a").read_bytes() == Path("b").read_bytes()


def test_small_input_selects_epoch_count_then_trains_on_all_rows():
    model = fit_linear(ROWS[:1500], label="y")
    summary = model.summary
    assert (summary["rows"], summary["validation"]) == (1500, "tenth") and summary["passes"] > 1
    fixed_epoch_model = fit_linear(ROWS[:1500], label="y", passes=summary["passes"])
    np.testing.assert_array_equal(
        predict_all(model, TEST_ROWS), predict_all(fixed_epoch_model, TEST_ROWS)
    )


def test_multiple_epochs_on_pipe_report_first_epoch_metrics(small_buffers):
    one_epoch_model, three_epoch_model = (
        fit_linear(create_csv_stream(ROWS[:6000]), label="y", passes=n, learning_rate=0.02)
        for n in (1, 3)
    )
    assert (
        three_epoch_model.evaluate(TEST_ROWS).log_loss
        < one_epoch_model.evaluate(TEST_ROWS).log_loss
    )
    assert three_epoch_model.summary["log_loss"] == one_epoch_model.summary["log_loss"]
    assert three_epoch_model.summary["rows"] == 6000


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"model": "net"}, {"engine": "vw"}], ids=str)
@pytest.mark.parametrize("row_count", [3000, 9000], ids=["short", "long"])
@pytest.mark.parametrize("holdout_type", ["last", "file", "where"])
def test_holdout_is_excluded_and_best_epoch_is_restored(
    holdout_type, row_count, options, small_buffers
):
    table = [row | {"n": index} for index, row in enumerate(ROWS[:row_count])]
    training_rows, holdout_rows = table[: row_count * 9 // 10], table[row_count * 9 // 10 :]
    holdout = {
        "last": {"holdout": "last:10%"},
        "file": {"holdout": write_csv("h.csv", holdout_rows)},
        "where": {"holdout_where": f"n >= {len(training_rows)}"},
    }[holdout_type]
    model = fit_linear(
        create_csv_stream(training_rows if holdout_type == "file" else table),
        label="y",
        ignore="n",
        passes=4,
        **holdout,
        **options,
    )
    summary = model.summary
    assert (summary["rows"], summary["validation_rows"], summary["validation"]) == (
        len(training_rows),
        len(holdout_rows),
        "holdout",
    )
    assert summary["log_loss"] == pytest.approx(model.evaluate(holdout_rows).log_loss, abs=1e-6)


def test_random_holdout_stops_overfitting():
    noise_rows = [{"id": f"r{n}", "y": row["y"]} for n, row in enumerate(ROWS[:3000])]
    summary = fit_linear(
        noise_rows, label="y", categorical="id", l1=0, holdout="20%", passes=30
    ).summary
    assert 500 < summary["validation_rows"] == 3000 - summary["rows"] < 700
    assert summary["passes"] < 10 and summary["log_loss"] > 0.99 * summary["base_log_loss"]


@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": "sgd", "cross": "a,b"}, {"model": "net"}, {"model": "counts", "key": "a,b"}],
    ids=str,
)
def test_continued_training_equals_training_on_concatenation(options):
    single_pass_options = {"passes": 1, "shuffle": "never"}
    fit_linear(ROWS[:3000], "a", label="y", **single_pass_options, **options)
    resumed_model = streamlearn.fit(ROWS[3000:7000], from_model="a", **single_pass_options)
    combined_model = fit_linear(ROWS[:7000], label="y", **single_pass_options, **options)
    np.testing.assert_array_equal(
        predict_all(resumed_model, TEST_ROWS), predict_all(combined_model, TEST_ROWS)
    )


def test_continued_training_keeps_hyperparameters():
    fit_linear(ROWS[:200], "a", label="y", cross="a,b")
    assert (
        streamlearn.fit(ROWS[:200], from_model="a", label="Y", cross="a,b", bits=22).summary["rows"]
        == 200
    )
    with pytest.raises(UsageError, match="omit --bits"):
        streamlearn.fit(ROWS[:200], from_model="a", bits=20)
    fit_linear(ROWS[:200], "v", label="y", engine="vw", passes=1)
    with pytest.raises(UsageError, match="--engine vw"):
        streamlearn.fit(ROWS[:200], from_model="v")


def test_cross_validation_frees_each_network(train_path, monkeypatch):
    """Networks are freed by reference counting, as the garbage collector ignores table sizes."""
    table_references, live_table_counts, original_allocate = [], [], tables.allocate_zero_pages

    def allocate_and_track(count, dtype):
        live_table_counts.append(sum(reference() is not None for reference in table_references))
        table_references.append(weakref.ref(table := original_allocate(count, dtype)))
        return table

    monkeypatch.setattr(tables, "allocate_zero_pages", allocate_and_track)
    gc.disable()
    try:
        streamlearn.fit(train_path, label="cancelled", model="net", bits=16, threads=2, time="none")
    finally:
        gc.enable()
    assert len(table_references) >= 30
    # Each network has five tables, and a previous one may remain.
    assert max(live_table_counts) <= 12
