"""Test column types, column roles, feature crosses and sample weights."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import fit_linear, generate_bookings, generate_clicks, predict_all, write_csv

from streamlearn import DataError, UsageError


def infer_types_and_exclusions(columns, **options):
    row_count = len(next(iter(columns.values())))
    table = pa.table(
        {**columns, "y": [n % 2 for n in range(row_count)], "other": ["a", "b"] * (row_count // 2)}
    )
    summary = fit_linear(table, label="y", passes=1, **options).summary
    return summary["columns"] | summary["left_out"]


def test_date_order_must_be_unambiguous_and_consistent():
    with pytest.raises(DataError, match=r"day first or the month first.\n.*--date"):
        infer_types_and_exclusions({"d": ["01/02/2024", "03/04/2024"] * 5})
    with pytest.raises(DataError, match="has the month first, but other dates have the day first"):
        infer_types_and_exclusions(
            {"d": ["13/02/2024", "14/02/2024", "15/02/2024", "02/13/2024"] * 5}
        )
    assert (
        infer_types_and_exclusions({"d": ["01/02/2024", "03/04/2024"] * 5}, date="d:%d/%m/%Y")["d"]
        == "date"
    )


def test_column_types_are_inferred_without_options():
    rng = np.random.default_rng(3)
    columns = {
        "count": rng.integers(0, 9, 1200).astype(str),
        "mostly_unknown": np.where(
            rng.random(1200) < 0.7, "?", rng.integers(0, 90, 1200).astype(str)
        ),
        "hex": np.array(["12e45678", "00123456", "1fbe01fe", "a99f214a"])[rng.integers(0, 4, 1200)],
        "empty": [""] * 1200,
        "flag": ["TRUE", "False"] * 600,
        "version": ["1.2.10", "2.11.3"] * 600,
        "when": ["2024-01-31 10:00", "2024-02-01 11:30"] * 600,
        "row": np.arange(1200),
        "guid": [f"g{n}" for n in range(1200)],
        "long_id": (10**18 + np.arange(1200) % 7).astype(str),
        "measure": rng.random(1200),
    }
    assert infer_types_and_exclusions(columns) == {
        "count": "number", "mostly_unknown": "number", "hex": "text", "empty": "number",
        "flag": "boolean", "version": "text", "when": "date", "row": "a row identifier",
        "guid": "a row identifier", "long_id": "text", "measure": "number", "other": "text",
    }  # fmt: skip
    assert infer_types_and_exclusions(columns, categorical="guid")["guid"] == "text"
    assert infer_types_and_exclusions({"guid": columns["guid"][:900]})["guid"] == "text"


def test_identifier_in_large_input_is_excluded_unless_the_pipe_is_live(small_buffers):
    path = write_csv("t.csv", generate_bookings(5000))
    assert fit_linear(path, label="cancelled").summary["left_out"] == {"ref": "a row identifier"}
    summary = fit_linear(path, "m", label="cancelled", save_every=1500).summary
    assert summary["columns"]["ref"] == "text" and summary["likely_identifiers"] == ["ref"]


def test_options_select_columns_and_a_name_overrides_a_glob():
    columns = {"a1": [1, 2] * 5, "a2": [1, 2] * 5, "b": [14102100, 14102205] * 5}
    column_types = infer_types_and_exclusions(
        columns, categorical="*", numeric="A1", date="b:%y%m%d%H", ignore="oth*"
    )
    assert column_types == {"a1": "number", "a2": "text", "b": "date", "other": "ignored"}
    assert infer_types_and_exclusions(columns, only="a*")["b"] == "not in --only"
    with pytest.raises(UsageError, match='Did you mean "other"'):
        infer_types_and_exclusions(columns, ignore="othre")
    with pytest.raises(DataError, match="given to --date"):
        infer_types_and_exclusions(columns, date="b")


def test_crosses_are_pairs_and_triples_of_columns_or_namespaces():
    def list_crosses(**options):
        schema = fit_linear(generate_clicks(60), label="y", passes=1, **options).schema
        return ["".join(schema.names[index] for index in cross) for cross in schema.crosses]

    assert list_crosses(cross="*,*") == ["ab", "ac", "ad", "bc", "bd", "cd"]
    assert list_crosses(cross=["b,a", "a,b", "N,d,c"], namespace={"n": "a,b"}) == [
        "ab",
        "acd",
        "bcd",
    ]
    with pytest.raises(UsageError, match="not among the features"):
        list_crosses(cross="a,y")
    with pytest.raises(UsageError, match="100,000 crosses"):
        fit_linear(pa.table({f"c{n}": [0, 1] for n in range(460)}), label="c0", cross="*,*")


def test_weights_are_scale_invariant_and_validated():
    def fit_and_predict(unit, first_weight=None):
        rows = [row | {"w": unit * (1 + 3 * row["y"])} for row in generate_clicks(1000)]
        rows[0]["w"] = rows[0]["w"] if first_weight is None else first_weight
        return predict_all(
            fit_linear(rows, label="y", weight="w", passes=2), generate_clicks(200, 1)
        )

    np.testing.assert_allclose(fit_and_predict(1), fit_and_predict(1e6), rtol=1e-4)
    assert (
        fit_and_predict(1).mean()
        > predict_all(fit_linear(generate_clicks(1000), label="y"), generate_clicks(200, 1)).mean()
        + 0.15
    )
    for invalid_weight in (-1, "", "inf", "heavy"):
        with pytest.raises(DataError, match='row 1: weight "w"'):
            fit_and_predict(1, invalid_weight)
