"""`evaluate`: accumulate every metric in one pass over labelled rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from streamlearn.dataset.reader import LabelledBatch, RowReader
from streamlearn.errors import DataError, quote
from streamlearn.io.source import SourceLike
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import EvaluateOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import select_engine
from streamlearn.runtime.progress import Progress
from streamlearn.scoring.comparison import ModelComparison
from streamlearn.scoring.groups import GroupedMetrics
from streamlearn.scoring.scorer import ScoredBatch, Scorer
from streamlearn.scoring.training_period import TrainingPeriodCounter, summarize_training_period
from streamlearn.tasks.metrics import EvaluationResult


class Evaluator:
    """Accumulates metrics, and can be merged with the evaluators of other shards.

    The constructor raises UsageError if `options` do not apply to `model`, before any row is read.
    """

    def __init__(self, model: Scorer, options: EvaluateOptions) -> None:
        select_engine(model.hyperparameters.engine)
        task = model.task
        self.task, self.options, self.stats = task, options, model.create_scoring_stats()
        self.metrics = task.evaluator.create_metrics()
        # Regression metrics take standardized float32 labels, in which 0 is not exactly 0.
        self.label_total = 0.0
        self.grouped_metrics = (
            GroupedMetrics(options.by, model.schema, task) if options.by else None
        )
        self.comparison = ModelComparison(options.compare, task) if options.compare else None
        self.time_axis = model.schema.time_axis
        self.period_counts = np.zeros(2, np.int64)  # of `TrainingPeriodCounter.count_rows`
        if options.cost:
            task.evaluator.check_supports_costs()

    def evaluate_source(
        self,
        model: Scorer,
        source: SourceLike,
        progress: Progress,
        on_batch: Callable[[LabelledBatch, Array], None] | None = None,
    ) -> Self:
        """Score `source` with `model`, and add its rows to the metrics.

        `on_batch` receives each batch in order, with the predictions of all its rows.
        """
        options, comparison = self.options, self.comparison
        reader = RowReader(
            self.task,
            options.threads,
            options.weight,
            is_scoring=True,
            expected_schema=model.schema,
            row_counts=self.stats.row_counts,
        )
        optional_columns = filter(None, [options.weight, options.compare])
        extra_columns = [self.task.name, *options.by, *optional_columns]
        counter = None
        if self.time_axis and self.time_axis.period:
            counter = TrainingPeriodCounter(model.schema, [*model.schema.names, *extra_columns])

        def score_batch(cells: TextBatch) -> tuple[ScoredBatch, Array | None, Array | int]:
            reference_predictions = comparison.read_predictions(cells) if comparison else None
            scored_batch = model.score_batch(cells)
            return scored_batch, reference_predictions, counter.count_rows(cells) if counter else 0

        batches = model.read_batches(source, options, reader, score_batch, extra_columns, progress)
        for batch in batches:
            self._add_batch(batch)
            if on_batch:
                on_batch(batch, batch.result[0].predictions)
        return self

    def _add_batch(self, batch: LabelledBatch) -> None:
        scored_batch, reference_predictions, period_counts = batch.result
        row_selector = slice(None) if batch.is_labelled.all() else batch.is_labelled
        predictions = scored_batch.predictions[row_selector]
        labels, weights = batch.labels[row_selector], batch.weights[row_selector]
        self.stats.drift_detector.add(*scored_batch)
        self.metrics.add(predictions, labels, weights)
        weighted_labels = None
        if not self.task.classes:
            weighted_labels = batch.parsed_labels[row_selector] * weights
            self.label_total += float(weighted_labels.sum())
        if self.grouped_metrics:
            self.grouped_metrics.add(
                batch.cells.take(row_selector), predictions, labels, weights, weighted_labels
            )
        if self.comparison:
            self.comparison.add(predictions, reference_predictions[row_selector], labels, weights)
        self.period_counts += period_counts

    def merge(self, other: Self) -> None:
        self.label_total += other.label_total
        self.stats.merge(other.stats)
        self.metrics.merge(other.metrics)
        if self.grouped_metrics and other.grouped_metrics:
            self.grouped_metrics.merge(other.grouped_metrics)
        if self.comparison and other.comparison:
            self.comparison.merge(other.comparison)
        self.period_counts += other.period_counts

    def compute_result(self) -> EvaluationResult:
        """Return the result of `evaluate`. Raises DataError if no labelled row had any weight."""
        options, metrics, row_counts = self.options, self.metrics, self.stats.row_counts
        if not metrics.total_weight:
            message = f"there is no row with a label in {quote(self.task.name)} to evaluate"
            if options.weight is not None:
                message += f" that has a weight above 0 in {quote(options.weight)}"
            if options.where is not None:
                message += f" among those that match --where {quote(options.where)}"
            raise DataError(f"{message}.")
        extra_fields = metrics.find_min_cost_threshold(*options.cost) if options.cost else {}
        if not self.task.classes:
            extra_fields["mean_label"] = self.label_total / metrics.total_weight
        return replace(
            metrics.compute_result(options.top),
            skipped=row_counts.skipped_count,
            first_skipped=row_counts.skip_messages,
            unlabelled=row_counts.unlabelled_count,
            drift=self.stats.drift_detector.detect_drift(self.task),
            groups=self.grouped_metrics.summarize(options.top) if self.grouped_metrics else None,
            compare=self.comparison.summarize(metrics, options.top) if self.comparison else None,
            training_period=summarize_training_period(self.time_axis, self.period_counts),
            **extra_fields,
        )
