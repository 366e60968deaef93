"""Each option takes effect as documented, or is rejected with an error."""

import shlex
from dataclasses import fields

import numpy as np
import pytest
from helpers import create_csv_stream, fit_linear, generate_clicks, run_command, write_csv

import streamlearn
from streamlearn.errors import DataError, UsageError
from streamlearn.options import ConvertOptions, FitOptions, PredictOptions
from streamlearn.schema import inference_sample

BOOLEAN_OPTIONS = [
    (options_type, field.name)
    for options_type in (FitOptions, ConvertOptions, PredictOptions)
    for field in fields(options_type)
    if field.default is False
]


@pytest.mark.parametrize(("options_type", "name"), BOOLEAN_OPTIONS)
def test_boolean_options_are_parsed(options_type, name):
    for value in (False, np.False_, 0, "false", "False", "0"):
        assert getattr(options_type.parse({name: value}), name) is False
    for value in (True, np.True_, 1, "true", "TRUE"):
        assert getattr(options_type.parse({name: value}), name) is True
    for value in ("", "off", 2, [False]):
        with pytest.raises(UsageError, match="give True or False"):
            options_type.parse({name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("passes", True),
        ("l1", np.False_),
        ("bits", [18]),
        ("label", ["a", "b"]),
        ("where", ["a > 1", "b > 1"]),
        ("ignore", b"id"),
        ("vw_args", ["--ngram", "2"]),
        ("delimiter", [","]),
        ("model", np.array(["net"])),
        ("from_model", False),
        ("cluster", 4),
        ("holdout", True),
    ],
    ids=str,
)
def test_value_of_the_wrong_type_is_rejected(name, value):
    with pytest.raises(UsageError, match=f"^{FitOptions.get_flag(name)} "):
        FitOptions.parse({name: value})


def test_numpy_fraction_is_a_random_holdout():
    summary = fit_linear(generate_clicks(800), label="y", holdout=np.float32(0.25)).summary
    assert summary["holdout"] == "a random 25% of the rows"


@pytest.mark.parametrize("row_count", [600, 4000])
@pytest.mark.parametrize("holdout", ["1%", "20%"])
def test_explicit_passes_equal_to_default_limit_are_not_treated_as_unset(
    row_count, holdout, monkeypatch
):
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 5000)
    rows = generate_clicks(row_count)
    pass_counts = [
        fit_linear(rows, label="y", passes=pass_count, holdout=holdout, bits=12).summary["passes"]
        for pass_count in (39, 40)
    ]
    # Under 100 held-out rows cannot stop training early, so every pass runs.
    assert pass_counts == [39, 40] or (holdout == "20%" and pass_counts[0] == pass_counts[1])


@pytest.mark.parametrize("options", [{"engine": "numpy"}, {"engine": "vw"}, {"cluster": "local:1"}])
def test_explicit_auto_is_not_replaced_by_linear(options):
    with pytest.raises(UsageError, match=r"auto needs --engine numba|trains only the linear model"):
        streamlearn.fit(
            write_csv("rows.csv", generate_clicks(100)), label="y", model="auto", **options
        )


@pytest.mark.parametrize("is_pipe", [False, True])
def test_tune_refit_trains_on_the_holdout_file(is_pipe):
    rows = generate_clicks(400, 1)
    path, holdout_path = write_csv("rows.csv", generate_clicks(800)), write_csv("holdout.csv", rows)
    holdout = create_csv_stream(rows) if is_pipe else holdout_path
    options = {"label": "y", "model": "linear", "trials": 2}
    model = streamlearn.tune(path, "m", holdout=holdout, refit=True, **options)
    assert model.summary["rows"] == 1200
    assert streamlearn.tune(path, holdout=holdout_path, **options).summary["rows"] == 800
    if not is_pipe:
        run_command(*shlex.split(model.summary["tuning"]["command"])[1:])
        np.testing.assert_allclose(
            streamlearn.load("m").predict_all(rows), model.predict_all(rows), atol=0.01
        )


def test_error_names_stored_filter_that_excludes_all_rows():
    model = fit_linear(generate_clicks(500), label="y", where="a <> 'a0'")
    rows = [row | {"a": "a0"} for row in generate_clicks(100, 1)]
    with pytest.raises(DataError, match=r"""no row matches --where "a <> 'a0'".\n--from keeps"""):
        streamlearn.fit(rows, from_model=model)
    assert streamlearn.fit(rows, from_model=model, where="true").summary["rows"] == 100
