"""The default plan handles an unrepresentative inference sample, and validation is unbiased."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import predict_all, run_command

import streamlearn
from streamlearn import DataError, StreamlearnWarning

OPTIONS = {"label": "y", "model": "linear"}


@pytest.fixture(params=["linear", "auto"])
def default_model_name(request, monkeypatch):
    monkeypatch.setitem(OPTIONS, "model", request.param)


def sample_bernoulli(rng, log_odds):
    return (rng.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))).astype(int)


def convert_to_csv_stream(frame):
    return io.StringIO(frame.to_csv(index=False))


def compute_test_loss(train_table, test_table, **options):
    return streamlearn.fit(train_table, **OPTIONS | options).evaluate(test_table).log_loss


def fit_and_compare_with_pipe(train_table, test_table):
    train_table.to_csv("t.csv", index=False)
    model, pipe_model = (
        streamlearn.fit(source, **OPTIONS)
        for source in ("t.csv", convert_to_csv_stream(train_table))
    )
    np.testing.assert_array_equal(
        predict_all(model, test_table), predict_all(pipe_model, test_table)
    )
    return model


def generate_multiclass_table(row_count):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 150, (3, row_count))
    y = np.where(rng.random(row_count) < 0.9, a % 30, b % 30)
    return pd.DataFrame({"a": a, "b": b, "c": c, "y": [f"k{code}" for code in y]})


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [5200, 9000, 18_000])
def test_rows_beyond_inference_sample_improve_model(row_count, small_buffers):
    table = generate_multiclass_table(22_000)
    model = fit_and_compare_with_pipe(table[:row_count], table[18_000:])
    assert model.summary["passes"] > 1 and model.summary["rows"] == row_count
    assert model.evaluate(table[18_000:]).log_loss < compute_test_loss(table[:4900], table[18_000:])


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [20_000, 60_000], ids=["medium", "long"])
@pytest.mark.usefixtures("default_model_name")
def test_rows_sorted_by_birth_date_are_shuffled(row_count, small_buffers):
    rng = np.random.default_rng(0)
    z, days = rng.normal(size=row_count + 9000), rng.integers(-9000, 9000, row_count + 9000)
    birth_dates = (np.datetime64("1980-01-01") + days).astype(str)
    table = pd.DataFrame(
        {"x": z.round(2), "born": birth_dates, "y": sample_bernoulli(rng, z + days / 6000)}
    )
    train_table, test_table = table[:row_count], table[row_count:]
    model = fit_and_compare_with_pipe(train_table.sort_values("born"), test_table)
    assert model.evaluate(test_table).log_loss < 1.01 * compute_test_loss(train_table, test_table)


@pytest.mark.slow
@pytest.mark.usefixtures("default_model_name")
def test_sorted_file_with_weights_is_detected(small_buffers):
    rng = np.random.default_rng(0)
    z, group = rng.normal(size=50_000), rng.integers(0, 3, 50_000)
    table = pd.DataFrame({"x": z.round(2), "group": np.array(list("abc"))[group]})
    table = table.assign(w=1 + z.round() % 2, y=sample_bernoulli(rng, z - 2.5 + 0.7 * group))
    train_table, test_table = table[:40_000], table[40_000:]
    assert compute_test_loss(
        train_table.sort_values("group"), test_table, weight="w"
    ) < 1.01 * compute_test_loss(train_table, test_table, weight="w")


@pytest.mark.slow
@pytest.mark.parametrize("initial_value", [0.0, np.nan])
@pytest.mark.usefixtures("default_model_name")
def test_column_that_is_constant_in_inference_sample_is_used(initial_value, small_buffers):
    rng = np.random.default_rng(0)
    z = rng.normal(size=35_000)
    score = np.where(np.arange(len(z)) < 8000, initial_value, (1000 + z).round(4))
    table = pd.DataFrame({"score": score, "pad": "x", "y": sample_bernoulli(rng, 3 * z)})
    model = fit_and_compare_with_pipe(table[:26_000], table[26_000:])
    reference_loss = compute_test_loss(table[8000:26_000], table[26_000:])
    assert model.evaluate(table[26_000:]).log_loss < 1.03 * reference_loss


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [4000, 60_000], ids=["short", "long"])
@pytest.mark.usefixtures("default_model_name")
def test_extreme_weights_are_clipped(row_count, small_buffers):
    rng = np.random.default_rng(0)
    z = rng.normal(size=row_count + 5000)
    table = pd.DataFrame({"x": z.round(2), "w": rng.pareto(1.5, len(z)) + 1})
    table["y"] = sample_bernoulli(rng, 2 * z)
    table.loc[row_count // 2 : row_count - 900 : row_count // 8, "w"] = 1e8
    train_table, test_table = table[:row_count], table[row_count:]
    assert compute_test_loss(train_table, test_table, weight="w") < 1.15 * compute_test_loss(
        train_table, test_table, ignore="w"
    )


def generate_distinct_rows(row_count):
    rng = np.random.default_rng(0)
    codes = {name: rng.integers(0, 400, row_count) for name in "abc"}
    z = rng.normal(size=row_count)
    return pd.DataFrame({**codes, "x": z.round(3), "y": sample_bernoulli(rng, z)})


@pytest.mark.slow
@pytest.mark.parametrize("holdout", [None, "20%"])
@pytest.mark.parametrize("model_name", ["net", "auto"])
def test_duplicates_do_not_leak_into_validation(model_name, holdout):
    table = generate_distinct_rows(7000)
    distinct_rows, test_table = table[:2000], table[2000:]
    duplicated_rows = pd.concat([distinct_rows] * 3).assign(row=range(6000))
    model = streamlearn.fit(duplicated_rows, label="y", model=model_name, holdout=holdout)
    test_loss = model.evaluate(test_table).log_loss
    assert model.summary["log_loss"] > 0.9 * test_loss
    assert test_loss < 1.05 * compute_test_loss(distinct_rows, test_table, model=model_name)


@pytest.mark.usefixtures("default_model_name")
def test_rows_equal_by_chance_are_not_grouped():
    table = pd.DataFrame({"x": [f"v{n % 300}" for n in range(3000)], "y": np.arange(3000) % 2})
    assert streamlearn.fit(table, **OPTIONS).summary["accuracy"] > 0.99


def test_tiny_holdout_does_not_select_epoch_count():
    table = generate_multiclass_table(3000)
    default_model, holdout_model = (
        streamlearn.fit(table, holdout=holdout, **OPTIONS) for holdout in (None, table[:3])
    )
    assert holdout_model.summary["passes"] == default_model.summary["passes"] > 3
    assert (holdout_model.summary["validation"], holdout_model.summary["validation_rows"]) == (
        "holdout",
        3,
    )


def test_single_class_holdout_is_rejected():
    with pytest.raises(DataError, match=r"holdout.*of one class"):
        streamlearn.fit(
            generate_distinct_rows(5000).sort_values("y"), holdout="last:10%", **OPTIONS
        )


@pytest.mark.slow
def test_model_no_better_than_baseline_warns():
    table = generate_distinct_rows(3000)
    table.to_csv("t.csv", index=False)
    with pytest.warns(StreamlearnWarning, match="no better than the baseline"):
        streamlearn.fit(table, "m", ignore="x", **OPTIONS)
    assert (
        "no better than"
        in run_command(
            "evaluate", "m", "-", stdin=convert_to_csv_stream(generate_distinct_rows(9000)).read()
        ).stdout
    )
    assert "no better" not in run_command("fit", "t.csv", "--label", "y", "-o", "m").stderr


def generate_table_with_leaking_date(row_count=12_000):
    rng = np.random.default_rng(0)
    day, y = rng.integers(0, 360, row_count), rng.integers(0, 2, row_count)
    change_day = day + np.where(y, -rng.integers(1, 120, row_count), rng.integers(0, 3, row_count))
    start = np.datetime64("2023-01-01")
    dates = {"arrival": start + day, "changed": start + change_day}
    table = pd.DataFrame({name: values.astype(str) for name, values in dates.items()})
    return table.assign(week=day // 7, x=(y + rng.normal(size=row_count)).round(1), y=y)


@pytest.mark.parametrize("ignore", ["arrival", "week"])
def test_leaking_date_column_is_reported(ignore):
    with pytest.warns(StreamlearnWarning, match="possible leak. changed"):
        streamlearn.fit(generate_table_with_leaking_date(), ignore=ignore, **OPTIONS)
    with warnings.catch_warnings(action="error"):
        streamlearn.fit(generate_table_with_leaking_date(), ignore=[ignore, "changed"], **OPTIONS)


def test_dated_rows_get_a_time_axis_instead_of_a_holdout_hint():
    generate_table_with_leaking_date(3000).to_csv("t.csv", index=False)
    arguments = ["t.csv", "--label", "y", "--only", "arrival,x", "--model", "linear", "-o", "m"]
    assert "--holdout-where" not in run_command("fit", *arguments).stderr
    assert streamlearn.load("m").schema.time_axis.column.name == "arrival"


def test_continued_training_keeps_filter_and_weights():
    table = generate_distinct_rows(30_000).assign(n=range(30_000))[["n", "x", "y"]]
    sampling_options = {
        "where": "y=1 OR n%5=0",
        "derive": "w=if(y=1, 1, 5)",
        "weight": "w",
        "ignore": "n",
    }
    first_model = streamlearn.fit(table[:10_000], **sampling_options, **OPTIONS)
    second_model = streamlearn.fit(table[10_000:20_000], from_model=first_model)
    third_model = streamlearn.fit(table[20_000:], from_model=second_model)
    assert predict_all(third_model, table).mean() == pytest.approx(table.y.mean(), abs=0.02)
    assert streamlearn.fit(table[:100], from_model=first_model, where="true").summary["rows"] == 100
