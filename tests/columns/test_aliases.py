"""A value has one encoding, regardless of its exporter's format and of the other rows."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, run_command

from streamlearn.errors import DataError
from streamlearn.options import InputOptions

BOOLEAN_PAIRS = [
    ("False", "True"),
    ("f", "t"),
    ("N", "Y"),
    ("no", "yes"),
    ("0", "1"),
    ("0.0", "1.0"),
]
CONFIGURATIONS = {
    "default": {},
    "numpy": {"engine": "numpy"},
    "categorical": {"categorical": "x"},
    "counts": {"model": "counts", "key": "x"},
}
FLAGS = np.random.default_rng(0).integers(0, 2, 300)


def to_csv(**columns):
    return io.StringIO(pd.DataFrame(columns).to_csv(index=False))


def fit_flags(boolean_pair, **options):
    return fit_linear(to_csv(x=np.take(boolean_pair, FLAGS), y=FLAGS), label="y", **options)


@pytest.mark.slow
@pytest.mark.parametrize("configuration", CONFIGURATIONS)
@pytest.mark.parametrize("training_pair", BOOLEAN_PAIRS)
def test_all_boolean_formats_give_equal_predictions(configuration, training_pair):
    model = fit_flags(training_pair, **CONFIGURATIONS[configuration])
    expected = model.predict_all(to_csv(x=np.take(training_pair, FLAGS)))
    assert ((expected > 0.5) == FLAGS).all()
    for boolean_pair in BOOLEAN_PAIRS:
        np.testing.assert_array_equal(
            model.predict_all(to_csv(x=np.take(boolean_pair, FLAGS))), expected
        )
    np.testing.assert_array_equal(model.predict_all(pd.DataFrame({"x": FLAGS == 1})), expected)
    assert model.predict_one({"x": int(FLAGS[0])}) == expected[0]


@pytest.mark.slow
def test_expressions_and_vowpal_wabbit_use_the_training_format():
    for options in ({"derive": "z=x::INT", "only": "z"}, {"engine": "vw"}):
        with fit_flags(BOOLEAN_PAIRS[0], **options) as model:
            expected = model.predict_all(to_csv(x=BOOLEAN_PAIRS[0]))
            assert expected[0] < 0.5 < expected[1]
            np.testing.assert_array_equal(model.predict_all(to_csv(x=BOOLEAN_PAIRS[1])), expected)


@pytest.mark.parametrize("values", [["oui", "non"] * 20, list(range(40))])
def test_non_boolean_values_in_a_boolean_column_raise(values):
    with pytest.raises(DataError, match='column "x" held'):
        fit_flags(BOOLEAN_PAIRS[0]).predict_all(to_csv(x=values))


def test_letter_codes_are_not_booleans():
    codes = np.take(["F", "N", "T", "Y"], np.arange(400) % 4)
    model = fit_linear(to_csv(x=codes, y=np.isin(codes, ["F", "Y"]).astype(int)), label="y")
    assert (model.predict_all(to_csv(x=list("FNTY"))) > 0.5).tolist() == [True, False, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"engine": "numpy"}, {"engine": "vw"}])
@pytest.mark.parametrize("training_suffix", ["", ".0"])
def test_integer_category_ignores_a_zero_fraction(options, training_suffix):
    codes = np.random.default_rng(0).choice([-1, 0, 3, 10, 100, 12345678], 1200)
    labels = np.isin(codes, [0, 10, 12345678])
    table = to_csv(x=[f"{code}{training_suffix}" for code in codes], y=labels.astype(int))
    with fit_linear(table, label="y", categorical="x", **options) as model:
        results = [
            model.predict_all(to_csv(x=[f"{code}{suffix}" for code in codes]))
            for suffix in ("", ".0", ".00", ".000000", ".0 ")
        ]
        results.append(model.predict_all(pd.DataFrame({"x": codes.astype(float)})))
    assert ((results[0] > 0.5) == labels).all()
    for previous_result, result in itertools.pairwise(results):
        np.testing.assert_array_equal(previous_result, result)


def test_significant_zero_fraction_is_kept():
    codes = np.take(["250", "250.0", "250.01"], np.arange(300) % 3)
    table = to_csv(x=codes, y=(codes == "250.0").astype(int))
    model = fit_linear(table, label="y", categorical="x")
    assert model.predict_one({"x": "250"}) < 0.2 and model.predict_one({"x": "250.0"}) > 0.8


@pytest.mark.slow
def test_the_command_reads_aliases_with_a_saved_model():
    fit_flags(BOOLEAN_PAIRS[2]).save("m.model")
    actual, expected = (
        run_command(
            "predict", "m.model", "-", stdin=to_csv(x=np.take(boolean_pair, FLAGS)).read()
        ).stdout
        for boolean_pair in (BOOLEAN_PAIRS[4], BOOLEAN_PAIRS[2])
    )
    assert actual == expected


def test_independent_rows_use_the_training_date_order():
    date_texts = [f"{index % 28 + 1:02}/{3 + 6 * flag:02}/2024" for index, flag in enumerate(FLAGS)]
    model = fit_linear(to_csv(x=date_texts, y=FLAGS), label="y")
    assert model.predict_one({"x": "03/09/2024"}) > 0.8
    with pytest.raises(DataError, match=r"row 2: .* the training dates have the day first"):
        model.predict_all([{"x": "03/09/2024"}, {"x": "09/30/2024"}])


def test_independent_rows_use_the_training_decimal_mark():
    values = np.random.default_rng(0).uniform(0, 3, 300).round(2)
    model = fit_linear(to_csv(x=values, y=(values > 2).astype(int)), label="y")
    rows = [{"x": "1.234"}, {"x": "2,5"}]
    batch = model.prepare_rows(rows, model.create_pipeline(InputOptions()), "the request")
    np.testing.assert_array_equal(model.schema.columns[0].read_floats(batch, ()), [1.234, 2.5])
