"""A unique integer column is a feature only if it is associated with the label."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, run_command

from streamlearn import DataError
from streamlearn.sklearn import StreamRegressor

ROW_COUNT = 1500


def is_excluded(table, **options):
    summary = fit_linear(table, label="y", passes=1, **options).summary
    return summary["left_out"].get("n") == "a row identifier"


def create_table(values, effect, label_type, seed=0):
    """Return a table with `values` as n, and a label that depends on `effect`, x and noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=len(values)).round(2)
    score = effect + x + rng.normal(size=len(values))
    labels = {
        "number": score.round(3),
        "skewed": np.exp(3 * score).round(6),
        "binary": np.where(score > np.median(score), "yes", "no"),
        "rare": (score > np.quantile(score, 0.99)).astype(int),
        "classes": np.array(list("cadb"))[pd.qcut(score, 4, labels=False)],
    }[label_type]
    return pd.DataFrame({"n": values, "x": x, "y": labels})


def create_permutation(seed=1):
    return np.random.default_rng(seed).permutation(ROW_COUNT)


@pytest.mark.parametrize("label_type", ["number", "skewed", "binary", "classes"])
@pytest.mark.parametrize("compute_effect", [lambda n: n / 1000, lambda n: 2 * np.sin(n / 30)])
def test_informative_integer_is_a_feature(label_type, compute_effect):
    values = create_permutation()
    assert not is_excluded(create_table(values, compute_effect(values), label_type))


def test_integer_effect_is_detected_despite_dominant_feature():
    table = create_table(values := create_permutation(), values / 300, "number")
    assert not is_excluded(table.assign(y=table.y + 25 * table.x))


@pytest.mark.parametrize("seed", range(2, 7))
@pytest.mark.parametrize("label_type", ["number", "skewed", "binary", "rare", "classes"])
def test_random_identifier_is_excluded(seed, label_type):
    table = create_table(create_permutation(seed + 1) + 5000, 0, label_type, seed)
    assert is_excluded(table)


@pytest.mark.parametrize("label_type", ["number", "binary", "rare", "classes"])
@pytest.mark.parametrize("sort_column", ["y", "x", None])
def test_row_number_is_excluded_in_any_row_order(label_type, sort_column):
    table = create_table(np.arange(ROW_COUNT), 0, label_type)
    if sort_column:
        table = table.sort_values(sort_column).assign(n=np.arange(ROW_COUNT))
    assert is_excluded(table)
    assert is_excluded(table.sample(frac=0.8, random_state=0).sort_values("n", ascending=False))


def test_row_number_is_excluded_if_blocks_are_sorted_by_label():
    table = create_table(np.arange(ROW_COUNT), 0, "binary")
    block_indices = np.minimum(table.n // 10, 90)
    table = table.assign(block=block_indices).sort_values(["block", "y"]).drop(columns="block")
    assert is_excluded(table.assign(n=np.arange(ROW_COUNT)))


def test_row_number_is_excluded_if_a_date_explains_the_drift():
    values = np.arange(ROW_COUNT)
    table = create_table(values, values / 200, "number")
    assert is_excluded(table.assign(day=np.datetime64("2020-01-01") + values // 5))


@pytest.mark.parametrize("label_type", ["number", "binary"])
def test_shuffled_row_number_of_label_sorted_rows_is_ambiguous(label_type):
    table = create_table(np.arange(ROW_COUNT), 0, label_type).sort_values("y")
    table = table.assign(n=np.arange(ROW_COUNT)).sample(frac=1, random_state=0)
    with pytest.raises(DataError, match=r'--numeric "n".*--ignore "n"'):
        is_excluded(table)


def test_ascending_integer_with_a_strong_effect_needs_an_option():
    values = np.arange(ROW_COUNT)
    table = create_table(values, 4 * np.sin(values / 150), "number")
    table.to_csv("t.csv", index=False)
    assert (
        '--numeric "n"' in run_command("fit", "t.csv", "--label", "y", "-o", "m", status=1).stderr
    )
    assert "n" in fit_linear(table, label="y", numeric="n").summary["columns"]
    assert fit_linear(table, label="y", ignore="n").summary["left_out"] == {"n": "ignored"}


def test_estimator_is_as_accurate_as_least_squares():
    table = create_table(values := create_permutation(), values / 200, "number")
    X = table[["n", "x"]]
    design_matrix = np.column_stack([X, np.ones(ROW_COUNT)])
    expected = 1 - np.linalg.lstsq(design_matrix, table.y)[1][0] / ROW_COUNT / table.y.var()
    assert StreamRegressor(model="linear").fit(X, table.y).score(X, table.y) > expected - 0.02
