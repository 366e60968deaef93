"""Calibrate a regression model by adding a constant to each output's score."""

from collections.abc import Callable

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.calibrator import Calibrator, InSamplePredictions
from streamlearn.tasks.metrics import Metrics
from streamlearn.tasks.regression.metrics import RegressionMetrics
from streamlearn.tasks.regression.state import RegressionState

MIN_TAIL_ROW_COUNT = 20  # expected beyond a quantile, for it to be calibrated
# Training loss divided by validation loss. Below this ratio, in-sample quantiles are too narrow.
MIN_LOSS_RATIO = 0.93


class RegressionCalibrator(Calibrator):
    def __init__(self, state: RegressionState) -> None:
        self.state = state

    def calibrate(
        self,
        metrics: Metrics,
        is_held_out: bool,
        predict_in_sample: Callable[[], InSamplePredictions | None],
    ) -> None:
        assert isinstance(metrics, RegressionMetrics)
        validation_sample = metrics.sample.get_columns() if self.state.quantiles else []
        if is_held_out and validation_sample:
            self._shift_quantiles(*validation_sample)
        # An online learner's final bias depends on its last rows, so the models of the validation
        # folds had different biases. Only the final model's predictions measure its bias.
        if not (in_sample_predictions := predict_in_sample()):
            return
        predictions, labels, sample_fraction = in_sample_predictions
        if not self.state.quantiles:
            self._shift_mean(predictions, labels, sample_fraction)
        elif validation_sample:
            training_loss = self.state.loss.compute_row_losses(predictions, labels).mean()
            if training_loss > MIN_LOSS_RATIO * self._compute_adjusted_loss(*validation_sample):
                self._shift_quantiles(predictions, labels, weights=np.ones(len(labels)))

    def get_score_shifts(self) -> tuple[float, ...]:
        return self.state.calibration_shifts

    def adjust_predictions(self, predictions: Array) -> Array:
        """Return `predictions` with the calibration shifts applied.

        A single output is clipped to `min_label`. Multiple quantiles are sorted to prevent quantile
        crossing, which cannot increase their loss.
        """
        loss, shifts = self.state.loss, self.state.calibration_shifts
        if shifts:
            scores = loss.compute_scores(predictions) + np.array(shifts, np.float32)
            predictions = loss.compute_predictions(scores)
        if loss.output_count > 1:
            return np.sort(predictions, axis=1)
        return np.maximum(predictions, loss.min_label)

    def _compute_adjusted_loss(self, predictions: Array, labels: Array, weights: Array) -> float:
        predictions = self.adjust_predictions(predictions)
        return self.state.loss.compute_total(predictions, labels, weights) / weights.sum()

    def _shift_quantiles(self, predictions: Array, labels: Array, weights: Array) -> None:
        """Shift each quantile of `predictions` to its nominal coverage of `labels`.

        Weight averaging makes a network's intervals too wide, and overfitting makes them too
        narrow.
        """
        state = self.state
        shifts = list(state.calibration_shifts or [0.0] * len(state.quantiles))
        for index, quantile in enumerate(state.quantiles):
            if np.count_nonzero(weights) * min(quantile, 1 - quantile) >= MIN_TAIL_ROW_COUNT:
                residuals = labels - predictions[:, index]
                shift = np.quantile(residuals, quantile, weights=weights, method="inverted_cdf")
                shifts[index] = round(shifts[index] + float(shift), 4)
        state.calibration_shifts = tuple(shifts)

    def _shift_mean(self, predictions: Array, labels: Array, sample_fraction: float) -> None:
        """Set the calibration shift to one Newton step on `predictions` and `labels`.

        The step is shrunk by the fraction of it that sampling noise explains.
        """
        loss = self.state.loss
        gradients = loss.compute_gradients(predictions, labels).astype(float)
        if mean_gradient := gradients.mean():
            sampling_variance = gradients.var() / len(labels) * max(1 - sample_fraction, 0)
            step = -mean_gradient / loss.compute_hessians(predictions, labels).mean(dtype=float)
            shrinkage = max(1 - sampling_variance / mean_gradient**2, 0)
            self.state.calibration_shifts = (round(float(step.clip(-1, 1) * shrinkage), 6),)
