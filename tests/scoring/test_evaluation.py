"""Test `evaluate --by`, `--cost` and `--compare` against scikit-learn and reference formulas."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import generate_bookings, run_command, write_csv
from sklearn import metrics

import streamlearn
from streamlearn.scoring import groups


@pytest.fixture
def scored_rows(model_path):
    """Return rows with a weight and a timestamp, their labels and the model's probabilities."""
    rows = generate_bookings(3000, 1)
    for index, row in enumerate(rows):
        row["w"] = 1 + index % 3
        row["seen"] = f"2024-03-0{1 + index % 4} {index % 24:02}:30:00" if index % 50 else ""
    labels = np.array([row["cancelled"] == "yes" for row in rows])
    return rows, labels, streamlearn.load(model_path).predict_all(rows)


def run_evaluate(model, rows, *options):
    return json.loads(
        run_command("evaluate", model, write_csv("x.csv", rows), "--json", *options).stdout
    )


def test_means_and_average_precision_match_reference(model_path, scored_rows):
    rows, labels, probabilities = scored_rows
    scores, weights = run_evaluate(model_path, rows, "--weight", "w"), [row["w"] for row in rows]
    expected = metrics.average_precision_score(labels, probabilities, sample_weight=weights)
    assert scores["average_precision"] == pytest.approx(expected, abs=1e-4)
    assert scores["mean_prediction"] == pytest.approx(np.average(probabilities, weights=weights))
    assert scores["mean_label"] == pytest.approx(np.average(labels, weights=weights))
    assert not scores.keys() & {"groups", "compare", "threshold"}


@pytest.mark.parametrize("by", ["city", "nights", "seen", "city,seen", "arrival"])
def test_group_metrics_match_sklearn(model_path, scored_rows, by, small_buffers, monkeypatch):
    monkeypatch.setattr(groups, "MAX_PENDING_PREDICTIONS", 1000)
    rows, labels, probabilities = scored_rows
    group_results = streamlearn.load(model_path).evaluate(write_csv("x.csv", rows), by=by).groups
    keys = [{name: row[name][:10] for name in by.split(",")} for row in rows]
    assert sum(group["rows"] for group in group_results) == len(rows)
    for group in group_results[:25]:
        is_in_group = np.array([key == group["key"] for key in keys])
        assert group["rows"] == is_in_group.sum()
        assert group["mean_prediction"] == pytest.approx(probabilities[is_in_group].mean())
        assert group["mean_label"] == pytest.approx(labels[is_in_group].mean())
        loss = metrics.log_loss(labels[is_in_group], probabilities[is_in_group], labels=[0, 1])
        assert group["log_loss"] == pytest.approx(loss, rel=1e-4)
        if is_in_group.sum() > 100:
            auc = metrics.roc_auc_score(labels[is_in_group], probabilities[is_in_group])
            assert group["auc"] == pytest.approx(auc, abs=1e-3)
    if by == "nights":
        assert [group["key"]["nights"] for group in group_results] == list(map(str, range(1, 15)))


@pytest.mark.slow
def test_group_metrics_for_multiclass_and_quantile_models():
    rows = [row for row in generate_bookings(2000, class_count=4) if row["price"]]
    oslo_rows = [row for row in rows if row["city"] == "Oslo"]
    for options in ({"label": "cancelled"}, {"label": "price", "loss": "quantile:0.2,0.5"}):
        model = streamlearn.fit(rows, model="linear", passes=1, **options)
        (group,) = [
            group
            for group in model.evaluate(rows, by="city").groups
            if "Oslo" in group["key"].values()
        ]
        expected = model.evaluate(oslo_rows, quiet=True).to_json()
        assert len(group) > 8
        for key in group.keys() - {"key"}:
            assert group[key] == pytest.approx(expected[key], rel=0.01)


def test_too_many_groups_and_unknown_columns_are_rejected(model_path, scored_rows):
    path = write_csv("x.csv", scored_rows[0])
    assert (
        "limit of 2,000 groups"
        in run_command("evaluate", model_path, path, "--by", "ref", status=1).stderr
    )
    assert (
        'mean "city"' in run_command("evaluate", model_path, path, "--by", "cty", status=1).stderr
    )


@pytest.mark.parametrize("costs", [(1, 1), (1, 7.5), (20, 1), (0, 1), (1, 0)])
def test_threshold_minimizes_cost_and_matches_confusion_matrix(model_path, scored_rows, costs):
    rows, labels, probabilities = scored_rows
    scores = streamlearn.load(model_path).evaluate(rows, cost=costs)
    assert (
        scores.threshold_confusion
        == metrics.confusion_matrix(labels, probabilities > scores.threshold).tolist()
    )
    (_, false_positives), (false_negatives, _) = scores.threshold_confusion
    assert scores.cost == pytest.approx(costs[0] * false_positives + costs[1] * false_negatives)
    total_costs = [
        costs[0] * (probabilities > threshold)[~labels].sum()
        + costs[1] * (probabilities <= threshold)[labels].sum()
        for threshold in [0, *probabilities]
    ]
    assert scores.cost == pytest.approx(min(total_costs), rel=0.002)
    assert scores.base_cost == min(costs[0] * (~labels).sum(), costs[1] * labels.sum())


def test_invalid_cost_and_compare_options_are_rejected(model_path, test_path):
    for cost in ("1", "1,2,3", "-1,2", "0,0", "a,b"):
        assert (
            "--cost"
            in run_command("evaluate", model_path, test_path, f"--cost={cost}", status=2).stderr
        )
    result = run_command("evaluate", model_path, test_path, "--compare", "nights", status=1)
    assert 'column "nights" is' in result.stderr and "a probability from 0 to 1" in result.stderr
    multiclass_model = streamlearn.fit(
        rows := generate_bookings(300, class_count=3), label="cancelled", model="linear"
    )
    for options, message in (({"cost": "1,2"}, "two classes"), ({"compare": "price"}, "3 outputs")):
        with pytest.raises(streamlearn.UsageError, match=message):
            multiclass_model.evaluate(rows, **options)


def test_compare_reports_paired_confidence_interval(model_path, scored_rows):
    rows, labels, probabilities = scored_rows
    reference_predictions = (
        0.8 * probabilities + 0.2 * np.random.default_rng(0).random(len(probabilities))
    ).round(4)
    rows = [
        row | {"old": reference_value}
        for row, reference_value in zip(rows, reference_predictions, strict=True)
    ]
    comparison = run_evaluate(model_path, rows, "--compare", "old")["compare"]
    assert comparison["log_loss"] == pytest.approx(
        metrics.log_loss(labels, reference_predictions), rel=1e-5
    )
    assert comparison["auc"] == pytest.approx(
        metrics.roc_auc_score(labels, reference_predictions), abs=1e-4
    )
    loss_differences = np.log(
        np.where(labels, reference_predictions, 1 - reference_predictions)
        / np.where(labels, probabilities, 1 - probabilities)
    )
    margin = 1.96 * loss_differences.std() / len(loss_differences) ** 0.5
    assert comparison["interval"] == pytest.approx(
        [loss_differences.mean() - margin, loss_differences.mean() + margin], abs=1e-5
    )
    rows[5]["old"] = ""
    assert run_evaluate(model_path, rows, "--compare", "old", "--skip-bad-rows")["skipped"] == 1


def test_regression_interval_matches_bootstrap():
    rows, rng = [row for row in generate_bookings(2000) if row["price"]], np.random.default_rng(0)
    model = streamlearn.fit(rows, label="price", model="linear", ignore="ref")
    labels = np.array([float(row["price"]) for row in rows])
    model_predictions = model.predict_all(rows)
    reference_predictions = labels + rng.normal(0, 30, len(rows))
    rows = [
        row | {"old": reference_value}
        for row, reference_value in zip(rows, reference_predictions, strict=True)
    ]
    comparison = model.evaluate(rows, compare="old").compare
    assert comparison["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(labels, reference_predictions)
    )
    bootstrap_indices = rng.integers(len(rows), size=(1000, len(rows)))
    errors = [
        np.square(predictions - labels)[bootstrap_indices].mean(axis=1) ** 0.5
        for predictions in (model_predictions, reference_predictions)
    ]
    interval = np.quantile(errors[0] - errors[1], [0.025, 0.975])
    assert comparison["interval"] == pytest.approx(interval, abs=0.1 * np.ptp(interval))


@pytest.mark.slow
def test_text_and_html_reports_include_groups_cost_and_comparison(model_path, scored_rows):
    rows = [row | {"old": 0.4, "site": f"<b>{row['city']}$"} for row in scored_rows[0]]
    options = ["--cost", "1,4", "--compare", "old", "--report", "page.html"]
    for by, expected_key in (("site", "<b>Oslo$"), ("seen", "2024-03-02")):
        text = run_command(
            "evaluate", model_path, write_csv("x.csv", rows), "--by", by, *options
        ).stdout
        assert expected_key in text
        assert "cheapest threshold" in text
        assert "The model is better" in text
        page = Path("page.html").read_text()
        assert f"By {by}" in page and "Cost by threshold" in page and "<b>Oslo" not in page


@pytest.mark.slow
def test_cluster_evaluation_matches_local_evaluation(model_path, scored_rows):
    rows = [row | {"old": 0.4, "price": 1000} for row in scored_rows[0]]
    shard_paths = [
        write_csv(f"{index}.csv", rows[index * 1000 : index * 1000 + 1000]) for index in range(3)
    ]
    options = ["--by", "city", "--cost", "1,3", "--compare", "old", "--json"]
    local_scores = json.loads(run_command("evaluate", model_path, *shard_paths, *options).stdout)
    cluster_scores = json.loads(
        run_command("evaluate", model_path, *shard_paths, *options, "--cluster", "local:1").stdout
    )
    assert cluster_scores["threshold"] == local_scores["threshold"]
    assert cluster_scores["compare"]["interval"] == pytest.approx(
        local_scores["compare"]["interval"]
    )
    for local_group, cluster_group in zip(
        local_scores["groups"], cluster_scores["groups"], strict=True
    ):
        assert local_group.pop("key") == cluster_group.pop("key")
        assert local_group == pytest.approx(cluster_group)
    assert "price" in [finding["column"] for finding in cluster_scores["drift"]]
