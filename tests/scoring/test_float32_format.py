import numpy as np
import pyarrow as pa

from streamlearn.scoring.float32_format import format_float32


def test_kernel_matches_arrow():
    rng = np.random.default_rng(0)
    values = np.concatenate(
        [
            rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32),
            rng.random(100_000),
            rng.normal(size=100_000) * 10.0 ** rng.integers(-11, 10, 100_000),
            rng.normal(0, 1000, 50_000).round(1),
            np.arange(-2000, 2000),
            2.0 ** np.arange(-40, 40),
            10.0 ** np.arange(-12, 12),
            [0.0, -0.0, np.nan, np.inf, -np.inf],
        ],
        dtype=np.float32,
    )
    array = pa.array(values)
    assert format_float32(array).equals(array.cast(pa.string()))
    assert format_float32(array[7:900]).equals(array[7:900].cast(pa.string()))
