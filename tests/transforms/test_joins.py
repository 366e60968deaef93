"""Joins and added columns in large batches, which take the key index and zero-copy fast paths."""

import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
from helpers import create_text_batch, fit_linear, predict_all, write_csv

from streamlearn.columns.text.text import match_regex
from streamlearn.io.text.batch import concat_with_padding
from streamlearn.io.text.column_concat import concat_columns
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.transforms.join import NON_CANONICAL_KEY_PATTERN, _canonicalize_key
from streamlearn.transforms.key_index import EMPTY, KeyIndex, TextSpans


@pytest.mark.parametrize("seed", range(5))
def test_key_index_equals_a_dict(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("a\0é", k=rng.randrange(20))) for _ in range(3000)]
    keys = list(dict.fromkeys(texts[: rng.choice([0, 1, 1500])]))
    row_by_key = {key: row for row, key in enumerate(keys) if key}
    offsets, data = concat_with_padding(pa.array(texts))
    actual = KeyIndex.from_keys(pa.array(keys, pa.large_string())).find(
        TextSpans(data, offsets[:-1], offsets[1:])
    )
    assert actual.tolist() == [row_by_key.get(text, EMPTY) for text in texts]


def test_pattern_matches_every_non_canonical_key():
    rng = random.Random(0)
    keys = ["".join(rng.choices("001.,e+- \0\tx\u0301", k=rng.randrange(7))) for _ in range(50_000)]
    is_canonical = ~match_regex(pa.array(keys), NON_CANONICAL_KEY_PATTERN)
    assert is_canonical.mean() > 0.2
    assert all(
        _canonicalize_key(key) in (key, "") for key in itertools.compress(keys, is_canonical)
    )


def create_visits_and_shops():
    rng = random.Random(0)
    shops = [
        {
            "shop": n,
            "area": rng.choice([12.5, 40, 300, 71, 9, 110, 18, 22, "", "unknown"]),
            "town": rng.choice(["Oslo", "OSLO", " Lyon", "Köln"]),
            "opened": f"20{n % 20:02}-03-0{n % 9 + 1}",
        }
        for n in range(300)
    ]
    visits = [
        {
            "shop": rng.choice(["{}", "{}", " {} ", "{}.0"]).format(rng.randrange(330)),
            "basket": rng.choice([*range(100), "1e-05", "many"]),
            "weather": rng.choice(["sun", "rain"]),
            "y": rng.randrange(2),
        }
        for _ in range(3000)
    ]
    return visits, shops


@pytest.mark.parametrize("engine", ["numba", "numpy"])
def test_a_joined_batch_scores_as_the_same_columns_in_one_file(engine):
    visits, shops = create_visits_and_shops()
    empty_shop = dict.fromkeys(shops[0], "")
    merged_rows = [
        (shops[n] if (n := int(float(visit["shop"]))) < len(shops) else empty_shop) | visit
        for visit in visits
    ]
    merged_path = write_csv("whole.csv", merged_rows)
    model = fit_linear(
        merged_path, label="y", engine=engine, numeric="area", derive="twice=2 * basket"
    )
    join = f"{write_csv('shops.csv', shops)}:shop"
    joined_predictions = predict_all(model, write_csv("visits.csv", visits), join=join)
    assert np.array_equal(joined_predictions, predict_all(model, merged_path))
    assert joined_predictions[:20].ravel().tolist() == [
        model.predict_one(row) for row in merged_rows[:20]
    ]


def test_added_columns_replace_those_of_the_same_name():
    visits, _ = create_visits_and_shops()
    model = fit_linear(visits, label="y", passes=1)
    columns = {name: [str(row[name]) for row in visits] for name in visits[0]}
    original_batch = create_text_batch(
        columns | {"basket": columns["shop"], "weather": columns["y"]}
    )
    concatenated_batch = concat_columns(
        original_batch, create_text_batch({"Basket": columns["basket"]}), "."
    )
    concatenated_batch = concat_columns(
        concatenated_batch, create_text_batch({"weather": columns["weather"]}), "."
    )
    encoder, rows = FeatureEncoder(model.schema), np.arange(0, len(visits), 7)
    for actual_batch, expected_batch in [
        (concatenated_batch, reference_batch := create_text_batch(columns)),
        (concatenated_batch.take(rows), reference_batch.take(rows)),
    ]:
        assert all(
            map(np.array_equal, encoder.encode(actual_batch), encoder.encode(expected_batch))
        )
        assert (
            actual_batch.get_row(5)[actual_batch.get_column_indices(["basket"])[0]]
            == expected_batch.get_column("basket")[5].as_py()
        )
