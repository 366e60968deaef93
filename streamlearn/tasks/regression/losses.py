"""Regression losses. Labels are standardized, so a score of 0 approximates the best constant.

`parameters[0]` is the error clipping threshold, which prevents one outlier from dominating
training. The threshold is large relative to the label scale, so a heavy tail still affects the
mean.
"""

from typing import Any

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.tasks.loss import Loss

MAX_LOG_RATE = np.float32(13)
MIN_HESSIAN_ERROR = np.float32(0.02)  # the floor on the error in the quantile loss's hessian


@jitable
def _clip_symmetric(value: Any, limit: Any) -> Any:
    return np.minimum(np.maximum(value, -limit), limit)


class RegressionLoss(Loss):
    """Base class of regression losses. `convert_to_metric` is proportional to the label's unit."""

    metric_key = ""  # in the evaluation result
    metric_title = ""
    min_label = -np.inf
    estimand = "its mean"  # completes "The model predicts ..."

    @staticmethod
    def compute_offset_and_unit(labels: Array) -> tuple[float, float]:
        """Return the location and the scale by which to standardize `labels`."""
        return float(labels.mean()), float(labels.std())

    @property
    def is_translation_invariant(self) -> bool:
        return self.min_label == -np.inf

    @property
    def supports_offsets(self) -> bool:
        return True

    def remove_offsets(self, labels: Array, weights: Array, offsets: Array) -> tuple[Array, Array]:
        return labels - offsets, weights

    @property
    def label_limit(self) -> float:
        return float(self.parameters[0])

    @property
    def learning_rate(self) -> float:
        return 0.04

    @property
    def network_learning_rate(self) -> float:
        return 0.09

    @property
    def dropout_rate(self) -> float:
        """Zero, since dropout noise would exceed the residuals of a nearly deterministic label."""
        return 0.0

    @jitable
    def compute_gradient(self, prediction: Any, label: Any, output_index: Any) -> Any:
        return _clip_symmetric(prediction - label, self.parameters[0])

    def compute_unclipped_losses(self, predictions: Array, labels: Array) -> Array:
        """Return each row's loss for `predictions` and `labels`, without clipping the errors."""
        raise NotImplementedError

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        threshold = self.parameters[0]
        clipped_labels = labels.clip(predictions[:, 0] - threshold, predictions[:, -1] + threshold)
        labels = np.where(np.abs(labels) > threshold, clipped_labels, labels)
        return self.compute_unclipped_losses(predictions, labels)

    def compute_dispersion(self, predictions: Array, labels: Array, weights: Array) -> float:
        square_sum = (weights @ np.square(self.compute_gradients(predictions, labels))).sum()
        hessian_sum = (weights @ self.compute_hessians(predictions, labels)).sum()
        return max(float(square_sum / hessian_sum), 1e-4) if hessian_sum else 1.0

    def convert_to_metric(self, mean_loss: float) -> float:
        """Convert the mean row loss to the metric `metric_key`, on the standardized scale."""
        raise NotImplementedError


class SquaredLoss(RegressionLoss):
    name = "squared"
    metric_key = "rmse"
    metric_title = "RMSE"

    @jitable
    def compute_hessian(self, prediction: Any, label: Any, output_index: Any) -> Any:
        return prediction * np.float32(0) + np.float32(1)  # ones in the shape of `prediction`

    def compute_unclipped_losses(self, predictions: Array, labels: Array) -> Array:
        return np.square(predictions[:, 0] - labels) / 2

    def convert_to_metric(self, mean_loss: float) -> float:
        return (2 * mean_loss) ** 0.5


class PoissonLoss(RegressionLoss):
    """The Poisson loss. The score is the log rate, and a row's loss is half its deviance."""

    name = "poisson"
    metric_key = "deviance"
    metric_title = "deviance"
    min_label = 0.0
    estimand = "its rate (Poisson)"

    @staticmethod
    def compute_offset_and_unit(labels: Array) -> tuple[float, float]:
        return 0.0, float(labels.mean())

    @jitable
    def apply_inverse_link(self, score: Any) -> Any:
        return np.exp(_clip_symmetric(score, MAX_LOG_RATE))

    @jitable
    def compute_hessian(self, prediction: Any, label: Any, output_index: Any) -> Any:
        return prediction

    def remove_offsets(self, labels: Array, weights: Array, offsets: Array) -> tuple[Array, Array]:
        exposures = self.apply_inverse_link(offsets)
        return labels / exposures, weights * exposures

    def compute_scores(self, predictions: Array) -> Array:
        return np.log(np.maximum(predictions, np.exp(-MAX_LOG_RATE)))

    def compute_unclipped_losses(self, predictions: Array, labels: Array) -> Array:
        rates = np.maximum(predictions[:, 0], np.exp(-MAX_LOG_RATE))
        return labels * np.log(np.maximum(labels / rates, 1e-30)) - labels + rates

    def convert_to_metric(self, mean_loss: float) -> float:
        return 2 * mean_loss


class QuantileLoss(RegressionLoss):
    """The pinball loss, with one output per quantile.

    `parameters` holds the clip threshold, then `quantiles`, then `quantile_offsets`.
    """

    name = "quantile"
    metric_key = "pinball_loss"
    metric_title = "pinball"
    estimand = "its quantiles"

    @staticmethod
    def compute_offset_and_unit(labels: Array) -> tuple[float, float]:
        """Return the smoothed median of `labels` and their mean absolute deviation from it.

        Both are robust to a heavy tail.
        """
        median = np.quantile(labels, np.linspace(0.45, 0.55, 11)).mean()
        return float(median), float(np.abs(labels - median).mean())

    @property
    def learning_rate(self) -> float:
        return 0.06

    @property
    def quantiles(self) -> list[float]:
        """The quantile levels, converted through `str` so that float32 0.1 gives 0.1."""
        return [float(str(level)) for level in self.parameters[1 : 1 + self.output_count]]

    @property
    def quantile_offsets(self) -> Array:
        """Each output's prediction at a score of 0: that quantile of all the labels."""
        return self.parameters[1 + self.output_count :]

    @jitable
    def apply_inverse_link(self, score: Any) -> Any:
        return score + self.parameters[1 + self.output_count]

    @jitable
    def activate(self, scores: Array, output_count: int) -> None:
        for output_index in range(output_count):
            scores[output_index] += self.parameters[1 + output_count + output_index]

    @jitable
    def compute_gradient(self, prediction: Any, label: Any, output_index: Any) -> Any:
        return np.float32(prediction > label) - self.parameters[1 + output_index]

    @jitable
    def compute_hessian(self, prediction: Any, label: Any, output_index: Any) -> Any:
        """Return a surrogate hessian, since the true hessian is 0.

        With it, one row's Newton step moves `prediction` to `label`.
        """
        slope = np.abs(self.compute_gradient(prediction, label, output_index))
        error = np.abs(_clip_symmetric(prediction - label, self.parameters[0]))
        return slope / np.maximum(error, MIN_HESSIAN_ERROR)

    def compute_predictions(self, scores: Array) -> Array:
        return scores + self.quantile_offsets

    def compute_scores(self, predictions: Array) -> Array:
        return predictions - self.quantile_offsets

    def compute_unclipped_losses(self, predictions: Array, labels: Array) -> Array:
        errors = predictions - labels[:, None]
        return (self.compute_gradients(predictions, labels) * errors).sum(axis=1)

    def convert_to_metric(self, mean_loss: float) -> float:
        return mean_loss / self.output_count

    def split_outputs(self) -> list["QuantileLoss"]:
        """Return a single-output loss for each quantile."""
        return [
            QuantileLoss(1, np.array([self.parameters[0], quantile, offset], np.float32))
            for quantile, offset in zip(self.quantiles, self.quantile_offsets, strict=True)
        ]


LOSS_CLASSES: dict[str, type[RegressionLoss]] = {
    "squared": SquaredLoss,
    "poisson": PoissonLoss,
    "quantile": QuantileLoss,
}
