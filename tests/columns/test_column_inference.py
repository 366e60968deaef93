"""Inference of column types, and the parsing of the inferred columns."""

import random
import re
import unicodedata

import mmh3
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import create_text_batch, fit_linear, predict_all, set_kernels_enabled

import streamlearn
from streamlearn import DataError
from streamlearn.columns.text import text
from streamlearn.columns.words import normalization_kernel
from streamlearn.columns.words.words import PUNCTUATION, split_words
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.schema.encode import FeatureEncoder

RNG = np.random.default_rng(0)
SECONDS = 1_700_006_400 + RNG.integers(0, 200 * 86_400, 600)
TIMESTAMPS = pd.to_datetime(SECONDS, unit="s")
AMOUNTS = RNG.normal(0, 2000, 600).round(2)
TAGS = [RNG.choice(["war", "sci fi", *"abcdefgh"], 3, replace=False).tolist() for _ in range(600)]
FREE_TEXTS = [" ".join(f"w{n}" for n in RNG.zipf(1.5, 12)) for _ in range(600)]


def fit_model(values, labels=None, **options):
    labels = np.arange(len(values)) % 2 if labels is None else labels
    table = pa.table({"c": list(values), "y": labels, "z": ["z"] * len(values)})
    return fit_linear(table, label="y", **{"model": "linear", **options})


def infer_column(values, **options):
    schema = fit_model(values, passes=1, **options).schema
    return schema.columns[schema.names.index("c")]


def casefold_reference(value):
    return " ".join(
        unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", value).casefold()).split()
    )


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_folded_hashes_are_murmur3_of_the_folded_text(uses_kernels):
    rng = random.Random(0)
    letters = [*"aAzZ@[`{.  \t", "É", "ß", "Ж", "日", "\u00a0", "\uff2e", "ﬁ"]
    values = ["".join(rng.choices(letters[: rng.choice([11, 99])], k=i % 25)) for i in range(2000)]
    batch, out = create_text_batch({"a": values}, uses_kernels), np.empty((2000, 1), np.uint32)
    text.hash_cells(
        batch, batch.get_column_indices(["a"]), np.array([7], np.uint32), out, folds_case=True
    )
    expected = [re.sub(r"(?<=.) ?\.$", "", casefold_reference(value)) for value in values]
    assert out[:, 0].tolist() == [mmh3.hash(value, 7, False) for value in expected]


def test_case_is_folded_unless_significant():
    rng = random.Random(0)
    ids = ["".join(rng.choices("abcdefgABCDEFG", k=4)) for _ in range(150)]
    assert infer_column(["Oslo", "OSLO", "oslo", "Rome"] * 50).folds_case
    assert not infer_column(ids * 4).folds_case
    assert not infer_column(["m", "M", "k"] * 50).folds_case
    model = fit_model(["Oslo", "Rome"] * 50, categorical="c")
    assert model.predict_one({"c": "OSLO", "z": "z"}) != model.predict_one({"c": "Oslo", "z": "z"})
    with pytest.raises(DataError, match="held capitals"):
        predict_all(
            fit_model([f"Q{identifier}" for identifier in ids * 4]),
            [{"c": c.lower(), "z": "z"} for c in ids],
        )


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([f"({-a:,.2f})" if a < 0 else f"{a:,.2f}" for a in AMOUNTS], AMOUNTS),
        ([f"(${-a:,.2f})" if a < 0 else f"${a:,.2f}" for a in AMOUNTS], AMOUNTS),
        ([f"$({-a:,.2f})" if a < 0 else f"₹ {a:,.2f}" for a in AMOUNTS], AMOUNTS),
        *(
            ([template.format(a) for a in AMOUNTS], AMOUNTS)
            for template in ("R${}", "{} kg", "{}m²", "USD {}")
        ),
        ([f"{i % 9} month{'s' if i % 9 != 1 else ''}" for i in range(90)], np.arange(90) % 9),
        ([chr(0xFF10 + i % 9) + "\uff15" for i in range(90)], np.arange(90) % 9 * 10 + 5),
        ([f"{i % 12 + 1:02}" for i in range(90)], np.arange(90) % 12 + 1),
        *((list(map(str, SECONDS * 10**i)), SECONDS) for i in (0, 3, 6)),
        ([f"{s}.25" for s in SECONDS], SECONDS),
        *(
            (TIMESTAMPS.strftime(f), SECONDS)
            for f in ("%Y%m%dT%H%M%SZ", "%Y%m%d%H%M%S", "%Y%m%d_%H%M%S")
        ),
        (TIMESTAMPS.strftime("%Y%m%d%H"), SECONDS // 3600 * 3600),
        (TIMESTAMPS.strftime("%Y%m%d"), SECONDS // 86_400 * 86_400),
        (TIMESTAMPS.strftime("%H:%M:%S"), SECONDS % 86_400),
        (TIMESTAMPS.strftime("%I:%M %p"), SECONDS // 60 * 60 % 86_400),
    ],
    ids=lambda case: str(case[0]),
)
def test_formatted_values_are_parsed(texts, expected):
    column = infer_column(texts)
    for uses_kernels in (True, False):
        assert (
            column.read_floats(create_text_batch({"c": texts}, uses_kernels), ()).tolist()
            == expected.tolist()
        )


@pytest.mark.parametrize(
    ("expected_type", "values"),
    [
        ("text", ["010", "10", "007", "7"] * 50),
        ("text", [f"V{i % 7}" if i % 30 == 0 else str(i % 99) for i in range(600)]),
        ("text", [f"SKU {i % 50}" for i in range(600)]),
        ("text", [f"{i % 50} {('kg', 'lb')[i % 3 == 0]}" for i in range(600)]),
        ("text", [f"Town {i % 40}, Land {i % 40}" for i in range(600)]),
        ("number", [f"{i % 60}:{i % 59:02}" for i in range(600)]),
        ("number", ["007", *map(str, range(599))]),
        ("number", [str(1_000_000_000 + 7 * i) for i in range(600)]),
        ("number", [str(s) for s in RNG.choice(SECONDS[:40], 600)]),
        ("text", [f"First{i % 23} Last{i % 19}" for i in range(600)]),
        ("tokens", FREE_TEXTS),
    ],
    ids=lambda case: str(case[:1]),
)
def test_type_inference_on_ambiguous_columns(expected_type, values):
    assert infer_column(values).kind == expected_type


@pytest.mark.slow
@pytest.mark.parametrize(
    "join_items", ["|".join, "; ".join, ",".join, repr, lambda t: "{" + ",".join(t) + "}"]
)
def test_list_items_become_features(join_items):
    model = fit_model(format_tag_lists(join_items), [int("war" in tags) for tags in TAGS])

    def predict_tags(*tags):
        return model.predict_one({"c": join_items(list(tags)), "z": "z"})

    assert (
        predict_tags("war", "sci fi", "new")
        == predict_tags("new", "Sci Fi", "WAR")
        > 0.7
        > predict_tags("a", "b")
    )
    assert model.diagnostics["features"][0]["name"] == "c has war"
    features = FeatureEncoder(model.schema, includes_numeric_features=True).encode(
        create_text_batch({"c": format_tag_lists(join_items), "z": ["z"] * 600})
    )
    assert [float("war" in tags) for tags in TAGS] in features.numeric_features.T.tolist()


@pytest.mark.parametrize("order_items", [list, sorted])
def test_short_typed_lists_are_split_like_csv_lists(order_items):
    rng, vocabulary = random.Random(0), [f"t{i}" for i in range(100)]
    lists = [order_items(rng.sample(vocabulary, rng.randint(0, 3))) for _ in range(600)]
    model = fit_model(lists, [int(bool(set(vocabulary[:30]) & set(tags))) for tags in lists])
    unseen_lists = [["t1", "t99", "t98", "t97"], ["t99", "t98", "t97", "t96"]]
    assert model.summary["columns"]["c"] == "tokens"
    assert np.subtract(*(model.predict_one({"c": tags, "z": "z"}) for tags in unseen_lists)) > 0.2


def format_tag_lists(join_items):
    return [join_items(tags) for tags in TAGS]


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_free_text_is_split_at_punctuation_and_folded(uses_kernels):
    rng, fragments = random.Random(1), ["Ab", "É", "z9", " ", ", ", "!", "—", "\n", "\uff2e", "'"]
    texts = ["".join(rng.choices(fragments, k=rng.randint(0, 12))) for _ in range(500)]
    words = split_words(create_text_batch({"t": texts}, uses_kernels), "t", (), PUNCTUATION)
    row_indices = np.repeat(np.arange(len(texts)), words.counts).tolist()
    assert list(zip(row_indices, words.to_texts().to_pylist(), strict=True)) == [
        (row, word)
        for row, t in enumerate(texts)
        for word in re.findall(r"\w+", casefold_reference(t)) or [""]
    ]


@pytest.mark.parametrize("seed", range(3))
def test_normalization_kernel_matches_the_reference_for_every_character(seed):
    rng, codes = random.Random(seed), [*range(128, 0xD800), *range(0xE000, 0x10100)]
    characters = list(map(chr, [*codes, *range(0x16D40, 0x16D80), *range(0x1D400, 0x1F700)]))
    neighbours = [*"aZ .éΣ가カক’😀", "\u1100", "\u0301", "", "", "x" * 70]
    neighbours += rng.sample(characters[:2000], 10)
    texts = pa.array(
        [f"{rng.choice(neighbours)}{character}{rng.choice(neighbours)}" for character in characters]
    )
    results = []
    for uses_kernels in (False, True, True):  # the kernel's first run fills its cache
        set_kernels_enabled(uses_kernels)
        batch = TextBatch.from_texts(["t"], [texts], np.arange(len(texts)), InputContext("t"))
        words = split_words(batch, "t", [texts[0].as_py()], PUNCTUATION)
        results.append((words.counts.tolist(), words.to_texts().to_pylist()))
    assert results[0] == results[1] == results[2]


def test_normalization_kernel_needs_no_fallback_for_common_text(monkeypatch):
    batch = create_text_batch(
        {"t": ["It’s — well… 😀", "Straße, Łódź", "Москва!", "東京タワー", "서울"]}
    )
    expected = ["it", "s", "well", "strasse", "łódź", "москва", *"東京タワー", "서울"]
    assert split_words(batch, "t", (), PUNCTUATION).to_texts().to_pylist() == expected
    monkeypatch.delattr(normalization_kernel, "normalize_free_text")
    assert split_words(batch, "t", (), PUNCTUATION).to_texts().to_pylist() == expected


def test_rare_words_have_higher_idf_and_their_text_is_not_saved(tmp_path):
    fit_model([*FREE_TEXTS[1:], "secretword w1"]).save(tmp_path / "m")
    assert b"secretword" not in (tmp_path / "m").read_bytes()
    schema = streamlearn.load(tmp_path / "m").schema
    features = FeatureEncoder(schema).encode(
        create_text_batch({"c": ["w1", "w1 secretword"], "z": ["z", "z"]})
    )
    is_common_word = features.word_hashes[1:] == features.word_hashes[0]
    assert features.word_values[1:][~is_common_word] > 3 * features.word_values[1:][is_common_word]


def test_expressions_keys_and_crosses_use_literal_values():
    model = fit_model(SECONDS, derive="hour=c//3600%24")
    assert model.summary["columns"] == {"c": "date", "hour": "number", "z": "text"}
    table = pa.table({"c": SECONDS, "z": ["z"] * 600})
    assert len(predict_all(fit_model(SECONDS), table, where=f"c = {SECONDS[0]}")) == 1
    assert (
        infer_column(FREE_TEXTS, cross="*,*").kind
        == infer_column(FREE_TEXTS, model="counts", key="c").kind
        == "text"
    )


@pytest.mark.parametrize("initial_value", ["", "0", "-999"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e9, 0), (3, 290)])
def test_column_that_is_constant_in_the_inference_sample_is_learned(
    initial_value, scale, offset, small_buffers
):
    rng = np.random.default_rng(0)
    z = rng.normal(size=60_000)
    labels = (2 * z + rng.logistic(size=len(z)) > 0).astype(int)
    table = pa.table(
        {
            "c": [initial_value] * 20_000 + [f"{offset + scale * x:.6g}" for x in z[20_000:]],
            "y": labels,
        }
    )
    model, baseline_model = (
        streamlearn.fit(
            table[start_index:50_000], label="y", model="linear", shuffle="never", passes=1
        )
        for start_index in (0, 20_000)
    )
    assert (
        model.evaluate(table[50_000:]).log_loss
        < 1.04 * baseline_model.evaluate(table[50_000:]).log_loss
    )


def test_plain_number_fast_path_infers_the_reference_schema():
    rng = random.Random(2)
    formats = ["{:.3f}", "{:.0f}", "{:02.0f}", "{:g}", "{:+.1f}", " {:03.0f}", "{:,.0f}", "{:.0f}e"]

    def generate_column():
        main_format = rng.choice(formats)
        rare_format = rng.choice([*formats, "", "NA"])
        scale = 10 ** rng.randint(-5, 9)
        return [
            rng.choices([main_format, rare_format], [200, 1])[0].format(rng.gauss(1, 1) * scale)
            for _ in range(300)
        ]

    table = pa.table({"y": [0, 1] * 150} | {f"c{i}": generate_column() for i in range(150)})
    actual, expected = (
        fit_linear(table, label="y", engine=engine, passes=1).schema
        for engine in ("numba", "numpy")
    )
    assert actual == expected
