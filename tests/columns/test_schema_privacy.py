"""A saved schema contains no hash or value that comes from a single training row."""

import mmh3
import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear

from streamlearn.columns.number.scales import fit_knots
from streamlearn.columns.words.idf import build_idf_table
from streamlearn.schema.row_counts import RowCounts


def fit_column(values):
    table = pd.DataFrame({"x": values, "y": np.arange(len(values)) % 2})
    model = fit_linear(table, label="y", model="linear")
    return model, model.schema.columns[0]


@pytest.mark.parametrize("distinct_count", [5, 60])
def test_knots_are_independent_of_a_single_outlier(distinct_count):
    inlier_values = list(np.random.default_rng(0).integers(20, 20 + distinct_count, 900))
    first_column, second_column = (
        fit_column([low, *inlier_values, high])[1] for low, high in ((3, 97), (11, 112))
    )
    assert first_column.knots == second_column.knots
    assert first_column.knots[0] >= min(inlier_values) - 1
    assert first_column.knots[-1] <= max(inlier_values) + 1


@pytest.mark.parametrize("seed", range(20))
def test_no_knot_is_the_value_of_a_single_row(seed):
    rng = np.random.default_rng(seed)
    values = np.unique(rng.lognormal(size=rng.integers(1, 200)))
    counts = rng.choice([1, 1, 2, 50], len(values))
    knots = fit_knots(values, counts, counts.sum(), is_time=False)[0]
    assert not np.isin(knots, values[counts == 1]).any()


def test_only_repeated_unparsed_values_are_stored():
    values = [f"{value:.2f}" for value in np.random.default_rng(0).normal(size=500)]
    values[10], values[20], values[400] = "call Jane", "refused", "refused"
    model, column = fit_column(values)
    assert column.known_unparsed_hashes == (mmh3.hash("refused") & 0xFFFF,)
    assert column.singleton_unparsed_count == 1
    assert len(model.predict_all(pd.DataFrame({"x": [values[10], values[20]]}))) == 2


def test_merging_row_counts_marks_a_shared_singleton_as_repeated():
    first_counts, second_counts = (
        RowCounts(unparsed_hashes={"x": frozenset(hashes)}, repeated_hashes={"x": frozenset()})
        for hashes in ({1, 2}, {2, 3})
    )
    first_counts.merge(second_counts)
    assert first_counts.repeated_hashes == {"x": {2}}


def test_words_of_a_single_text_do_not_affect_the_idf_table():
    rng = np.random.default_rng(0)
    repeated_hashes = np.repeat(rng.integers(0, 2**32, 50, np.uint32), 3)
    first_table, second_table = (
        build_idf_table(np.append(repeated_hashes, rng.integers(0, 2**32, 500, np.uint32)))
        for _ in range(2)
    )
    assert first_table == second_table and set(first_table) != {"a"}
