"""The charts of `evaluate --report` for regression, from a uniform sample of the rows."""

import numpy as np

from streamlearn.reports import charts
from streamlearn.reports.charts import Card, Curve
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.regression.metrics import QuantileResult, RegressionMetrics, RegressionResult

MAX_SCATTER_POINT_COUNT = 1500
PREDICTION_BIN_COUNT = 12
HISTOGRAM_BIN_COUNT = 40
AXIS_QUANTILES = [0.002, 0.998]  # outliers would compress the axes
RESIDUAL_LABEL = "actual less predicted"


def create_residual_cards(result: RegressionResult) -> list[Card]:
    metrics: RegressionMetrics = result.metrics
    predictions, labels, weights = metrics.sample.get_columns()
    if not len(indices := np.flatnonzero(weights)):
        return []
    predicted_values = metrics.scale.unstandardize(
        metrics.compute_point_predictions(predictions)[indices]
    )
    actual_values, weights = metrics.scale.unstandardize(labels[indices]), weights[indices]
    residuals = actual_values - predicted_values
    cards = [
        _create_scatter_card(predicted_values, actual_values),
        _create_histogram_card(residuals, weights),
        _create_binned_residual_card(predicted_values, residuals, weights),
    ]
    if isinstance(result, QuantileResult):
        cards.append(_create_coverage_card(result))
    return cards


def _create_scatter_card(predicted_values: Array, actual_values: Array) -> Card:
    indices = np.random.default_rng(0).permutation(len(actual_values))[:MAX_SCATTER_POINT_COUNT]
    lower_bound, upper_bound = np.quantile(
        [predicted_values, actual_values], AXIS_QUANTILES, method="nearest"
    )
    svg = charts.plot_scatter(
        predicted_values[indices],
        actual_values[indices],
        x_label="predicted",
        y_label="actual",
        bounds=(lower_bound, upper_bound),
    )
    return Card("Predicted against actual", "Some of the rows; the dotted line is no error.", svg)


def _create_histogram_card(residuals: Array, weights: Array) -> Card:
    bounds = tuple(np.quantile(residuals, AXIS_QUANTILES, method="nearest"))
    bin_weights, bin_edges = np.histogram(residuals, HISTOGRAM_BIN_COUNT, bounds, weights=weights)
    svg = charts.plot_histogram(bin_edges, bin_weights / weights.sum(), x_label=RESIDUAL_LABEL)
    return Card("Residuals", "Without the very furthest.", svg)


def _create_binned_residual_card(predicted_values: Array, residuals: Array, weights: Array) -> Card:
    bins = np.array_split(
        np.argsort(predicted_values), min(PREDICTION_BIN_COUNT, len(predicted_values))
    )
    bin_centers = [predicted_values[indices].mean() for indices in bins]
    means = [np.average(residuals[indices], weights=weights[indices]) for indices in bins]
    curves: dict[str, Curve] = {"mean": (bin_centers, means)}
    for level in (0.9, 0.1):
        quantiles = [
            np.quantile(residuals[indices], level, weights=weights[indices], method="inverted_cdf")
            for indices in bins
        ]
        curves[f"{level:.0%} are below"] = bin_centers, quantiles
    svg = charts.plot_curves(
        curves,
        x_label="predicted",
        y_label=RESIDUAL_LABEL,
        reference=([bin_centers[0], bin_centers[-1]], [0, 0]),
        has_markers=True,
    )
    return Card(
        "Residuals by prediction", "Where the model is biased, and where it is unsure.", svg
    )


def _create_coverage_card(result: QuantileResult) -> Card:
    svg = charts.plot_curves(
        {"": (result.quantiles, result.coverage)},
        x_label="quantile",
        y_label="labels at or below",
        reference=([0, 1], [0, 1]),
        has_markers=True,
    )
    return Card("Coverage", "On the dotted line, a quantile means what it says.", svg)
