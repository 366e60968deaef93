"""A slow float64 reference implementation of the network. A row is {feature hash: value}."""

from collections import Counter

import numpy as np

ADMISSION_COUNT = 4  # occurrences before a feature has an embedding
MIN_SCORE_GRADIENT = 1e-4  # an output with a smaller gradient is not updated
INVERSE_LINKS = {
    "logistic": lambda scores: 1 / (1 + np.exp(-scores)),
    "softmax": lambda scores: np.exp(scores) / np.exp(scores).sum(),
    "squared": lambda scores: scores,
}


class ReferenceNetwork:
    """A network of 16 hidden units: 8 squared, 1 linear and 7 ReLU."""

    def __init__(self, loss, outputs, get_initial_embedding, rate, output_rate):
        self.loss, self.get_initial_embedding = loss, get_initial_embedding
        self.rate, self.output_rate = rate, output_rate
        self.weights = {("output", k): np.array(row, float) for k, row in enumerate(outputs)}
        self.outputs, self.squares = list(self.weights), dict.fromkeys(self.weights, 0.1)
        self.occurrence_counts = Counter()
        unit_groups = np.arange(len(outputs[0])) * 16 // len(outputs[0])
        self.is_squared, self.is_linear = unit_groups < 8, unit_groups == 8

    def _run_forward_pass(self, row):
        """Return the hidden units' inputs, their activations, and the predictions."""
        units = np.zeros(len(self.is_linear))
        for feature in row.keys() & self.weights.keys():
            units += self.weights[feature] * row[feature]
        unsquared_activations = np.where(self.is_linear, units, np.maximum(units, 0))
        hidden = np.where(self.is_squared, 0.3 * units**2, unsquared_activations)
        scores = np.array([self.weights[output] @ hidden for output in self.outputs])
        return units, hidden, INVERSE_LINKS[self.loss](scores)

    def predict(self, row):
        return self._run_forward_pass(row)[2]

    def quantize(self):
        """Round each row of weights to a power-of-two step times an integer in [-127, 127]."""
        for key, weights in self.weights.items():
            step = 2.0 ** np.ceil(np.log2(abs(weights).max() / 127))
            self.weights[key] = np.round(weights / step) * step

    def compute_loss(self, row, label):
        predictions = self.predict(row)
        if self.loss == "squared":
            return (predictions[0] - label) ** 2 / 2
        if self.loss == "logistic":
            return -np.log(predictions[0] if label else 1 - predictions[0])
        return -np.log(predictions[label])

    def compute_gradients(self, row, label, min_score_gradient=0.0):
        """Return the gradient of `compute_loss` with respect to each row of weights."""
        units, hidden, predictions = self._run_forward_pass(row)
        score_gradients = predictions - (
            np.arange(len(predictions)) == label if self.loss == "softmax" else label
        )
        score_gradients[abs(score_gradients) < min_score_gradient] = 0
        activation_gradients = score_gradients @ [self.weights[output] for output in self.outputs]
        input_gradients = activation_gradients * np.where(
            self.is_squared, 0.6 * units, self.is_linear | (units > 0)
        )
        gradients = {output: score_gradients[k] * hidden for k, output in enumerate(self.outputs)}
        return gradients | {f: input_gradients * x for f, x in row.items() if f in self.weights}

    def update(self, row, label, weight=1.0):
        """Apply an AdaGrad update, with one accumulator for each row of weights."""
        for key, gradient in self.compute_gradients(
            row, label, MIN_SCORE_GRADIENT / weight
        ).items():
            self.squares[key] += np.mean((weight * gradient) ** 2)
            rate = self.output_rate if key in self.outputs else self.rate
            self.weights[key] -= rate * weight * gradient / np.sqrt(self.squares[key])
        self.occurrence_counts.update(row.keys())
        for feature in row:
            if self.occurrence_counts[feature] == ADMISSION_COUNT:
                self.weights[feature] = np.array(self.get_initial_embedding(feature), float)
                self.squares[feature] = 0.5
