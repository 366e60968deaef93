"""Streaming regression metrics. Sums are standardized, and results are in the label's unit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.runtime.jit.kernel import kernel
from streamlearn.runtime.plaintext import format_text_table
from streamlearn.tasks.metrics import EvaluationResult, Metrics
from streamlearn.tasks.regression.losses import QuantileLoss, RegressionLoss
from streamlearn.tasks.regression.reservoir import Reservoir
from streamlearn.tasks.regression.scale import LabelScale

# The label histogram has 2^10 bins per doubling of the magnitude, for 20 doublings.
BIN_SHIFT = 13
BINS_PER_SIGN = 20 << 10
MIN_MAGNITUDE = np.float32(2**-6)
MIN_MAGNITUDE_BITS = (127 - 6) << 23  # its bit pattern
SAMPLE_ROW_COUNT = 20_000
COARSE_SAMPLE_ROW_COUNT = 16


@jitable
def _compute_bin(labels: Any) -> Any:
    """Bin `labels` by sign and leading bits, which approximate the logarithm of the magnitude."""
    bits = np.float32(np.abs(labels) + MIN_MAGNITUDE).view(np.int32)
    distance = np.minimum(np.int64((bits - MIN_MAGNITUDE_BITS) >> BIN_SHIFT), BINS_PER_SIGN - 1)
    return BINS_PER_SIGN + (distance ^ -np.int64(labels < 0))


@jitable
def _compute_terms(predictions: Any, labels: Any, weights: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Return the weight, and the weighted squared label, error, absolute and squared error."""
    weights, labels = np.float64(weights), np.float64(labels)
    errors = predictions - labels
    weighted_errors = weights * errors
    return (
        weights,
        weights * labels * labels,
        weighted_errors,
        np.abs(weighted_errors),
        weighted_errors * errors,
    )


@kernel
def _accumulate(
    predictions: Array, labels: Array, weights: Array, sums: Array, histogram: Array
) -> None:
    """Set `sums` to the totals of `_compute_terms`, and add the labels to `histogram`."""
    weight = squared_label = error = absolute_error = squared_error = 0.0
    for row in range(len(labels)):
        terms = _compute_terms(predictions[row], labels[row], weights[row])
        weight += terms[0]
        squared_label += terms[1]
        error += terms[2]
        absolute_error += terms[3]
        squared_error += terms[4]
        bin_index = np.uint64(_compute_bin(labels[row]))
        histogram[bin_index, 0] += terms[0]
        histogram[bin_index, 1] += terms[0] * labels[row]
    sums[0], sums[1], sums[2] = weight, squared_label, error
    sums[3], sums[4] = absolute_error, squared_error


@dataclass(frozen=True, kw_only=True)
class RegressionResult(EvaluationResult):
    rmse: float
    base_rmse: float
    mae: float
    base_mae: float
    r2: float | None  # None if the label is constant
    base_r2: float = 0.0
    mean_prediction: float
    mean_label: float


@dataclass(frozen=True, kw_only=True)
class PoissonResult(RegressionResult):
    deviance: float
    base_deviance: float


@dataclass(frozen=True, kw_only=True)
class QuantileResult(RegressionResult):
    """RMSE, MAE and R² are those of the median, interpolated from the nearest quantiles."""

    pinball_loss: float  # the mean over the quantiles
    base_pinball_loss: float
    quantiles: list[float]
    coverage: list[float]  # for each quantile, the fraction of the labels at or below it

    def format_details(self) -> list[str]:
        pairs = zip(self.quantiles, self.coverage, strict=True)
        rows = [[f"{quantile:g}", f"{fraction:.1%}"] for quantile, fraction in pairs]
        return ["", *format_text_table(["quantile", "labels at or below"], rows, ">>")]


class RegressionMetrics(Metrics):
    """Metrics for the squared loss. The baseline MAE comes from a histogram of the labels."""

    def __init__(self, loss_function: RegressionLoss, scale: LabelScale, coarse: bool) -> None:
        self.loss_function = loss_function
        self.scale = scale
        self.is_coarse = coarse
        self.bin_shift = 4 if coarse else 0  # applied to the result of `_compute_bin`
        self.sums = np.zeros(5)  # of `_compute_terms`
        # Each bin's weight, and the weighted sum of its labels.
        self.histogram = np.zeros((2 * BINS_PER_SIGN >> self.bin_shift, 2))
        # The sample's columns are predictions, labels and weights.
        self.sample = Reservoir(COARSE_SAMPLE_ROW_COUNT if coarse else SAMPLE_ROW_COUNT)

    @property
    def loss(self) -> float:
        return self._convert_to_metric(super().loss)

    @property
    def baseline_loss(self) -> float:
        return self._compute_variance() ** 0.5 * self.scale.unit

    @property
    def dispersion(self) -> float:
        columns = self.sample.get_columns()
        return self.loss_function.compute_dispersion(*columns) if columns else 1.0

    def compute_point_predictions(self, predictions: Array) -> Array:
        """Return the predictions, shape (row_count,), on which RMSE and MAE are measured."""
        return predictions[:, 0]

    def add(self, predictions: Array, labels: Array, weights: Array) -> None:
        point_predictions = self.compute_point_predictions(predictions)
        if are_kernels_enabled() and not self.is_coarse:
            sums = np.empty(5)
            _accumulate(point_predictions, labels, weights, sums, self.histogram)
        else:
            terms = _compute_terms(point_predictions, labels, weights)
            sums = np.array([np.sum(term) for term in terms])
            bins = _compute_bin(labels) >> self.bin_shift
            np.add.at(self.histogram[:, 0], bins, terms[0])
            np.add.at(self.histogram[:, 1], bins, terms[0] * labels)
        self.sums += sums
        self.row_count += len(labels)
        self.total_weight = float(self.sums[0])
        self.sample.add(predictions, labels, weights)
        self._add_loss(predictions, labels, weights)

    def merge(self, other: Self) -> None:
        self.row_count += other.row_count
        self.total_loss += other.total_loss
        self.total_weight += other.total_weight
        # Not in place: an array that was received from a worker may be read-only.
        self.sums = self.sums + other.sums
        self.histogram = self.histogram + other.histogram
        self.sample.merge(other.sample)

    def compute_result(self, top_k: int = 5) -> RegressionResult:
        return RegressionResult(**self._compute_common_fields())

    def _add_loss(self, predictions: Array, labels: Array, weights: Array) -> None:
        self.total_loss = float(self.sums[4]) / 2

    def _convert_to_metric(self, mean_loss: float) -> float:
        return self.loss_function.convert_to_metric(mean_loss) * self.scale.unit

    def _compute_total_loss(self, predictions: Array, labels: Array, weights: Array) -> float:
        losses = self.loss_function.compute_unclipped_losses(predictions, labels.astype(float))
        return float((losses * weights).sum())

    def _compute_common_fields(self) -> dict[str, Any]:
        mean_error, mae, mse = (self.sums[2:] / self.total_weight).tolist()
        variance, unit, offset = self._compute_variance(), self.scale.unit, self.scale.offset
        return {
            "rows": self.row_count,
            "rmse": mse**0.5 * unit,
            "base_rmse": variance**0.5 * unit,
            "mae": mae * unit,
            "base_mae": 2 * self._compute_baseline_pinball(quantile=0.5) * unit,
            "r2": 1 - mse / variance if variance else None,
            "mean_prediction": (self._compute_mean() + mean_error) * unit + offset,
            "mean_label": self._compute_mean() * unit + offset,
            "metrics": self,
        }

    def _compute_mean(self) -> float:
        return float(self.histogram[:, 1].sum()) / self.total_weight

    def _compute_variance(self) -> float:
        mean_square = float(self.sums[1]) / self.total_weight
        variance = mean_square - self._compute_mean() ** 2
        return variance if variance > 1e-12 * mean_square else 0.0  # ignore rounding error

    def _compute_baseline_pinball(self, quantile: float) -> float:
        """Return the best constant's pinball loss at `quantile`.

        Each label is approximated by the mean of its histogram bin.
        """
        weights, label_sums = self.histogram[self.histogram[:, 0] > 0].T
        labels, cumulative_weights = label_sums / weights, weights.cumsum()
        constant = labels[np.searchsorted(cumulative_weights, quantile * cumulative_weights[-1])]
        errors = constant - labels
        return float((errors * ((errors > 0) - quantile) * weights).sum()) / self.total_weight


class PoissonMetrics(RegressionMetrics):
    unit_rate_loss = 0.0  # the total loss of predicting 1 for every row

    @property
    def baseline_loss(self) -> float:
        # Predicting the mean instead of 1 lowers the mean loss by loss(prediction=1, label=mean).
        mean_label = np.array([self._compute_mean()])
        reduction = self._compute_total_loss(np.ones((1, 1)), mean_label, weights=np.ones(1))
        return self._convert_to_metric(max(self.unit_rate_loss / self.total_weight - reduction, 0))

    def _add_loss(self, predictions: Array, labels: Array, weights: Array) -> None:
        self.total_loss += self._compute_total_loss(predictions, labels, weights)
        self.unit_rate_loss += self._compute_total_loss(np.ones((1, 1)), labels, weights)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.unit_rate_loss += other.unit_rate_loss

    def compute_result(self, top_k: int = 5) -> PoissonResult:
        return PoissonResult(
            **self._compute_common_fields(), deviance=self.loss, base_deviance=self.baseline_loss
        )


class QuantileMetrics(RegressionMetrics):
    loss_function: QuantileLoss
    covered_weights: Array | float = 0.0  # for each quantile, of the labels at or below it

    @property
    def baseline_loss(self) -> float:
        losses = map(self._compute_baseline_pinball, self.loss_function.quantiles)
        return self._convert_to_metric(sum(losses))

    def compute_point_predictions(self, predictions: Array) -> Array:
        quantiles = self.loss_function.quantiles
        fractional_index = float(np.interp(0.5, quantiles, range(len(quantiles))))
        lower_predictions = predictions[:, int(fractional_index)]
        upper_predictions = predictions[:, int(np.ceil(fractional_index))]
        return lower_predictions + (upper_predictions - lower_predictions) * (fractional_index % 1)

    def add(self, predictions: Array, labels: Array, weights: Array) -> None:
        super().add(np.sort(predictions, axis=1), labels, weights)  # as `adjust_predictions` does

    def _add_loss(self, predictions: Array, labels: Array, weights: Array) -> None:
        self.total_loss += self._compute_total_loss(predictions, labels, weights)
        self.covered_weights += weights.astype(float) @ (labels[:, None] <= predictions)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.covered_weights = self.covered_weights + other.covered_weights

    def compute_result(self, top_k: int = 5) -> QuantileResult:
        return QuantileResult(
            **self._compute_common_fields(),
            pinball_loss=self.loss,
            base_pinball_loss=self.baseline_loss,
            quantiles=self.loss_function.quantiles,
            coverage=np.divide(self.covered_weights, self.total_weight).tolist(),
        )


METRICS_CLASSES: dict[str, type[RegressionMetrics]] = {
    "squared": RegressionMetrics,
    "poisson": PoissonMetrics,
    "quantile": QuantileMetrics,
}
