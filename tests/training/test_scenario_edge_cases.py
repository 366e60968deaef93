"""Continued training of a model with scenarios, and a panel with both --time and --group."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import streamlearn
from streamlearn.errors import UsageError
from streamlearn.learners.linear.compiled import CompiledLinearLearner
from streamlearn.options import FitOptions
from streamlearn.training.distributed.worker_tasks import infer_or_train
from streamlearn.training.job import create_job


def generate_trend(first_day, last_day, rows_per_day=6):
    rng = np.random.default_rng(first_day)
    days = np.repeat(np.arange(first_day, last_day), rows_per_day)
    x = rng.normal(size=len(days)).round(2)
    return pd.DataFrame(
        {
            "date": (np.datetime64("2020-01-01") + days).astype(str),
            "shop": [f"s{index % 6}" for index in range(len(days))],
            "x": x,
            "y": (days / 10 + x + rng.normal(0, 0.3, len(days))).round(2),
        }
    )


@pytest.fixture(scope="module")
def trend_model():
    model = streamlearn.fit(generate_trend(0, 100), label="y", model="linear")
    assert model.predictor.trend
    return model


def compute_bias(model, rows):
    return np.mean(model.predict_all(rows, quiet=True) - rows.y)


def test_stream_beyond_the_extrapolated_period_does_not_add_the_trend_twice(trend_model, tmp_path):
    path, later_rows = tmp_path / "a.model", generate_trend(400, 405)
    model = streamlearn.fit(generate_trend(100, 400), path, from_model=trend_model, save_every=1000)
    next_rows = generate_trend(400, 401)
    for copy in (model, streamlearn.load(path), pickle.loads(pickle.dumps(model))):
        assert -10 < compute_bias(copy, later_rows) < 1
        continued_model = streamlearn.fit(next_rows, from_model=copy, passes=1, quiet=True)
        assert -10 < compute_bias(continued_model, later_rows) < 1


def test_stored_rows_extend_the_period_of_the_trend(trend_model):
    model = streamlearn.fit(generate_trend(100, 400), from_model=trend_model)
    assert abs(compute_bias(model, generate_trend(400, 405))) < 1


def test_holdout_of_continued_training_is_detrended(trend_model, monkeypatch):
    label_differences, fit = [], CompiledLinearLearner.fit

    def record_label_difference(learner, dataset, splitter, context):
        training_mean, validation_mean = (
            np.concatenate([batch.labels for batch in rows.iter_batches()]).mean()
            for rows in (dataset, splitter.validation)
        )
        label_differences.append(abs(training_mean - validation_mean))
        return fit(learner, dataset, splitter, context)

    monkeypatch.setattr(CompiledLinearLearner, "fit", record_label_difference)
    streamlearn.fit(generate_trend(20, 120, 20), from_model=trend_model, holdout="30%")
    assert len(label_differences) == 2 and max(label_differences) < 0.3


def test_cluster_continues_the_model_for_a_random_split(trend_model):
    options = FitOptions.parse({"from_model": trend_model, "cluster": "tcp://localhost:1"})
    job = create_job("rows.csv", options, None)
    assert job.spec.supports_distributed
    rows, model = generate_trend(10, 20), pickle.loads(pickle.dumps(job.initial_model))
    np.testing.assert_allclose(
        model.predict_all(rows, quiet=True), trend_model.predict_all(rows, quiet=True), atol=0.2
    )


def test_worker_plans_no_scenarios_for_continued_training(trend_model, tmp_path):
    generate_trend(100, 200).to_csv(path := tmp_path / "rows.csv", index=False)
    options = FitOptions.parse({"from_model": trend_model, "cluster": "tcp://localhost:1"})
    job = create_job(path, options, None)
    worker_options = replace(job.options, from_model=None, cluster=None)
    model = infer_or_train([str(path)], worker_options, job.initial_model).model
    assert model.summary["validation"] == "tenth"


def test_cluster_refuses_a_model_that_needs_its_trend():
    model = streamlearn.fit(generate_trend(0, 100), label="y", model="linear", time="date")
    options = FitOptions.parse({"from_model": model, "cluster": "tcp://localhost:1"})
    with pytest.raises(UsageError, match="has a trend"):
        create_job("rows.csv", options, None)


@pytest.mark.parametrize("model_name", ["linear", "trees"])
def test_groups_that_start_together_are_split_by_their_rows_times(model_name):
    rows = generate_trend(0, 100)
    model = streamlearn.fit(rows, label="y", model=model_name, time="date", group="shop")
    assert model.summary["validation_rows"] < len(rows) / 2
    assert model.summary["r2"] > 0.8
