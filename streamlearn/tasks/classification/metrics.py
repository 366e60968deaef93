"""Streaming classification metrics."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel
from streamlearn.runtime.plaintext import format_text_table
from streamlearn.tasks.classification import thresholds
from streamlearn.tasks.classification.losses import (
    MIN_PROBABILITY,
    LogisticLoss,
    SoftmaxLoss,
    clip_probabilities,
    compute_binary_likelihood,
)
from streamlearn.tasks.metrics import EvaluationResult, Metrics

MAX_FACTOR_COUNT = np.uint64(40)  # MIN_PROBABILITY to this power does not underflow a float64
OCTAVE_COUNT = 48  # the odds range from 2^-24 to 2^24
MANTISSA_BITS = 23  # of a float32
MIN_ODDS_BITS = (127 - OCTAVE_COUNT // 2) << MANTISSA_BITS  # the bit pattern of 2^-24
MAX_PRINTED_CLASS_COUNT = 12  # in a confusion matrix on a terminal


@jitable
def _compute_odds_bin(probabilities: Any, bin_shift: int) -> Any:
    """Return bin indices of `probabilities`: the odds' leading bits, which approximate log odds.

    One is subtracted from the bits, so that a probability of 0.5 is predicted negative.
    """
    odds_bits = np.float32(probabilities / (np.float32(1) - probabilities)).view(np.int32)
    return np.int64((odds_bits - (1 + MIN_ODDS_BITS)) >> bin_shift)


@kernel
def _accumulate_binary(
    probabilities: Array,
    labels: Array,
    weights: Array,
    bin_shift: int,
    histograms: Array,
    buffers: tuple[Array, Array, Array],
) -> None:
    """Add rows to `histograms`, shape (2, bin_count).

    `buffers` are two scratch arrays of shape (row_count,), and a zeroed array that receives the
    total loss, weight and weighted prediction. The loops are separate so that the first is
    vectorized and the second overlaps its cache misses.
    """
    (bins, likelihoods, sums), bin_count = buffers, np.uint32(histograms.shape[1])
    for row in range(len(labels)):
        probability, label = clip_probabilities(probabilities[row]), np.uint32(labels[row] != 0)
        odds_bin = np.uint32(_compute_odds_bin(probability, bin_shift))
        bins[row] = label * bin_count + min(odds_bin, bin_count - 1)
        likelihoods[row] = compute_binary_likelihood(probability, label)
    prediction_sum = 0.0
    for row in range(len(labels)):
        cpu.flatten(histograms)[bins[row]] += weights[row]
        prediction_sum += probabilities[row] * weights[row]
    sums[2] = prediction_sum
    # The logarithm dominates the cost, so it is computed once per run of rows of equal weight.
    index, row_count = np.uint64(0), np.uint64(len(labels))
    while index < row_count:
        start, weight, product = index, np.float64(weights[index]), 1.0
        stop = min(start + MAX_FACTOR_COUNT, row_count)
        while index == start or (index < stop and weights[index] == weight):
            product, index = product * likelihoods[index], index + np.uint64(1)
        sums[0], sums[1] = sums[0] - weight * np.log(product), sums[1] + weight * (index - start)


@dataclass(frozen=True, kw_only=True)
class ClassificationResult(EvaluationResult):
    classes: list[str]
    log_loss: float
    base_log_loss: float
    accuracy: float
    base_accuracy: float
    auc: float | None  # for multiclass, the macro average of one-vs-rest AUCs
    base_auc: float
    confusion: list[list[float]]  # [true class][predicted class]
    mean_prediction: float | list[float]  # for multiclass, these two have a value per class
    mean_label: float | list[float]
    average_precision: float | None = None  # binary only
    base_average_precision: float | None = None
    # With --cost. A row above the threshold is predicted positive.
    costs: list[float] | None = None  # of a false positive and of a false negative
    threshold: float | None = None
    cost: float | None = None
    base_cost: float | None = None  # of predicting one class for all rows
    threshold_confusion: list[list[float]] | None = None
    # Multiclass only.
    k: int | None = None
    map_at_k: float | None = None
    base_map_at_k: float | None = None
    ndcg_at_k: float | None = None
    base_ndcg_at_k: float | None = None
    unseen: int = 0  # rows whose class did not occur in training

    def to_json(self) -> dict[str, Any]:
        values = super().to_json()
        if not self.k:
            for name in ("k", "unseen", "map_at_k", "base_map_at_k", "ndcg_at_k", "base_ndcg_at_k"):
                del values[name]
        else:
            del values["average_precision"], values["base_average_precision"]
        if self.threshold is None:
            for name in ("costs", "threshold", "cost", "base_cost", "threshold_confusion"):
                del values[name]
        return values

    def format_details(self) -> list[str]:
        lines = []
        if self.unseen:
            lines.append(
                f"{self.unseen:,} rows have a class that training never saw, and count as misses."
            )
        if len(self.classes) <= MAX_PRINTED_CLASS_COUNT:
            lines += ["", *self._format_confusion(self.confusion)]
        if self.threshold_confusion:
            lines += [
                "",
                f"The cheapest threshold is {self.threshold:.4g}. It costs {self.cost:,.10g}, and "
                f"treating all rows alike costs {self.base_cost:,.10g}.",
                *self._format_confusion(self.threshold_confusion),
            ]
        return lines

    def _format_confusion(self, confusion: list[list[float]]) -> list[str]:
        rows = [
            [name, *(f"{count:,.0f}" for count in row)]
            for name, row in zip(self.classes, confusion, strict=True)
        ]
        return format_text_table(["true \\ predicted", *self.classes], rows, "<" + ">" * len(rows))


class ClassificationMetrics(Metrics):
    """Accumulates classification metrics. AUC uses histograms of approximate log odds.

    The arrays are float64 sums of row weights.
    """

    def __init__(self, class_names: list[str], coarse: bool = False) -> None:
        class_count = len(class_names)
        output_count = 1 if class_count == 2 else class_count
        self.class_names = class_names
        self.unseen_row_count = 0
        self.bin_shift = _select_bin_shift(class_count, coarse)
        bin_count = OCTAVE_COUNT << (MANTISSA_BITS - self.bin_shift)
        # Indexed by output, by whether the row has that output's class, and by bin.
        self.histograms = np.zeros((output_count, 2, bin_count))
        self.prediction_sums = np.zeros(output_count)
        # These two are updated for multiclass only.
        self.rank_weights = np.zeros(class_count)  # by the rank of the true class
        self.confusion = np.zeros((class_count, class_count))

    @property
    def baseline_loss(self) -> float:
        """The log loss of predicting the class frequencies."""
        class_weights = self._compute_confusion().sum(axis=1)
        frequencies = clip_probabilities(class_weights / (class_weights.sum() or 1))
        log_likelihood = class_weights @ np.log(frequencies)
        unseen_weight = self.total_weight - class_weights.sum()
        return float(-log_likelihood - unseen_weight * np.log(MIN_PROBABILITY)) / self.total_weight

    def add(self, predictions: Array, labels: Array, weights: Array) -> None:
        probabilities = predictions.astype(np.float32, copy=False)
        output_count, bin_count = probabilities.shape[1], self.histograms.shape[2]
        self.row_count += len(labels)
        if output_count > 1:
            self._resize(output_count)
        elif are_kernels_enabled():
            self._add_with_kernel(probabilities[:, 0], labels, weights)
            return
        weighted_probabilities = probabilities * weights[:, None]
        self.prediction_sums[:output_count] += weighted_probabilities.sum(axis=0, dtype=np.float64)
        probabilities = clip_probabilities(probabilities)
        loss = LogisticLoss() if output_count == 1 else SoftmaxLoss(output_count)
        self.total_loss += loss.compute_total(probabilities, labels, weights)
        weights = weights.astype(np.float64)
        self.total_weight += float(weights.sum())
        bins = _compute_odds_bin(probabilities, self.bin_shift)
        if output_count == 1:
            np.add.at(self.histograms.reshape(-1), bins[:, 0] + labels * bin_count, weights)
            return
        is_true_class = labels[:, None] == np.arange(output_count)
        bins += (2 * np.arange(output_count) + is_true_class) * bin_count
        np.add.at(self.histograms.reshape(-1), bins.ravel(), np.repeat(weights, output_count))
        is_seen = labels < output_count
        self.unseen_row_count += int((~is_seen).sum())
        self._add_ranks(probabilities[is_seen], labels[is_seen], weights[is_seen])

    def _add_with_kernel(self, probabilities: Array, labels: Array, weights: Array) -> None:
        sums, histograms = np.zeros(3), self.histograms[0]
        buffers = np.empty(len(labels), np.uint32), np.empty(len(labels), np.float32), sums
        _accumulate_binary(probabilities, labels, weights, self.bin_shift, histograms, buffers)
        self.total_loss += float(sums[0])
        self.total_weight += float(sums[1])
        self.prediction_sums += sums[2]

    def _add_ranks(self, probabilities: Array, labels: Array, weights: Array) -> None:
        """Update `rank_weights` and `confusion`. In a tie, the lower class index ranks first."""
        likelihoods = probabilities[np.arange(len(labels)), labels][:, None]
        has_lower_index = np.arange(probabilities.shape[1]) < labels[:, None]
        is_ranked_higher = (probabilities > likelihoods) | (
            (probabilities == likelihoods) & has_lower_index
        )
        np.add.at(self.rank_weights, is_ranked_higher.sum(axis=1), weights)
        np.add.at(self.confusion, (labels, probabilities.argmax(axis=1)), weights)

    def merge(self, other: Self) -> None:
        self._resize(len(other.confusion))
        other._resize(len(self.confusion))
        self.row_count += other.row_count
        self.unseen_row_count += other.unseen_row_count
        self.total_loss += other.total_loss
        self.total_weight += other.total_weight
        # Not in place: an array that was received from a worker may be read-only.
        self.histograms = self.histograms + other.histograms
        self.prediction_sums = self.prediction_sums + other.prediction_sums
        self.rank_weights = self.rank_weights + other.rank_weights
        self.confusion = self.confusion + other.confusion

    def _resize(self, class_count: int) -> None:
        if (added_count := class_count - len(self.confusion)) > 0:
            self.histograms = np.pad(self.histograms, ((0, added_count), (0, 0), (0, 0)))
            self.prediction_sums = np.pad(self.prediction_sums, (0, added_count))
            self.rank_weights = np.pad(self.rank_weights, (0, added_count))
            self.confusion = np.pad(self.confusion, (0, added_count))

    def compute_bin_probabilities(self) -> Array:
        """Return the probability at the center of each bin, shape (bin_count,)."""
        return self._convert_bins_to_probabilities(np.arange(self.histograms.shape[2]) + 0.5)

    def find_min_cost_threshold(
        self, false_positive_cost: float, false_negative_cost: float
    ) -> dict[str, Any]:
        bin_edges = self._convert_bins_to_probabilities(np.arange(self.histograms.shape[2] + 1))
        costs = false_positive_cost, false_negative_cost
        return thresholds.find_min_cost_threshold(self.histograms[0], bin_edges, costs)

    def _convert_bins_to_probabilities(self, bins: Array) -> Array:
        odds_bits = bins * 2**self.bin_shift + MIN_ODDS_BITS
        odds = odds_bits.astype(np.int32).view(np.float32).astype(np.float64)
        return odds / (1 + odds)

    def _compute_confusion(self) -> Array:
        if len(self.histograms) == 1:  # the upper half of the bins is predicted positive
            return self.histograms[0].reshape(2, 2, -1).sum(axis=2)
        return self.confusion

    def compute_result(self, top_k: int = 5) -> ClassificationResult:
        confusion, total_weight = self._compute_confusion(), self.total_weight
        baseline_rank_weights = np.sort(confusion.sum(axis=1))[::-1]
        mean_prediction = self.prediction_sums / total_weight
        mean_label = confusion.sum(axis=1) / total_weight
        rank_metrics: dict[str, Any] = {}
        if len(confusion) == 2:
            mean_prediction, mean_label = mean_prediction[0], mean_label[1]
            rank_metrics["average_precision"] = thresholds.compute_average_precision(
                self.histograms[0]
            )
            rank_metrics["base_average_precision"] = float(mean_label)
        else:
            ranks = np.arange(1, min(top_k, len(confusion)) + 1)
            rank_metrics["k"] = top_k
            for key, gains in (("map_at_k", 1 / ranks), ("ndcg_at_k", 1 / np.log2(ranks + 1))):
                rank_metrics[key] = float(self.rank_weights[:top_k] @ gains / total_weight)
                rank_metrics[f"base_{key}"] = float(
                    baseline_rank_weights[:top_k] @ gains / total_weight
                )
        return ClassificationResult(
            rows=self.row_count,
            classes=self.class_names[: len(confusion)],
            log_loss=self.loss,
            base_log_loss=self.baseline_loss,
            accuracy=float(np.trace(confusion) / total_weight),
            base_accuracy=float(baseline_rank_weights[0] / total_weight),
            auc=self._compute_auc(),
            base_auc=0.5,
            confusion=thresholds.convert_to_counts(confusion),
            mean_prediction=mean_prediction.tolist(),
            mean_label=mean_label.tolist(),
            unseen=self.unseen_row_count,
            metrics=self,
            **rank_metrics,
        )

    def _compute_auc(self) -> float | None:
        """Return the mean AUC of the outputs with both positive and negative rows, or None."""
        negatives, positives = self.histograms[:, 0], self.histograms[:, 1]
        pair_weights = negatives.sum(axis=1) * positives.sum(axis=1)
        concordant_weights = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
        if not (has_pairs := pair_weights > 0).any():
            return None
        return float((concordant_weights[has_pairs] / pair_weights[has_pairs]).mean())


def _select_bin_shift(class_count: int, coarse: bool) -> int:
    """Return the number of low bits of the odds to discard, which grows with `class_count`."""
    if class_count == 2:
        return 17 if coarse else 12
    return 19 if coarse or class_count > 128 else 16
