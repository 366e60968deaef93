"""Test shards with different schemas, and the output directory, on a loopback cluster."""

import logging
import os
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
from helpers import fit_linear, generate_clicks, write_csv, write_file

from streamlearn import DataError, UsageError
from streamlearn.schema import inference_sample
from streamlearn.scoring.output_directory import OutputDirectory

pytestmark = pytest.mark.xdist_group("shards")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def click_model():
    return fit_linear(generate_clicks(500), label="y")


def set_inference_sample_cell_count(cell_count):
    from streamlearn.schema import inference_sample

    inference_sample.INFERENCE_SAMPLE_CELL_COUNT = cell_count


def write_shards(shard_count, seed=0):
    return [
        write_csv(f"s{index}.csv", generate_clicks(20, seed + index))
        for index in range(shard_count)
    ]


def read_directory(path):
    return {file.name: file.read_bytes() for file in Path(path).iterdir()}


def write_evolved_partitions(row_count):
    """Write shards whose label depends on the partition key and on a column the first one lacks."""
    rng, paths = np.random.default_rng(0), []
    for zone, offset in (("east", -0.5), ("west", 0.5)):
        for index in range(2):
            frame = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["noise", "score"])
            frame["y"] = 2 * frame["score"] + offset + rng.normal(size=row_count)
            os.makedirs(f"t/zone={zone}", exist_ok=True)
            paths.append(f"t/zone={zone}/{index}.parquet")
            (frame if len(paths) > 1 else frame.drop(columns="score")).to_parquet(paths[-1])
    return paths


@pytest.mark.slow
def test_scoring_uses_the_union_of_shard_columns(client):
    paths = write_evolved_partitions(200)
    model = fit_linear("t", label="y")
    outputs = model.predict(paths, cluster=client, output="out")
    result = np.concatenate([np.loadtxt(path, skiprows=1) for path in outputs])
    np.testing.assert_allclose(result, model.predict_all("t"), rtol=1e-6)
    assert model.evaluate(paths, cluster=client).rmse == pytest.approx(model.evaluate("t").rmse)


@pytest.mark.slow
def test_training_uses_the_union_of_shard_columns(client):
    paths = write_evolved_partitions(3000)
    complete_paths = [f"complete{index}.parquet" for index in range(len(paths))]
    for path, complete_path in zip(paths, complete_paths, strict=True):
        frame = pd.read_parquet(path).reindex(columns=["noise", "y", "score"])
        frame.assign(zone=Path(path).parent.name.removeprefix("zone=")).to_parquet(complete_path)
    client.run(set_inference_sample_cell_count, 10_000)
    try:
        model = fit_linear(paths, label="y", cluster=client)
        expected = fit_linear(complete_paths, label="y", cluster=client)
    finally:
        client.run(set_inference_sample_cell_count, inference_sample.INFERENCE_SAMPLE_CELL_COUNT)
    assert model.summary["rounds"] and model.summary["rows"] == 12_000
    np.testing.assert_array_equal(model.predict_all(paths), expected.predict_all(complete_paths))


@pytest.mark.slow
def test_a_rerun_replaces_its_outputs_and_keeps_other_files(client, click_model):
    list(click_model.predict(write_shards(2), cluster=client, output="out"))
    write_file("out/notes.csv", "y\n1\n")
    os.chmod("out/s0.csv", 0o600)
    paths = write_shards(3, seed=5)
    outputs = list(click_model.predict(paths, cluster=client, output="out"))
    result = np.concatenate([np.loadtxt(path, skiprows=1) for path in outputs])
    np.testing.assert_allclose(result, click_model.predict_all(paths), rtol=1e-6)
    assert Path("out/notes.csv").read_text() == "y\n1\n"
    assert os.stat("out/s0.csv").st_mode & 0o777 == 0o600


@pytest.mark.parametrize("has_earlier_run", [False, True])
def test_a_label_file_with_the_output_header_is_kept(has_earlier_run, client, click_model):
    paths = write_shards(2)
    os.mkdir("out")
    if has_earlier_run:
        list(click_model.predict(paths, cluster=client, output="out"))
    write_file("out/s1.csv", "y\n" + "1\n" * 20)
    expected = read_directory("out")
    with pytest.raises(UsageError, match=r"would replace .*s1\.csv"):
        click_model.predict(paths, cluster=client, output="out")
    assert read_directory("out") == expected


@pytest.mark.parametrize(("shard_count", "options"), [(1, {}), (2, {"json": True})])
def test_a_rerun_that_would_leave_stale_outputs_is_rejected(
    shard_count, options, client, click_model
):
    paths = write_shards(2)
    list(click_model.predict(paths, cluster=client, output="out"))
    expected = read_directory("out")
    with pytest.raises(UsageError, match=r'earlier run .*"s1\.csv"'):
        click_model.predict(paths[:shard_count], cluster=client, output="out", **options)
    assert read_directory("out") == expected


def test_a_failed_rerun_leaves_the_earlier_outputs(client, click_model):
    list(click_model.predict(write_shards(2), cluster=client, output="out"))
    expected, paths = read_directory("out"), write_shards(2, seed=5)
    write_file(paths[1], Path(paths[1]).read_text() + "short row\n")
    with pytest.raises(DataError, match=r"s1\.csv, line 22"):
        click_model.predict(paths, cluster=client, output="out")
    assert read_directory("out") == expected


@pytest.mark.parametrize("has_extended_attributes", [True, False])
def test_prepare_and_commit_are_idempotent(has_extended_attributes, monkeypatch):
    if not has_extended_attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    for content in ("first", "second"):
        directory = OutputDirectory("out", file_names=("a.csv",), input_paths=())
        directory.prepare()
        directory.prepare()
        write_file(directory.list_staged_paths()[0], content)
        directory.commit()
        directory.commit()
        assert Path("out/a.csv").read_text() == content
    write_file("out/a.csv", "edited by hand")
    with pytest.raises(UsageError, match="would replace"):
        directory.prepare()
