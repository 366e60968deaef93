"""A model of format 2 reads typed values as it did when it was trained.

The release that wrote format 2 generated `typed-values.model` and its predictions by running this
file.
"""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import streamlearn

MODEL_PATH = Path(__file__).parents[1] / "models" / "typed-values.model"


def create_table():
    codes = np.random.default_rng(0).integers(0, 2, (7, 120)).tolist()
    columns = {
        "struct": [{"b": code, "a": "x"} for code in codes[0]],
        "map": pa.array([{"os": str(code)} for code in codes[1]], pa.map_("string", "string")),
        "decimal": pa.array(map(Decimal, codes[2]), pa.decimal128(10, 2)),
        "time": [dt.datetime(2024, 1, 1, 9, 0, 0, 500_000 * code) for code in codes[3]],
        "vector": [[0.5, code + 0.5] for code in codes[4]],
        "zip": [f"{code}1234" for code in codes[5]],
        "sent": [dt.datetime(2024, 1, 1, 9, 0, 0, 250_000 * code) for code in codes[6]],
    }
    return pa.table(columns | {"y": np.sum(codes, axis=0) > 3})


@pytest.mark.parametrize("engine", ["numba", "numpy"])
def test_format_2_model_keeps_its_predictions(engine):
    model, table = streamlearn.load(MODEL_PATH, engine), create_table()
    expected = json.loads(MODEL_PATH.with_suffix(".json").read_text())
    model.save("resaved.model")
    for loaded_model in (model, streamlearn.load("resaved.model", engine)):
        np.testing.assert_allclose(
            loaded_model.predict_all(table[:20]), expected["table"], atol=1e-5
        )
        predictions = [loaded_model.predict_one(row) for row in table[:20].to_pylist()]
        np.testing.assert_allclose(predictions, expected["rows"], atol=1e-5)


if __name__ == "__main__":
    derive = ["prefix=left(zip::VARCHAR, 1)", "ms=millisecond(sent)", "bucket=hash(zip) % 1"]
    options = {"model": "linear", "engine": "numpy", "categorical": "decimal,time", "bits": 12}
    model = streamlearn.fit(create_table(), MODEL_PATH, label="y", derive=derive, **options)
    first_rows = create_table()[:20]
    predictions = {
        "table": model.predict_all(first_rows).tolist(),
        "rows": [model.predict_one(row) for row in first_rows.to_pylist()],
    }
    MODEL_PATH.with_suffix(".json").write_text(json.dumps(predictions) + "\n")
