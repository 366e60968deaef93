"""`cv`: fit a model on each fold's training rows, and evaluate it on the validation rows."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamlearn.dataset.reader import LabelledBatch
from streamlearn.errors import StreamlearnError, StreamlearnWarning, UsageError
from streamlearn.io.source import SourceLike
from streamlearn.model import Model
from streamlearn.options import (
    CrossValidateOptions,
    EvaluateOptions,
    FitOptions,
    PredictOptions,
)
from streamlearn.reports.cross_validation import list_cross_validation_warnings
from streamlearn.reports.json_types import convert_to_json_types
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.context import TrainingContext
from streamlearn.runtime.files import FilePath, write_chunks
from streamlearn.runtime.plaintext import format_significant
from streamlearn.runtime.progress import Progress
from streamlearn.scoring.evaluation import Evaluator
from streamlearn.signatures import CrossValidateCall, add_function_options
from streamlearn.tasks.metrics import EvaluationResult
from streamlearn.tasks.task import Task
from streamlearn.training.cross_validation.folds import Fold
from streamlearn.training.cross_validation.predictions import PredictionSpool, iter_output_chunks
from streamlearn.training.cross_validation.row_keys import RowKeyStore, select_rows
from streamlearn.training.cross_validation.scan import ScanResult, describe_scan, scan_input
from streamlearn.training.driver import open_replayable_inputs
from streamlearn.training.fit import run_fit
from streamlearn.training.job import create_job
from streamlearn.training.split_inference import UnsplittableError


@add_function_options(CrossValidateCall)
def cross_validate(
    source: SourceLike, output: FilePath | None = None, **options: Any
) -> dict[str, Any]:
    """Cross-validate `fit`: by period if there is a time column, else by group or by row.

    Args:
        source: As for `fit`.
        output: The path of a CSV file for the out-of-fold predictions. If None, none is written.
        **options: The `cv` command's options, with underscores. Only `label` is required.

    Returns:
        The dict of `cv --json`: the pooled metrics, and in `folds` those of each fold.

    Raises:
        DataError: If the input cannot be read, split or trained on.
        UsageError: If an option is unknown, has an invalid value, or conflicts with another.

    Example:
        >>> result = streamlearn.cross_validate("train.csv.gz", label="click", folds=2)
        >>> losses = [fold["log_loss"] for fold in result["folds"]]
    """
    result, _ = run_cross_validation(
        source, CrossValidateOptions.parse(options), output, Progress()
    )
    for text in list_cross_validation_warnings(result):
        warnings.warn(text, StreamlearnWarning, stacklevel=2)
    return result


def run_cross_validation(
    source: SourceLike, options: CrossValidateOptions, output: FilePath | None, progress: Progress
) -> tuple[dict[str, Any], Task]:
    """Return the dict of `cv --json`, and the task that all folds share."""
    _check_options(options, output)
    job = create_job(source, options.select(FitOptions), output)
    with ExitStack() as stack:
        inputs, job = stack.enter_context(open_replayable_inputs(source, job))
        keys = stack.enter_context(closing(RowKeyStore(job.spool_directory)))
        with _create_context(options, progress) as context, context.time_stage("Assigning folds"):
            scan = scan_input(inputs, job, options, keys, context)
        spool = None
        if output is not None:
            spool = PredictionSpool(job.spool_directory, scan.task.loss.output_count)
            stack.callback(spool.close)
        result = _FoldRunner(inputs, scan, spool, progress).run_folds()
        if spool:
            predict_options = options.select(PredictOptions, where=None)
            write_chunks(output, iter_output_chunks(inputs, scan, spool, predict_options, progress))
    return convert_to_json_types(describe_scan(scan, options) | result), scan.task


def _check_options(options: CrossValidateOptions, output: FilePath | None) -> None:
    for name in options.get_non_defaults():
        if reason := options.UNSUPPORTED_REASONS.get(name):
            raise UsageError(f"cv does not take {options.get_flag(name)}: {reason}. Omit it.")
    if options.id and output is None:
        raise UsageError("--id copies a column to the predictions. Add -o FILE, or use --ignore.")


def _create_context(options: FitOptions, progress: Progress) -> TrainingContext:
    return TrainingContext(thread_count=options.threads, seed=options.seed, progress=progress)


class _FoldRunner:
    """Trains and scores one fold at a time, so that only one model is in memory."""

    def __init__(
        self,
        source: SourceLike,
        scan: ScanResult,
        spool: PredictionSpool | None,
        progress: Progress,
    ) -> None:
        self.source, self.scan, self.spool, self.progress = source, scan, spool, progress
        self.pooled_metrics = scan.task.evaluator.create_metrics()
        self.leak_names: list[str] = []

    def run_folds(self) -> dict[str, Any]:
        scan, folds = self.scan, []
        for number, fold in enumerate(scan.folds, 1):
            with _prefix_errors(f"fold {number} of {len(scan.folds)}"):
                folds.append(self._run_fold(number, fold))
        pooled_values = self._select_values(self.pooled_metrics.compute_result())
        titles = scan.task.evaluator.metric_titles
        columns = {
            key: [fold[key] for fold in folds if fold[key] is not None]
            for key in pooled_values
            if key.removeprefix("base_") in titles
        }
        return {
            **pooled_values,
            "mean": {key: np.mean(values) if values else None for key, values in columns.items()},
            "std": {
                key: np.std(values, ddof=1) if len(values) > 1 else None
                for key, values in columns.items()
            },
            "leaks": list(dict.fromkeys(self.leak_names)),
            "folds": folds,
        }

    def _run_fold(self, number: int, fold: Fold) -> dict[str, Any]:
        scan, options = self.scan, self.scan.fit_options
        with self._fit_model(fold) as model:
            if model.task.classes != scan.task.classes:
                model.task = scan.task  # with --positive, the fold may lack some negative classes
            if self.spool:
                self.spool.start_fold(model.task)
            evaluator = Evaluator(model, options.select(EvaluateOptions))
            validation_rows = select_rows(self.source, scan.keys, fold.is_validation)
            on_batch = partial(self._add_batch, model)
            evaluator.evaluate_source(model, validation_rows, self.progress, on_batch)
        values = self._select_values(evaluator.compute_result())
        self.leak_names += model.summary.get("leaks", [])
        task_evaluator = scan.task.evaluator
        loss_text = format_significant(values[task_evaluator.loss_key])
        logging.getLogger("streamlearn").info(
            "Fold %d of %d: %s %s.", number, len(scan.folds), task_evaluator.loss_title, loss_text
        )
        return {
            "fold": number,
            "period": self._find_period(fold),
            "training_rows": model.summary["rows"],
            **values,
        }

    def _fit_model(self, fold: Fold) -> Model:
        rows = select_rows(self.source, self.scan.keys, fold.is_training)
        options = self.scan.fit_options
        if options.time_column or options.group_column:
            # The column is valid, but this fold may have too few of its values to validate on.
            with suppress(UnsplittableError, UsageError):
                return run_fit(rows, options, None, _create_context(options, self.progress)).model
            options = replace(options, time="none", group="none")
        return run_fit(rows, options, None, _create_context(options, self.progress)).model

    def _add_batch(self, model: Model, batch: LabelledBatch, predictions: Array) -> None:
        if self.spool:
            self.spool.add(predictions)
        task, mask = self.scan.task, batch.is_labelled
        labels = batch.labels
        if not task.classes:  # each fold standardizes the label by its own training rows
            labels = task.label_encoder.encode(batch.cells, True, batch.parsed_labels)
            values = model.task.formatter.decode_predictions(predictions).ravel()
            predictions = task.formatter.encode_predictions(values).reshape(predictions.shape)
        self.pooled_metrics.add(predictions[mask], labels[mask], batch.weights[mask])

    def _select_values(self, result: EvaluationResult) -> dict[str, Any]:
        return result.select_metrics(["rows", "k", *self.scan.task.evaluator.metric_titles])

    def _find_period(self, fold: Fold) -> dict[str, float | str] | None:
        """Return the first and last time of the validation rows, or None if not a backtest."""
        if not (column := self.scan.method.time_column):
            return None
        start, end = math.inf, -math.inf
        for keys in self.scan.keys.iter_chunks():
            timestamps = keys[fold.is_validation(keys)]
            start, end = timestamps.min(initial=start), timestamps.max(initial=end)
        return {"start": column.format_value(start), "end": column.format_value(end)}


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except StreamlearnError as error:
        error.args = (f"{prefix}: {error}",)
        raise
