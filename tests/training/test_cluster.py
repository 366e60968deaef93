"""Distributed training and scoring, with a Dask scheduler and worker processes on loopback."""

import gzip
import json
import logging
import os
import signal
import socket
import time
from pathlib import Path

import dask
import distributed
import numpy as np
import pytest
from helpers import fit_linear, format_csv, generate_clicks, run_command, write_csv, write_file

import streamlearn
from streamlearn import DataError, StreamlearnError, UsageError
from streamlearn.runtime import dask_executor
from streamlearn.runtime.dask_executor import DaskExecutor
from streamlearn.training.distributed import rounds

pytestmark = pytest.mark.xdist_group("cluster")
ROWS, TEST_ROWS = generate_clicks(60_000), generate_clicks(10_000, 1)


class SmallInferenceSample(distributed.WorkerPlugin):
    def setup(self, worker):
        from streamlearn.io.csv import blocks
        from streamlearn.schema import inference_sample

        inference_sample.INFERENCE_SAMPLE_CELL_COUNT, blocks.BLOCK_BYTES = 10_000, 10_000


@pytest.fixture(scope="module")
def client():
    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        # Otherwise Dask permanently removes a worker that the tests kill twice within 15 seconds.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        distributed.LocalCluster(n_workers=3, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(SmallInferenceSample())
        yield client


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "FIRST_ROUND_ROW_COUNT", 500)


def write_shards(rows, boundaries=(500, 10_000, 12_000, 30_000, 45_000)):
    return [
        write_csv(f"s{index}.csv", rows[start:stop])
        for index, (start, stop) in enumerate(
            zip((0, *boundaries), (*boundaries, None), strict=True)
        )
    ]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "poisson", "quantile:0.1,0.9"])
def test_regression_matches_local_training(loss, client):
    def assign_numeric_labels(rows):
        return [
            {**row, "y": 100 + 7 * int(row["a"][1:]) + int(row["b"][1:]) ** 2 + row["y"] / 2}
            for row in rows
        ]

    paths = write_shards(assign_numeric_labels(ROWS))
    options = {"label": "y", "loss": loss, "model": "linear"}
    model = fit_linear(paths, cluster=client, **options)
    local_result = (
        fit_linear(paths, passes=1, **options).evaluate(assign_numeric_labels(TEST_ROWS)).metrics
    )
    scores = model.evaluate(
        [write_csv("test.csv", assign_numeric_labels(TEST_ROWS))], cluster=client
    )
    assert "rounds" in model.summary
    assert scores.metrics.loss < local_result.loss + 0.01 * local_result.baseline_loss


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"engine": "numpy"},
        {"optimizer": "adagrad", "cross": "a,b", "passes": 2},
        {"label": "k", "derive": "k=if(y=1, a, 'none')", "only": "a,b,c"},
    ],
    ids=str,
)
def test_uneven_shards_match_local_training(options, client):
    paths, options = write_shards(ROWS), {"label": "y", **options}
    model = fit_linear(paths, "m", cluster=client, **options)
    local_model = fit_linear(paths, **{"passes": 1, **options})
    assert model.summary["rows"] == 60_000 and len(model.summary["rounds"]) > 2
    tolerance = 0.01 if len(model.classes) > 2 else 0  # of the rows that are scored
    assert abs(model.summary["base_accuracy"] - local_model.summary["base_accuracy"]) <= tolerance
    assert model.diagnostics["features"]
    assert streamlearn.load("m").evaluate(TEST_ROWS).log_loss < local_model.evaluate(
        TEST_ROWS
    ).log_loss + 0.002 * len(model.classes)


@pytest.mark.slow
def test_worker_killed_during_round_does_not_change_model(client, tmp_path):
    paths, marker_path = write_shards(ROWS), str(tmp_path / "killed")
    fit_linear(paths, "expected.model", label="y", cluster=client)

    def install_fault():
        from streamlearn.learners.linear import learner

        original_compute_update = learner.compute_update

        def compute_update_or_die(table, start_slots, start_row_count, dispersion):
            if start_row_count > 5000:  # a later round, after training and before reporting
                try:
                    os.close(os.open(marker_path, os.O_CREAT | os.O_EXCL))
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    learner.compute_update = original_compute_update
            return original_compute_update(table, start_slots, start_row_count, dispersion)

        learner.compute_update = compute_update_or_die

    client.run(install_fault)
    model = fit_linear(paths, label="y", cluster=client.scheduler.address)
    client.wait_for_workers(3, timeout=60)
    assert Path(marker_path).exists() and model.summary["rows"] == 60_000
    assert (
        model.evaluate(TEST_ROWS).log_loss
        == streamlearn.load("expected.model").evaluate(TEST_ROWS).log_loss
    )


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fit", "predict", "evaluate"])
@pytest.mark.parametrize("kill_time", ["before", "after"])
def test_worker_lost_during_broadcast_does_not_change_result(
    command, kill_time, client, monkeypatch
):
    paths, model = write_shards(ROWS), fit_linear(ROWS[:2000], label="y", passes=1)
    broadcast, killed_workers = DaskExecutor.broadcast, []

    def run_job():
        if command == "fit":
            return fit_linear(paths, label="y", cluster=client).evaluate(TEST_ROWS).log_loss
        if command == "evaluate":
            return model.evaluate(paths, cluster=client).log_loss
        return [
            Path(output_path).read_text()
            for output_path in model.predict(paths, cluster=client, output="out")
        ]

    def broadcast_and_kill(executor, value):
        if killed_workers:
            return broadcast(executor, value)
        worker_pids = client.run(os.getpid)
        if kill_time == "before":
            killed_workers.append(next(iter(worker_pids)))
            os.kill(worker_pids[killed_workers[0]], signal.SIGKILL)
            return broadcast(executor, value)
        distributed.wait(broadcast_future := broadcast(executor, value))
        killed_workers.extend(client.who_has([broadcast_future])[broadcast_future.key])
        for worker_address in killed_workers:
            os.kill(worker_pids[worker_address], signal.SIGKILL)
        return broadcast_future

    expected = run_job()
    monkeypatch.setattr(DaskExecutor, "broadcast", broadcast_and_kill)
    # With a worker fewer, fit may assign the shards to fewer queues.
    assert run_job() == (pytest.approx(expected, abs=0.002) if command == "fit" else expected)
    assert killed_workers
    client.wait_for_workers(3, timeout=60)


def test_tasks_with_broadcast_argument_run_on_all_workers(client):
    def get_worker_pid(_):
        time.sleep(0.3)
        return os.getpid()

    executor = DaskExecutor(client)
    handle = executor.broadcast(np.ones(2_000_000))
    assert len(set(executor.map_partitions(get_worker_pid, [(handle,)] * 3))) == 3


def test_predict_overwrites_only_its_own_outputs(client):
    model, text = fit_linear(ROWS[:2000], label="y", passes=1), format_csv(TEST_ROWS[:50])
    paths = [write_file(f"{name}.csv.gz", gzip.compress(text.encode())) for name in "ab"]
    os.mkdir("other")
    for directory, content in ((".", text), (".", "y\n1\n"), ("other", text)):
        write_file(f"{directory}/b.csv", content)
        with pytest.raises(UsageError, match=r"would replace .*b\.csv"):
            model.predict(paths, cluster=client, output=directory)
        assert Path(directory, "b.csv").read_text() == content
        assert not Path(directory, "a.csv").exists()
    for _ in range(2):
        assert len(list(model.predict(paths, cluster=client, output="predictions"))) == 2


@pytest.mark.slow
def test_round_is_retried_if_broadcast_is_lost(client, monkeypatch):
    paths, broadcast, handles = write_shards(ROWS), DaskExecutor.broadcast, []

    def broadcast_and_lose_third(executor, value):
        handles.append(broadcast(executor, value))
        if len(handles) == 3:
            handles[-1].cancel()
        return handles[-1]

    monkeypatch.setattr(DaskExecutor, "broadcast", broadcast_and_lose_third)
    assert fit_linear(paths, label="y", cluster=client).summary["rows"] == 60_000


@pytest.mark.slow
def test_class_first_seen_late_in_one_shard(client):
    rows = [
        row | {"y": "z" if index > 55_000 and row["a"] == "a7" else "abc"[int(row["b"][1:]) % 3]}
        for index, row in enumerate(ROWS)
    ]
    model = fit_linear(write_shards(rows), label="y", cluster=client)
    late_class_rows = [row for row in rows if row["y"] == "z"]
    assert model.classes == list("abcz") and model.summary["rows"] == len(rows)
    other_rows = [row for row in rows[:1000] if row["a"] != "a7"]
    assert (
        model.evaluate(late_class_rows).log_loss
        < model.evaluate([other_row | {"y": "z"} for other_row in other_rows]).log_loss - 1
    )


@pytest.mark.slow
def test_single_label_shards_and_bad_rows_are_errors(client):
    single_label_paths = [
        write_csv(f"y{y}.csv", [row for row in ROWS if row["y"] == y]) for y in (0, 1)
    ]
    with pytest.raises(DataError, match="grouped by label"):
        fit_linear(single_label_paths, label="y", cluster=client)
    paths = [*write_shards(ROWS), write_file("bad.csv", format_csv(ROWS[:9000]) + "x\n")]
    with pytest.raises(DataError, match=r"bad\.csv, line 9002"):
        fit_linear(paths, label="y", cluster=client)
    assert fit_linear(paths, label="y", cluster=client, skip_bad_rows=True).summary["skipped"] == 1


@pytest.mark.slow
def test_predict_and_evaluate_match_local_results(client):
    paths, address = write_shards(TEST_ROWS, (100, 4000)), client.scheduler.address
    fit_linear(ROWS[:5000], "m", label="y")
    local_metrics, cluster_metrics = (
        json.loads(run_command("evaluate", "m", *paths, "--json", *extra_arguments).stdout)
        for extra_arguments in ([], ["--cluster", address])
    )
    assert cluster_metrics.pop("log_loss") == pytest.approx(local_metrics.pop("log_loss"))
    assert cluster_metrics == local_metrics
    run_command("predict", "m", *paths, "--id", "a", "--cluster", address, "-o", "out")
    assert sorted(os.listdir("out")) == paths
    assert (
        Path("out/s1.csv").read_text() == run_command("predict", "m", "s1.csv", "--id", "a").stdout
    )
    assert (
        "is also an input"
        in run_command("predict", "m", *paths, "--cluster", address, "-o", ".", status=2).stderr
    )
    output_paths = list(streamlearn.load("m").predict(paths, cluster=client, output="again"))
    assert len(np.loadtxt(output_paths[2], skiprows=1)) == 6000


@pytest.mark.slow
def test_local_cluster_from_command_line():
    result = run_command(
        "fit",
        *write_shards(ROWS[:3000], (1000,)),
        "--label",
        "y",
        "-o",
        "m",
        "--cluster",
        "local:2",
    )
    assert "Trained on 3,000 rows" in result.stderr


def test_unsupported_options_and_bad_clusters_are_rejected(client, monkeypatch):
    paths = write_shards(ROWS[:100], ())
    for options in ({"model": "net"}, {"engine": "vw"}, {"holdout": "10%"}):
        with pytest.raises(UsageError, match="--cluster"):
            fit_linear(paths, label="y", cluster=client, **options)
    with pytest.raises(UsageError, match="not a pipe"):
        fit_linear("-", label="y", cluster=client)
    monkeypatch.setattr(dask_executor, "__version__", "0.0.0")
    with pytest.raises(StreamlearnError, match="Install the same version"):
        fit_linear(paths, label="y", cluster=client)
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as closed_socket, pytest.raises(StreamlearnError, match="cannot reach"):
        closed_socket.bind(("127.0.0.1", 0))
        fit_linear(paths, label="y", cluster=f"127.0.0.1:{closed_socket.getsockname()[1]}")
