"""Evaluation of regression models."""

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.evaluator import TaskEvaluator
from streamlearn.tasks.metrics import Metrics
from streamlearn.tasks.regression.metrics import METRICS_CLASSES, RegressionMetrics
from streamlearn.tasks.regression.state import RegressionState


class RegressionEvaluator(TaskEvaluator):
    baseline_name = "constant"

    def __init__(self, state: RegressionState) -> None:
        self.state = state

    @property
    def metric_titles(self) -> dict[str, str]:
        loss = self.state.loss
        return {loss.metric_key: loss.metric_title, "rmse": "RMSE", "mae": "MAE", "r2": "R²"}

    def create_metrics(self, coarse: bool = False) -> RegressionMetrics:
        return METRICS_CLASSES[self.state.loss_name](self.state.loss, self.state.scale, coarse)

    def convert_loss_to_metric(self, mean_loss: float) -> float:
        return self.state.loss.convert_to_metric(mean_loss) * self.state.scale.unit

    def detect_divergence(self, metrics: Metrics, predictions: Array | None = None) -> str | None:
        assert isinstance(metrics, RegressionMetrics)
        loss, baseline_loss = metrics.loss, metrics.baseline_loss
        sampled_predictions, labels, weights = metrics.sample.get_columns()
        clipped_total = self.state.loss.compute_total(sampled_predictions, labels, weights)
        clipped_loss = self.convert_loss_to_metric(clipped_total / (float(weights.sum()) or 1))
        # A sample may lack the labels' tail, which makes its baseline loss too low.
        reference_loss = max(baseline_loss, self.state.scale.unit)
        max_ratio = 2 + 10 / np.sqrt(metrics.effective_row_count)
        if min(loss, clipped_loss) > max_ratio * reference_loss:
            title = self.state.loss.metric_title
            return f"the {title} is {loss:.3g}, and a constant's is only {baseline_loss:.3g}"
        return None
