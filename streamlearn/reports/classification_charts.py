"""The charts of `evaluate --report` for classification."""

import numpy as np

from streamlearn.reports import charts
from streamlearn.reports.charts import Card, Curve
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.classification.metrics import ClassificationMetrics, ClassificationResult
from streamlearn.tasks.classification.thresholds import compute_threshold_costs

CURVE_POINT_COUNT = 200
CALIBRATION_BIN_COUNT = 12
MAX_CURVE_CLASS_COUNT = 6
MAX_CONFUSION_CLASS_COUNT = 15


def create_classification_cards(result: ClassificationResult) -> list[Card]:
    cards = [*_create_curve_cards(result.metrics, result.classes), _create_confusion_card(result)]
    return [_create_cost_card(result), *cards] if result.costs else cards


def _create_curve_cards(metrics: ClassificationMetrics, classes: list[str]) -> list[Card]:
    """Return the ROC, precision-recall and calibration cards of `metrics`.

    For multiclass, the curves are one-vs-rest for the most frequent `classes`.
    """
    roc_curves: dict[str, Curve] = {}
    precision_curves: dict[str, Curve] = {}
    calibration_curves: dict[str, Curve] = {}
    class_weights = metrics.histograms.sum(axis=2)  # of each output's negative and positive rows
    output_names = classes[-len(class_weights) :]
    for output_index in np.argsort(-class_weights[:, 1], kind="stable")[:MAX_CURVE_CLASS_COUNT]:
        if not class_weights[output_index].all():
            continue
        name, histograms = output_names[output_index], metrics.histograms[output_index]
        # Cumulative weights, as the threshold descends through the bins.
        false_positives, true_positives = histograms[:, ::-1].cumsum(axis=1)
        predicted_positives = true_positives + false_positives
        prediction_sums = histograms.sum(axis=0) * metrics.compute_bin_probabilities()
        expected_positives = prediction_sums[::-1].cumsum()
        fpr, tpr = false_positives / false_positives[-1], true_positives / true_positives[-1]
        indices = _find_equal_steps(fpr + tpr, CURVE_POINT_COUNT)
        roc_curves[name] = np.append(0, fpr[indices]), np.append(0, tpr[indices])
        precisions = true_positives[indices] / predicted_positives[indices]
        precision_curves[name] = tpr[indices], precisions
        bin_measure = predicted_positives if len(output_names) == 1 else expected_positives
        indices = _find_equal_steps(bin_measure, CALIBRATION_BIN_COUNT)
        bin_weights, expected_counts, observed_counts = (
            np.diff(cumulative[indices], prepend=0)
            for cumulative in (predicted_positives, expected_positives, true_positives)
        )
        calibration_curves[name] = expected_counts / bin_weights, observed_counts / bin_weights
    if not roc_curves:
        return []
    base_rate = class_weights[:, 1].max() / class_weights[0].sum()
    max_probability = max(float(np.max(np.array(curve))) for curve in calibration_curves.values())
    roc_svg = charts.plot_curves(
        roc_curves,
        x_label="false positive rate",
        y_label="true positive rate",
        reference=([0, 1], [0, 1]),
    )
    precision_svg = charts.plot_curves(
        precision_curves, x_label="recall", y_label="precision", reference=([0, 1], [base_rate] * 2)
    )
    calibration_svg = charts.plot_curves(
        calibration_curves,
        x_label="predicted probability",
        y_label="observed rate",
        reference=([0, max_probability], [0, max_probability]),
        has_markers=True,
    )
    return [
        Card("ROC", "Nearer the top left is better; the dotted line is chance.", roc_svg),
        Card(
            "Precision and recall",
            "What a threshold finds, and how much of that is right.",
            precision_svg,
        ),
        Card(
            "Calibration", "On the dotted line, a probability means what it says.", calibration_svg
        ),
    ]


def _find_equal_steps(cumulative: Array, step_count: int) -> Array:
    """Return the distinct indices at which `cumulative` passes each of `step_count` equal steps."""
    steps = np.linspace(0, cumulative[-1], step_count + 1)[1:]
    return np.unique(np.searchsorted(cumulative, steps))


def _create_cost_card(result: ClassificationResult) -> Card:
    assert result.costs and result.threshold is not None and result.base_cost is not None
    metrics, best_threshold = result.metrics, result.threshold
    edge_costs = compute_threshold_costs(metrics.histograms[0], result.costs)
    thresholds = np.union1d(np.linspace(0, 1, CURVE_POINT_COUNT), [best_threshold])
    costs = edge_costs[np.searchsorted(metrics.compute_bin_probabilities(), thresholds)]
    is_plotted = costs <= 2 * result.base_cost  # higher costs would compress the y axis
    svg = charts.plot_curves(
        {"": (thresholds[is_plotted], costs[is_plotted])},
        x_label="threshold",
        y_label="cost",
        reference=([best_threshold] * 2, [0, costs[is_plotted].max()]),
    )
    caption = f"The cheapest is {best_threshold:.4g}, with a cost of {result.cost:,.10g}."
    return Card("Cost by threshold", caption, svg)


def _create_confusion_card(result: ClassificationResult) -> Card:
    counts = np.array(result.confusion, float)
    indices = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_CONFUSION_CLASS_COUNT])
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    submatrix = np.ix_(indices, indices)
    caption = "Shaded by the fraction of each true class"
    if len(indices) < len(counts):
        caption += f", for the {len(indices)} most frequent"
    svg = charts.plot_heatmap(
        [result.classes[index] for index in indices],
        fractions[submatrix],
        annotations=np.vectorize("{:,.0f}".format)(counts[submatrix]),
        is_signed=False,
        x_label="likeliest class",
        y_label="true class",
    )
    return Card("Confusion matrix", caption + ".", svg)
