"""The interface of a loss: its link function, gradient and hessian.

A loss is a named tuple with jitable methods, so a kernel can take it as an argument. Those methods
are elementwise, and take scalars in a kernel or broadcastable arrays in numpy.

In the other methods, `scores` and `predictions` are float32 of shape (row_count, output_count),
and `labels` and `weights` have shape (row_count,).
"""

from typing import Any, NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable


class Loss(NamedTuple):
    output_count: int = 1  # scores per row
    parameters: Array = np.empty(0, np.float32)  # constants that a subclass needs in kernels

    @property
    def name(self) -> str:
        """The value of --loss, or of Vowpal Wabbit's --loss_function."""
        raise NotImplementedError

    @property
    def label_dtype(self) -> type:
        return np.float32

    @property
    def is_translation_invariant(self) -> bool:
        """Whether adding a constant to both the labels and the scores leaves the loss unchanged."""
        return False

    @property
    def supports_offsets(self) -> bool:
        """Whether `remove_offsets` is implemented."""
        return False

    def remove_offsets(self, labels: Array, weights: Array, offsets: Array) -> tuple[Array, Array]:
        """Return the labels and weights that give the same loss without `offsets` in the scores."""
        raise NotImplementedError

    @property
    def label_limit(self) -> float:
        """The magnitude beyond which a label is an outlier."""
        return np.inf

    @property
    def learning_rate(self) -> float:
        """The default learning rate for FTRL and AdaGrad, tuned on rows of 23 features."""
        return 0.12

    @property
    def network_learning_rate(self) -> float:
        """The default learning rate for the neural network's embeddings."""
        return 0.25

    @property
    def dropout_rate(self) -> float:
        """The fraction of a row's features that the network drops after the first epoch."""
        return 0.05

    @jitable
    def apply_inverse_link(self, score: Any) -> Any:
        return score

    @jitable
    def activate(self, scores: Array, output_count: int) -> None:
        """Convert one row's `scores` to predictions, in place. For kernels only."""
        for output_index in range(output_count):
            scores[output_index] = self.apply_inverse_link(scores[output_index])

    @jitable
    def compute_target(self, label: Any, output_index: Any) -> Any:
        """Return the value of output `output_index` in a perfect prediction of `label`."""
        return np.float32(label)

    @jitable
    def compute_gradient(self, prediction: Any, label: Any, output_index: Any) -> Any:
        """Return the loss's derivative with respect to the score of output `output_index`."""
        return prediction - self.compute_target(label, output_index)

    @jitable
    def compute_hessian(self, prediction: Any, label: Any, output_index: Any) -> Any:
        """Return the second derivative with respect to the score of output `output_index`."""
        raise NotImplementedError

    def compute_predictions(self, scores: Array) -> Array:
        """Apply the inverse link to `scores`. This is the numpy equivalent of `activate`."""
        return self.apply_inverse_link(scores)

    def compute_scores(self, predictions: Array) -> Array:
        """Apply the link function to `predictions`."""
        return predictions

    def compute_targets(self, labels: Array) -> Array:
        return self.compute_target(labels[:, None], np.arange(self.output_count))

    def compute_gradients(self, predictions: Array, labels: Array) -> Array:
        return self.compute_gradient(predictions, labels[:, None], np.arange(self.output_count))

    def compute_hessians(self, predictions: Array, labels: Array) -> Array:
        return self.compute_hessian(predictions, labels[:, None], np.arange(self.output_count))

    def compute_row_losses(self, predictions: Array, labels: Array) -> Array:
        """Return the unweighted losses, shape (row_count,)."""
        raise NotImplementedError

    def compute_total(self, predictions: Array, labels: Array, weights: Array) -> float:
        return float((self.compute_row_losses(predictions, labels) * weights).sum(dtype=np.float64))

    def compute_dispersion(self, predictions: Array, labels: Array, weights: Array) -> float:
        """Return sum(gradient²) / sum(hessian), which is 1 for calibrated probabilities."""
        return 1.0

    def find_first_new_output(self, labels: Array) -> "tuple[int, Loss] | None":
        """Return the index of the first label that needs more outputs, and a loss that has them."""
        return None
