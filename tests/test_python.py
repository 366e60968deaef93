"""The methods and representations of `Model`, and the type annotations of the options."""

import inspect
import json
from pathlib import Path

import mypy.api
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, generate_bookings, run_command, write_file

import streamlearn
from streamlearn.sklearn import StreamClassifier, StreamRegressor


def test_predict_all_equals_concatenated_predict_batches(model_path, test_path, small_buffers):
    model, rows = streamlearn.load(model_path), generate_bookings(9000, 1)
    assert np.array_equal(model.predict_all(rows), np.concatenate(list(model.predict(rows))))
    assert model.predict_all(test_path, where="nights > 99").shape == (0,)
    assert model.explain(test_path, where="nights > 99").effects.shape == (0, 4)
    multiclass_model = streamlearn.fit(
        generate_bookings(300, class_count=3), label="cancelled", model="linear"
    )
    assert multiclass_model.predict_all(test_path).shape == (600, 3)
    assert multiclass_model.predict_all(test_path, where="nights > 99").shape == (0, 3)


@pytest.mark.slow
def test_inspect_and_str_equal_the_command_output(train_path):
    result = run_command("fit", train_path, "--label", "cancelled", "--model", "linear", "-o", "m")
    model = streamlearn.load("m")
    assert model.inspect(top=3) == json.loads(
        run_command("inspect", "m", "--top", 3, "--json").stdout
    )
    assert model.inspect(train_path) == json.loads(
        run_command("inspect", "m", train_path, "--json").stdout
    )
    assert "Trained on 2,000 rows" in str(model) and str(model) in result.stderr
    rows = [row | {"<b>": row["city"]} for row in generate_bookings(99)]
    html = streamlearn.fit(rows, label="cancelled", model="linear")._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "models").glob("1-*.model")), ids=str)
def test_a_model_of_an_earlier_release_is_displayed_and_inspected(path):
    with streamlearn.load(path) as model:
        assert str(model).startswith("Trained on ")
        assert list(model.inspect()["baselines"]) == model.task.formatter.output_names


VALID_CALLS = """
import streamlearn
model = streamlearn.fit("a.csv", "m", label="y", cross=["a,b"], derive={"c": "a+b"}, bits=20)
model = streamlearn.tune(source="a.csv", output="m", label="y", ignore="id", positive=1)
size: int = model.predict_all("a.csv", join="b.csv:k").size + model.explain([{"a": 1}]).effects.size
model.evaluate("a.csv", by=["day"], cost=(1, 5)), model.inspect(top=3), model.predict_one({})
streamlearn.read("a.csv", columns="a,b"), streamlearn.profile("a.csv", label="y")
streamlearn.convert("a.csv", "a.vw", label="y", classes=range(3)), model.predict("a.csv")
"""
INVALID_CALLS = """streamlearn.fit("a.csv", lable="y")
streamlearn.fit("a.csv", bits="many")
model.predict_all("a.csv", label="y")
model.evaluate("a.csv", by=3)
"""


@pytest.mark.slow
def test_options_are_visible_to_mypy_and_in_signatures(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    mypy_flags = ["--follow-imports=silent", "--no-site-packages", "--ignore-missing-imports"]
    report = mypy.api.run([write_file("use.py", VALID_CALLS + INVALID_CALLS), *mypy_flags])[0]
    error_line_numbers = {
        int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line
    }
    assert error_line_numbers == set(range(9, 13)), report
    assert {"source", "output", "label", "bits"} < set(
        inspect.signature(streamlearn.fit).parameters
    )
    assert Path(streamlearn.__file__).with_name("py.typed").exists()


@pytest.mark.parametrize("estimator", [StreamClassifier, StreamRegressor])
def test_feature_importances_align_with_columns_of_x(estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 5)), columns=["noise", "A b", "off", "c", "d"])
    y = 3 * X["A b"] + X.c - X.d + rng.normal(size=len(X))
    y = y > 0 if estimator is StreamClassifier else y
    unfitted_estimator = estimator(model="linear", ignore=["off", "c", "d"], derive="gap=c-d")
    assert not hasattr(unfitted_estimator, "feature_importances_")
    noise_importance, main_importance, ignored_importance, c, d = importances = (
        unfitted_estimator.fit(X, y).feature_importances_
    )
    assert main_importance > c == d > noise_importance > ignored_importance == 0
    assert importances.sum() == pytest.approx(1)
    assert estimator(model="linear").fit(X.to_numpy(), y).feature_importances_.argmax() == 1
