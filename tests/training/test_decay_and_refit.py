"""Test negative downsampling (--keep-negatives), time decay (--half-life) and --refit."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, predict_all

import streamlearn
from streamlearn import UsageError


def generate_log(row_count, parameter_seed=0, seed=0, intercept=-1.0):
    parameter_rng = np.random.default_rng(parameter_seed)
    rng = np.random.default_rng([seed, parameter_seed, 1])
    codes = {name: rng.integers(0, 30, row_count) for name in "abcd"}
    score = intercept + sum(parameter_rng.normal(0, 0.6, 30)[values] for values in codes.values())
    table = pd.DataFrame({name: [f"v{code}" for code in values] for name, values in codes.items()})
    return table.assign(y=(score + rng.logistic(size=row_count) > 0).astype(int))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "net"])
@pytest.mark.parametrize("is_large", [False, True])
def test_negative_downsampling_keeps_probabilities_calibrated(model, is_large, request):
    if is_large:
        request.getfixturevalue("small_buffers")
    train_table = generate_log(80_000, intercept=-4)
    test_table = generate_log(20_000, seed=1, intercept=-4)
    train_table.to_csv("t.csv", index=False)
    options = {"label": "y", "model": model}
    downsampled_model = fit_linear(train_table, keep_negatives=0.2, **options)
    model_from_file = fit_linear("t.csv", keep_negatives="20%", threads=1, **options)
    np.testing.assert_array_equal(
        predict_all(downsampled_model, test_table), predict_all(model_from_file, test_table)
    )
    expected = train_table.y.sum() + 0.2 * (1 - train_table.y).sum()
    assert downsampled_model.summary["rows"] == pytest.approx(expected, rel=0.03)
    assert predict_all(downsampled_model, test_table).mean() == pytest.approx(
        train_table.y.mean(), rel=0.15
    )
    full_model = fit_linear(train_table, **options)
    assert (
        downsampled_model.evaluate(test_table).log_loss
        < 1.03 * full_model.evaluate(test_table).log_loss
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "net"])
@pytest.mark.parametrize("is_large", [False, True])
def test_half_life_adapts_continued_model_to_drift(model, is_large, request):
    if is_large:
        request.getfixturevalue("small_buffers")
    options = {"label": "y", "model": model}
    day_table = generate_log(40_000, 1)
    test_table = generate_log(20_000, 1, seed=1)
    initial_model = fit_linear(generate_log(300_000), passes=1, shuffle="never", **options)
    retrained_loss = fit_linear(day_table, **options).evaluate(test_table).log_loss
    continued_model = streamlearn.fit(day_table, from_model=initial_model, half_life=10_000)
    assert continued_model.evaluate(test_table).log_loss < 1.01 * retrained_loss
    assert (
        streamlearn.fit(day_table[:100], from_model=continued_model).hyperparameters.half_life
        == 10_000
    )


@pytest.mark.parametrize("options", [{}, {"model": "counts", "key": "a"}], ids=str)
@pytest.mark.parametrize("is_large", [False, True])
def test_half_life_favours_recent_rows(options, is_large, request):
    if is_large:
        request.getfixturevalue("small_buffers")
    combined_table = pd.concat([generate_log(30_000), generate_log(10_000, 1)])
    test_table = generate_log(10_000, 1, seed=1)
    options = {"label": "y", "model": "linear"} | options
    undecayed_model, decayed_model = (
        fit_linear(combined_table, half_life=half_life, **options) for half_life in (10**9, 2000)
    )
    assert (
        decayed_model.evaluate(test_table).log_loss
        < 0.99 * undecayed_model.evaluate(test_table).log_loss
    )


@pytest.mark.parametrize("model", ["linear", "net"])
@pytest.mark.parametrize(("row_count", "passes"), [(3000, None), (20_000, 1), (20_000, 2)])
def test_refit_trains_on_holdout_and_keeps_validation_metrics(
    model, row_count, passes, small_buffers
):
    table = generate_log(row_count)
    newest_rows = table[-row_count // 10 :].assign(
        a="new", y=lambda t: (t.index % 5 > 0).astype(int)
    )
    table = pd.concat([table[: -row_count // 10], newest_rows])
    options = {"label": "y", "model": model, "holdout": "last:10%", "passes": passes}
    holdout_model, refitted_model = (
        fit_linear(table, refit=refit, **options) for refit in (False, True)
    )
    assert (holdout_model.summary["rows"], refitted_model.summary["rows"]) == (
        row_count * 9 // 10,
        row_count,
    )
    assert refitted_model.summary["log_loss"] == holdout_model.summary["log_loss"]
    assert (
        refitted_model.evaluate(newest_rows).log_loss
        < 0.8 * holdout_model.evaluate(newest_rows).log_loss
    )


@pytest.mark.parametrize(
    "options",
    [
        {"refit": True},
        {"keep_negatives": 0},
        {"keep_negatives": 0.5, "label": "a"},
        {"half_life": 100, "passes": 2},
        {"half_life": 100, "engine": "vw"},
    ],
    ids=str,
)
def test_invalid_option_combinations_are_rejected(options):
    with pytest.raises(UsageError):
        fit_linear(generate_log(500), **{"label": "y"} | options)
