"""The contract of `Learner` and `Predictor`, checked for every entry of the registry."""

from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import generate_clicks, set_kernels_enabled

import streamlearn
from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import StoredDataset
from streamlearn.learners.base import LearnerConfig, TrainingSchedule
from streamlearn.learners.registry import LEARNER_SPECS
from streamlearn.learners.spec import LearnerSpec
from streamlearn.learners.tensors import copy_tensors
from streamlearn.options import InputOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.validation.splitters import KFold, ProgressiveValidation

TRAINING_ROW_COUNT, TEST_ROW_COUNT = 1500, 1000
CLASSES = ["0", "1"]
REQUIRED_OPTION_VALUES = {"key": "c"}


class InMemoryDataset(StoredDataset):
    """Yields `rows` in order, `batch_size` at a time."""

    def __init__(self, rows, batch_size):
        self.rows, self.batch_size, self.row_count = rows, batch_size, len(rows)

    def iter_batches(self, epoch=0, thread_count=None):
        return self.iter_unshuffled()

    def iter_unshuffled(self):
        for start in range(0, self.row_count, self.batch_size):
            yield self.rows.take(slice(start, start + self.batch_size))

    def copy_subset(self, predicate):
        subset = self.rows.filter(predicate(self.rows))
        return nullcontext(InMemoryDataset(subset, self.batch_size))


@dataclass
class Problem:
    spec: LearnerSpec
    config: LearnerConfig
    training_rows: Batch
    test_rows: Batch
    cleanup: ExitStack

    def fit(self, batch_size=TRAINING_ROW_COUNT, context=None):
        learner = self.cleanup.enter_context(closing(self.spec.create_learner(self.config)))
        dataset = InMemoryDataset(self.training_rows, batch_size)
        splitter = KFold() if self.config.schedule.is_multi_epoch else ProgressiveValidation()
        return learner.fit(dataset, splitter, context or TrainingContext())

    def load_predictor(self, tensors):
        predictor = self.spec.load_predictor(replace(self.config, initial_state=tensors))
        return self.cleanup.enter_context(closing(predictor))

    def predict(self, predictor):
        return predictor.predict(self.test_rows.features)


def encode_rows(model, rows):
    text_batch = model.prepare_rows(rows, model.get_row_pipeline(InputOptions()), "rows")
    return Batch(
        features=model.encoder.encode(text_batch),
        labels=np.array([row["y"] for row in rows], np.int32),
        weights=np.ones(len(rows), np.float32),
        row_ids=np.arange(len(rows)),
    )


@pytest.fixture(autouse=True)
def numba_engine(reset_engine):
    set_kernels_enabled(True)


@pytest.fixture(scope="module", params=LEARNER_SPECS, ids=lambda spec: type(spec).__name__)
def spec(request):
    return request.param


@pytest.fixture(scope="module", params=[False, True], ids=["progressive", "cross-validated"])
def problem(request, spec):
    """Yield a `Problem` with the schema, task and hyperparameters of `streamlearn.fit`."""
    rows = generate_clicks(TRAINING_ROW_COUNT)
    options = {name: REQUIRED_OPTION_VALUES[name] for name in spec.required_options}
    options |= {"model": spec.name, "engine": spec.engines[0], "passes": 1}
    model = streamlearn.fit(rows[:40], label="y", classes=CLASSES, categorical="*", **options)
    assert model.spec is spec
    config = LearnerConfig(
        model.hyperparameters,
        model.schema,
        model.task.loss,
        schedule=TrainingSchedule(is_multi_epoch=request.param),
        create_metrics=model.task.evaluator.create_metrics,
    )
    test_rows = encode_rows(model, generate_clicks(TEST_ROW_COUNT, seed=1))
    with model, ExitStack() as cleanup:
        yield Problem(spec, config, encode_rows(model, rows), test_rows, cleanup)


@pytest.fixture(scope="module")
def predictor(problem):
    return problem.fit().predictor


def assert_valid_probabilities(predictions):
    assert predictions.shape == (TEST_ROW_COUNT, 1)
    assert predictions.dtype == np.float32
    assert ((predictions > 0) & (predictions < 1)).all()


def assert_tensors_equal(predictor, expected):
    np.testing.assert_equal(copy_tensors(predictor.get_tensors()), expected)


def test_predictions_are_probabilities_that_beat_the_base_rate(problem, predictor):
    predictions, rows = problem.predict(predictor), problem.test_rows
    assert_valid_probabilities(predictions)
    baseline = np.full_like(predictions, rows.labels.mean())
    model_loss, baseline_loss = (
        predictor.loss.compute_total(values, rows.labels, rows.weights)
        for values in (predictions, baseline)
    )
    assert model_loss < 0.98 * baseline_loss


def test_predictions_are_independent_of_batch_boundaries(problem, predictor):
    batches = InMemoryDataset(problem.test_rows, batch_size=333).iter_batches()
    predictions = np.concatenate([predictor.predict(batch.features) for batch in batches])
    np.testing.assert_array_equal(predictions, problem.predict(predictor))


def test_training_is_independent_of_batch_boundaries(problem, predictor):
    retrained_predictor = problem.fit(batch_size=97).predictor
    np.testing.assert_array_equal(problem.predict(retrained_predictor), problem.predict(predictor))


def test_same_seed_gives_the_same_tensors(problem, predictor):
    assert_tensors_equal(problem.fit().predictor, copy_tensors(predictor.get_tensors()))


def test_predict_does_not_change_the_tensors(problem):
    predictor = problem.fit().predictor  # the shared predictor has already predicted
    expected = copy_tensors(predictor.get_tensors())
    problem.predict(predictor)
    assert_tensors_equal(predictor, expected)


def test_tensors_round_trip_through_load_predictor(problem, predictor):
    tensors = copy_tensors(predictor.get_tensors())
    loaded_predictor = problem.load_predictor(tensors)
    np.testing.assert_array_equal(problem.predict(loaded_predictor), problem.predict(predictor))
    assert_tensors_equal(loaded_predictor, tensors)


@pytest.mark.parametrize("is_cancelled_before_fit", [True, False], ids=["before", "during"])
def test_cancellation_returns_a_usable_model(problem, is_cancelled_before_fit, monkeypatch):
    context = TrainingContext(thread_count=1)
    if is_cancelled_before_fit:
        context.cancellation.cancel()
    else:  # at the first progress report
        monkeypatch.setattr(context.progress, "advance", lambda *_: context.cancellation.cancel())
    predictor = problem.fit(batch_size=97, context=context).predictor
    assert context.should_stop()
    predictions = problem.predict(predictor)
    assert_valid_probabilities(predictions)
    loaded_predictor = problem.load_predictor(copy_tensors(predictor.get_tensors()))
    np.testing.assert_array_equal(problem.predict(loaded_predictor), predictions)
