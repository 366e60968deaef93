"""The saved diagnostics describe the saved model, and reveal no single training row."""

import base64

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, generate_clicks

import streamlearn
from streamlearn.reports.inspection import format_inspection


def create_frame(row_count=500):
    rng = np.random.default_rng(0)
    amounts = rng.permutation(row_count) ** 2 * 10.0 + 1
    labels = (amounts / amounts.std() + rng.logistic(size=row_count) > 1).astype(int)
    return pd.DataFrame({"amount": amounts, "y": labels})


def test_drift_reference_bitmap_omits_singleton_values():
    frame = create_frame()
    frame["customer"] = ["regular"] * 100 + [f"customer-{index}" for index in range(400)]
    model = fit_linear(frame, label="y", categorical="customer")
    (bitmap,) = model.diagnostics["drift"]["seen"]
    assert np.unpackbits(np.frombuffer(base64.b64decode(bitmap), np.uint8)).sum() == 1
    assert model.evaluate(frame.assign(customer=frame.customer.str.replace("-", "+"))).drift == []


def test_drift_reference_omits_column_with_one_non_missing_value():
    frame = create_frame().assign(salary=np.nan)
    frame.loc[7, "salary"] = 81_234.5
    drift = fit_linear(frame, label="y", numeric="salary").diagnostics["drift"]
    assert 1 not in drift["filled"]


def test_baseline_row_is_not_the_median_row():
    amounts = np.concatenate([np.arange(250), [777], 5000 + np.arange(250)]) + 0.0
    frame = pd.DataFrame({"amount": amounts, "y": (amounts > 500).astype(int)})
    frame.loc[::5, "y"] = 1 - frame.y[::5]
    model = streamlearn.fit(frame, label="y", model="trees", numeric="amount")
    (stored_amount,) = model.diagnostics["typical"]["row"]["ordinals"]
    assert 200 < stored_amount < 5000 and stored_amount != 777


def test_inspect_shows_the_refitted_member():
    model = streamlearn.fit(
        generate_clicks(1500), "m", label="y", model="net", holdout="50%", refit=True
    )
    stored_weights = {
        feature["name"]: feature["weight"] for feature in model.inspect(top=100)["features"]
    }
    saved_features = streamlearn.load("m").inspect(generate_clicks(1500), top=100)["features"]
    expected_weights = {feature["name"]: feature["weight"] for feature in saved_features}
    assert len(stored_weights) > 20
    assert stored_weights == pytest.approx(
        {name: expected_weights.get(name, 0) for name in stored_weights}, abs=0.01
    )


def test_inspect_omits_zero_weight_member():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (3000, 2)).round(3), columns=["a", "b"])
    model = streamlearn.fit(frame.assign(y=frame.a * frame.b > 0), label="y")
    assert model.summary["members"]["linear"]["share"] == 0
    result = model.inspect()
    assert result["features"] is None and model.inspect(frame)["features"] is None
    first_words = {line.split()[0] for line in format_inspection(result, model.task) if line}
    assert "trees" in first_words and "linear" not in first_words
