"""Train trees on a dataset that fits one window, or on a stream, a window of rows at a time.

In a stream, each row is scored as it arrives. Once a window is full, trees are grown from those
scores, and only then are its labels added to the target encoder. So a row has the same features in
training as in prediction.
"""

import math
from dataclasses import replace

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, StoredDataset
from streamlearn.learners.base import FitResult, LearnerConfig
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.tensors import State, validate_array
from streamlearn.learners.trees.bagging import (
    BaggingConfig,
    BaggingResult,
    BaggingTrainer,
    boost_with_early_stopping,
    choose_fold_count,
    scale_tree_params,
)
from streamlearn.learners.trees.boosting import Booster
from streamlearn.learners.trees.duplicates import (
    append_fingerprints,
    find_repeated_rows,
    hide_leaking_statistics,
)
from streamlearn.learners.trees.forest import Forest
from streamlearn.learners.trees.predictor import InputSelector, TreesPredictor, compute_scores
from streamlearn.learners.trees.search import list_text_keys, search_encoder
from streamlearn.learners.trees.statistics import WEIGHT
from streamlearn.learners.trees.target_encoding import TargetEncoder
from streamlearn.learners.trees.window import MAX_TARGET_COUNT, Window
from streamlearn.learners.trees.workspace import TrainingRows, TreeParams
from streamlearn.runtime.arithmetic import Array, hash_to_uniform
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.limits import count_cores
from streamlearn.tasks.loss import Loss
from streamlearn.validation.out_of_fold import FoldPredictions, LabelledPredictions
from streamlearn.validation.splitters import (
    FOLD_COUNT,
    MIN_CROSS_VALIDATION_ROW_COUNT,
    CrossValidator,
    GroupKFold,
    KFold,
    Splitter,
    TimeSeriesSplit,
)

MAX_WINDOW_ROW_COUNT = 1 << 20
WINDOW_MEMORY_DIVISOR = 5  # a window's maximum size is the memory limit divided by this
# Divisors of a full window's row count: for the first window, and for the first trees.
FIRST_WINDOW_DIVISOR, FIRST_TREES_DIVISOR = 4, 32
STREAMING_PARAMS = TreeParams(
    is_symmetric=True,
    max_leaf_count=256,
    learning_rate=0.5,
    l2=200.0,
    row_subsample=0.5,
    column_subsample=1.0,
    column_noise=1.0,
)
SAMPLE_MARGIN = 0.98  # so that a random sample seldom overflows the window
MAX_TREES_PER_WINDOW = 100
MAX_LEAF_VALUE_COUNT = 1 << 21  # in the forest; twice as many with several outputs
NEW_CLASS_SCORE_OFFSET = -5.0


class TreesLearner(IncrementalLearner):
    early_stopping_rounds = 0
    benefits_from_epochs = False

    def __init__(self, config: LearnerConfig) -> None:
        super().__init__(config)
        self.inputs = InputSelector.from_layout(config.schema.layout)
        self.seed = config.hyperparameters.seed
        self.cross_validator: CrossValidator = KFold()  # until `fit` gives the caller's
        self._reset_model()

    def _reset_model(self) -> None:
        self.encoder = TargetEncoder.create_empty(self.inputs.numeric_count)
        self.forest = Forest.from_constant(np.zeros(self.loss.output_count))
        self.fingerprints: Array = np.empty(0, np.uint32)  # of rows in the target statistics
        self.has_fingerprints = True  # False after loading a file, which holds none
        self.row_count = 0
        self.effective_row_count = 0.0  # rows that the trees were trained on, after decay
        self._buffer: Window | None = None
        self._buffered_row_count = 0
        self._pending_scores: list[Array] = []  # of the buffer's last rows, which no tree has seen
        self._buffers_all_rows = True  # so the forest can still be replaced
        self._full_fit_row_count = 0  # when the forest was last replaced with full bagging

    def fit(self, dataset: Dataset, splitter: Splitter, context: TrainingContext) -> FitResult:
        self.cross_validator = splitter.cross_validator
        is_untrained = not (self.row_count or context.should_stop())
        window_size = self._get_window_size(context)
        is_temporal = isinstance(self.cross_validator, TimeSeriesSplit)
        if (
            is_untrained
            and self.config.schedule.is_multi_epoch
            and isinstance(dataset, StoredDataset)
            and dataset.row_count >= MIN_CROSS_VALIDATION_ROW_COUNT
            and (dataset.row_count <= window_size or is_temporal)
        ):
            return self._fit_one_window(dataset, context)
        return super().fit(dataset, splitter, context)

    def _fit_one_window(self, dataset: StoredDataset, context: TrainingContext) -> FitResult:
        """Fit `dataset` as one window. Each bag's validation fold gives out-of-fold predictions."""
        context.progress.start_stage("growing trees", dataset.row_count)
        splitter = self.cross_validator
        window, row_keys = self._read_window(dataset, context)
        fold_count = splitter.count_validation_folds(dataset.row_count)
        if isinstance(splitter, TimeSeriesSplit):
            from streamlearn.learners.trees.temporal.trainer import train_temporal_trees

            assert row_keys.row_ids is not None and row_keys.timestamps is not None
            order = np.lexsort((row_keys.row_ids, row_keys.timestamps))
            window, row_keys = window.take(order), row_keys.take(order)
            blocks = splitter.assign_blocks(row_keys)
            result = train_temporal_trees(window, blocks, splitter, self.inputs, context)
            self._adopt_result(result, window)
        else:
            config = BaggingConfig.create_full_config(
                splitter.assign_folds(row_keys), self.loss.output_count, fold_count
            )
            result = self._replace_forest(window, config, context)
        self.row_count = dataset.row_count
        context.progress.advance(self.row_count)

        rows = result.validation_rows
        predictions = self.loss.compute_predictions(result.validation_scores)
        values = LabelledPredictions(predictions, window.labels[rows], window.weights[rows])
        assert row_keys.row_ids is not None
        row_ids, folds = row_keys.row_ids[rows], splitter.assign_folds(row_keys)[rows]
        masks = (folds == fold for fold in range(fold_count))
        out_of_fold = [FoldPredictions(row_ids[mask], values.take(mask)) for mask in masks]
        history = self.config.create_history()
        history.row_count, history.benefits_from_epochs = self.row_count, False
        history.replace_metrics("tenth", (fold.values for fold in out_of_fold))
        return FitResult(self.get_predictor(), history, out_of_fold)

    def _read_window(
        self, dataset: StoredDataset, context: TrainingContext
    ) -> tuple[Window, Batch]:
        """Return the rows of `dataset`, or a uniform sample that fits, and a featureless batch."""
        window_size, batches = self._get_window_size(context), []
        for batch in dataset.iter_unshuffled():
            assert batch.row_ids is not None
            if dataset.row_count > window_size:
                draws = hash_to_uniform(batch.row_ids, self.seed)
                batch = batch.filter(draws < SAMPLE_MARGIN * window_size / dataset.row_count)
                batch = batch.take(slice(window_size - self._buffered_row_count))
            self._append_to_buffer(self._create_window(batch), context)
            no_features = Features.from_dense(np.empty((len(batch), 0), np.uint32))
            batches.append(replace(batch, features=no_features))
        window = self._get_buffered_rows()
        self._release_buffer()
        return window, Batch.concat(batches)

    def _get_window_size(self, context: TrainingContext) -> int:
        inputs, output_count = self.inputs, self.loss.output_count
        target_count = min(output_count, MAX_TARGET_COUNT)
        column_count = inputs.numeric_count + inputs.text_count * (1 + target_count) + 16
        input_bytes = 4 * (inputs.numeric_count + len(inputs.category_indices))
        row_bytes = input_bytes + 2 * column_count + 32 * output_count
        max_row_count = context.memory_limit_bytes // WINDOW_MEMORY_DIVISOR // row_bytes
        return max(min(MAX_WINDOW_ROW_COUNT, max_row_count), 16 * FIRST_TREES_DIVISOR)

    def _create_window(self, batch: Batch) -> Window:
        inputs = self.inputs.select(batch.features)
        splitter, group_ids = self.cross_validator, np.empty((len(batch), 0), np.uint64)
        if isinstance(splitter, GroupKFold) and splitter.uses_entities:
            assert batch.group_ids is not None
            group_ids = batch.group_ids[:, None]
        return Window(*inputs, batch.labels, batch.weights, group_ids, self.loss, splitter)

    def _score_rows(self, rows: Window, forest: Forest, context: TrainingContext) -> Array:
        return compute_scores(
            self.encoder, forest, rows.numeric_features, rows.categories, context.thread_count
        )

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        if self.is_replaying:
            return
        first_row, remaining_rows = self.row_count, self._create_window(batch)
        scores = [np.empty((0, self.loss.output_count), np.float32)]
        while len(remaining_rows):
            free_row_count = self._get_next_boundary(context) - self._buffered_row_count
            rows = remaining_rows.take(slice(free_row_count))
            remaining_rows = remaining_rows.take(slice(free_row_count, None))
            scores.append(self._score_rows(rows, self.forest, context))
            self._pending_scores.append(scores[-1])
            self._append_to_buffer(rows, context)
            if len(rows) == free_row_count:
                self._close_window(context, is_full=True)
        if validator:
            validated_scores = np.concatenate(scores)[validator.select_rows(first_row)]
            validator.record_batch(
                self.loss.compute_predictions(validated_scores), batch, first_row
            )

    def _get_next_boundary(self, context: TrainingContext) -> int:
        """Return the buffer's row count at the forest's next update. Windows double at first."""
        window_size, row_count = self._get_window_size(context), self._buffered_row_count
        first_trees_row_count = window_size // FIRST_TREES_DIVISOR
        first_window_size = window_size // FIRST_WINDOW_DIVISOR
        if not self._buffers_all_rows:
            boundary = min(max(2 * (self.row_count - row_count), first_window_size), window_size)
        elif row_count >= first_trees_row_count:
            boundary = first_window_size
        elif self.effective_row_count:
            boundary = first_trees_row_count
        else:
            boundary = min(1 << row_count.bit_length(), first_trees_row_count)  # refit the constant
        return max(boundary, row_count + 1)  # a new class makes windows shorter

    def _append_to_buffer(self, rows: Window, context: TrainingContext) -> None:
        if self._buffer is None:
            self._buffer = rows.allocate_like(self._get_window_size(context))
        start = self._buffered_row_count
        for buffer_array, array in zip(self._buffer.arrays, rows.arrays, strict=True):
            buffer_array[start : start + len(rows)] = array
        self.row_count += len(rows)
        self._buffered_row_count += len(rows)

    def _get_buffered_rows(self) -> Window:
        assert self._buffer
        return replace(self._buffer.take(slice(self._buffered_row_count)), loss=self.loss)

    def _release_buffer(self) -> None:
        self._buffer, self._buffered_row_count, self._buffers_all_rows = None, 0, False

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        if self._pending_scores:
            self._close_window(context, is_full=False)

    def _close_window(self, context: TrainingContext, is_full: bool) -> None:
        """Update the forest from the buffered rows.

        While the buffer holds all rows so far, the forest is replaced whenever their count doubles.
        """
        window, window_size = self._get_buffered_rows(), self._get_window_size(context)
        has_all_rows = self._buffers_all_rows
        is_before_trees = has_all_rows and len(window) < window_size // FIRST_TREES_DIVISOR
        if is_full and is_before_trees and not self.effective_row_count:
            self.forest = Forest.from_constant(window.base_scores)
            return
        scores, self._pending_scores = np.concatenate(self._pending_scores), []
        is_first_window = has_all_rows and len(window) >= window_size // FIRST_WINDOW_DIVISOR
        if not (is_first_window or (has_all_rows and len(window) >= 2 * self._full_fit_row_count)):
            self._extend_forest(
                window.take(slice(len(window) - len(scores), None)), scores, context
            )
        elif is_full or context.should_stop():
            searches_features = is_first_window and not context.should_stop()
            config = BaggingConfig.create_streaming_config(
                window, STREAMING_PARAMS, MAX_TREES_PER_WINDOW, searches_features
            )
            # This fit is not cancellable: it is fast, and a cancelled run still saves a model.
            uninterrupted_context = TrainingContext(thread_count=context.thread_count)
            self._replace_forest(window, config, uninterrupted_context)
        else:
            config = BaggingConfig.create_full_config(
                window.assign_folds(FOLD_COUNT, self.seed), self.loss.output_count
            )
            self._replace_forest(window, config, context)
            self._full_fit_row_count = len(window)
        if is_first_window or not has_all_rows:
            self._release_buffer()

    def _replace_forest(
        self, window: Window, config: BaggingConfig, context: TrainingContext
    ) -> BaggingResult:
        thread_count, text_count = context.thread_count or count_cores(), self.inputs.text_count
        if config.searches_features:
            encoder = search_encoder(window, text_count, self.seed, thread_count)
        else:
            encoder = TargetEncoder.from_window(window, list_text_keys(text_count), text_count)
        trainer = BaggingTrainer(window, encoder, self.seed, thread_count, context.should_stop)
        return self._adopt_result(trainer.fit(config), window)

    def _adopt_result(self, result: BaggingResult, window: Window) -> BaggingResult:
        self.encoder, self.forest = result.encoder, result.forest
        self.effective_row_count = len(window)
        self.fingerprints = append_fingerprints(self.fingerprints[:0], window, self.encoder)
        return result

    def _extend_forest(self, window: Window, scores: Array, context: TrainingContext) -> None:
        self.effective_row_count += len(window)
        new_trees = self._boost_on_window(window, scores, context)  # it may prune `self.forest`
        self.forest = Forest.concat([self.forest, new_trees])
        self.encoder.update_statistics(window)
        self.fingerprints = append_fingerprints(self.fingerprints, window, self.encoder)

    def _boost_on_window(self, window: Window, scores: Array, context: TrainingContext) -> Forest:
        """Return trees boosted on `window`, with a learning rate scaled to its relative size."""
        row_count, seed = len(window), self.seed + self.row_count
        thread_count = context.thread_count or count_cores()
        params = scale_tree_params(STREAMING_PARAMS, row_count)
        params = params._replace(
            learning_rate=params.learning_rate * math.sqrt(row_count / self.effective_row_count)
        )
        reference_row_count = min(self._get_window_size(context), self.effective_row_count)
        max_tree_count = math.ceil(
            MAX_TREES_PER_WINDOW * min(2 * row_count / reference_row_count, 1)
        )
        self._prune_forest(max_tree_count * params.max_leaf_count, window, scores, context)

        unseen_rows = replace(window, weights=window.weights.copy())
        unseen_rows.weights[find_repeated_rows(self.fingerprints, window, self.encoder)] = 0
        is_validation = window.assign_folds(choose_fold_count(row_count), seed) == 0
        weights = unseen_rows.weights * ~is_validation
        binned = self.encoder.bin_unseen_rows(window, seed, thread_count)
        if self.encoder.is_temporal:  # random validation rows would reward fitting single days
            binned.hide_columns(self._find_time_features())
        if not self.has_fingerprints:
            hide_leaking_statistics(binned, unseen_rows, self.encoder)
        training_rows = TrainingRows(
            binned, window.labels, weights, scores, int(np.count_nonzero(weights))
        )
        boosters = [Booster(training_rows, self.loss, params, seed, thread_count)]
        validation_rows = [np.flatnonzero(is_validation)]
        result = boost_with_early_stopping(
            boosters, validation_rows, unseen_rows, max_tree_count, tolerance=0.0
        )
        return result.forests[0].quantize()

    def _find_time_features(self) -> Array:
        schema = self.config.schema
        time_name = schema.time_axis and schema.time_axis.column.name
        return np.flatnonzero(
            [schema.names[c] == time_name for c in schema.layout.numeric_slot_columns]
        )

    def _prune_forest(
        self, new_leaf_count: int, window: Window, scores: Array, context: TrainingContext
    ) -> None:
        """If the forest is full, remove its smallest-magnitude trees, and update `scores`."""
        output_count = self.loss.output_count
        capacity = MAX_LEAF_VALUE_COUNT * min(output_count, 2)
        excess_value_count = self.forest.leaf_values.size + new_leaf_count * output_count - capacity
        if excess_value_count > 0:
            self.forest, removed_trees = self.forest.prune_weakest_trees(excess_value_count)
            scores -= self._score_rows(window, removed_trees, context)
            if self.encoder.offset_weight:  # which was subtracted too
                scores += self._score_rows(window, Forest.from_constant(0 * scores[0]), context)

    def apply_decay(self, factor: float) -> None:
        """Decay the effective row count, target statistics and buffered weights by `factor`.

        Later trees then take larger steps, and later rows have more weight in the statistics.
        """
        self.effective_row_count *= factor
        self.encoder.table.entries[:, WEIGHT:] *= factor
        if self._buffer:
            self._buffer.weights[: self._buffered_row_count] *= factor

    def resize_outputs(self, loss: Loss) -> None:
        old_output_count = self.loss.output_count
        super().resize_outputs(loss)
        values = np.pad(
            self.forest.leaf_values, ((0, 0), (0, loss.output_count - old_output_count))
        )
        values[0, old_output_count:] = values[0].min() + NEW_CLASS_SCORE_OFFSET
        self.forest = self.forest._replace(leaf_values=values)

    def get_predictor(self) -> TreesPredictor:
        trained_row_count = self.row_count - sum(map(len, self._pending_scores))
        counters = np.array([trained_row_count, self.effective_row_count], float)
        return TreesPredictor(self.inputs, self.encoder, self.forest, self.loss, counters)

    def get_state(self) -> State:
        return super().get_state() | ({"seen": self.fingerprints} if self.has_fingerprints else {})

    def load_state(self, state: State) -> None:
        self._reset_model()
        category_count = len(self.inputs.category_indices)
        encoder_type: type[TargetEncoder] = TargetEncoder
        if "key_decays" in state:
            from streamlearn.learners.trees.temporal.encoding import TemporalEncoder

            encoder_type = TemporalEncoder
        self.encoder = encoder_type.from_tensors(state, self.inputs.numeric_count, category_count)
        self.forest = Forest.from_tensors(state, self.encoder.column_count, self.loss.output_count)
        self.fingerprints = state.get("seen", self.fingerprints)
        self.has_fingerprints = "seen" in state
        counters = np.abs(validate_array(state, "counters", np.float64, (2,), below=2.0**53))
        self.row_count, self.effective_row_count = int(counters[0]), float(counters[1])
        self._buffers_all_rows = not self.row_count
