"""A signal that arrives while reading starts no validation and only a bounded first pass."""

import pytest
from helpers import generate_clicks

import streamlearn
from streamlearn.learners.trees.bagging import BaggingConfig
from streamlearn.options import FitOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema import inference_sample
from streamlearn.training.fit import run_fit
from streamlearn.validation.splitters import CrossValidator


def fit_with_signal_at_end_of_input(rows, monkeypatch, **options):
    """Return the partial model of a fit that is cancelled after the last of `rows`.

    SIGINT also terminates a pipe's writer, so the input appears to be complete.
    """
    context = TrainingContext()

    def generate_rows():
        yield from rows
        context.cancellation.cancel()

    monkeypatch.setattr(
        BaggingConfig, "create_full_config", lambda *_: pytest.fail("a full trees fit started")
    )
    monkeypatch.setattr(CrossValidator, "split", lambda *_: pytest.fail("cross-validation started"))
    result = run_fit(generate_rows(), FitOptions.parse({"label": "y", **options}), "m", context)
    assert result.is_interrupted
    return streamlearn.load("m.partial")


@pytest.mark.parametrize("options", [{}, {"holdout": "20%"}, {"holdout": "1%"}], ids=str)
@pytest.mark.parametrize("model_name", ["auto", "trees", "linear"])
def test_signal_while_reading_gives_one_pass(model_name, options, monkeypatch):
    model = fit_with_signal_at_end_of_input(
        generate_clicks(3000), monkeypatch, model=model_name, **options
    )
    assert (model.summary["passes"], model.summary["validation"]) == (1, "progressive")
    assert model.evaluate(generate_clicks(1000, 1)).auc > 0.6


@pytest.mark.parametrize("options", [{"shuffle": "always"}, {"holdout": "last:1%"}], ids=str)
def test_signal_does_not_train_on_the_whole_spool(options, monkeypatch):
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 4000)
    model = fit_with_signal_at_end_of_input(
        generate_clicks(60_000), monkeypatch, model="linear", **options
    )
    assert 1000 <= model.summary["rows"] <= 2048
