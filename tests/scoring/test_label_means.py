"""`evaluate` reports the mean of the labels in float64, without float32 rounding."""

import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "poisson", "quantile:0.5"])
def test_mean_label_is_exact(loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"store": rng.choice(["closed", "kiosk", "mall"], 900)})
    sales = {"closed": 0, "kiosk": 0.001, "mall": 30_000}
    frame = frame.assign(y=frame.store.map(sales) * rng.gamma(4, 1, 900), w=rng.integers(1, 5, 900))
    frame.loc[::50, "y"] = np.nan
    model = fit_linear(frame, label="y", loss=loss, ignore="w", passes=2)
    for group in model.evaluate(frame, by="store", weight="w").groups:
        rows = frame[frame.store == group["key"]["store"]].dropna()
        expected = np.average(rows.y, weights=rows.w)
        assert group["mean_label"] == pytest.approx(expected, rel=1e-12, abs=0)
    assert model.evaluate(frame[frame.store == "closed"], quiet=True).mean_label == 0
