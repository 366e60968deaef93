"""Train several members on the same rows, and fit their weights on held-out rows.

With stored rows and a splitter, each member is fitted separately. Otherwise they share one stream,
and progressive validation gives the weights.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset
from streamlearn.learners.base import FitResult, LearnerConfig
from streamlearn.learners.ensemble.predictor import EnsemblePredictor, add_member_prefixes
from streamlearn.learners.ensemble.weights import (
    AlignedPredictions,
    MemberConfig,
    MemberWeights,
    average_predictions,
)
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.tensors import State, select_prefix
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.executor import LocalExecutor
from streamlearn.tasks.loss import Loss
from streamlearn.validation.out_of_fold import (
    FoldPredictions,
    LabelledPredictions,
    align_by_row_id,
    find_common_row_ids,
)
from streamlearn.validation.splitters import Split, Splitter

Result = TypeVar("Result")

FIRST_REWEIGHT_ROW_COUNT = 1024  # a stream's weights are updated at each power of two from here
LOSS_DECAY = 0.1  # the factor applied to accumulated losses at each weight update
MIN_SAMPLED_ROW_INDEX, SAMPLING_INTERVAL = 100_000, 16  # then 1 row in 16 is sampled
LOSS_BATCH_ROW_COUNT = 4096  # sums over fixed groups do not depend on the batch boundaries


class EnsembleLearner(IncrementalLearner):
    """Trains `members`, ordered from simplest to slowest. `configs` has the same keys."""

    def __init__(
        self,
        config: LearnerConfig,
        members: dict[str, IncrementalLearner],
        configs: dict[str, MemberConfig],
        removes_unused_members: bool = False,
    ) -> None:
        super().__init__(config)
        self.members, self.weights = members, MemberWeights(configs)
        self.removes_unused_members = removes_unused_members
        self.row_count = next(iter(members.values())).row_count
        if config.initial_state is not None:
            self.weights.load_state(config.initial_state)
        self._member_results: dict[str, FitResult] = {}  # if they were fitted separately
        self._pending_predictions: list[AlignedPredictions] = []
        self._thread_pool: ThreadPoolExecutor | None = None
        self._update_capabilities()

    def fit(self, dataset: Dataset, splitter: Splitter, context: TrainingContext) -> FitResult:
        schedule = self.config.schedule
        if schedule.is_multi_epoch and splitter.has_validation_rows and not context.should_stop():
            result = self._fit_members_separately(dataset, splitter, context)
        else:
            result = super().fit(dataset, splitter, context)
        if self.removes_unused_members and not (
            schedule.expects_more_rows or context.should_stop()
        ):
            for name in list(itertools.compress(self.members, self.weights.values == 0)):
                self._remove_member(name)
        return replace(result, predictor=self.get_predictor())

    def _fit_members_separately(
        self, dataset: Dataset, splitter: Splitter, context: TrainingContext
    ) -> FitResult:
        results = self._map_members(
            lambda member, context: member.fit(dataset, splitter, context), context
        )
        self._member_results = dict(zip(self.members, results, strict=True))
        # The epochs and the learning curve are those of the slowest member that has a curve.
        results_with_curve = (result for result in reversed(results) if result.history.curve)
        history = copy(next(results_with_curve, results[-1]).history)
        if splitter.is_cross_validation:
            folds = align_by_row_id([result.out_of_fold for result in results])
            self.weights.fit(self.loss, lambda: folds)
            averages = [average_predictions(fold, self.weights.values) for fold in folds]
            history.replace_metrics("tenth", averages)
            by_fold = zip(*(result.out_of_fold for result in results), strict=False)
            out_of_fold = list(map(FoldPredictions, map(find_common_row_ids, by_fold), averages))
            return FitResult(self.get_predictor(), history, out_of_fold)
        (split,) = splitter.split(dataset)
        self._fit_weights(split.validation)
        return FitResult(self.get_predictor(), history)

    def refit(
        self, result: FitResult, dataset: Dataset, splitter: Splitter, context: TrainingContext
    ) -> FitResult:
        """Refit each member on `dataset` with its own epoch count, keeping the ensemble weights."""
        results = {
            name: member.refit(self._member_results.get(name, result), dataset, splitter, context)
            for name, member in self.members.items()
        }
        predictors = {name: member_result.predictor for name, member_result in results.items()}
        history = list(results.values())[-1].history
        return FitResult(EnsemblePredictor(predictors, self.weights, self.loss), history)

    def train_later_epochs(
        self, dataset: Dataset, epoch_count: int, context: TrainingContext
    ) -> int:
        def train(member: IncrementalLearner, context: TrainingContext) -> int:
            return member.train_later_epochs(dataset, epoch_count, context)

        return self._map_members(train, context)[-1]

    def train_with_early_stopping(
        self,
        split: Split,
        max_epoch_count: int,
        context: TrainingContext,
        first_epoch: int = 0,
        on_epoch_end: Callable[[], None] | None = None,
    ) -> list[float]:
        """Early-stop each member independently. Return the slowest member's validation losses."""

        def train(member: IncrementalLearner, context: TrainingContext) -> list[float]:
            return member.train_with_early_stopping(
                split, max_epoch_count, context, first_epoch, on_epoch_end
            )

        losses = self._map_members(train, context)[-1]
        self._fit_weights(split.validation)
        return losses

    def _map_members(
        self,
        function: Callable[[IncrementalLearner, TrainingContext], Result],
        context: TrainingContext,
    ) -> list[Result]:
        """Run `function` on the members in parallel. Only the slowest member reports progress."""
        *faster_members, slowest_member = self.members.values()
        arguments = [(member, context.copy_without_progress()) for member in faster_members]
        executor = LocalExecutor(min(context.thread_count or 2, len(self.members)))
        return list(executor.map_partitions(function, [*arguments, (slowest_member, context)]))

    def _fit_weights(self, validation: Dataset) -> None:
        predictors = [member.get_predictor() for member in self.members.values()]

        def predict_batches() -> Iterator[AlignedPredictions]:
            for batch in validation.iter_batches():
                yield [predictor.predict_batch(batch) for predictor in predictors]

        self.weights.fit(self.loss, predict_batches)

    def _remove_member(self, name: str, row_count: int | None = None) -> None:
        self.weights.remove_member(name, row_count)
        self._member_results.pop(name, None)
        del self.members[name]
        self._update_capabilities()

    def _update_capabilities(self) -> None:
        members = self.members.values()
        self.benefits_from_epochs = all(member.benefits_from_epochs for member in members)

    @property
    def _next_reweight_row_count(self) -> int:
        return max(1 << self.row_count.bit_length(), FIRST_REWEIGHT_ROW_COUNT)

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        """Train all members on `batch`, and update the ensemble weights.

        The weights are fitted on the rows of `validator`, which no member has trained on yet.
        """
        while len(batch):
            rows_until_reweight = self._next_reweight_row_count - self.row_count
            head_batch = batch.take(slice(rows_until_reweight))
            batch = batch.take(slice(rows_until_reweight, None))
            predictions = self._update_members(head_batch, context, validator)
            if validator:
                validator.record(*average_predictions(predictions, self.weights.values))
                self._store_predictions(predictions, len(head_batch), validator)
            self.row_count += len(head_batch)
            if len(head_batch) == rows_until_reweight and validator:
                self._reweight_and_prune()

    def _update_members(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> list[LabelledPredictions]:
        """Return each member's predictions for the validator's rows, if there is a validator."""

        def update(member: IncrementalLearner) -> list[LabelledPredictions]:
            records: list[LabelledPredictions] = []
            if not validator:
                member.partial_fit(batch, context)
                return records
            # A member trained for more epochs has a different `row_count`.
            is_aligned = (member.row_count - self.row_count) % validator.interval == 0
            member_validator = ProgressiveValidator(
                lambda *arrays: records.append(LabelledPredictions(*arrays)),
                validator.interval if is_aligned else 1,
            )
            member.partial_fit(batch, context, member_validator)
            if is_aligned:
                return records
            return [records[0].take(validator.select_rows(self.row_count))]

        *faster_members, slowest_member = members = list(self.members.values())
        if context.thread_count == 1:
            results = list(map(update, members))
        else:
            self._thread_pool = self._thread_pool or ThreadPoolExecutor(max(len(faster_members), 1))
            futures = [self._thread_pool.submit(update, member) for member in faster_members]
            slowest_result = update(slowest_member)
            results = [*(future.result() for future in futures), slowest_result]
        return [records[0] for records in results if records]

    def _store_predictions(
        self,
        predictions: Sequence[LabelledPredictions],
        row_count: int,
        validator: ProgressiveValidator,
    ) -> None:
        """Buffer the members' `predictions` for fitting the ensemble weights.

        Each row is weighted in proportion to its index, because some members converge slowly.
        """
        indices = self.row_count + np.arange(row_count)[validator.select_rows(self.row_count)]
        is_sampled = indices // validator.interval % SAMPLING_INTERVAL == 0
        sampling_weights = np.where(
            indices < MIN_SAMPLED_ROW_INDEX, 1, SAMPLING_INTERVAL * is_sampled
        )
        factors = sampling_weights * indices / self._next_reweight_row_count
        rows = np.flatnonzero(factors)
        labels, weights = predictions[0].labels[rows], predictions[0].weights[rows] * factors[rows]
        self._pending_predictions.append(
            [
                LabelledPredictions(member.predictions[rows], labels, weights)
                for member in predictions
            ]
        )
        if sum(len(batch[0].labels) for batch in self._pending_predictions) >= LOSS_BATCH_ROW_COUNT:
            self._accumulate_losses(keeps_remainder=True)

    def _accumulate_losses(self, keeps_remainder: bool = False) -> None:
        if not self._pending_predictions:
            return
        batches_by_member = zip(*self._pending_predictions, strict=True)
        predictions = [LabelledPredictions.concat(batches) for batches in batches_by_member]
        row_count = len(predictions[0].labels)
        stop = row_count - row_count % LOSS_BATCH_ROW_COUNT if keeps_remainder else row_count
        for start in range(0, stop, LOSS_BATCH_ROW_COUNT):
            rows = slice(start, start + LOSS_BATCH_ROW_COUNT)
            self.weights.add_losses(self.loss, [member.take(rows) for member in predictions])
        remainder = [member.take(slice(stop, None)) for member in predictions]
        self._pending_predictions = [remainder] if stop < row_count else []

    def _reweight_and_prune(self) -> None:
        self._accumulate_losses()
        self.weights.select_best()
        for name in reversed(list(self.members)[1:]):
            config = self.weights.configs[name]
            is_due = config.pruning_row_count <= self.row_count < 2 * config.pruning_row_count
            if is_due and self.weights.compute_relative_gain(name) <= config.min_relative_gain:
                self._remove_member(name, self.row_count)
        self.weights.apply_decay(LOSS_DECAY)

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        for member in self.members.values():
            member.flush(context)
        self._accumulate_losses()
        self.weights.select_best()

    def apply_decay(self, factor: float) -> None:
        self.weights.apply_decay(factor)
        for member in self.members.values():
            member.apply_decay(factor)

    def resize_outputs(self, loss: Loss) -> None:
        super().resize_outputs(loss)
        for member in self.members.values():
            member.resize_outputs(loss)

    def get_predictor(self) -> EnsemblePredictor:
        predictors = {name: member.get_predictor() for name, member in self.members.items()}
        return EnsemblePredictor(predictors, self.weights, self.loss)

    def get_state(self) -> State:
        states_by_member = {name: member.get_state() for name, member in self.members.items()}
        return self.weights.get_state() | add_member_prefixes(states_by_member)

    def load_state(self, state: State) -> None:
        for name, member in self.members.items():
            member.load_state(select_prefix(state, f"{name}."))
        self.row_count = next(iter(self.members.values())).row_count
        self.weights.load_state(state)

    def close(self) -> None:
        if self._thread_pool:
            self._thread_pool.shutdown()
        self._thread_pool = None
