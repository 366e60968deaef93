"""Numbers in the output parse back to exactly the values that were formatted."""

import json

import numpy as np
import pyarrow as pa
import pytest

from streamlearn.scoring.formats import ColumnGroup, CsvFormatter, JsonLinesFormatter

SPECIAL_VALUES = [0.5, 0.0, 2.0**-20, 1e-7, 3e-12, 1e12, np.inf, np.nan]


@pytest.fixture(params=[np.float32, np.float64])
def values(request):
    """Return test values of shape (3000, 2) that span many orders of magnitude."""
    rng = np.random.default_rng(0)
    values = (rng.normal(size=6000) * 10.0 ** rng.integers(-8, 6, 6000)).astype(request.param)
    values[::5] = values[::5].round(2)
    values[: len(SPECIAL_VALUES)] = SPECIAL_VALUES
    return values.reshape(-1, 2)


def format_lines(formatter, values):
    group = ColumnGroup(["a", "b"], pa.array(values.ravel()))
    return bytes(formatter.format_lines([group])).splitlines()


def test_csv_numbers_round_trip(values):
    rows = [csv_line.split(b",") for csv_line in format_lines(CsvFormatter(), values)]
    np.testing.assert_array_equal(np.array(rows, float).astype(values.dtype), values)


def test_json_numbers_round_trip_and_non_finite_values_are_null(values):
    records = map(json.loads, format_lines(JsonLinesFormatter(), values))
    rows = np.array([[record["a"], record["b"]] for record in records], object)
    is_finite = np.isfinite(values)
    assert rows[~is_finite].tolist() == [None, None]
    np.testing.assert_array_equal(rows[is_finite].astype(values.dtype), values[is_finite])


def test_probabilities_round_trip_exactly():
    probabilities = np.random.default_rng(0).beta(0.3, 2, 50_000).astype(np.float32)
    lines = bytes(CsvFormatter().format_lines([ColumnGroup(["p"], pa.array(probabilities))]))
    assert np.array_equal(np.array(lines.split(), float).astype(np.float32), probabilities)
