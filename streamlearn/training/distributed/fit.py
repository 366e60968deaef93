"""Infer the schema and the labels on the workers, run the rounds, and assemble the model."""

import numpy as np

from streamlearn.dataset.label_order import LabelOrder
from streamlearn.errors import UsageError
from streamlearn.io.source import Shard, SourceLike, list_shard_paths
from streamlearn.io.streams import ReadInterruptedError
from streamlearn.learners.mergeable import MergeableLearner
from streamlearn.model import Model
from streamlearn.options import FitOptions
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.executor import Executor
from streamlearn.training.distributed import worker_tasks
from streamlearn.training.distributed.rounds import RoundCoordinator, check_label_order
from streamlearn.training.distributed.worker_tasks import ShardQueue, WorkerConfig
from streamlearn.training.job import TrainedModel, TrainingJob
from streamlearn.training.planner import TrainingPlan
from streamlearn.training.summary import create_summary


def fit_on_cluster(source: SourceLike, job: TrainingJob, context: TrainingContext) -> TrainedModel:
    from streamlearn.runtime.dask_executor import connect_executor, create_worker_options

    options = job.options
    if not job.spec.supports_distributed:
        raise UsageError("--cluster trains only the linear model, on the numba and numpy engines.")
    if options.has_holdout or options.save_every or options.shuffle == "always":
        raise UsageError(
            "--cluster takes no holdout, --save-every or --shuffle always.\n"
            "To validate, evaluate on shards that you keep back."
        )
    paths = list_shard_paths(source)
    with connect_executor(options.cluster) as executor:
        return fit_shards(paths, job, create_worker_options(options), executor, context)


def fit_shards(
    paths: list[str],
    job: TrainingJob,
    worker_options: FitOptions,
    executor: Executor,
    context: TrainingContext,
) -> TrainedModel:
    """Return a model trained on the shard `paths` with `executor`. Only workers open them."""
    with context.time_stage("Schema inference on a worker"):
        initial_model = job.initial_model and executor.broadcast(job.initial_model)
        config = executor.run_task(
            worker_tasks.infer_or_train, paths, worker_options, initial_model
        )
    if isinstance(config, TrainedModel):
        return config
    shards = executor.run_task(worker_tasks.read_shard_columns, config, paths)
    shard_sizes = _fit_label_encoding(executor, config, shards)

    plan = TrainingPlan(max_epoch_count=job.options.passes or 1)
    context.logger.debug("Plan: model %s, on a cluster, %s.", job.spec.name, plan.describe())
    learner = job.spec.create_learner(
        job.create_learner_config(config.schema, config.task.loss, plan)
    )
    assert isinstance(learner, MergeableLearner)
    learner.resize_outputs(config.task.loss)
    config.hyperparameters = learner.config.hyperparameters
    coordinator = RoundCoordinator(executor, config, learner, context)
    with context.time_stage("Training"):
        for epoch in range(plan.max_epoch_count):
            rng = np.random.default_rng([context.seed, epoch])
            coordinator.train_epoch(
                _assign_shards(shards, shard_sizes, executor.count_workers(), rng), epoch
            )
    is_interrupted = context.should_stop()
    if not coordinator.history.row_count:
        raise ReadInterruptedError("interrupted before any row was trained on.")

    schema = coordinator.row_counts.update_schema(config.schema)
    task = config.task.copy_for_loss(learner.loss)
    model = Model(schema, task, config.hyperparameters, learner.get_predictor())
    model.summary = create_summary(
        model,
        job,
        plan,
        coordinator.history,
        coordinator.row_counts,
        coordinator.label_order,
        coordinator.compute_join_rates(),
    )
    model.summary["rounds"] = coordinator.log
    if not is_interrupted:
        with context.time_stage("Diagnostics"):
            model.diagnostics, model.summary["leaks"] = executor.run_task(
                worker_tasks.compute_diagnostics, worker_options, executor.broadcast(model), shards
            )
    return TrainedModel(model, coordinator.row_counts, is_interrupted)


def _fit_label_encoding(executor: Executor, config: WorkerConfig, shards: list[Shard]) -> list[int]:
    """Fit the label encoding on a sample of each of `shards`; return their sizes in bytes.

    Sampling also detects single-label shards before training.
    """
    partitions = [(config, shard) for shard in shards]
    samples = list(executor.map_partitions(worker_tasks.sample_shard_labels, partitions))
    label_order = LabelOrder()
    for sample in samples:
        label_order.merge(
            sample.label_order, config.task.label_encoder.merge_state(sample.task.label_encoder)
        )
    config.task.label_encoder.finalize_encoding(config.options)
    check_label_order(
        label_order.is_prefix_sorted() or label_order.is_input_sorted(), config.options
    )
    return [sample.size_bytes for sample in samples]


def _assign_shards(
    shards: list[Shard], sizes: list[int], worker_count: int, rng: np.random.Generator
) -> list[ShardQueue]:
    """Partition `shards` into at most `worker_count` queues of about equal total size.

    Each queue is shuffled, so that no time period is last in every queue.
    """
    queues: list[list[int]] = [[] for _ in range(min(max(worker_count, 1), len(shards)))]
    for shard_index in np.argsort(sizes, kind="stable")[::-1]:
        shortest_queue = min(
            queues, key=lambda queue: (sum(sizes[index] for index in queue), len(queue))
        )
        shortest_queue.append(shard_index)
    return [
        ShardQueue(tuple(shards[index] for index in rng.permutation(queue))) for queue in queues
    ]
