"""A float list column trains the same model as one column for each element."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import fit_linear, parse_csv, run_command, write_file

import streamlearn
from streamlearn import DataError

VECTORS = np.random.default_rng(0).normal(size=(300, 3))
LABELS = (VECTORS @ [2, -3, 0] > 0).astype(int).tolist()
ROWS = [{"v": vector, "y": y} for vector, y in zip(VECTORS.tolist(), LABELS, strict=True)]
EXPANDED_FRAME = pd.DataFrame(VECTORS, columns=["v[0]", "v[1]", "v[2]"]).assign(y=LABELS)
SOURCES = {
    "dicts": lambda: iter(ROWS),
    "json": lambda: write_file("rows.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS)),
    "pandas": lambda: pd.DataFrame({"v": list(VECTORS), "y": LABELS}),
    "polars": lambda: pl.DataFrame({"v": VECTORS, "y": LABELS}),
    "arrow": lambda: pa.Table.from_pylist(ROWS),
}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("source_name", SOURCES)
def test_fixed_length_list_equals_its_elements(source_name, engine):
    expected = fit_linear(EXPANDED_FRAME, label="y", engine=engine).predict_all(EXPANDED_FRAME)
    model = fit_linear(SOURCES[source_name](), label="y", engine=engine)
    np.testing.assert_array_equal(model.predict_all(SOURCES[source_name]()), expected)
    assert pickle.loads(pickle.dumps(model)).predict_one(ROWS[0]) == pytest.approx(expected[0])


def test_variable_length_list_equals_its_statistics():
    lists = [vector[: 1 + index % 3] for index, vector in enumerate(VECTORS.tolist())]
    functions = {"length": len, "mean": np.mean, "min": min, "max": max}
    functions |= {"first": lambda values: values[0], "last": lambda values: values[-1]}
    expanded_frame = pd.DataFrame({f"v[{name}]": map(f, lists) for name, f in functions.items()})
    frame = pd.DataFrame({"v": lists, "y": LABELS})
    expected = fit_linear(expanded_frame.assign(y=LABELS), label="y").predict_all(expanded_frame)
    np.testing.assert_allclose(fit_linear(frame, label="y").predict_all(frame), expected, atol=1e-3)


def test_saved_model_scores_a_csv_export_and_continues_training():
    model = fit_linear(ROWS, "m", label="y")
    pd.DataFrame(ROWS).to_csv("rows.csv", index=False)
    output = parse_csv(run_command("predict", "m", "rows.csv").stdout)[1:]
    np.testing.assert_allclose(np.array(output, float)[:, 0], model.predict_all(ROWS), rtol=1e-6)
    assert streamlearn.fit(ROWS, from_model="m").schema.names == model.schema.names


def test_missing_lists_and_elements_are_missing_numbers():
    rows = [{"v": None}, {"v": [0.5, None, 1]}]
    expanded_frame = pd.DataFrame([[None] * 3, [0.5, None, 1]], columns=EXPANDED_FRAME.columns[:3])
    expected = fit_linear(EXPANDED_FRAME, label="y").predict_all(expanded_frame)
    np.testing.assert_array_equal(fit_linear(ROWS, label="y").predict_all(rows), expected)


@pytest.mark.parametrize(
    ("value", "message"), [([0.5, 1.5], "3 numbers, but has 2"), ("a b c", 'but has "a b c"')]
)
def test_invalid_list_is_a_bad_row(value, message):
    model, rows = fit_linear(ROWS, label="y"), [ROWS[0], {"v": value}]
    with pytest.raises(DataError, match=f'row 2: column "v" holds lists of .*{message}'):
        model.predict_all(rows)
    assert np.isnan(model.predict_all(rows, skip_bad_rows=True)).tolist() == [False, True]


def test_options_select_list_column_and_integer_lists_stay_text():
    rows = [row | {"ids": [index % 5, index % 7]} for index, row in enumerate(ROWS)]

    def get_feature_names(**options):
        return sorted(fit_linear(rows, label="y", passes=1, **options).schema.names)

    assert get_feature_names() == ["ids", "v[0]", "v[1]", "v[2]"]
    assert get_feature_names(only="v") == ["v[0]", "v[1]", "v[2]"]
    assert get_feature_names(ignore="v") == ["ids"]
    assert get_feature_names(tokens="v") == ["ids", "v"]
