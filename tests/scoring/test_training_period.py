"""`evaluate` reports the fraction of its rows that lie within the training period."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import fit_linear, run_command, write_csv

from streamlearn.options import EvaluateOptions
from streamlearn.runtime.progress import Progress
from streamlearn.scoring.evaluation import Evaluator

INSIDE_DAY, LATER_DAY = 50, 300


def create_table(days):
    rng = np.random.default_rng(0)
    values = rng.normal(size=len(days)).round(2)
    labels = (values + rng.logistic(size=len(days)) > 0).astype(int)
    dates = (np.datetime64("2024-01-01") + np.asarray(days)).astype(str)
    return pa.table({"date": dates, "x": values, "y": labels})


def fit_model(**options):
    return fit_linear(create_table(np.arange(600) // 6), label="y", passes=1, **options)


@pytest.mark.parametrize("row_count", [400, 100_000])
def test_fraction_matches_the_rows(row_count):
    is_inside = np.random.default_rng(1).random(row_count) < np.linspace(0, 0.6, row_count)
    table = create_table(np.where(is_inside, INSIDE_DAY, LATER_DAY))
    overlap = fit_model().evaluate(table, quiet=True).training_period
    assert overlap["column"] == "date"
    assert overlap["start"] <= "2024-01-02" < "2024-04-08" <= overlap["end"]
    tolerance = 0 if row_count == 400 else 0.02
    assert overlap["fraction"] == pytest.approx(is_inside.mean(), abs=tolerance)


def test_time_column_that_is_not_a_feature_is_optional():
    model, table = fit_model(time="date", ignore="date"), create_table([INSIDE_DAY] * 50)
    assert model.evaluate(table).training_period["fraction"] == 1
    assert "training_period" not in model.evaluate(table.drop_columns("date")).to_json()
    assert model.evaluate(table.set_column(0, "date", [["soon"] * 50])).training_period is None


def test_derived_time_column_that_is_not_a_feature():
    model = fit_model(derive={"due": "date + interval 1 day"}, time="due", ignore="due,date")
    table = create_table([INSIDE_DAY, LATER_DAY] * 25)
    assert model.evaluate(table).training_period["fraction"] == 0.5
    assert model.evaluate(table.drop_columns("date")).training_period is None


def test_model_without_time_has_no_period():
    assert fit_model(time="none").evaluate(create_table([INSIDE_DAY] * 9)).training_period is None


def test_shards_are_merged():
    model = fit_model()
    first, second = (
        Evaluator(model, EvaluateOptions()).evaluate_source(model, create_table(days), Progress())
        for days in ([INSIDE_DAY] * 30, [LATER_DAY] * 90)
    )
    first.merge(pickle.loads(pickle.dumps(second)))
    assert first.compute_result().training_period["fraction"] == 0.25


@pytest.mark.slow
def test_command_mentions_only_rows_inside_the_period():
    fit_model().save("a.model")
    inside_path = write_csv("inside.csv", create_table([INSIDE_DAY, LATER_DAY] * 50).to_pylist())
    later_path = write_csv("later.csv", create_table([LATER_DAY] * 100).to_pylist())
    message = "50% of these rows lie within the training period (date 202"
    assert message in run_command("evaluate", "a.model", inside_path, "--report", "a.html").stdout
    assert message in Path("a.html").read_text()
    assert "training period" not in run_command("evaluate", "a.model", later_path).stdout
    result = json.loads(run_command("evaluate", "a.model", later_path, "--json").stdout)
    assert result["training_period"]["fraction"] == 0
