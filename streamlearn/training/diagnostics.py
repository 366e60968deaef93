"""Check a trained model on a sample of its training rows, and compute its diagnostics."""

from contextlib import closing

import numpy as np

from streamlearn.dataset.reader import RowReader
from streamlearn.dataset.sample import ReservoirSample
from streamlearn.dataset.sort_order import find_sort_column, has_forgotten_earlier_rows
from streamlearn.errors import quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.learners.base import Predictor
from streamlearn.learners.history import DivergenceError
from streamlearn.model import Model
from streamlearn.options import FitOptions
from streamlearn.reports import diagnostics
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.weights import compute_max_weight
from streamlearn.training.ingestion import TrainingData
from streamlearn.training.planner import Retry, RetryReason, TrainingPlan

MAX_PREDICTION_COUNT = 1_000_000


def run_diagnostics(
    model: Model, sample: ReservoirSample, plan: TrainingPlan, options: FitOptions
) -> None:
    """Set the model's diagnostics, and `leaks` in its summary."""
    if not (sampled_rows := sample.select_rows(model.task.label_encoder.is_known)):
        return
    cells, labels = sampled_rows
    with closing(model.predictor):
        # A model that follows drift, or is trained in input order, may misfit the first rows.
        fits_latest_rows = options.half_life or plan.follows_drift or plan.scenarios == ("time",)
        if (plan.shuffles or plan.checks_order) and not fits_latest_rows:
            reader = RowReader.create_for_training(model.task, model.schema, options)
            _check_divergence(model, cells, labels, reader.compute_weights(cells, labels))
        model.diagnostics = diagnostics.compute_diagnostics(
            model, cells, labels, not options.no_names
        )
        # A group's column determines a label that its rows share, and validation allows for that.
        group_name = model.schema.grouping.column_name if model.schema.grouping else None
        leaks = model.diagnostics.pop("leaks")
        model.summary["leaks"] = [name for name in leaks if name != group_name]


def detect_harmful_order(predictor: Predictor, data: TrainingData) -> Retry | None:
    """Return a Retry if the rows were sorted, and the model fits only the last of them."""
    if not (
        data.plan.checks_order
        and not data.is_chronological
        and (sampled_rows := data.sample.select_rows(data.task.label_encoder.is_known))
    ):
        return None
    cells, labels = sampled_rows
    sort_column = find_sort_column(cells, data.schema)
    if not (name := sort_column.name if sort_column else data.inference.sorted_date_column):
        return None
    rows = slice(None, None, len(cells) * predictor.loss.output_count // MAX_PREDICTION_COUNT + 1)
    cells, labels = cells.take(rows), labels[rows]
    predictions = predictor.predict(data.encoder.encode(cells))
    weights = np.minimum(
        data.create_reader().compute_weights(cells, labels), compute_max_weight(len(cells))
    )
    if not has_forgotten_earlier_rows(predictor.loss, predictions, labels, weights):
        return None
    return Retry(
        RetryReason.NEEDS_SHUFFLING,
        f"the rows prove to be sorted by {quote(name)}, and the model fits only the last of them.\n"
        "Pass --shuffle always, or --shuffle never if that is the order of time.",
    )


def _check_divergence(model: Model, cells: TextBatch, labels: Array, weights: Array) -> None:
    """Raise DivergenceError if `model` predicts NaN or diverges on its training rows `cells`."""
    row_count = diagnostics.SCORED_FEATURE_BUDGET / model.hyperparameters.features_per_row
    rows = diagnostics.sample_row_indices(cells, int(np.clip(row_count, 100, 2000)))
    predictions = model.predict_batch(cells.take(rows))
    if np.isnan(predictions).any():
        raise DivergenceError
    metrics = model.task.evaluator.create_metrics()
    metrics.add(predictions, labels[rows], weights[rows])
    metrics.total_squared_weight = float(weights[rows] @ weights[rows])
    if metrics.total_weight and (
        reason := model.task.evaluator.detect_divergence(metrics, predictions)
    ):
        raise DivergenceError(reason)
