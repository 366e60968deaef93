"""Effects sum to the prediction, equal exact Shapley values, and rank informative columns first."""

import itertools
import math

import numpy as np
import pytest
from helpers import fit_linear, generate_bookings, parse_csv, run_command, write_csv

import streamlearn
from streamlearn.options import InputOptions
from streamlearn.scoring import explanations

TOKENS = ["late", "quiet", "view", "cheap", "noisy"]


def add_notes(rows):
    return [
        row | {"note": " ".join(TOKENS[: index % 4] + ["refund"] * (row["cancelled"] == "yes"))}
        if index % 3
        else row | {"note": ""}
        for index, row in enumerate(rows)
    ]


def compute_logit(probabilities):
    return np.log(probabilities / (1 - probabilities))


def compute_top_centered_logit(probabilities):
    log_probabilities = np.log(probabilities)
    return log_probabilities.max(axis=1) - log_probabilities.mean(axis=1)


MODEL_OPTIONS = [
    {"model": "linear"},
    {"model": "linear", "engine": "numpy"},
    {"model": "linear", "cross": ["city,nights", "note,city", "city,price,arrival"]},
    {"model": "net"},
    {"model": "trees"},
    {"model": "counts", "key": ["city,nights", "city"], "tokens": None},
    {"engine": "vw"},
    {},
]


@pytest.mark.slow
@pytest.mark.parametrize("options", MODEL_OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("class_count", "link"), [(2, compute_logit), (4, compute_top_centered_logit)]
)
def test_baseline_and_effects_sum_to_prediction(options, class_count, link):
    options = {"tokens": "note", "ignore": "ref"} | options
    model = fit_linear(
        add_notes(generate_bookings(1200, 0, class_count)), label="cancelled", **options
    )
    rows = add_notes(generate_bookings(150, 1, class_count))
    with model:
        explanation, predictions = model.explain(rows), model.predict_all(rows)
        assert explanation.effects.sum(axis=1) + explanation.baselines == pytest.approx(
            link(predictions), abs=2e-3
        )
        assert model.explain(rows[7:8]).effects[0] == pytest.approx(
            explanation.effects[7], abs=1e-5
        )
        baselines = model.inspect()["baselines"]
    assert explanation.baselines.tolist() == [baselines[name] for name in explanation.outputs]
    if class_count > 2:
        assert explanation.outputs.tolist() == [
            model.classes[index] for index in predictions.argmax(axis=1)
        ]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "net", "trees"])
@pytest.mark.parametrize(
    ("loss", "link"),
    [
        ("squared", np.ravel),
        ("poisson", np.log),
        ("quantile:0.1,0.4,0.9", lambda quantiles: quantiles[:, 1]),
    ],
)
def test_regression_effects_are_on_the_link_scale(model, loss, link):
    rows = generate_bookings(1500)
    for row, noise in zip(rows, np.random.default_rng(0).normal(0, 200, len(rows)), strict=True):
        row["bill"] = 5000 + 100 * int(row["nights"]) + noise
    model = streamlearn.fit(rows, label="bill", loss=loss, model=model, only="city,nights,price")
    explanation, link_predictions = model.explain(rows[:100]), link(model.predict_all(rows[:100]))
    assert explanation.effects.sum(axis=1) + explanation.baselines == pytest.approx(
        link_predictions, rel=1e-4
    )
    assert explanation.columns[np.abs(explanation.effects).mean(axis=0).argmax()] == "nights"


def compute_exact_shapley_values(compute_scores, row, baseline_row):
    """Compute exact Shapley values, by enumerating every subset of the other columns."""
    names, values = list(baseline_row), {}
    for name in names:
        other_names = [other_name for other_name in names if other_name != name]
        subsets = [
            subset
            for subset_size in range(len(names))
            for subset in itertools.combinations(other_names, subset_size)
        ]
        masked_rows = [
            baseline_row | {other_name: row[other_name] for other_name in subset}
            for subset in subsets
        ]
        contributions = compute_scores(
            [masked_row | {name: row[name]} for masked_row in masked_rows]
        ) - compute_scores(masked_rows)
        weights = [
            1 / (len(names) * math.comb(len(other_names), len(subset))) for subset in subsets
        ]
        values[name] = contributions @ weights
    return values


@pytest.mark.parametrize("cross", [None, "*,*"])
def test_linear_effects_are_the_shapley_values(cross):
    rows = add_notes(generate_bookings(1500))
    options = {"model": "linear", "ignore": "ref", "tokens": "note", "cross": cross}
    model = fit_linear(rows, label="cancelled", time="arrival", **options)  # a single model
    model.diagnostics.pop("typical")  # effects are then measured from an empty row
    explanation = model.explain(rows[:5])
    for row, effects in zip(rows, explanation.effects, strict=False):
        baseline_row = dict.fromkeys(explanation.columns, "")
        expected = compute_exact_shapley_values(
            lambda masked_rows: compute_logit(model.predict_all(masked_rows, quiet=True)),
            row,
            baseline_row,
        )
        assert effects == pytest.approx([expected[name] for name in explanation.columns], abs=1e-3)


def test_linear_effects_are_relative_to_the_mean_score():
    rows = generate_bookings(1500)
    model = streamlearn.fit(rows, label="cancelled", model="linear", ignore="ref")
    explanation = model.explain(rows)
    for name, effects in zip(explanation.columns, explanation.effects.T, strict=True):
        varied_rows = [rows[0] | {name: row[name]} for row in rows]
        scores = compute_logit(model.predict_all(varied_rows, quiet=True))
        assert effects == pytest.approx(scores - scores.mean(), abs=1e-3)


def generate_synthetic_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    columns = {f"code{index}": rng.choice(list("abcde"), row_count) for index in range(4)}
    columns |= {f"size{index}": rng.normal(size=row_count).round(3) for index in range(4)}
    columns["flag"] = rng.choice(["on", "off"], row_count)
    score = 4 * (columns["code2"] == "e") + 1.5 * columns["size1"] - 2 * (columns["flag"] == "on")
    columns["y"] = (score + rng.logistic(size=row_count) > 0).astype(int)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"model": "linear"}, {"model": "net"}, {}], ids=str)
def test_top_attributions_are_the_informative_columns(options):
    model = fit_linear(
        write_csv("train.csv", generate_synthetic_rows(8000, 0)), "m", label="y", **options
    )
    path = write_csv("test.csv", rows := generate_synthetic_rows(400, 1))
    header, *output_rows = parse_csv(run_command("predict", "m", path, "--explain", 2).stdout)
    assert header == ["y", "reason_1", "effect_1", "reason_2", "effect_2"]
    explanation, reported_names = model.explain(path), []
    for row, output_row, effects in zip(rows, output_rows, explanation.effects, strict=True):
        order = np.argsort(-np.abs(effects), kind="stable")[:2]
        names = [explanation.columns[index] for index in order]
        assert output_row[1::2] == [f"{name}={row[name]}" for name in names]
        assert np.array(output_row[2::2], np.float32).tolist() == effects[order].tolist()
        reported_names += names
    assert np.isin(reported_names, ["code2", "size1", "flag"]).mean() > 0.97
    rare_value_rows = [
        output_row for row, output_row in zip(rows, output_rows, strict=True) if row["code2"] == "e"
    ]
    assert (
        np.mean(
            [
                output_row[1] == "code2=e" and float(output_row[2]) > 2
                for output_row in rare_value_rows
            ]
        )
        > 0.85
    )


def test_baseline_row_stores_no_rare_values():
    rows = [
        row | {"phone": 47_912_345 + 1013 * index}
        for index, row in enumerate(generate_bookings(999))
    ]
    model = streamlearn.fit(rows, label="cancelled", model="trees", categorical="ref")
    baseline_row = model.diagnostics["typical"]["row"]
    features = model.score_batch(
        model.prepare_rows(rows, model.create_pipeline(InputOptions()), "rows")
    ).features
    for stored_hash, hashes in zip(baseline_row["hashes"], features.hashes.T, strict=True):
        assert not 0 < (hashes == stored_hash).sum() < 20
    assert all(
        value is None or float(f"{value:.3g}") == value for value in baseline_row["ordinals"]
    )


def test_column_limit_applies_only_to_non_additive_models(monkeypatch):
    monkeypatch.setattr(explanations, "MAX_COLUMNS", 3)
    rows = generate_bookings(300)
    explanation = streamlearn.fit(rows, label="cancelled", model="linear", ignore="ref").explain(
        rows
    )
    assert explanation.effects.shape == (300, 4)
    with pytest.raises(streamlearn.UsageError, match="limit for explanations is 3"):
        streamlearn.fit(rows, label="cancelled", model="net").explain(rows)
