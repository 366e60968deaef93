"""The metrics and the learning curve that a fit records."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.errors import DataError
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.metrics import Metrics
from streamlearn.validation.out_of_fold import LabelledPredictions

# The summary's `validation`. "tenth" is cross-validation, whose folds are tenths of the rows.
ValidationMethod = Literal["progressive", "tenth", "holdout", "time", "group"]
MAX_PROGRESSIVE_PREDICTION_COUNT = 500_000  # rows times outputs, of a stored dataset


class DivergenceError(DataError):
    def __init__(self, reason: str = "the weights are no longer finite") -> None:
        super().__init__(f"training diverged: {reason}.\nLower --learning-rate, or omit it.")


class ProgressiveValidator(NamedTuple):
    """Scores one row in every `interval` rows, before the learner trains on that row."""

    record: Callable[[Array, Array, Array], None]  # takes the fields of LabelledPredictions
    interval: int = 1

    def select_rows(self, first_row: int) -> slice:
        """Return the rows to score in a batch that starts at the index `first_row`."""
        return slice(-first_row % self.interval, None, self.interval)

    def record_batch(self, predictions: Array, batch: Batch, first_row: int) -> None:
        """Record `predictions`, which has only the rows that `select_rows` takes from `batch`."""
        rows = self.select_rows(first_row)
        self.record(predictions, batch.labels[rows], batch.weights[rows])


@dataclass
class TrainingHistory:
    create_metrics: Callable[[], Metrics]
    validation: ValidationMethod = "progressive"  # where the rows of `metrics` come from
    row_count: int = 0  # of the first epoch
    epoch_count: int = 1
    curve: list[list[float]] = field(default_factory=list)  # pairs of row count and mean loss
    benefits_from_epochs: bool = True  # whether a large dataset could gain from a second epoch
    random_split: "TrainingHistory | None" = None  # of a second model, validated on random rows

    def __post_init__(self) -> None:
        self.metrics = self.create_metrics()

    def record_predictions(self, predictions: Array, labels: Array, weights: Array) -> None:
        if np.isnan(predictions.max(initial=0)):
            raise DivergenceError
        self.metrics.add(predictions, labels, weights)
        self.metrics.total_squared_weight += float(weights @ weights)

    def record_curve_point(self) -> None:
        if self.metrics.total_weight and (not self.curve or self.curve[-1][0] < self.row_count):
            self.curve.append([self.row_count, float(f"{self.metrics.loss:.5g}")])

    def replace_metrics(
        self, validation: ValidationMethod, batches: Iterable[LabelledPredictions]
    ) -> None:
        """Reset `metrics`, and recompute them from `batches`."""
        self.validation, self.metrics = validation, self.create_metrics()
        for batch in batches:
            self.record_predictions(*batch)

    def create_validator(
        self, output_count: int, row_count: int | None = None
    ) -> ProgressiveValidator:
        """Return a validator that records to this history.

        Its sampling interval grows with `output_count`, because metrics over many outputs cost more
        than training.
        """
        if row_count and output_count > 1:
            interval = 1 + output_count * row_count // MAX_PROGRESSIVE_PREDICTION_COUNT
        else:
            interval = 1 + output_count // 2
        return ProgressiveValidator(self.record_predictions, interval)
