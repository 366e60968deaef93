"""Parsing, hashing and feature encoding, compared with reference implementations."""

import datetime
import random
import struct
import unicodedata

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import create_text_batch, fit_linear, generate_bookings, set_kernels_enabled, write_csv

from streamlearn import DataError
from streamlearn.columns.date import calendar, dates
from streamlearn.columns.date import kernels as date_kernels
from streamlearn.columns.murmur import hash_number
from streamlearn.columns.number import numbers
from streamlearn.columns.number.column import NumberColumn
from streamlearn.columns.number.parse_kernel import parse_plain_numbers
from streamlearn.columns.text import text
from streamlearn.columns.text.column import TextColumn
from streamlearn.columns.text.folding import casefold_text
from streamlearn.columns.text.hash_kernel import hash_plain_texts
from streamlearn.columns.text.text import normalize_texts
from streamlearn.columns.words.column import WordsColumn
from streamlearn.columns.words.split_kernel import drop_duplicate_words
from streamlearn.columns.words.words import split_words
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.schema import Schema


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_text_hashes_are_murmur3_of_the_trimmed_composed_text(uses_kernels):
    rng = random.Random(0)
    letters = [
        "a",
        "Z",
        "0",
        " ",
        "\t",
        "é",
        "e\u0301",
        "Ж",
        "日",
        "\u00a0",
        "\u212b",
        "😀",
        "\u1100\u1161",
    ]
    values = [
        "".join(rng.choices(rng.choice([letters, "abc"]), k=size))
        for size in range(30)
        for _ in range(40)
    ]
    batch = create_text_batch({"a": values, "b": values[::-1]}, uses_kernels)
    seeds = np.array([7, 2**32 - 1], np.uint32)
    text.hash_cells(
        batch,
        batch.get_column_indices(["b", "a"]),
        seeds,
        out := np.empty((len(values), 2), np.uint32),
    )
    for column, seed, texts in zip(out.T, seeds.tolist(), (values[::-1], values), strict=True):
        assert column.tolist() == [
            mmh3.hash(unicodedata.normalize("NFC", t.strip()), seed, False) for t in texts
        ]


def test_a_number_is_hashed_as_the_bytes_of_its_float():
    values = np.array([0.0, 12.0, -3.25, 1e300])
    assert hash_number(values, np.full(4, 5, np.uint32)).tolist() == [
        mmh3.hash(struct.pack("<d", x), 5, False) for x in values
    ]


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_number_parsing_matches_python(uses_kernels):
    rng = random.Random(1)
    texts = [
        "".join(rng.choices("0123456789" * 3 + ".-+e", k=rng.randint(1, 21))) for _ in range(5000)
    ]

    def parse_with_python(value):
        try:
            return float(value) if abs(float(value)) < np.inf else np.nan
        except ValueError:
            return np.nan

    texts = [t for t in texts if t.count(".") < 2]
    actual = numbers.read_numbers(create_text_batch({"x": texts}, uses_kernels), ["x"]).values[:, 0]
    np.testing.assert_array_equal(actual, [parse_with_python(t) for t in texts])


def test_long_decimal_rounding_matches_python():
    rng = np.random.default_rng(4)
    floats = rng.normal(size=20_000) * 10.0 ** rng.integers(-4, 16, 20_000)
    halfway_texts = [f"{2**53 + i}.{tail}" for i in range(-9, 9) for tail in ("0", "5", "25", "49")]
    texts = [*map(repr, floats.tolist()), *(f"{x:.18g}" for x in floats), *halfway_texts]
    batch, out = create_text_batch({"x": texts}), np.empty((len(texts), 1))
    fallback_indices = parse_plain_numbers(
        batch, batch.get_column_indices(["x"]), np.array([ord(".")]), out
    )
    assert len(fallback_indices) < len(texts) / 10
    np.testing.assert_array_equal(
        np.delete(out, fallback_indices), np.delete(list(map(float, texts)), fallback_indices)
    )


@pytest.mark.parametrize("uses_kernels", [True, False])
@pytest.mark.parametrize(
    ("delimiter", "texts", "expected"),
    [
        (",", ["12", " 12.0 ", "1.2e1", "+12"], [12] * 4),
        (",", ["1,234", "1,234.5", "$5.25", "12%", "\u22123"], [1234, 1234.5, 5.25, 0.12, -3]),
        (
            ";",
            ["1,5", "1,234", "1.234", "1.234,5", "1 234,5", "5 €"],
            [1.5, 1.234, 1234, 1234.5, 1234.5, 5],
        ),
        (";", ["1.5", "4.857"], [1.5, 4.857]),
        (";", ["1,234", "2"], [1.234, 2]),
        ("\t", ["1,234", "2,5"], [1.234, 2.5]),
        (",", ["", "NA", "null", "NaN", "n/a", "inf", "twelve"], [np.nan] * 7),
    ],
)
def test_number_formats(delimiter, texts, expected, uses_kernels):
    actual = numbers.read_numbers(
        create_text_batch({"x": texts}, uses_kernels, delimiter=delimiter), ["x"]
    )
    np.testing.assert_array_equal(actual.values[:, 0], expected)


def test_an_ambiguous_comma_is_an_error():
    with pytest.raises(DataError, match=r'line 2: "1,234".*decimal comma or a thousands'):
        numbers.read_numbers(create_text_batch({"x": ["1,234", "7"]}, delimiter="\t"), ["x"])


DATE_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%B %d, %Y",
    "%d-%b-%y",
]


@pytest.mark.parametrize(
    "time_format", ["", " %H:%M:%S", "T%H:%M:%S.000Z", " %I:%M:%S %p", " %H:%M:%S+00:00"]
)
@pytest.mark.parametrize("date_format", DATE_FORMATS)
@pytest.mark.parametrize("uses_kernels", [True, False])
def test_date_parsing_inverts_strftime(date_format, time_format, uses_kernels):
    seconds = np.random.default_rng(2).integers(0, 2_000_000_000, 100)
    seconds -= 0 if time_format else seconds % 86_400
    timestamps = [datetime.datetime.fromtimestamp(s, datetime.UTC) for s in seconds.tolist()]
    actual = dates.read_dates(
        create_text_batch(
            {"d": [timestamp.strftime(date_format + time_format) for timestamp in timestamps]},
            uses_kernels,
        ),
        "d",
    )
    assert actual.values[:, 0].tolist() == seconds.tolist()
    components = np.array(calendar.split_timestamp(actual.values[:, 0])[:5]).T.tolist()
    assert components == [
        [timestamp.year, timestamp.month, timestamp.day, timestamp.weekday(), timestamp.hour]
        for timestamp in timestamps
    ]


def test_calendar_matches_numpy_in_every_year():
    timestamps = np.arange("0001-01-01", "9999-12-31", 24 * 13 + 1, "datetime64[h]")
    year, month, day, weekday, hour, date = calendar.split_timestamp(
        timestamps.astype("M8[s]").astype(float)
    )
    months, days = timestamps.astype("M8[M]"), timestamps.astype("M8[D]")
    np.testing.assert_array_equal((year - 1970) * 12 + month - 1, months.astype(int))
    np.testing.assert_array_equal(day - 1, (days - months).astype(int))
    np.testing.assert_array_equal(
        [date, calendar.count_days_since_epoch(year, month, day)], [days.astype(int)] * 2
    )
    np.testing.assert_array_equal(hour, (timestamps - days).astype(int))
    np.testing.assert_array_equal(weekday < 5, np.is_busday(days))


def test_date_kernel_matches_the_reference_implementation():
    rng = random.Random(5)

    def generate_date_text():
        a, b, c, d = (
            rng.choice(["%d", "%02d"]) % rng.randint(0, maximum) for maximum in (14, 32, 25, 61)
        )
        year = rng.choice(["2024", "1900", "0001", "0000", "9999", "24"])
        separator = rng.choice("-/.")
        date_text = separator.join(rng.choice([(year, a, b), (a, b, year), (b, a, year)]))
        time_text = rng.choice([c, f"{c}:{d}", f"{c}:{d}:{d}", f"{c}:{d}:{d}.{year}"])
        date_text += rng.choice(["", " " + time_text, "T" + time_text, f"T{time_text}Z"])
        index = rng.randrange(4 * len(date_text))
        return (
            date_text[:index]
            + rng.choice(["", "Z", ".", ":", " ", "7", "-"])
            + date_text[index + 1 :]
        )

    texts = [generate_date_text() for _ in range(20_000)]
    candidates = np.empty((2, len(texts)))
    fallback_indices = date_kernels.parse_plain_dates(
        create_text_batch({"d": texts}), "d", *candidates
    )
    expected = np.array(dates.parse_dates(text.normalize_texts(pa.array(texts))))
    assert len(texts) - len(fallback_indices) > 2000
    np.testing.assert_array_equal(
        np.delete(candidates, fallback_indices, 1), np.delete(expected, fallback_indices, 1)
    )


def test_invalid_dates_are_unparsed_and_utc_offsets_are_applied():
    texts = ["2023-02-31", "31.04.2024", "2024-01-01 25:00", "1970-01-01T02:00+02:00"]
    np.testing.assert_array_equal(
        dates.read_dates(create_text_batch({"d": texts}), "d").values[:, 0], [np.nan] * 3 + [0]
    )


def assert_same_features(schema, rows):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    engine_features = (
        FeatureEncoder(schema, includes_numeric_features=True).encode(
            create_text_batch(columns, uses_kernels)
        )
        for uses_kernels in (True, False)
    )
    for actual_array, expected_array in zip(*map(sort_words, engine_features), strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def sort_words(features):
    """Return `features` with each cell's words sorted by hash, as their order is unspecified."""
    counts = features.word_counts.ravel()
    order = np.lexsort((features.word_hashes, np.repeat(np.arange(len(counts)), counts)))
    hashes, values = features.word_hashes[order], features.word_values[order]
    return features._replace(word_hashes=hashes, word_values=values)


def test_engines_encode_equal_features():
    rows = [
        row | {"note": f"a b {row['city']} b", "nights": "many" if i % 97 == 0 else row["nights"]}
        for i, row in enumerate(generate_bookings(600))
    ]
    edge_cases = [{"arrival": ""}, {"arrival": "soon"}, {"arrival": "1 Jan 1969"}, {"nights": "-0"}]
    edge_cases += [{"nights": value} for value in ("", "NA", "2.5", "99", "1e300", " 3 ")]
    model = fit_linear(rows[:300], label="cancelled", tokens="note", na="Oslo", passes=1)
    assert_same_features(model.schema, rows + [rows[0] | edge_case for edge_case in edge_cases])


@pytest.mark.slow
def test_engines_encode_equal_features_for_rows_wider_than_a_tile():
    rng = random.Random(6)
    generators = (
        lambda: rng.choice(["", " é ", "x" * rng.randint(1, 30), "e\u0301"]),
        lambda: rng.choice(["", str(rng.randint(-3, 9)), repr(rng.gauss(0, 9))]),
    )
    rows = [
        {f"c{i}": generators[i % 2]() for i in range(1100)} | {"y": row % 2} for row in range(70)
    ]
    assert_same_features(fit_linear(rows, label="y", passes=1).schema, rows)


@pytest.mark.parametrize("column_count", [1, 5, 17, 40])
def test_engines_encode_equal_features_for_long_tailed_counts(column_count):
    rng = random.Random(column_count)

    def sample_count():
        return rng.choices([str(int(rng.paretovariate(0.6)) - 3), "", "2.5"], [200, 40, 1])[0]

    rows = [
        {f"c{i}": sample_count() for i in range(column_count)} | {"y": row % 2}
        for row in range(700)
    ]
    integer_rows = [
        {name: str(value).replace(".", "") for name, value in row.items()} for row in rows
    ]
    assert_same_features(fit_linear(integer_rows[:400], label="y", passes=1).schema, rows)


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_split_words_matches_str_split(uses_kernels):
    rng = random.Random(7)
    fragments = ["a", "é", "x" * 31, "y" * 64, " ", "  ", "\t", "\n"]
    texts = ["".join(rng.choices(fragments, k=rng.randint(0, 40))) for _ in range(500)]
    texts += ["a " * 200, "z" * 63, "z" * 64, "z" * 128, " ", "\u3000 a b \u00a0", "\u00a0"]
    words = split_words(create_text_batch({"t": texts}, uses_kernels), "t", ())
    row_indices = np.repeat(np.arange(len(texts)), words.counts).tolist()
    assert list(zip(row_indices, words.to_texts().to_pylist(), strict=True)) == [
        (row, word) for row, value in enumerate(texts) for word in value.split() or [""]
    ]


@pytest.mark.parametrize("distinct_count", [3, 1000, 2**32])
def test_duplicate_words_are_dropped_within_each_text(distinct_count):
    rng = np.random.default_rng(distinct_count)
    counts = np.array([0, 1, 20_000, *rng.integers(0, 300, 200)], np.int32)
    hashes = rng.integers(0, distinct_count, counts.sum(), np.uint32)
    texts = [
        list(dict.fromkeys(text_hashes.tolist()))
        for text_hashes in np.split(hashes, counts.cumsum()[:-1])
    ]
    counts, hashes = drop_duplicate_words(counts, hashes)
    assert counts.tolist() == list(map(len, texts))
    assert hashes.tolist() == [word for text_hashes in texts for word in text_hashes]


@pytest.mark.parametrize("uses_kernels", [True, False])
def test_concatenated_batches_keep_their_texts(uses_kernels):
    rng = random.Random(3)
    tables = [
        {name: ["é" * rng.randint(0, 20) for _ in range(row_count)] for name in "abc"}
        for row_count in (1, 50, 7)
    ]
    concatenated_batch = TextBatch.concat(
        [create_text_batch(table, uses_kernels) for table in tables], ["c", "a"]
    )
    for name in "ca":
        assert concatenated_batch.get_column(name).to_pylist() == [
            text for table in tables for text in table[name]
        ]


@pytest.mark.parametrize("seed", range(3))
def test_case_folding_kernel_matches_the_reference_for_every_character(seed):
    rng, columns = random.Random(seed), [TextColumn(name="t", folds_case=True)]
    characters = [chr(code) for code in range(128, 0x10100) if not 0xD800 <= code < 0xE000]
    neighbours = [*"aZ .éΣ가カক", "\u1100", "\u0301", "", "", *rng.sample(characters[:2000], 10)]
    texts = [f"{rng.choice(neighbours)}{item}{rng.choice(neighbours)}" for item in characters]
    set_kernels_enabled(True)
    actual = FeatureEncoder(Schema(tuple(columns))).encode(
        TextBatch.from_texts(["t"], [pa.array(texts)], np.arange(len(texts)), InputContext("t"))
    )
    normalized_texts = normalize_texts(pa.array(texts)).to_pylist()
    expected = [mmh3.hash(casefold_text(item), columns[0].seed, False) for item in normalized_texts]
    assert actual.hashes[:, 0].tolist() == expected


@pytest.mark.parametrize("prefix", ["", "e", "가", "カ", "е"])
def test_normalization_skips_only_texts_already_in_nfc(prefix):
    codes = [*range(128, 0xD800), *range(0xE000, 0x10000), *range(0x1F000, 0x1FB00)]
    texts = pa.array([f"{prefix}{chr(code)}{chr(code)}x" for code in codes])
    assert normalize_texts(texts).equals(pc.utf8_normalize(pc.utf8_trim_whitespace(texts), "NFC"))


def test_case_folding_kernel_needs_no_fallback_for_common_scripts():
    batch = create_text_batch(
        {"t": ["Ñandú", "Straße", "Łódź", "Москва", "ΟΔΟΣ", "مصر", "서울", "カナ"]}
    )
    seeds, out = np.zeros(1, np.uint32), np.empty((len(batch), 1), np.uint32)
    assert not len(
        hash_plain_texts(batch, batch.get_column_indices(["t"]), seeds, out, folds_case=True)
    )


def test_na_text_is_missing_in_numeric_columns_only():
    schema = Schema(
        (TextColumn(name="t"), NumberColumn(name="n", knots=(0.0, 5.0), ranks=(-1.0, 1.0)))
    )
    hashes = (
        FeatureEncoder(schema)
        .encode(create_text_batch({"t": ["", "NA", "0"], "n": ["", "NA", "0"]}))
        .hashes
    )
    assert len(set(hashes[:, 0])) == 3
    assert hashes[0, 1] == hashes[1, 1] != hashes[2, 1]


def test_na_values_are_missing_in_every_column_type():
    model = fit_linear(
        generate_bookings(500), label="cancelled", na=["-unknown-", "-999"], passes=1
    )
    empty_row = generate_bookings(1)[0] | {"city": "", "price": "", "arrival": ""}
    assert model.predict_one(empty_row) == model.predict_one(
        empty_row | {"city": "-unknown-", "price": "-999.0", "arrival": "-unknown-"}
    )


def test_words_are_deduplicated_and_long_texts_are_scaled():
    batch = create_text_batch({"t": ["b a b  b", " ".join(map(str, range(800))), ""]})
    features = FeatureEncoder(Schema((WordsColumn(name="t"),))).encode(batch)
    assert features.word_counts[:, 0].tolist() == [2, 800, 1]
    assert np.square(features.word_values[2:802]).sum() == pytest.approx(8)


def test_three_decimal_places_in_a_semicolon_file_are_not_a_thousands_group():
    rows = [{"x": f"{1 + i % 50 / 7:.3f}", "y": i % 2} for i in range(200)]
    comma_schema, semicolon_schema = (
        fit_linear(write_csv("t.csv", rows, delimiter=delimiter), label="y").schema
        for delimiter in ",;"
    )
    assert comma_schema.columns == semicolon_schema.columns


@pytest.mark.parametrize("frequent_value", [0.0, 5.0, 10.0])
def test_frequent_value_has_a_bin_separate_from_its_neighbours(frequent_value):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(20_000) < 0.3, frequent_value, rng.uniform(0, 10, 20_000).round(4))
    y = rng.random(len(x)) < np.where(x == frequent_value, 0.9, 0.1)
    model = fit_linear(pa.table({"x": x, "y": y}), label="y", numeric="x", passes=1)
    neighbours = [
        value for value in (frequent_value - 0.05, frequent_value + 0.05) if 0 < value < 10
    ]
    frequent_value_probability, *adjacent_probabilities = model.predict_all(
        pa.table({"x": [frequent_value, *neighbours]})
    )
    assert frequent_value_probability == pytest.approx(0.9, abs=0.03)
    assert adjacent_probabilities == pytest.approx([0.1] * len(neighbours), abs=0.07)
