"""The summary and the diagnostics contain only standard JSON values, at any label rate."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import fit_linear

import streamlearn
from streamlearn.reports.json_types import convert_to_json_types
from streamlearn.schema import inference_sample


def assert_json_types(value):
    assert type(value) in (dict, list, str, int, float, bool, type(None)), repr(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            assert_json_types(item)


@pytest.mark.filterwarnings("ignore::streamlearn.errors.StreamlearnWarning")
@pytest.mark.parametrize("options", [{}, {"passes": 1}, {"shuffle": "never"}, {"holdout": "10%"}])
@pytest.mark.parametrize("minority_rate", np.geomspace(1e-4, 0.5, 8).round(5).tolist())
def test_model_is_saved_at_any_label_rate(minority_rate, options, monkeypatch):
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 6000)
    rng, row_count = np.random.default_rng(round(minority_rate * 1e5)), 8000
    majority_label, tail_row_count = rng.integers(2), rng.choice([0, 1000, 3000])
    is_minority = rng.random(row_count) < minority_rate
    is_minority[5], is_minority[row_count - tail_row_count :] = True, False
    table = pa.table({"x": rng.normal(size=row_count), "y": is_minority ^ majority_label})
    model = fit_linear(table, "m", label="y", bits=12, **options)
    assert_json_types([model.summary, model.diagnostics])
    assert streamlearn.load("m").summary == json.loads(json.dumps(model.summary, allow_nan=False))


def test_numpy_and_non_finite_values_are_converted():
    value = {"a": (np.True_, np.int8(3)), "b": np.array([[0.5, np.nan]], "f4"), "c": -np.inf}
    expected = '{"a": [true, 3], "b": [[0.5, null]], "c": null}'
    assert json.dumps(convert_to_json_types(value)) == expected
