"""A prepared query reads the current batch, with every result-fetching method."""

import random

import pyarrow as pa
import pytest

from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.transforms.query_runner import QueryRunner

QUERIES = {
    "SELECT x * 2 FROM batch": lambda x: "" if x is None else f"{x * 2:g}",
    "SELECT x > 3 FROM batch": lambda x: "" if x is None else str(x > 3).lower(),
    "SELECT CASE WHEN x > 3 THEN 'it''s' END FROM batch": lambda x: "it's" * ((x or 0) > 3),
    "SELECT (x > 3)::TINYINT FROM batch": lambda x: "" if x is None else str(int(x > 3)),
}


@pytest.mark.parametrize("seed", range(3))
def test_query_runner_returns_results_of_current_batch(seed):
    rng, runner = random.Random(seed), QueryRunner()
    for _ in range(30):
        arrow_type, step = rng.choice([(pa.int64(), 1), (pa.int64(), 1), (pa.float64(), 0.25)])
        choices = [None, *(step * n for n in range(30))]
        values = rng.choices(choices, k=rng.choice([0, 1, 1, 2, 5000]))
        runner.set_batch(pa.record_batch([pa.array(values, arrow_type)], ["x"]))
        for query, compute_expected in QUERIES.items():
            (result,) = runner.run_query(query)
            assert format_as_text(result).to_pylist() == list(map(compute_expected, values))
