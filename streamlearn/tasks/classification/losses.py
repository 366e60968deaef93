"""The binary and multiclass log losses. Labels are int32 class indices."""

from typing import Any

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES
from streamlearn.tasks.loss import Loss

MIN_PROBABILITY = np.float32(1e-7)
MAX_SCORE = np.float32(35)


@jitable
def clip_probabilities(probabilities: Any) -> Any:
    return np.minimum(np.maximum(probabilities, MIN_PROBABILITY), np.float32(1) - MIN_PROBABILITY)


@jitable
def compute_binary_likelihood(positive_probabilities: Any, labels: Any) -> Any:
    """Return the clipped probability of each row's true class."""
    return clip_probabilities(np.abs(positive_probabilities - np.float32(labels == 0)))


class LogisticLoss(Loss):
    """The binary log loss, with one output: the probability of the positive class."""

    name = "logistic"

    @property
    def label_dtype(self) -> type:
        return np.int32

    @jitable
    def apply_inverse_link(self, score: Any) -> Any:
        score = select(score < -MAX_SCORE, -MAX_SCORE, select(score > MAX_SCORE, MAX_SCORE, score))
        return np.float32(1) / (np.float32(1) + np.exp(-score))

    @jitable
    def compute_hessian(self, prediction: Any, label: Any, output_index: Any) -> Any:
        return prediction * (np.float32(1) - prediction)

    def compute_scores(self, predictions: Array) -> Array:
        predictions = clip_probabilities(predictions)
        return np.log(predictions / (1 - predictions))

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        return -np.log(compute_binary_likelihood(predictions[:, 0], labels))


class SoftmaxLoss(LogisticLoss):
    """The multiclass log loss, with one output per class."""

    name = "softmax"

    @property
    def learning_rate(self) -> float:
        return 0.2

    @jitable
    def activate(self, scores: Array, output_count: int) -> None:
        """Apply softmax in place to `scores`, which must be padded to a multiple of `LANES`."""
        for padding_index in range(output_count, len(scores)):
            scores[padding_index] = -1e30
        max_score = np.float32(-1e30)
        for offset in range(0, len(scores), LANES):
            max_score = max(max_score, cpu.reduce_max(cpu.load(scores, offset)))
        normalizer = np.float32(0)
        for offset in range(0, len(scores), LANES):
            exponentials = cpu.exp(cpu.load(scores, offset) - max_score)
            cpu.store(scores, offset, exponentials)
            normalizer += cpu.reduce_sum(exponentials)
        for offset in range(0, len(scores), LANES):
            cpu.store(scores, offset, cpu.load(scores, offset) * (np.float32(1) / normalizer))

    @jitable
    def compute_target(self, label: Any, output_index: Any) -> Any:
        return np.float32(label == output_index)

    def compute_predictions(self, scores: Array) -> Array:
        exponentials = np.exp((scores - scores.max(axis=1, keepdims=True)).clip(-40, 0))
        return exponentials / exponentials.sum(axis=1, keepdims=True)

    def compute_scores(self, predictions: Array) -> Array:
        return np.log(clip_probabilities(predictions))

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        """Return each row's log loss. A label without an output has likelihood MIN_PROBABILITY."""
        clipped_labels = np.minimum(labels, predictions.shape[1] - 1)
        likelihoods = predictions[np.arange(len(labels)), clipped_labels]
        return -np.log(clip_probabilities(likelihoods * (clipped_labels == labels)))

    def find_first_new_output(self, labels: Array) -> tuple[int, Loss] | None:
        if labels.max(initial=0) < self.output_count:
            return None
        row_index = int((labels >= self.output_count).argmax())
        return row_index, SoftmaxLoss(int(labels[row_index]) + 1)
