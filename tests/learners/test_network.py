"""Test the network against `ReferenceNetwork`, and its gradients by finite differences."""

from types import SimpleNamespace

import naive_net
import numpy as np
import pytest

from streamlearn.columns.features import Features
from streamlearn.dataset.batch import Batch
from streamlearn.learners.base import LearnerConfig
from streamlearn.learners.history import ProgressiveValidator
from streamlearn.learners.hyperparameters import Hyperparameters
from streamlearn.learners.network.learner import NetworkLearner
from streamlearn.runtime.context import TrainingContext
from streamlearn.schema.crosses import BIAS_HASH
from streamlearn.tasks.classification.losses import LogisticLoss, SoftmaxLoss
from streamlearn.tasks.regression.losses import SquaredLoss

LOSSES = [LogisticLoss(), SoftmaxLoss(5), SoftmaxLoss(20), SquaredLoss(1, np.float32([1e9]))]
CATEGORY_VALUES = [1.0, 0.5, 1.0]
parametrize_loss = pytest.mark.parametrize(
    "loss", LOSSES, ids=lambda loss: f"{loss.name} {loss.output_count}"
)


def generate_batch(loss, row_count):
    """Generate three 4-category columns, and two numeric columns in which 0 means absent."""
    rng = np.random.default_rng(0)
    category_hashes = rng.integers(0, 2**32, (5, 4), np.uint32)
    codes = rng.integers(0, 4, (row_count, 5)) * [1, 1, 1, 0, 0]
    values = rng.normal(size=(row_count, 2)) * (rng.random((row_count, 2)) < 0.8)
    score = (codes[:, 0] - 1.5) * (codes[:, 1] - 1.5) + values[:, 0]
    if loss.name != "squared":
        score = np.digitize(score, np.linspace(-3, 3, max(loss.output_count, 2) + 1)[1:-1])
    return Batch(
        Features.from_dense(category_hashes[np.arange(5), codes], values.astype(np.float32)),
        score.astype(loss.label_dtype),
        rng.choice(np.float32([0.5, 1, 2]), row_count),
    )


def to_feature_dicts(features):
    return [
        {BIAS_HASH: 1.0}
        | {
            feature_hash: x
            for feature_hash, x in zip(hashes, [*CATEGORY_VALUES, *values], strict=True)
            if x
        }
        for hashes, values in zip(features.hashes.tolist(), features.values.tolist(), strict=True)
    ]


def train_network_and_reference(loss, hidden_size, batch):
    hyperparameters = Hyperparameters(
        "numba", "net", "ftrl", None, 0, 0, 22, 22, hidden_size, 0, features_per_row=6
    )
    schema = SimpleNamespace(field_values=CATEGORY_VALUES)
    network = NetworkLearner(LearnerConfig(hyperparameters, schema, loss))
    params = network.params
    reference = naive_net.ReferenceNetwork(
        loss.name,
        network.initial_output_weights[: loss.output_count],
        lambda feature: params.initial_embeddings[(feature >> 22) % len(params.initial_embeddings)],
        params.learning_rate,
        params.output_learning_rate,
    )
    expected, rows = [], to_feature_dicts(batch.features)
    for row, label, weight in zip(rows, batch.labels, batch.weights.tolist(), strict=True):
        expected.append(reference.predict(row))
        reference.update(row, label, weight)
    actual = []
    validator = ProgressiveValidator(lambda predictions, *_: actual.extend(predictions))
    network.partial_fit(batch, TrainingContext(), validator)
    np.testing.assert_allclose(actual, expected, atol=2e-4)
    return network.get_predictor(), reference


@parametrize_loss
def test_the_gradients_match_finite_differences(loss):
    batch, step = generate_batch(loss, 203), 1e-6
    _, reference = train_network_and_reference(loss, 64, batch.take(slice(200)))
    for row, label in zip(to_feature_dicts(batch.features)[200:], batch.labels[200:], strict=True):
        gradients = reference.compute_gradients(row, label)
        assert gradients.keys() == {*row, *reference.outputs}
        assert abs(gradients[BIAS_HASH]).max() > 1e-3
        for key, gradient in gradients.items():
            weights, differences = reference.weights[key], []
            for perturbation in np.eye(len(weights)) * step:
                reference.weights[key] = weights + perturbation
                upper_loss = reference.compute_loss(row, label)
                reference.weights[key] = weights - perturbation
                differences.append(upper_loss - reference.compute_loss(row, label))
            reference.weights[key] = weights
            np.testing.assert_allclose(gradient, np.divide(differences, 2 * step), atol=1e-7)


@parametrize_loss
@pytest.mark.parametrize("hidden_size", [64, 128])
def test_network_matches_reference_implementation(loss, hidden_size):
    batch = generate_batch(loss, 400)
    network, reference = train_network_and_reference(loss, hidden_size, batch.take(slice(300)))
    unseen_features = batch.take(slice(300, None)).features
    unseen_features.hashes[::7, 2] += 1  # a value that has no embedding
    reference.quantize()
    expected = np.array([reference.predict(row) for row in to_feature_dicts(unseen_features)])
    assert expected.std(axis=0).max() > 0.03
    np.testing.assert_allclose(network.predict(unseen_features), expected, atol=2e-4)
