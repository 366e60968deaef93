"""`evaluate --compare`: a paired comparison with another model's predictions for the same rows."""

from typing import Any, Self

import numpy as np

from streamlearn.errors import UsageError, quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.metrics import Metrics
from streamlearn.tasks.task import Task
from streamlearn.tasks.task_inference import read_numeric_label

Z_SCORE_95 = 1.96  # the half-width of a 95% confidence interval, in standard errors


class ModelComparison:
    """Accumulates the metrics of the reference predictions in the column `column_name`.

    Both models score the same rows, so the confidence interval uses the paired losses.
    """

    def __init__(self, column_name: str, task: Task) -> None:
        if (output_count := task.loss.output_count) > 1:
            raise UsageError(
                f"--compare takes one column, but the model has {output_count} outputs per row."
            )
        self.column_name, self.task = column_name, task
        self.metrics = task.evaluator.create_metrics()
        # The sum and the sum of outer products of: weight * (1, model loss, reference loss).
        self.sums, self.products = np.zeros(3), np.zeros((3, 3))

    def read_predictions(self, cells: TextBatch) -> Array:
        """Return the reference predictions in `cells`, shape (row_count, 1).

        A row without a valid reference prediction is rejected.
        """
        values, _ = read_numeric_label(cells, self.column_name, ())
        predictions = self.task.formatter.encode_predictions(values)
        column_index = cells.get_column_indices([self.column_name])[0]
        cells.reject_rows(
            np.flatnonzero(np.isnan(predictions[:, 0])),
            lambda row: (
                f"column {quote(self.column_name)} is {quote(cells.get_row(row)[column_index])}, "
                f"but --compare needs {self.task.formatter.prediction_description}"
            ),
        )
        return predictions

    def add(
        self, predictions: Array, reference_predictions: Array, labels: Array, weights: Array
    ) -> None:
        """Accumulate the reference metrics and the paired losses of a batch.

        `predictions` and `reference_predictions` have shape (row_count, 1). `labels` and `weights`
        have shape (row_count,).
        """
        self.metrics.add(reference_predictions, labels, weights)
        model_losses = self.task.loss.compute_row_losses(predictions, labels)
        reference_losses = self.task.loss.compute_row_losses(reference_predictions, labels)
        terms = np.stack([np.ones(len(labels)), model_losses, reference_losses]) * weights
        self.sums += terms.sum(axis=1)
        self.products += terms @ terms.T

    def merge(self, other: Self) -> None:
        self.metrics.merge(other.metrics)
        self.sums += other.sums
        self.products += other.products

    def summarize(self, model_metrics: Metrics, top_k: int) -> dict[str, Any]:
        """Return the `compare` object of `evaluate --json`.

        Its `difference` is the model's loss minus the reference's, and the standard error of that
        comes from the delta method.
        """
        mean_losses = self.sums[1:] / self.sums[0]
        slopes = np.array([self._compute_metric_derivative(loss) for loss in mean_losses]) * [1, -1]
        gradient = np.append(-slopes @ mean_losses, slopes) / self.sums[0]
        margin = Z_SCORE_95 * float(max(gradient @ self.products @ gradient, 0) ** 0.5)
        difference = model_metrics.loss - self.metrics.loss
        return {
            "column": self.column_name,
            **self.metrics.compute_result(top_k).select_metrics(self.task.evaluator.metric_titles),
            "difference": difference,
            "interval": [difference - margin, difference + margin],
        }

    def _compute_metric_derivative(self, mean_loss: float) -> float:
        """Return the derivative of the reported metric, such as RMSE, at `mean_loss`."""
        step = 1e-6 * mean_loss + 1e-30
        return (
            self.task.evaluator.convert_loss_to_metric(mean_loss + step)
            - self.task.evaluator.convert_loss_to_metric(mean_loss)
        ) / step
