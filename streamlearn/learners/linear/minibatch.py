"""The pure numpy linear learner, which updates the weights after each mini-batch."""

import math
from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.linear.learner import LinearLearner, LinearPredictor
from streamlearn.learners.linear.rules import mark_single_row
from streamlearn.learners.linear.table import WeightTable
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema.crosses import BIAS_HASH, FeatureCrosses
from streamlearn.tasks.loss import Loss

MAX_BATCH_WEIGHT_COUNT = 1 << 18
# A mini-batch has about the square root of the rows so far, or this fraction of them if larger.
BATCH_ROW_FRACTION = 1 / 256
DAMPING = 0.25


class _SparseRows(NamedTuple):
    """Rows in compressed sparse row form."""

    hashes: Array
    values: Array
    offsets: Array


class NumpyLinearPredictor(LinearPredictor):
    def predict(self, features: Features) -> Array:
        predictions = [np.empty((0, self.loss.output_count), np.float32)]
        step = _compute_max_batch_size(self.table, self.loss)
        for start in range(0, features.row_count, step):
            batch_features = features.take(slice(start, start + step))
            for _, chunk in self.crosses.iter_token_crossed_chunks(batch_features):
                rows = _flatten_features(chunk, self.crosses)
                predictions.append(_predict_rows(rows, self.get_weights(rows.hashes), self.loss))
        return np.concatenate(predictions)


class NumpyLinearLearner(LinearLearner):
    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        self._pending_batches: list[Batch] = []

    def get_predictor(self) -> NumpyLinearPredictor:
        return NumpyLinearPredictor(self.table, self.crosses, self.loss, self.row_count)

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        """Buffer `batch`, and train on each complete mini-batch.

        Mini-batches are split by row index, so the model is independent of batch boundaries.
        """
        start = 0
        while (stop := start + self._count_missing_rows()) <= len(batch):
            self._pending_batches.append(batch.take(slice(start, stop)))
            self.flush(context, validator)
            start = stop
        if start < len(batch):
            self._pending_batches.append(batch.take(slice(start, None)))

    def _count_missing_rows(self) -> int:
        """Return the number of rows required to complete the current mini-batch."""
        # Early steps are large, and a large batch of them would overshoot.
        batch_row_count = max(math.sqrt(self.row_count) + 4, BATCH_ROW_FRACTION * self.row_count)
        batch_row_count = max(
            min(int(batch_row_count), _compute_max_batch_size(self.table, self.loss)), 1
        )
        return batch_row_count - sum(map(len, self._pending_batches))

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        if not self._pending_batches:
            return
        batch, self._pending_batches = Batch.concat(self._pending_batches), []
        for rows, features in self.crosses.iter_token_crossed_chunks(batch.features):
            with np.errstate(all="ignore"):  # the training loop reports divergence
                self._take_step(Batch(features, batch.labels[rows], batch.weights[rows]), validator)

    def _take_step(self, batch: Batch, validator: ProgressiveValidator | None) -> None:
        table, rule = self.table, self.table.rule
        rows = _flatten_features(batch.features, self.crosses)
        distinct_hashes, inverse = _find_distinct_slots(table, rows.hashes)
        indices = table.get_indices(distinct_hashes, self.loss.output_count)
        accumulators, signed_norms = table.read(indices)
        norms = abs(signed_norms)
        weights = rule.compute_weight(accumulators, norms)
        predictions = _predict_rows(rows, weights.take(inverse, axis=0), self.loss)
        if validator:
            validated_predictions = predictions[validator.select_rows(self.row_count)]
            validator.record_batch(validated_predictions, batch, self.row_count)

        row_gradients = (
            self.loss.compute_gradients(predictions, batch.labels) * batch.weights[:, None]
        )
        feature_gradients = (
            row_gradients.repeat(np.diff(rows.offsets), axis=0) * rows.values[:, None]
        )
        gradients, squares = _sum_by_index(feature_gradients, inverse, len(distinct_hashes))
        # With one update for each row, later rows would see earlier steps and take smaller ones.
        counts = np.bincount(inverse).astype(np.float32)[:, None]
        rates = rule.compute_rate(np.sqrt(norms * norms + squares), self.row_count)
        gradients /= 1 + DAMPING * table.params.feature_count * rates * squares * (1 - 1 / counts)
        accumulators, norms = rule.apply_gradient(
            accumulators, norms, weights, gradients, squares, self.row_count
        )

        signed_norms = mark_single_row(norms, signed_norms, squares * (not self.is_replaying))
        if not self.is_replaying and (signed_norms < 0).any():
            absent_counts = np.bincount(inverse[rows.values == 0], minlength=len(distinct_hashes))
            np.abs(signed_norms, out=signed_norms, where=counts - absent_counts[:, None] > 1)
        table.write(indices, accumulators, signed_norms)
        self.row_count += len(batch)


def _compute_max_batch_size(table: WeightTable, loss: Loss) -> int:
    row_cost = table.params.feature_count * math.sqrt(loss.output_count)
    return int(MAX_BATCH_WEIGHT_COUNT / row_cost) + 1


def _find_distinct_slots(table: WeightTable, hashes: Array) -> tuple[Array, Array]:
    """Return the distinct slots of `hashes`, and each hash's index among them.

    The slots temporarily store indices, which is faster than sorting.
    """
    slots, positions = (hashes & np.uint32(table.mask)).astype(np.intp), np.arange(len(hashes))
    scratch = table.slots.view(np.int64)
    saved_contents = scratch.take(slots)
    scratch[slots] = positions
    last_positions = np.flatnonzero(scratch.take(slots) == positions)
    distinct_slots = slots.take(last_positions)
    scratch[distinct_slots] = positions[: len(last_positions)]
    inverse = scratch.take(slots)
    scratch[distinct_slots] = saved_contents.take(last_positions)
    return distinct_slots, inverse


def _predict_rows(rows: _SparseRows, weights: Array, loss: Loss) -> Array:
    return loss.compute_predictions(
        np.add.reduceat(weights * rows.values[:, None], rows.offsets[:-1])
    )


def _flatten_features(features: Features, crosses: FeatureCrosses) -> _SparseRows:
    bias = np.full((features.row_count, 1), BIAS_HASH, np.uint32)
    cross_hashes = [crosses.compute_hashes(features)] if len(crosses) else []
    hashes = np.hstack([bias, *cross_hashes, features.hashes])
    values, width = np.ones(hashes.shape, np.float32), hashes.shape[1]
    first_value_column = width - features.values.shape[1]
    values[:, first_value_column - crosses.field_count : first_value_column] = crosses.field_values
    values[:, first_value_column:] = features.values
    offsets = np.arange(features.row_count + 1) * width
    word_offsets = features.compute_word_offsets()
    if not word_offsets[-1]:
        return _SparseRows(hashes.ravel(), values.ravel(), offsets)
    insertion_points = np.repeat(offsets[1:], np.diff(word_offsets))
    return _SparseRows(
        np.insert(hashes.ravel(), insertion_points, features.word_hashes),
        np.insert(values.ravel(), insertion_points, features.word_values),
        offsets + word_offsets,
    )


def _sum_by_index(values: Array, indices: Array, index_count: int) -> tuple[Array, Array]:
    """For each index, return the sum of its rows of `values`, and the sum of their squares."""
    output_count = values.shape[1]
    if output_count > 1:
        indices = (indices[:, None] * output_count + np.arange(output_count)).ravel()
    # As complex numbers, both are summed in one call.
    pairs = np.empty(values.size, np.complex64)
    pairs.real, pairs.imag = values.ravel(), np.square(values).ravel()
    sums = np.zeros(index_count * output_count, np.complex64)
    np.add.at(sums, indices, pairs)
    return sums.real.reshape(-1, output_count), sums.imag.reshape(-1, output_count)
