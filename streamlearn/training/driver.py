"""The driver of `fit`, `tune` and distributed training: infer, plan, train, check and retry."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from streamlearn.dataset.label_order import SortedInputError
from streamlearn.errors import DataError
from streamlearn.io.replay import ReplayableSource
from streamlearn.io.source import SourceLike
from streamlearn.learners.base import FitResult, LearnerConfig, Predictor, TrainingCallbacks
from streamlearn.learners.history import TrainingHistory
from streamlearn.learners.incremental import IncrementalLearner
from streamlearn.learners.scenarios import add_scenarios
from streamlearn.model import Model
from streamlearn.runtime.context import TrainingContext
from streamlearn.tasks.task_inference import NumericTargetError
from streamlearn.training.calibration import calibrate
from streamlearn.training.convergence import ConvergenceMonitor
from streamlearn.training.diagnostics import detect_harmful_order, run_diagnostics
from streamlearn.training.inference import InferenceResult, infer_and_plan
from streamlearn.training.ingestion import TrainingData, open_training_data
from streamlearn.training.job import TrainedModel, TrainingJob
from streamlearn.training.planner import Retry, RetryReason
from streamlearn.training.scenarios import fit_scenarios
from streamlearn.training.summary import create_summary
from streamlearn.validation.holdout import HoldoutSpec
from streamlearn.validation.splitters import ProgressiveValidation, check_holdout_has_rows

Result = TypeVar("Result")
Attempt = Callable[
    [InferenceResult, ReplayableSource, TrainingJob, TrainingContext], Result | Retry
]


@contextmanager
def open_replayable_inputs(
    source: SourceLike, job: TrainingJob
) -> Iterator[tuple[ReplayableSource, TrainingJob]]:
    """Yield `source`, and `job` with its holdout file, in forms that a retry can read again."""
    with ExitStack() as stack:
        holdout = HoldoutSpec.from_options(job.options, job.options.seed)
        if holdout and holdout.kind == "file":
            holdout_source = stack.enter_context(
                closing(ReplayableSource(holdout.source, job.spool_directory))
            )
            job = replace(job, options=replace(job.options, holdout=holdout_source))
        yield stack.enter_context(closing(ReplayableSource(source, job.spool_directory))), job


def run_with_retries(
    attempt: Attempt[Result], source: ReplayableSource, job: TrainingJob, context: TrainingContext
) -> Result:
    """Plan and run `attempt` until it returns a result, with at most one retry per RetryReason."""
    reasons: frozenset[RetryReason] = frozenset()
    while isinstance(outcome := _plan_and_run(attempt, source, job, context, reasons), Retry):
        if outcome.reason in reasons or not source.can_replay:
            raise DataError(outcome.message)
        reasons |= {outcome.reason}
        cause = outcome.message.partition("\n")[0]
        context.logger.debug("Retry %d, because %s: %s", len(reasons), outcome.reason.value, cause)
    return outcome


def _plan_and_run(
    attempt: Attempt[Result],
    source: ReplayableSource,
    job: TrainingJob,
    context: TrainingContext,
    reasons: frozenset[RetryReason],
) -> Result | Retry:
    """Plan and run `attempt` once. Return a Retry on SortedInputError or NumericTargetError.

    Generators raise both errors during the read.
    """
    try:
        with context.time_stage("Schema inference"):
            inference = infer_and_plan(source, job, context.start_reading(), reasons)
        context.logger.debug("Plan: model %s, %s.", job.spec.name, inference.plan.describe())
        return attempt(inference, source, job, context)
    except SortedInputError as error:
        return Retry(RetryReason.NEEDS_SHUFFLING, str(error))
    except NumericTargetError as error:
        # The first rows of a sorted numeric label were inferred to be classes.
        return Retry(RetryReason.NUMERIC_LABEL, str(error))


def train_model(
    inference: InferenceResult, source: ReplayableSource, job: TrainingJob, context: TrainingContext
) -> TrainedModel | Retry:
    """Run one local training attempt, and return the trained model or a Retry."""
    if inference.plan.stores_first and not inference.plan.in_memory:
        # Fail before reading the input if the weight table does not fit in memory.
        plan = replace(inference.plan, scenarios=())
        config = job.create_learner_config(inference.schema, inference.sample_task.loss, plan)
        job.spec.create_learner(config).close()
    job = replace(job, spec=add_scenarios(job.spec, inference.plan.scenarios))
    with ExitStack() as stack:
        with context.time_stage("Opening the dataset"):
            encoder = job.spec.create_encoder(inference.schema)
            data = stack.enter_context(open_training_data(inference, job, encoder, context))
        if not job.spec.runs_in_process:
            data.task.label_encoder.freeze_outputs()
        convergence = ConvergenceMonitor(source, data)
        config = _configure_learner(job, data, convergence)
        learner = stack.enter_context(closing(job.spec.create_learner(config)))
        with context.time_stage("Training"):
            result = _fit_and_validate(learner, data, context)

        if context.should_stop():
            model = _create_model(
                result.predictor, result.history, config, data, job, join_rates={}
            )
            return TrainedModel(model, data.row_counts, is_interrupted=True)
        retry = detect_harmful_order(result.predictor, data) or convergence.check(result.history)
        if retry:
            return retry
        if job.options.refit:
            with context.time_stage("Refitting"):
                result = _refit(learner, result, job, data, context)
        with context.time_stage("Calibration and diagnostics"):
            join_rates = inference.pipeline.check_joins()
            model = _create_model(result.predictor, result.history, config, data, job, join_rates)
        if data.plan.expects_more_rows and not job.options.refit:
            model.learner = learner
        return TrainedModel(model, data.row_counts, context.should_stop())


def _configure_learner(
    job: TrainingJob, data: TrainingData, convergence: ConvergenceMonitor
) -> LearnerConfig:
    def save_checkpoint(predictor: Predictor, history: TrainingHistory) -> None:
        _create_model(predictor, history, config, data, job, join_rates={}).save(str(job.output))

    config = job.create_learner_config(
        data.schema,
        data.task.loss,
        data.plan,
        row_count=data.inference.profile.row_count,
        create_metrics=data.task.evaluator.create_metrics,
    )
    return replace(config, callbacks=TrainingCallbacks(save_checkpoint, convergence.on_curve_point))


def _fit_and_validate(
    learner: IncrementalLearner, data: TrainingData, context: TrainingContext
) -> FitResult:
    if data.plan.scenarios:
        result = fit_scenarios(learner, data, data.training)
    else:
        result = learner.fit(data.training, data.create_splitter(), context)
    if data.plan.holdout and not context.should_stop():
        check_holdout_has_rows(data.validation)
        with closing(result.predictor):
            batches = map(result.predictor.predict_batch, data.validation.iter_batches())
            result.history.replace_metrics("holdout", batches)
    if data.task.loss.output_count == learner.loss.output_count:
        return result
    learner.resize_outputs(data.task.loss)  # a class occurs only among the held-out rows
    return replace(result, predictor=learner.get_predictor())


def _refit(
    learner: IncrementalLearner,
    result: FitResult,
    job: TrainingJob,
    data: TrainingData,
    context: TrainingContext,
) -> FitResult:
    """Return `result` with a predictor refitted on training and holdout rows; keep the metrics."""
    if data.spool.row_count:
        with data.store_all_rows() as dataset:
            if data.plan.scenarios:  # the period, and so every block, has changed
                config = replace(learner.config, schema=data.schema)
                with closing(job.spec.create_learner(config)) as new_learner:
                    refit_result = fit_scenarios(new_learner, data, dataset)
            else:
                splitter = ProgressiveValidation(data.create_cross_validator())
                refit_result = learner.refit(result, dataset, splitter, context)
        result.history.row_count = refit_result.history.row_count
        return replace(result, predictor=refit_result.predictor)
    for batch in data.iter_known_validation_rows():  # the stream is consumed; these come last
        learner.partial_fit(batch, context)
    learner.flush(context)
    result.history.row_count += data.validation.row_count
    return replace(result, predictor=learner.get_predictor())


def _create_model(
    predictor: Predictor,
    history: TrainingHistory,
    config: LearnerConfig,
    data: TrainingData,
    job: TrainingJob,
    join_rates: dict[str, float],
) -> Model:
    schema = data.row_counts.update_schema(data.schema)
    task = data.task.copy_for_loss(predictor.loss)
    model = Model(schema, task, config.hyperparameters, predictor.with_schema(schema))
    calibrate(model, history, data)
    model.summary = create_summary(
        model, job, data.plan, history, data.row_counts, data.label_order, join_rates
    )
    # After a cancellation, the model is saved as it is.
    is_order_checked = data.plan.checks_order and not data.context.should_stop()
    run_diagnostics(
        model, data.sample, replace(data.plan, checks_order=is_order_checked), job.options
    )
    return model
