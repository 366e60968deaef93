"""The learner of a model for future rows or unseen groups, and an optional random-split model.

The random-split model may fit per-day or per-group effects, which do not generalise to future rows
or unseen groups.
"""

from contextlib import closing
from dataclasses import replace

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import Dataset, StoredDataset
from streamlearn.dataset.views import MappedStoredDataset, map_dataset
from streamlearn.learners.base import FitResult, LearnerConfig, TrainingCallbacks
from streamlearn.learners.ensemble.predictor import add_member_prefixes
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.scenarios.masking import FeatureMask
from streamlearn.learners.scenarios.predictor import ScenarioPredictor
from streamlearn.learners.scenarios.routing import GroupKey, KnownGroups, TimeFeature
from streamlearn.learners.scenarios.trend import Trend
from streamlearn.learners.spec import LearnerSpec
from streamlearn.learners.tensors import State, select_prefix, validate_array
from streamlearn.runtime.arithmetic import Array, pad_array
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.executor import LocalExecutor
from streamlearn.tasks.loss import Loss
from streamlearn.validation.out_of_fold import LabelledPredictions
from streamlearn.validation.splitters import (
    GroupKFold,
    Holdout,
    ProgressiveValidation,
    ScenarioSplits,
    Splitter,
    TimeSeriesSplit,
)

MAX_PARALLEL_CELL_COUNT = 3_000_000  # times the outputs. Two fits of this size take about 1 GB
SCENARIO_LISTS = (("time",), ("group",), ("time", "random"), ("group", "random"))


class ScenarioLearner(IncrementalLearner):
    """Trains a model of the type `spec` for each of the hyperparameters' `scenarios`."""

    benefits_from_epochs = False

    def __init__(self, config: LearnerConfig, spec: LearnerSpec) -> None:
        super().__init__(config)
        scenarios, schema, state = (
            config.hyperparameters.scenarios,
            config.schema,
            config.initial_state,
        )
        self.spec, self.scenario = spec, scenarios[0]
        self.time = TimeFeature.from_schema(schema) if self.scenario == "time" else None
        self.group_key = GroupKey(schema) if self.scenario == "group" and schema.grouping else None
        self.mask = FeatureMask.from_schema(schema, self.scenario)
        can_route = bool(self.time or self.group_key)
        if scenarios not in SCENARIO_LISTS or (len(scenarios) > 1 and not can_route):
            raise ValueError(f"scenarios is {scenarios}; expected those that the schema can route")
        self.learners: dict[str, IncrementalLearner] = {}
        for name in scenarios:
            self.learners[name] = spec.create_learner(self._configure_scenario(name))
        self.trend: Trend | None = None
        self.known_groups = KnownGroups(np.empty(0, np.uint64))
        self.score_shifts: Array | None = None  # only those of a saved model; training voids them
        if state is not None:
            self._load_routing_state(state)

    def _configure_scenario(self, name: str) -> LearnerConfig:
        config, schedule, state = self.config, self.config.schedule, self.config.initial_state
        if name == self.scenario and schedule.selects_epoch_count:
            limit = self.spec.limit_scenario_epochs(schedule.max_epoch_count, config.min_row_count)
            schedule = schedule._replace(max_epoch_count=limit)
        state = None if state is None else select_prefix(state, f"{name}.")
        return replace(
            config, initial_state=state, schedule=schedule, callbacks=TrainingCallbacks()
        )

    def fit(self, dataset: Dataset, splitter: Splitter, context: TrainingContext) -> FitResult:
        if not (isinstance(dataset, StoredDataset) and self.config.schedule.is_multi_epoch):
            return super().fit(dataset, splitter, context)  # continued training on a stream
        is_new = isinstance(splitter, ScenarioSplits)
        splitters = dict.fromkeys(self.learners, splitter)
        if isinstance(splitter, ScenarioSplits):
            splitters |= splitter.splitters
        self.score_shifts = None
        self._add_known_groups(dataset)

        def fit_scenario(name: str, context: TrainingContext) -> FitResult:
            if name == self.scenario:
                return self._fit_first_model(dataset, splitters[name], context)
            rows: Dataset = dataset
            if is_new and self.group_key and isinstance(splitters[name], GroupKFold):
                rows = map_dataset(dataset, _group_duplicates)
            return self.learners[name].fit(rows, splitters[name], context)

        *other_names, slowest_name = self.learners
        arguments = [(name, context.copy_without_progress()) for name in other_names]
        # Each fit has serial stages, but a large dataset has no memory for two fits at once.
        cell_count = dataset.row_count * len(self.config.schema.columns)
        is_small = cell_count * self.loss.output_count <= MAX_PARALLEL_CELL_COUNT
        is_parallel = is_small and context.thread_count != 1
        executor = LocalExecutor(len(self.learners) if is_parallel else 1)
        first, *others = executor.map_partitions(
            fit_scenario, [*arguments, (slowest_name, context)]
        )
        if is_new and first.out_of_fold:
            first.history.validation = "time" if self.scenario == "time" else "group"
            first.history.random_split = others[0].history if others else None
        self.row_count = self.learners[self.scenario].row_count
        return FitResult(self.get_predictor(), first.history)

    def fit_long_dataset(
        self,
        dataset: StoredDataset,
        first_dataset: StoredDataset,
        first_splitter: Splitter,
        context: TrainingContext,
    ) -> FitResult:
        """Fit the models sequentially, without folds. `first_dataset` has the rows of `dataset`."""
        self._add_known_groups(dataset)
        history = self._fit_first_model(first_dataset, first_splitter, context).history
        if random_learner := self.learners.get("random"):
            splitter = ProgressiveValidation()
            history.random_split = random_learner.fit(dataset, splitter, context).history
        self.row_count = self.learners[self.scenario].row_count
        return FitResult(self.get_predictor(), history)

    def _add_known_groups(self, dataset: StoredDataset) -> None:
        if self.group_key and len(self.learners) > 1:
            for batch in dataset.iter_unshuffled():
                self.known_groups.add(self.group_key.compute_hashes(batch.features))

    def _fit_first_model(
        self, dataset: StoredDataset, splitter: Splitter, context: TrainingContext
    ) -> FitResult:
        rows = MappedStoredDataset(dataset, self._prepare_first_batch)
        if isinstance(splitter, Holdout):
            validation = map_dataset(splitter.validation, self._prepare_first_batch)
            splitter = replace(splitter, validation=validation)
        if isinstance(splitter, TimeSeriesSplit) and not context.should_stop():
            from streamlearn.learners.scenarios.selection import select_trend_and_recency

            self.trend, splitter = select_trend_and_recency(rows, splitter, self.config, context)
            context.logger.debug(
                "Trend: %s. Half-life in blocks: %s.", bool(self.trend), splitter.half_life
            )
        result = self.learners[self.scenario].fit(rows, splitter, context)
        if self.trend and result.out_of_fold:
            offsets = np.zeros(dataset.row_count, np.float32)  # by row ID
            for batch in dataset.iter_unshuffled():
                assert batch.row_ids is not None
                offsets = pad_array(offsets, int(batch.row_ids.max(initial=0)) + 1)
                offsets[batch.row_ids] = self.trend.compute_offsets(batch.features)
            folds = (
                self._restore_trend(values, offsets[row_ids])
                for row_ids, values in result.out_of_fold
            )
            result.history.replace_metrics(result.history.validation, folds)
        return result

    def _prepare_first_batch(self, batch: Batch) -> Batch:
        batch = replace(batch, features=self.mask.apply(batch.features))
        return self.trend.remove(batch, self.loss) if self.trend else batch

    def _restore_trend(self, values: LabelledPredictions, offsets: Array) -> LabelledPredictions:
        scores = self.loss.compute_scores(values.predictions) + offsets[:, None]
        labels, weights = self.loss.remove_offsets(values.labels, values.weights, -offsets)
        return LabelledPredictions(self.loss.compute_predictions(scores), labels, weights)

    def refit(
        self, result: FitResult, dataset: Dataset, splitter: Splitter, context: TrainingContext
    ) -> FitResult:
        schedule = self.config.schedule._replace(max_epoch_count=result.history.epoch_count)
        config = replace(self.config, schedule=schedule, callbacks=TrainingCallbacks())
        with closing(ScenarioLearner(config, self.spec)) as learner:
            return learner.fit(dataset, splitter, context)

    def _update(
        self, batch: Batch, context: TrainingContext, validator: ProgressiveValidator | None
    ) -> None:
        """Train every model on `batch`. `validator` records the first model's predictions."""
        self.score_shifts, records = None, list[LabelledPredictions]()
        recorder = validator and ProgressiveValidator(
            lambda *arrays: records.append(LabelledPredictions(*arrays))
        )
        first_learner, *other_learners = self.learners.values()
        first_learner.partial_fit(self._prepare_first_batch(batch), context, recorder)
        if validator and len(batch):
            values = LabelledPredictions.concat(records)
            if self.trend:
                values = self._restore_trend(values, self.trend.compute_offsets(batch.features))
            validator.record(*values.take(validator.select_rows(self.row_count)))
        for learner in other_learners:  # an ensemble needs a validator to update its weights
            learner.partial_fit(batch, context, recorder)
        if self.group_key and other_learners and not self.is_replaying:
            self.known_groups.add(self.group_key.compute_hashes(batch.features))
        self.row_count += len(batch)

    def flush(
        self, context: TrainingContext, validator: ProgressiveValidator | None = None
    ) -> None:
        for learner in self.learners.values():
            learner.flush(context)

    def start_replay(self) -> None:
        super().start_replay()
        for learner in self.learners.values():
            learner.start_replay()

    def apply_decay(self, factor: float) -> None:
        for learner in self.learners.values():
            learner.apply_decay(factor)

    def resize_outputs(self, loss: Loss) -> None:
        super().resize_outputs(loss)
        self.score_shifts = None
        for learner in self.learners.values():
            learner.resize_outputs(loss)

    def get_predictor(self) -> ScenarioPredictor:
        models = {name: learner.get_predictor() for name, learner in self.learners.items()}
        shifts = self.score_shifts
        if shifts is None:
            shifts = np.zeros((len(models), self.loss.output_count), np.float32)
        groups = self.known_groups.get_hashes()
        return ScenarioPredictor(
            models, self.loss, self.mask, self.time, self.trend, self.group_key, groups, shifts
        )

    def get_state(self) -> State:
        by_scenario = {name: learner.get_state() for name, learner in self.learners.items()}
        return add_member_prefixes(by_scenario) | self.get_predictor().get_routing_tensors()

    def load_state(self, state: State) -> None:
        for name, learner in self.learners.items():
            learner.load_state(select_prefix(state, f"{name}."))
        self._load_routing_state(state)

    def _load_routing_state(self, state: State) -> None:
        trend = validate_array(state, "trend", np.float64, (4,))
        self.trend = Trend.from_tensor(self.time, trend) if trend[0] and self.time else None
        self.known_groups = KnownGroups(validate_array(state, "known_groups", np.uint64, (None,)))
        shape = len(self.learners), self.loss.output_count
        self.score_shifts = validate_array(state, "score_shifts", np.float32, shape)
        self.row_count = self.learners[self.scenario].row_count

    def close(self) -> None:
        for learner in self.learners.values():
            learner.close()


def _group_duplicates(batch: Batch) -> Batch:
    return replace(batch, group_ids=batch.features.compute_fingerprints())
