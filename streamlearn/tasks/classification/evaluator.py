"""Evaluation of classifiers."""

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.classification.losses import clip_probabilities
from streamlearn.tasks.classification.metrics import ClassificationMetrics
from streamlearn.tasks.classification.state import ClassificationState
from streamlearn.tasks.evaluator import TaskEvaluator
from streamlearn.tasks.metrics import Metrics


class ClassificationEvaluator(TaskEvaluator):
    baseline_name = "baseline"

    def __init__(self, state: ClassificationState) -> None:
        self.state = state

    @property
    def metric_titles(self) -> dict[str, str]:
        return {
            "log_loss": "log loss",
            "auc": "AUC",
            "average_precision": "AP",
            "accuracy": "accuracy",
            "map_at_k": "MAP@{k}",
            "ndcg_at_k": "NDCG@{k}",
        }

    def create_metrics(self, coarse: bool = False) -> ClassificationMetrics:
        return ClassificationMetrics(self.state.classes, coarse)

    def check_supports_costs(self) -> None:
        if self.state.is_multiclass:
            super().check_supports_costs()

    def detect_divergence(self, metrics: Metrics, predictions: Array | None = None) -> str | None:
        loss, baseline_loss = metrics.loss, metrics.baseline_loss
        class_count = len(self.state.classes)
        if predictions is None:
            max_loss = 1.02 * np.log(class_count)  # about the loss of a uniform prediction
        else:  # relative to the entropy, since an underconfident model has not diverged
            if self.state.is_binary:
                predictions = np.hstack([predictions, 1 - predictions])
            log_predictions = np.log(clip_probabilities(predictions))
            max_loss = -1.5 * (predictions * log_predictions).sum(axis=1).mean()
        sampling_error = 3 * np.log2(class_count) / np.sqrt(metrics.effective_row_count)
        if loss > max(max_loss, 1.3 * baseline_loss + 0.02 + sampling_error):
            return f"the log loss is {loss:.3g}, and the baseline's is only {baseline_loss:.3g}"
        return None
