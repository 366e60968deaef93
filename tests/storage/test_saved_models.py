"""Models saved by a release load in every later release, with unchanged predictions.

Never change the files in models/. To add a model, list it here and run this file.
"""

import datetime as dt
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, generate_bookings, predict_all, write_csv

import streamlearn

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
JOIN = {"join": f"{MODEL_DIRECTORY / 'cities.csv'}:city"}
ALL_COLUMN_TYPE_OPTIONS = {"tokens": "note", "na": "Oslo", "cross": ["city,nights", "note,city"]}
MODEL_CONFIGS = {
    "1-ftrl": (2, ALL_COLUMN_TYPE_OPTIONS | {"cross": ["note,city", "city,flag,arrival"]}),
    "1-sgd-numpy": (2, {"engine": "numpy", "optimizer": "sgd"}),
    "1-adagrad-classes": (3, {"optimizer": "adagrad", "only": "city,price,nights"}),
    "1-net": (3, {"model": "net", "only": "city,nights", "bits": 14, "hidden": 16}),
    "1-counts": (3, {"model": "counts", "key": ["city,nights", "arrival", "city"], "bits": 12}),
    "1-vw": (2, {"engine": "vw", "bits": 14, **ALL_COLUMN_TYPE_OPTIONS}),
    "1-derived-joined": (2, {"derive": "each=price/nights", "only": "each,size", **JOIN}),
    "2-linear": (2, {"cross": "city,nights"}),
    "2-vw": (2, {"engine": "vw", "bits": 14}),
    "2-net": (3, {"model": "net", "only": "city,nights", "bits": 14, "hidden": 16}),
    "2-counts": (2, {"model": "counts", "label": "bill", "key": ["city,flag", "city"], "bits": 12}),
    "2-trees": (3, {"model": "trees"}),
    "2-auto": (2, {"model": "auto", "only": "city,nights,price,arrival", "bits": 14, "hidden": 16}),
    "2-squared": (2, {"label": "bill"}),
    "2-poisson": (2, {"label": "nights", "loss": "poisson"}),
    "2-quantiles": (2, {"label": "bill", "loss": "quantile:0.2,0.5,0.8"}),
}
SCORING_PATHS = {"1": MODEL_DIRECTORY / "rows.csv", "2": MODEL_DIRECTORY / "rows-2.csv"}


@pytest.mark.parametrize("model_name", MODEL_CONFIGS)
def test_released_model_predictions_are_unchanged(model_name):
    expected = json.loads((MODEL_DIRECTORY / f"{model_name}.json").read_text())
    model = streamlearn.load(MODEL_DIRECTORY / f"{model_name}.model")
    input_options = JOIN if "join" in MODEL_CONFIGS[model_name][1] else {}
    actual = predict_all(model, SCORING_PATHS[model_name[0]], **input_options)
    np.testing.assert_allclose(actual, expected, atol=2e-6, rtol=0 if model.classes else 1e-5)


@pytest.mark.parametrize("source_format", ["frame", "parquet", "dicts"])
def test_released_model_predictions_on_typed_columns_are_unchanged(source_format):
    """Format 1 hashes typed columns as text, and reads pandas' unnamed index as a column."""
    expected = json.loads((MODEL_DIRECTORY / "1-typed.json").read_text())
    frame = generate_typed_frame(12, 1)
    frame.to_parquet("t.parquet")
    frame = frame.reset_index(names="__index_level_0__")
    source = {"frame": frame, "parquet": "t.parquet", "dicts": frame.to_dict("records")}[
        source_format
    ]
    actual = predict_all(streamlearn.load(MODEL_DIRECTORY / "1-typed.model"), source)
    np.testing.assert_allclose(actual, expected, atol=2e-6)


def generate_typed_frame(row_count, seed):
    codes = np.random.default_rng(seed).integers(0, 3, (7, row_count))
    columns = {
        "time": [dt.time(9 + code) for code in codes[0]],
        "moment": [dt.datetime(2024, 5, 1, code) for code in codes[1]],
        "struct": [{"size": int(code), "shape": "round"} for code in codes[2]],
        "month": pd.period_range("2024-01", periods=3, freq="M")[codes[3]],
        "band": pd.interval_range(0, 3)[codes[4]],
        "tags": [["x", f"t{code}"] for code in codes[5]],
        "y": (codes.sum(axis=0) > 7).astype(int),
    }
    return pd.DataFrame(columns, index=codes[6])


def generate_rows(row_count, seed, class_count):
    return [
        row
        | {
            "note": f"{row['city']} n{n % 3}",
            "flag": n % 2 == 0,
            "check_in": f"{8 + n % 14}:{n * 7 % 60:02}",
            "extras": "|".join(f"extra{(n + step) % 9}" for step in range(1 + n % 4)),
            "review": f"We stayed {row['nights']} nights in {row['city']}, in room {n}. Fine view!",
            "bill": f"${int(row['nights']) * 120.5 + n % 50:,.2f}",
        }
        for n, row in enumerate(generate_bookings(row_count, seed, class_count))
    ]


if __name__ == "__main__":
    if not SCORING_PATHS["2"].exists():
        edge_cases = [
            {"price": "1e6"},
            {"price": "-5"},
            {"nights": "many"},
            {"arrival": ""},
            {"note": ""},
        ]
        write_csv(
            SCORING_PATHS["2"],
            [
                row | (edge_cases[n] if n < 5 else {})
                for n, row in enumerate(generate_rows(12, 1, 2))
            ],
        )
    if not (path := MODEL_DIRECTORY / "1-typed.model").exists():
        generate_typed_frame(200, 0).to_parquet(parquet := io.BytesIO())
        parquet.seek(0)
        options = {"categorical": "moment", "tokens": "tags", "derive": "clock=moment::TIME"}
        model = fit_linear(parquet, path, label="y", passes=3, l1=0, **options)
        actual = predict_all(
            model, generate_typed_frame(12, 1).reset_index(names="__index_level_0__")
        )
        path.with_suffix(".json").write_text(json.dumps(actual.round(7).tolist()) + "\n")
    for model_name, (class_count, options) in MODEL_CONFIGS.items():
        if not (path := MODEL_DIRECTORY / f"{model_name}.model").exists():
            options = {"label": "cancelled", "ignore": "ref", "passes": 1} | options
            model = fit_linear(generate_rows(200, 0, class_count), **options)
            model.save(path)
            actual = predict_all(
                model, SCORING_PATHS[model_name[0]], **(JOIN if "join" in options else {})
            )
            path.with_suffix(".json").write_text(json.dumps(actual.round(7).tolist()) + "\n")
