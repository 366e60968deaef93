"""A model file holds no state derived from a single row, and stores weights in 8 bits."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from helpers import predict_all, run_command
from safetensors.numpy import load_file

import streamlearn
from streamlearn.learners import quantization
from streamlearn.options import InputOptions
from streamlearn.sklearn import StreamClassifier

SINGLE_ROW_COUNT, REPEATED_USER_COUNT = 300, 60
OPTIONS = {
    "ftrl": {"model": "linear", "l1": 0, "passes": 6},
    "sgd": {"model": "linear", "optimizer": "sgd", "passes": 1},
    "numpy": {"engine": "numpy", "l1": 0, "passes": 6},
    "net": {"model": "net", "l1": 0, "passes": 6},
    "trees": {"model": "trees"},
    "auto": {"model": "auto", "passes": 6},
}


def create_user_table(class_count, seed=0):
    """Return SINGLE_ROW_COUNT rows of unique users, then rows whose user determines the label."""
    rng = np.random.default_rng(seed)
    repeated_users = np.arange(REPEATED_USER_COUNT).repeat(12)
    users = [f"single{index}" for index in range(SINGLE_ROW_COUNT)]
    users += [f"repeated{index}" for index in repeated_users]
    labels = np.append(rng.integers(0, class_count, SINGLE_ROW_COUNT), repeated_users % class_count)
    return pa.table({"user": users, "x": rng.integers(0, 50, len(users)), "y": labels})


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("model_name", OPTIONS)
def test_single_row_value_is_predicted_as_an_unseen_value(model_name, class_count):
    table = create_user_table(class_count)
    model = streamlearn.fit(table, "m", label="y", categorical="user", **OPTIONS[model_name])
    single_rows = table[:SINGLE_ROW_COUNT]
    unseen_rows = single_rows.set_column(0, "user", pa.array(["unseen"] * SINGLE_ROW_COUNT))
    for candidate in (model, streamlearn.load("m"), pickle.loads(pickle.dumps(model))):
        differences = predict_all(candidate, single_rows) != predict_all(model, unseen_rows)
        assert differences.mean() < 0.01  # two values may share a slot
    scores = model.evaluate(table[SINGLE_ROW_COUNT:])
    assert scores.log_loss < scores.base_log_loss


@pytest.mark.parametrize("model_name", ["ftrl", "sgd", "numpy", "net", "auto"])
def test_model_file_has_no_slot_or_hash_of_a_single_row_value(model_name):
    table = create_user_table(class_count=2)
    model = streamlearn.fit(table, "m", label="y", categorical="user", **OPTIONS[model_name])
    batch = model.prepare_rows(table.to_pylist(), model.get_row_pipeline(InputOptions()), "")
    hashes = model.encoder.encode(batch).hashes[:, model.schema.names.index("user")]
    checked_count = 0
    for tensor_name, tensor in load_file("m").items():
        if tensor_name.endswith(("slots", "owner_hash")):
            mask = 2**model.hyperparameters.linear_bits - 1 if "slots" in tensor_name else 2**32 - 1
            is_stored = np.isin(hashes & mask, tensor)
            assert not is_stored[:SINGLE_ROW_COUNT].any()
            # The model for new groups never sees the user.
            assert is_stored[SINGLE_ROW_COUNT:].all() != tensor_name.startswith("group.")
            checked_count += 1
    assert checked_count or model_name == "auto"
    assert len(load_file("m")["known_groups"]) == REPEATED_USER_COUNT


@pytest.mark.slow
def test_trees_store_no_fingerprint_and_no_single_row_statistic():
    rng = np.random.default_rng(0)
    first_codes, second_codes = rng.integers(0, 50, (2, 12_000))
    labels = rng.normal(size=(50, 50))[first_codes, second_codes]
    columns = {
        "a": [f"a{code}" for code in first_codes],
        "b": [f"b{code}" for code in second_codes],
    }
    streamlearn.fit(
        pa.table(columns | {"x": rng.random(len(labels)), "y": labels}),
        "m",
        label="y",
        model="trees",
    )
    tensors = load_file("m")
    assert [0, 1, -1, -1] in tensors["key_members"].tolist()
    assert tensors["key_entries"][:, 1].min() == 2 and "seen" not in tensors
    assert tensors["leaf_values"].dtype == np.int8


def test_partial_fit_learns_from_one_row_at_a_time():
    classifier = StreamClassifier(model="linear", l1=0, categorical="x0")
    for index in range(12):
        classifier.partial_fit([[index % 2]], [index % 2], classes=[0, 1])
    assert classifier.predict([[0], [1]]).tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(20))
def test_quantization_error_is_bounded_and_packing_is_lossless(seed):
    rng = np.random.default_rng(seed)
    group_sizes = rng.integers(1, 6, 30)
    scales = np.repeat(10.0 ** rng.uniform(-12, 6, 30) * (rng.random(30) < 0.9), group_sizes)
    values = (rng.normal(size=(len(scales), 3)) * scales[:, None]).astype(np.float32)
    quantized_values = quantization.quantize(values, group_sizes)
    group_boundaries = np.cumsum(group_sizes)[:-1]
    for group, rounded_group in zip(
        np.split(values, group_boundaries),
        np.split(quantized_values, group_boundaries),
        strict=True,
    ):
        assert abs(group - rounded_group).max() <= abs(group).max() / 127
    for array, dtype in ((quantized_values, np.int8), (values, np.float32)):
        tensors = quantization.pack("w", array, group_sizes)
        assert tensors["w"].dtype == dtype
        np.testing.assert_array_equal(quantization.unpack(tensors, "w", group_sizes, 3), array)


def test_trees_predict_the_base_rate_before_their_first_window():
    rng = np.random.default_rng(0)
    labels = (np.arange(20_000) % 500 == 0).astype(int)
    table = pa.table({"x": rng.normal(size=len(labels)), "y": labels})
    summary = streamlearn.fit(table, "m", label="y", model="trees", save_every=10**6).summary
    assert summary["log_loss"] < 1.2 * summary["base_log_loss"]


def test_loading_model_from_pipe_raises_pipe_error(model_path, test_path):
    with open(model_path, "rb") as file:
        result = run_command("predict", "/dev/stdin", test_path, stdin=file.read(), status=1)
    assert "it is a pipe" in result.stderr
