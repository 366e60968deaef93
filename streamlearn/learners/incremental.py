"""The base class of learners that train batch by batch, and their epoch loops."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, StreamingDataset
from streamlearn.learners.base import (
    FitResult,
    Learner,
    LearnerConfig,
    Predictor,
    TrainingCallbacks,
)
from streamlearn.learners.history import ProgressiveValidator, TrainingHistory
from streamlearn.learners.tensors import State, copy_tensors
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema import inference_sample
from streamlearn.tasks.loss import Loss
from streamlearn.validation.early_stopping import EarlyStopping, find_best_epoch_count
from streamlearn.validation.group_holdout import GroupHoldout
from streamlearn.validation.out_of_fold import (
    MAX_STORED_PREDICTION_COUNT,
    FoldPredictions,
    LabelledPredictions,
    OutOfFoldPredictions,
)
from streamlearn.validation.splitters import Split, Splitter

FIRST_CURVE_ROW_COUNT = 64  # the learning curve has a point at each power of two from here
DECAY_STEPS_PER_HALF_LIFE = 4  # each step scans the whole table
MIN_DECAY_ROW_COUNT = 1000  # between two steps
MAX_SMALL_FOLD_PREDICTION_COUNT = 20_000  # a small fold's predictions are kept for every epoch


class IncrementalLearner(Learner):
    """A learner that trains batch by batch.

    A subclass implements `_update`, `get_predictor` and `load_state`, and inherits `fit`.
    """

    early_stopping_rounds = 2  # epochs without a better validation loss
    max_validation_fold_count: int | None = None
    benefits_from_epochs = True  # on a large dataset

    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        self.loss = config.loss  # replaced by a loss with more outputs when a new class appears
        self.row_count = 0  # trained on so far, over all epochs
        self.is_replaying = False  # the current epoch repeats rows
        self.members: dict[str, IncrementalLearner] = {}  # of an ensemble

    @classmethod
    def from_config(cls, config: LearnerConfig) -> Self:
        learner = cls(config)
        if config.initial_state is not None:
            learner.load_state(config.initial_state)
        return learner

    @property
    def benefits_from_decay(self) -> bool:
        """Whether `apply_decay` lowers the loss under drift, as for gradient descent learners.

        Trees are already boosted on the latest window. On a drifting label, decay made their result
        9% worse.
        """
        return self.benefits_from_epochs

    @abstractmethod
    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        """Train on `batch`, whose labels all have an output, and increase `row_count`."""

    @abstractmethod
    def get_predictor(self) -> Predictor:
        """Return a predictor that may share the learner's arrays, valid until the next update."""

    @abstractmethod
    def load_state(self, state: State) -> None:
        """Validate and load the result of `get_state` or of a predictor's `get_tensors`."""

    def get_state(self) -> State:
        """Return a state copy that resumes training exactly. It may include single-row values."""
        return copy_tensors(self.get_predictor().get_tensors())

    def partial_fit(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        # A class's output is added at its first row, independently of the batch boundaries.
        while new_output := self.loss.find_first_new_output(batch.labels):
            row, wider_loss = new_output
            self._update(batch.take(slice(row)), context, validator)
            self.flush(context, validator)
            self.resize_outputs(wider_loss)
            batch = batch.take(slice(row, None))
        self._update(batch, context, validator)

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        """Train on any rows that `partial_fit` has buffered."""

    def resize_outputs(self, loss: Loss) -> None:
        """Replace the loss with `loss`, which has at least as many outputs."""
        self.loss = loss

    def apply_decay(self, factor: float) -> None:
        """Multiply the effective weight of all previous training rows by `factor`."""
        raise NotImplementedError

    def start_replay(self) -> None:
        """Start an epoch after the first, and set `is_replaying`."""
        self.is_replaying = True

    def preallocate_memory(self) -> None:
        """Preallocate the memory that a large dataset always uses."""

    def fit(self, dataset: Dataset, splitter: Splitter, context: TrainingContext) -> FitResult:
        if isinstance(splitter, GroupHoldout):
            return _fit_with_group_holdout(self, dataset, splitter, context)
        epoch_count, out_of_fold = self.config.schedule.max_epoch_count, OutOfFoldPredictions()
        if splitter.is_cross_validation and not context.should_stop():
            epoch_count, out_of_fold = _cross_validate(self, dataset, splitter, context)
        dataset = splitter.weight_training_rows(dataset)
        history = _train_first_epoch(self, dataset, context)
        has_holdout = not (splitter.is_cross_validation or context.should_stop())
        if has_holdout and splitter.supports_early_stopping():
            (split,) = splitter.split(dataset)
            losses = self.train_with_early_stopping(split, epoch_count, context, first_epoch=1)
            history.epoch_count = find_best_epoch_count(losses)
        else:
            history.epoch_count = self.train_later_epochs(dataset, epoch_count, context)
        if out_of_fold:
            history.replace_metrics("tenth", (fold.values for fold in out_of_fold))
        return FitResult(self.get_predictor(), history, out_of_fold)

    def refit(
        self, result: FitResult, dataset: Dataset, splitter: Splitter, context: TrainingContext
    ) -> FitResult:
        self.close()
        schedule = self.config.schedule._replace(max_epoch_count=result.history.epoch_count)
        config = replace(self.config, schedule=schedule, callbacks=TrainingCallbacks())
        with closing(self.from_config(config)) as learner:
            return learner.fit(dataset, splitter, context)

    def train_later_epochs(
        self, dataset: Dataset, epoch_count: int, context: TrainingContext
    ) -> int:
        """Train epochs 1 to `epoch_count - 1`. Return the completed count, including epoch 0."""
        for epoch in range(1, epoch_count):
            if context.should_stop():
                return epoch
            _train_epoch(self, dataset, epoch, context)
        return epoch_count

    def train_with_early_stopping(
        self,
        split: Split,
        max_epoch_count: int,
        context: TrainingContext,
        first_epoch: int = 0,
        on_epoch_end: Callable[[], None] | None = None,
    ) -> list[float]:
        """Train from `first_epoch`, 0 or 1, and return the validation loss after every epoch.

        The learner ends in its best state, unless `on_epoch_end` is passed.
        """
        early_stopping = EarlyStopping(max_epoch_count, self.early_stopping_rounds)
        best_state = None
        while True:
            if (epoch := len(early_stopping.losses)) >= first_epoch:
                _train_epoch(self, split.training, epoch, context)
            if on_epoch_end:
                on_epoch_end()
            if max_epoch_count == 1:
                return [0.0]  # no epoch count to select
            validation_loss = _compute_total_loss(self.get_predictor(), split.validation)
            early_stopping.losses.append(validation_loss)
            if early_stopping.should_stop() or context.should_stop():
                break
            if not (early_stopping.epochs_since_best or on_epoch_end):
                best_state = self.get_state()
        if early_stopping.epochs_since_best and best_state:
            self.load_state(best_state)
        return early_stopping.losses


def _compute_total_loss(predictor: Predictor, dataset: Dataset) -> float:
    batches = map(predictor.predict_batch, dataset.iter_batches())
    return sum(predictor.loss.compute_total(*batch) for batch in batches)


def _fit_with_group_holdout(
    learner: IncrementalLearner, dataset: Dataset, holdout: GroupHoldout, context: TrainingContext
) -> FitResult:
    """Train on `dataset`. The metrics and an ensemble's weights come from held-out groups."""
    for split in holdout.split(dataset):
        history = _train_first_epoch(learner, split.training, context)
        if history.row_count and split.validation.row_count and not context.should_stop():
            # This trains no epoch, but fits an ensemble's weights.
            learner.train_with_early_stopping(split, 1, context, first_epoch=1)
            batches = split.validation.iter_batches()
            history.replace_metrics("group", map(learner.get_predictor().predict_batch, batches))
    if not context.should_stop():
        remaining_rows = holdout.select_remaining_rows(dataset, history.row_count)
        history.row_count += _train_epoch(learner, remaining_rows, 0, context)
    epoch_count = learner.config.schedule.max_epoch_count
    history.epoch_count = learner.train_later_epochs(dataset, epoch_count, context)
    return FitResult(learner.get_predictor(), history)


def _train_epoch(
    learner: IncrementalLearner, dataset: Dataset, epoch: int, context: TrainingContext
) -> int:
    """Train on `dataset`, and return the number of rows trained on."""
    if epoch:
        learner.start_replay()
    context.progress.start_stage(f"pass {epoch + 1}", dataset.row_count)
    row_count = 0
    for batch in dataset.iter_batches(epoch, context.thread_count):
        learner.partial_fit(batch, context)
        row_count += len(batch)
        context.progress.advance(len(batch))
        if context.should_stop():
            break
    learner.flush(context)
    return row_count


def _train_first_epoch(
    learner: IncrementalLearner, dataset: Dataset, context: TrainingContext
) -> TrainingHistory:
    """Train epoch 0 with progressive validation, decay and checkpoints."""
    config, schedule = learner.config, learner.config.schedule
    history = config.create_history()
    output_count = learner.loss.output_count
    validator = history.create_validator(
        output_count, dataset.row_count if schedule.is_multi_epoch else None
    )
    if not schedule.is_multi_epoch:
        learner.preallocate_memory()
    if not isinstance(dataset, StreamingDataset):
        context.progress.start_stage("pass 1", dataset.row_count)
    # After a cancellation, rows that are already read are trained on only up to this count.
    weights_per_row = len(config.schema.columns) * output_count
    max_cancelled_row_count = inference_sample.INFERENCE_SAMPLE_CELL_COUNT // weights_per_row
    half_life = config.hyperparameters.half_life if schedule.applies_decay else None
    decay_row_count = half_life and max(half_life // DECAY_STEPS_PER_HALF_LIFE, MIN_DECAY_ROW_COUNT)
    intervals = [
        interval for interval in (schedule.checkpoint_row_count, decay_row_count) if interval
    ]
    drift_follower = None
    if dataset.is_chronological:
        from streamlearn.learners.drift import DriftFollower

        drift_follower = DriftFollower(learner)

    def get_next_boundary(row_count: int) -> int:
        """Return the first curve point, interval multiple or segment end after `row_count`."""
        boundaries = [max(1 << row_count.bit_length(), FIRST_CURVE_ROW_COUNT)]
        boundaries += [(row_count // interval + 1) * interval for interval in intervals]
        if drift_follower:
            boundaries.append(drift_follower.segment_end)
        return min(boundaries)

    for batch in _split_batches(dataset.iter_batches(0, context.thread_count), get_next_boundary):
        learner.partial_fit(batch, context, validator)
        if drift_follower:
            drift_follower.add(batch)
        history.row_count = row_count = history.row_count + len(batch)
        context.progress.advance(len(batch), history.metrics.loss)
        if row_count.bit_count() == 1 and row_count >= FIRST_CURVE_ROW_COUNT:
            history.benefits_from_epochs = learner.benefits_from_epochs
            history.record_curve_point()
            config.callbacks.on_curve_point(history)
        if half_life and decay_row_count and row_count % decay_row_count == 0:
            learner.flush(context, validator)
            learner.apply_decay(0.5 ** (decay_row_count / half_life))
        if schedule.checkpoint_row_count and row_count % schedule.checkpoint_row_count == 0:
            learner.flush(context, validator)
            config.callbacks.on_checkpoint(learner.get_predictor(), history)
        if row_count >= max_cancelled_row_count and context.should_stop():
            break
    learner.flush(context, validator)
    history.benefits_from_epochs = learner.benefits_from_epochs
    history.record_curve_point()
    return history


def _split_batches(
    batches: Iterable[Batch], get_next_boundary: Callable[[int], int]
) -> Iterator[Batch]:
    """Yield `batches`, split at the row counts that `get_next_boundary` returns."""
    row_count = 0
    for batch in batches:
        while len(batch):
            chunk_row_count = get_next_boundary(row_count) - row_count
            if chunk_row_count >= len(batch):
                row_count += len(batch)
                yield batch
                break
            yield batch.take(slice(chunk_row_count))
            batch, row_count = batch.take(slice(chunk_row_count, None)), row_count + chunk_row_count


def _cross_validate(
    template: IncrementalLearner, dataset: Dataset, splitter: Splitter, context: TrainingContext
) -> tuple[int, OutOfFoldPredictions]:
    """Train a copy of `template` on each split. Return the epoch count and the predictions.

    A small fold's predictions are those after the epoch that is best over all folds. Selecting the
    best epoch per fold would bias the predictions.
    """
    schedule = template.config.schedule
    loss_curves, predictions_by_fold = [], list[list[FoldPredictions]]()
    for split in splitter.split(dataset):
        predictions_by_fold.append(predictions_by_epoch := list[FoldPredictions]())
        with closing(template.from_config(template.config)) as learner:
            prediction_count = split.validation.row_count * learner.loss.output_count
            is_small_fold = prediction_count <= MAX_SMALL_FOLD_PREDICTION_COUNT
            store_predictions = partial(
                _predict_fold, learner, split.validation, predictions_by_epoch
            )
            losses = learner.train_with_early_stopping(
                split,
                schedule.max_epoch_count,
                context,
                on_epoch_end=store_predictions if is_small_fold else None,
            )
            loss_curves.append(np.pad(losses, (0, schedule.max_epoch_count - len(losses)), "edge"))
            if not is_small_fold:
                store_predictions()
        del learner, store_predictions  # frees its table before the next one is allocated
        if len(loss_curves) == template.max_validation_fold_count or context.should_stop():
            break
    best_epoch_count = find_best_epoch_count(np.sum(loss_curves, axis=0))
    epoch_count = best_epoch_count if schedule.selects_epoch_count else schedule.max_epoch_count
    return epoch_count, [
        predictions_by_epoch[:best_epoch_count][-1] for predictions_by_epoch in predictions_by_fold
    ]


def _predict_fold(
    learner: IncrementalLearner, validation: Dataset, results: list[FoldPredictions]
) -> None:
    """Append the predictions for `validation` to `results`, up to the storage limit."""
    predictor, loss = learner.get_predictor(), learner.loss
    empty_predictions = np.empty((0, loss.output_count), np.float32)
    empty_labels: Array = np.empty(0, loss.label_dtype)
    empty_weights = np.empty(0, np.float32)
    values = [LabelledPredictions(empty_predictions, empty_labels, empty_weights)]
    row_ids, prediction_count = [np.empty(0, np.int64)], 0
    for batch in validation.iter_batches():
        assert batch.row_ids is not None
        row_ids.append(batch.row_ids)
        values.append(predictor.predict_batch(batch))
        prediction_count += values[-1].predictions.size
        if prediction_count >= MAX_STORED_PREDICTION_COUNT:
            break
    results.append(FoldPredictions(np.concatenate(row_ids), LabelledPredictions.concat(values)))
