"""The worker tasks of distributed training. Each is stateless, so any worker can rerun it."""

import itertools
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from streamlearn.dataset.label_order import LabelOrder
from streamlearn.dataset.reader import RowReader
from streamlearn.dataset.sample import create_diagnostic_sample
from streamlearn.io.replay import ReplayableSource
from streamlearn.io.source import Shard, resolve_shards
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.history import TrainingHistory
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.mergeable import MergeableLearner, SparseUpdate
from streamlearn.learners.registry import choose_learner_spec
from streamlearn.model import Model
from streamlearn.options import FitOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.engine import select_engine
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.schema.row_counts import RowCounts
from streamlearn.schema.schema import Schema
from streamlearn.tasks.metrics import Metrics
from streamlearn.tasks.task import Task
from streamlearn.training.diagnostics import run_diagnostics
from streamlearn.training.driver import run_with_retries, train_model
from streamlearn.training.inference import InferenceResult, infer_and_plan, list_training_columns
from streamlearn.training.job import TrainedModel, TrainingJob
from streamlearn.training.planner import Retry, TrainingPlan
from streamlearn.transforms.pipeline import Pipeline


@dataclass
class WorkerConfig:
    options: FitOptions
    schema: Schema
    task: Task
    hyperparameters: Hyperparameters | None = None  # known once the label encoding is fixed
    is_replaying: bool = False

    def create_pipeline(self) -> Pipeline:
        column_names = list_training_columns(self.schema, self.task)
        select_engine(self.options.engine)
        return Pipeline(self.options, self.schema, column_names)


class ShardQueue(NamedTuple):
    """The shards that one task has yet to read in this epoch."""

    shards: tuple[Shard, ...]
    completed_batch_count: int = 0  # of the first shard


class ShardSample(NamedTuple):
    task: Task  # it has encoded the shard's first labels
    label_order: LabelOrder
    size_bytes: int


class WorkerResult(NamedTuple):
    remaining_queue: ShardQueue
    row_count: int
    metrics: Metrics
    label_order: LabelOrder
    row_counts: RowCounts
    task: Task
    join_counts: list[tuple[int, int]]  # for each join: the rows matched, and the rows looked up


def infer_or_train(
    paths: list[str], options: FitOptions, initial_model: Model | None
) -> WorkerConfig | TrainedModel:
    """Return the inferred WorkerConfig, or a TrainedModel if `paths` fit the inference sample."""

    def attempt(
        inference: InferenceResult,
        source: ReplayableSource,
        job: TrainingJob,
        context: TrainingContext,
    ) -> WorkerConfig | TrainedModel | Retry:
        if inference.profile.fits_in_sample:
            return train_model(inference, source, job, context)
        return WorkerConfig(options, inference.schema, inference.task)

    # A worker's `options` lack `from_model`, which the planner reads.
    job_options = replace(options, from_model=initial_model)
    job = TrainingJob(job_options, choose_learner_spec(options), initial_model)
    context = TrainingContext(thread_count=options.threads, seed=options.seed)
    return run_with_retries(attempt, ReplayableSource(paths, None), job, context)


def read_shard_columns(config: WorkerConfig, paths: list[str]) -> list[Shard]:
    return resolve_shards(paths, config.options, config.create_pipeline().input_columns)


def sample_shard_labels(config: WorkerConfig, shard: Shard) -> ShardSample:
    task, label_order, monitor = deepcopy(config.task), LabelOrder(), ReadMonitor()
    for batch in itertools.islice(config.create_pipeline().open(shard, monitor), 2):
        labels = task.label_encoder.encode(batch.parse())
        label_order.add(
            task.label_encoder.assign_strata(labels[task.label_encoder.is_labelled(labels)])
        )
    return ShardSample(task, label_order, monitor.total_bytes or 0)


def train_round(
    config: WorkerConfig,
    queue: ShardQueue,
    round_row_count: int,
    previous_row_count: int,
    *changes: SparseUpdate,
) -> tuple[WorkerResult, SparseUpdate]:
    """Train on about `round_row_count` rows of `queue`, from the parameters in `changes`."""
    assert config.hyperparameters
    options, schema, task = config.options, config.schema, deepcopy(config.task)
    spec = choose_learner_spec(replace(options, model=config.hyperparameters.model))
    learner = spec.create_learner(LearnerConfig(config.hyperparameters, schema, task.loss))
    assert isinstance(learner, MergeableLearner)
    learner.set_parameters(changes, previous_row_count)
    if config.is_replaying:
        learner.start_replay()
    history = TrainingHistory(task.evaluator.create_metrics)
    validator, context = history.create_validator(task.loss.output_count), TrainingContext()
    pipeline = config.create_pipeline()
    encoder = spec.create_encoder(schema)
    label_order = LabelOrder()
    reader = replace(RowReader.create_for_training(task, schema, options), expected_schema=schema)
    while queue.shards and reader.row_counts.read_count < round_row_count:
        # A gzip file has no random access, but skipped batches need no parsing. The first is
        # encoded again, because it determines the shard's date format.
        batches = pipeline.open(queue.shards[0])
        if queue.completed_batch_count:
            encoder.encode(next(batches).parse())
            batches = itertools.islice(batches, queue.completed_batch_count - 1, None)
        for labelled_batch in reader.read(batches, encoder.encode):
            batch = labelled_batch.to_batch()
            label_order.add(task.label_encoder.assign_strata(batch.labels))
            learner.partial_fit(batch, context, validator)
            queue = ShardQueue(queue.shards, queue.completed_batch_count + 1)
            if (
                reader.row_counts.read_count >= round_row_count
                and not labelled_batch.cells.is_last_batch
            ):
                break
        else:
            queue = ShardQueue(queue.shards[1:])
    learner.flush(context, validator)
    join_counts = [(lookup.match_count, lookup.row_count) for lookup in pipeline.lookup_tables]
    result = WorkerResult(
        queue,
        label_order.row_count,
        history.metrics,
        label_order,
        reader.row_counts,
        task,
        join_counts,
    )
    return result, learner.compute_update(history.metrics.dispersion)


def compute_diagnostics(
    options: FitOptions, model: Model, shards: list[Shard]
) -> tuple[dict[str, Any], list[str]]:
    """Return the model's diagnostics and leaking columns, computed on the worker."""
    inference = infer_and_plan(shards, TrainingJob(options, model.spec, model), ReadMonitor())
    sample = create_diagnostic_sample(inference.schema, inference.sample)
    for cells in inference.sample.batches:
        sample.add(cells, inference.task.label_encoder.encode(cells))
    run_diagnostics(model, sample, TrainingPlan(), options)
    return model.diagnostics, model.summary.get("leaks", [])
