"""Columns whose names differ only in letter case are distinct; otherwise case is ignored."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import fit_linear, predict_all, run_command, write_file

import streamlearn
from streamlearn import DataError, UsageError
from streamlearn.options import PredictOptions
from streamlearn.serving.responder import Responder


def create_table(row_count=600):
    """Return `row_count` rows labelled by b - B, so features that share a hash cancel out."""
    rng = np.random.default_rng(0)
    lower, upper = rng.integers(0, 4, (2, row_count))
    labels = (2 * (lower - upper) + rng.logistic(size=row_count) > 0).astype(int)
    return pd.DataFrame({"b": lower, "B": upper, "x": rng.integers(0, 3, row_count), "y": labels})


def read_table(source, **options):
    return pa.Table.from_batches(streamlearn.read(source, **options)).to_pydict()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy"])
@pytest.mark.parametrize("template", ["{}", "v{}", "value {0} of word{0}"])
def test_case_variant_names_give_same_accuracy_as_distinct_names(engine, template):
    table = create_table()
    table[["b", "B"]] = table[["b", "B"]].map(template.format)
    options = {"tokens": "b*"} if " " in template else {}
    renamed_table = table.rename(columns={"B": "b2"})
    actual = predict_all(fit_linear(table, label="y", engine=engine, **options), table)
    expected = predict_all(
        fit_linear(renamed_table, label="y", engine=engine, **options), renamed_table
    )
    np.testing.assert_allclose(actual, expected, atol=0.02)
    assert np.corrcoef(actual, table.y)[0, 1] > 0.7


def test_every_source_gives_the_same_predictions():
    table = create_table()
    fit_linear(table, "m", label="y")
    model = streamlearn.load("m")
    expected = predict_all(model, table)
    reordered_table = table[["B", "x", "b"]].rename(columns={"x": "X"})
    reordered_table.to_csv("t.csv", index=False)
    reordered_table.to_parquet("t.parquet")
    reordered_table.to_json("t.jsonl", orient="records", lines=True)
    rows = reordered_table.to_dict("records")
    for source in ("t.csv", "t.parquet", "t.jsonl", rows):
        np.testing.assert_array_equal(predict_all(model, source), expected)
    response = Responder(model, PredictOptions()).respond(json.dumps(rows).encode())
    np.testing.assert_allclose(json.loads(response), expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"ignore": "b"}])
def test_missing_column_is_not_replaced_by_its_case_variant(options):
    table = create_table()
    model, incomplete_table = fit_linear(table, label="y", **options), table.drop(columns="B")
    incomplete_table.to_json("t.jsonl", orient="records", lines=True)
    for source in (incomplete_table, "t.jsonl"):
        with pytest.raises(DataError, match='"B"'):
            predict_all(model, source)
    with pytest.raises(Exception, match='no column "B"'):
        Responder(model, PredictOptions()).respond(b'{"b": 1, "x": 1}')


def test_options_select_the_exact_name():
    table = create_table()
    summary = fit_linear(table, label="y", categorical="B", ignore="X", cross="b,B").summary
    assert summary["columns"] == {"b": "number", "B": "text"}
    summary = fit_linear(table.rename(columns={"x": "Y"}), label="y", ignore="b").summary
    assert set(summary["columns"]) == {"B", "Y"}
    with pytest.raises(UsageError, match=r'"ab" is ambiguous.*"Ab", "aB"'):
        fit_linear(table.rename(columns={"b": "Ab", "B": "aB"}), label="y", ignore="ab")


def test_expressions_distinguish_case_variant_columns():
    table = create_table()
    rows = read_table(table, where="'é b' <> 'B' AND b > \"B\" + 1 AND X = 1")
    assert list(map(int, rows["b"])) == table.query("b > B + 1 and x == 1").b.tolist()
    fit_linear(table, "m", label="y", derive=["B=b - B"], only="B")
    reference = table.assign(d=table.b - table.B)
    expected = predict_all(fit_linear(reference, label="y", only="d"), reference)
    np.testing.assert_allclose(predict_all(streamlearn.load("m"), table), expected, atol=0.01)


@pytest.mark.slow
def test_commands_distinguish_case_variant_columns():
    table = create_table()
    table.to_csv("t.csv", index=False)
    lines = run_command(
        "convert", "t.csv", "--label", "y", "--categorical", "b,B"
    ).stdout.splitlines()
    for line, row in zip(lines, table.itertuples(), strict=True):
        assert {f"b={row.b}", f"B={row.B}"} <= set(line.split())
    run_command("fit", "t.csv", "--label", "y", "--model", "trees", "-o", "m")
    for name in ("b", "B"):
        groups = json.loads(run_command("evaluate", "m", "t.csv", "--by", name, "--json").stdout)[
            "groups"
        ]
        assert sorted(group["rows"] for group in groups) == sorted(table[name].value_counts())


def test_stored_join_distinguishes_case_variant_columns():
    table = create_table().assign(k=lambda frame: 4 * frame.b + frame.B)
    table[["k", "b", "B"]].drop_duplicates().to_csv("right.csv", index=False)
    left_table, join = table[["k", "x", "y"]], "right.csv:k"
    model = fit_linear(left_table, label="y", join=join, ignore="k")
    expected = predict_all(fit_linear(table, label="y", ignore="k"), table)
    np.testing.assert_allclose(predict_all(model, left_table, join=join), expected, atol=0.01)
    table[["k", "b"]].drop_duplicates().to_csv("right.csv", index=False)
    with pytest.raises(DataError, match='no column "B"'):
        predict_all(model, left_table, join=join)


def test_join_adds_both_case_variant_columns():
    write_file("right.csv", "k,b,B\n1,low,HIGH\n")
    rows = read_table(io.StringIO("k,x\n1,2\n"), join="right.csv:k")
    assert (rows["b"], rows["B"]) == (["low"], ["HIGH"])
    rows = read_table(io.StringIO("k,K\n7,1\n"), join="right.csv:K=k")
    assert (rows["k"], rows["B"]) == (["7"], ["HIGH"])


def test_json_keys_are_distinct_only_if_a_row_has_both():
    rows = read_table(write_file("t.jsonl", '{"B": 1, "x": 1}\n{"b": 2, "B": 3, "X": 4}\n'))
    assert rows == {"b": ["", "2"], "B": ["1", "3"], "x": ["1", "4"]}


def test_repeated_header_with_swapped_letter_case_is_rejected():
    with pytest.raises(DataError, match="columns in another order"):
        read_table(io.StringIO("b,B\n1,2\nB,b\n3,4\n"))
