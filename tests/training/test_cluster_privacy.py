"""The distributed merge tracks the table slots that only one row has updated."""

import pytest
from helpers import fit_linear, generate_clicks, predict_all, write_csv
from test_cluster import client, short_rounds  # noqa: F401

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.mark.slow
@pytest.mark.parametrize("pass_count", [1, 2])
def test_value_is_saved_only_if_it_occurs_twice_across_shards(pass_count, client):  # noqa: F811
    for shard_index in range(3):
        rows = generate_clicks(4000, seed=shard_index)
        rows[100]["a"], rows[3000]["a"] = f"single{shard_index}", "once_in_each_shard"
        rows[200]["a"] = rows[3500]["a"] = f"twice_in_one_shard{shard_index}"
        write_csv(f"{shard_index}.csv", rows)
    paths = [f"{shard_index}.csv" for shard_index in range(3)]
    model = fit_linear(paths, label="y", l1=0, passes=pass_count, cluster=client)
    values = ["unseen", "single0", "single2", "once_in_each_shard", "twice_in_one_shard1"]
    unseen_prediction, *predictions = predict_all(
        model, [rows[0] | {"a": value} for value in values]
    )
    assert len(model.summary["rounds"]) > 1
    assert [prediction == unseen_prediction for prediction in predictions] == [
        True,
        True,
        False,
        False,
    ]
