"""Streaming classification metrics, compared with scikit-learn."""

import naive
import numpy as np
import pytest
from helpers import fit_linear, generate_bookings, predict_all, set_kernels_enabled
from sklearn import metrics as sklearn_metrics

from streamlearn.tasks.classification.metrics import ClassificationMetrics


def accumulate_metrics(probabilities, labels, weights, class_count, uses_kernels=False):
    """Add the rows in batches to two `ClassificationMetrics`, and return the merged result."""
    set_kernels_enabled(uses_kernels)
    accumulators = [ClassificationMetrics(list(map(str, range(class_count)))) for _ in range(2)]
    for index, indices in enumerate(np.array_split(np.arange(len(labels)), 7)):
        accumulators[index % 2].add(probabilities[indices], labels[indices], weights[indices])
    accumulators[0].merge(accumulators[1])
    return accumulators[0]


@pytest.mark.parametrize(
    ("uses_kernels", "weight_run_length"), [(False, 1), (True, 1), (True, 500)]
)
@pytest.mark.parametrize(("logit_mean", "logit_scale"), [(0, 2), (-8, 0.5), (0.3, 0.05)])
def test_binary_metrics_match_sklearn(logit_mean, logit_scale, uses_kernels, weight_run_length):
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.3).astype(np.int32)
    weights = rng.random(20_000 // weight_run_length).repeat(weight_run_length)
    probabilities = 1 / (
        1 + np.exp(-(logit_mean + logit_scale * (rng.normal(size=20_000) + labels - 0.5)))
    )
    result = accumulate_metrics(
        probabilities[:, None], labels, weights, 2, uses_kernels
    ).compute_result()
    base_rate = np.average(labels, weights=weights)
    assert result.log_loss == pytest.approx(
        sklearn_metrics.log_loss(labels, probabilities, sample_weight=weights), rel=1e-5
    )
    assert result.base_log_loss == pytest.approx(
        sklearn_metrics.log_loss(labels, np.full(20_000, base_rate), sample_weight=weights)
    )
    assert result.auc == pytest.approx(
        sklearn_metrics.roc_auc_score(labels, probabilities, sample_weight=weights), abs=1e-4
    )
    assert result.accuracy == pytest.approx(
        sklearn_metrics.accuracy_score(labels, probabilities > 0.5, sample_weight=weights)
    )


@pytest.mark.parametrize("uses_kernels", [False, True])
def test_log_loss_is_finite_for_many_confident_errors(uses_kernels):
    probabilities, labels = np.zeros((7000, 1), np.float32), np.ones(7000, np.int32)
    metrics = accumulate_metrics(probabilities, labels, np.ones(7000, np.float32), 2, uses_kernels)
    assert metrics.loss == pytest.approx(-np.log(1e-7))


def test_multiclass_metrics_match_sklearn_and_reference():
    rng = np.random.default_rng(1)
    probabilities = rng.dirichlet(np.ones(8), 5000)
    labels = np.array([rng.choice(8, p=row) for row in probabilities], np.int32)
    class_frequencies = np.bincount(labels) / 5000
    result = accumulate_metrics(probabilities, labels, np.ones(5000), 8).compute_result(top_k=3)
    assert result.log_loss == pytest.approx(
        sklearn_metrics.log_loss(labels, probabilities), rel=1e-5
    )
    assert result.auc == pytest.approx(
        sklearn_metrics.roc_auc_score(labels, probabilities, multi_class="ovr"), abs=1e-4
    )
    assert (
        result.confusion
        == sklearn_metrics.confusion_matrix(labels, probabilities.argmax(axis=1)).tolist()
    )
    assert result.ndcg_at_k == pytest.approx(
        sklearn_metrics.ndcg_score(np.eye(8)[labels], probabilities, k=3)
    )
    assert (result.map_at_k, result.ndcg_at_k) == pytest.approx(
        naive.compute_ranking_metrics(np.argsort(-probabilities), labels, 3)
    )
    assert (result.base_map_at_k, result.base_ndcg_at_k) == pytest.approx(
        naive.compute_ranking_metrics([np.argsort(-class_frequencies)] * 5000, labels, 3)
    )


def test_unseen_class_counts_as_misclassified():
    model = fit_linear(generate_bookings(800, 0, 4), label="cancelled")
    test_rows = generate_bookings(300, 1, 4)
    seen_result = model.evaluate(test_rows)
    mixed_result = model.evaluate(
        test_rows + [row | {"cancelled": "new"} for row in test_rows[:100]]
    )
    assert (mixed_result.rows, mixed_result.unseen) == (400, 100)
    assert (mixed_result.accuracy, mixed_result.map_at_k) == pytest.approx(
        (0.75 * seen_result.accuracy, 0.75 * seen_result.map_at_k)
    )


def test_evaluate_matches_predict_with_and_without_weights():
    model = fit_linear(generate_bookings(800), label="cancelled")
    test_rows = [row | {"w": index % 3} for index, row in enumerate(generate_bookings(300, 1))]
    labels = [row["cancelled"] == "yes" for row in test_rows]
    predictions = predict_all(model, test_rows)
    assert model.evaluate(test_rows).log_loss == pytest.approx(
        sklearn_metrics.log_loss(labels, predictions), rel=1e-5
    )
    weighted_loss = sklearn_metrics.log_loss(
        labels, predictions, sample_weight=[row["w"] for row in test_rows]
    )
    assert model.evaluate(test_rows, weight="w").log_loss == pytest.approx(weighted_loss, rel=1e-5)
    assert model.evaluate([row for row in test_rows if row["cancelled"] == "no"]).auc is None
