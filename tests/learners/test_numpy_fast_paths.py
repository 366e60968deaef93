"""Test the numpy engine's fast paths against their reference implementations."""

import csv
import io
import random
from unicodedata import normalize

import mmh3
import numpy as np
import pyarrow as pa
import pytest
from helpers import set_kernels_enabled

from streamlearn.columns.text import text
from streamlearn.columns.text.folding import casefold_text
from streamlearn.io.csv import splitter
from streamlearn.io.source import open_batches
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.options import InputOptions


@pytest.fixture(autouse=True)
def numpy_engine():
    set_kernels_enabled(False)


@pytest.mark.parametrize("folds_case", [False, True])
@pytest.mark.parametrize("letters", ["abc019", "aZ@[`{.. \t\x1f\x7f", "abcdefgh Aé\u0301\u00a0ß"])
def test_vectorized_hashes_match_mmh3(letters, folds_case):
    rng = random.Random(0)
    seeds = np.array([7, 2**32 - 1], np.uint32)
    column_indices = np.array([2, 0])
    columns = [
        ["".join(rng.choices(letters, k=rng.randrange(40))) for _ in range(3000)] for _ in "abc"
    ]
    arrays = [pa.array(column) for column in columns]
    batch = TextBatch.from_texts("abc", arrays, np.arange(3000), InputContext("rows"))
    text.hash_cells(
        batch, column_indices, seeds, actual := np.empty((3000, 2), np.uint32), folds_case
    )
    for hashes, column_index, seed in zip(actual.T, column_indices, seeds.tolist(), strict=True):
        values = [normalize("NFC", value.strip()) for value in columns[column_index]]
        values = map(casefold_text, values) if folds_case else values
        assert hashes.tolist() == [mmh3.hash(value, seed, False) for value in values]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("special_line", "uses_fast_path"), [("a,,", True), ('"a,",b,c', False), ("", False)]
)
def test_unquoted_block_splitting_matches_the_csv_module(
    special_line, uses_fast_path, line_ending, monkeypatch
):
    results, original_split = [], splitter.split_unquoted_block
    monkeypatch.setattr(
        splitter,
        "split_unquoted_block",
        lambda block: results.append(original_split(block)) or results[-1],
    )
    content = line_ending.join(["x,y,z", ",é,1", special_line, "b, 2 ,", ""])
    batches = open_batches(io.BytesIO(content.encode()), InputOptions())
    parsed_batches = [batch.parse() for batch in batches]
    rows = [cells.get_row(row) for cells in parsed_batches for row in range(len(cells))]
    assert rows == list(filter(None, csv.reader(content.splitlines()[1:])))
    assert (None not in results) == uses_fast_path
