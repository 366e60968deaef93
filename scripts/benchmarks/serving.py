"""Benchmarks of `serve`, explanations and the drift check. The client shares the cores."""

import csv
import itertools
import json
import os
import selectors
import shutil
import socket
import statistics
import subprocess
import sys
import threading
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from markdown_tables import TableRows
from timing import BenchmarkRunner, ensure_file, run_command

HOST = "127.0.0.1"
CONNECTION_COUNT, RELOAD_COUNT = 4, 100
MAX_LOAD_SECONDS = 1500  # maximum duration of one load test
MODELS = {"linear": "--model linear", "default": "--model auto"}


class LoadResult(NamedTuple):
    seconds: float
    latencies: array
    failure_count: int

    def __str__(self) -> str:
        p99_milliseconds = 1000 * statistics.quantiles(self.latencies, n=100)[-1]
        rate = len(self.latencies) / self.seconds
        latency = f"99% within {p99_milliseconds:.1f} ms"
        return f"{rate:,.0f} a second, {latency}, {self.failure_count} failed"


def benchmark_serving(runner: BenchmarkRunner) -> TableRows:
    train, test = runner.generate_clicks(1_000_000), runner.generate_clicks(4_000_000, seed=1)
    models = {name: _fit_model(train, name, options) for name, options in MODELS.items()}
    requests = _build_requests(test)
    yield ["", "result"]
    for name, model in models.items():
        with _start_server(model) as (port, _):
            load_result = _run_load_test(port, requests, runner.scale_row_count(30_000))
        yield [f"single rows on {CONNECTION_COUNT} connections, {name} model", str(load_result)]
    yield _benchmark_memory(models["linear"], requests, runner.scale_row_count(1_000_000))
    yield _benchmark_reloads(
        models["linear"], _fit_model(test, "linear", MODELS["linear"]), requests
    )
    yield from _benchmark_explanations(runner, models, test)
    yield _benchmark_drift_check(runner, models["linear"], test)


def _fit_model(path: str, name: str, options: str) -> str:
    run_command(f"streamlearn fit {path} --label click --ignore id {options} -o {path}.{name}")
    return f"{path}.{name}"


def _benchmark_memory(model: str, requests: list[bytes], request_count: int) -> list[str]:
    warmup_count = request_count // 20
    with _start_server(model) as (port, pid):
        failure_count = _run_load_test(port, requests, warmup_count).failure_count
        initial_megabytes = _read_resident_megabytes(pid)
        failure_count += _run_load_test(port, requests, request_count - warmup_count).failure_count
        final_megabytes = _read_resident_megabytes(pid)
    result = f"{initial_megabytes:.0f} MB, then {final_megabytes:.0f} MB; {failure_count} failed"
    return [f"memory after {warmup_count:,} requests, and after {request_count:,}", result]


def _benchmark_reloads(first_model: str, second_model: str, requests: list[bytes]) -> list[str]:
    with _start_server(shutil.copy(first_model, "live.model")) as (port, pid):
        deadline, versions = time.monotonic() + MAX_LOAD_SECONDS, [1]

        def replace_models() -> None:
            connection = HTTPConnection(HOST, port, timeout=60)
            models = itertools.cycle([second_model, first_model])
            for model in itertools.islice(models, RELOAD_COUNT):
                os.replace(shutil.copy(model, "next.model"), "live.model")
                version = versions[-1]
                while version == versions[-1] and time.monotonic() < deadline:
                    time.sleep(0.02)
                    connection.request("GET", "/health")
                    version = json.load(connection.getresponse())["version"]
                versions.append(version)

        initial_megabytes = _read_resident_megabytes(pid)
        replacer_thread = threading.Thread(target=replace_models)
        replacer_thread.start()
        load_result = _run_load_test(port, requests, 5_000_000, replacer_thread.is_alive)
        replacer_thread.join()
        memory = f"{initial_megabytes:.0f} MB, then {_read_resident_megabytes(pid):.0f} MB"
    title = f"{len(load_result.latencies):,} requests across {versions[-1] - 1} swaps of the model"
    return [title, f"{load_result}; {memory}"]


def _benchmark_explanations(
    runner: BenchmarkRunner, models: dict[str, str], test: str
) -> TableRows:
    predict = f"streamlearn predict {models['linear']} {test} -o /dev/null"
    plain_measurement, explain_measurement = runner.measure_commands(
        predict, f"{predict} --explain 3"
    )
    relative_speed = plain_measurement.seconds / explain_measurement.seconds
    result_text = f"{explain_measurement.seconds:.2f} s, {relative_speed:.2f} of `predict`'s speed"
    yield [f"`--explain 3`, linear model, {runner.scale_row_count(4_000_000):,} rows", result_text]
    row_count = runner.scale_row_count(200_000)
    small_input = runner.generate_clicks(200_000, seed=1)
    (measurement,) = runner.measure_commands(
        f"streamlearn predict {models['default']} {small_input} --explain 3 -o /dev/null"
    )
    yield [
        f"`--explain 3`, default model, {row_count:,} rows",
        f"{row_count / measurement.seconds:,.0f} rows a second",
    ]


def _benchmark_drift_check(runner: BenchmarkRunner, model: str, test: str) -> list[str]:
    program = (
        "import sys, streamlearn; model = streamlearn.load(sys.argv[1]); "
        "del model.diagnostics['drift']; model.save(sys.argv[2])"
    )
    Path(f"{model}.unwatched").unlink(missing_ok=True)
    model_without_drift = ensure_file(f"{model}.unwatched", f'python -c "{program}" {model} {{}}')
    commands = [
        f"streamlearn predict {path} {test} -o /dev/null" for path in (model, model_without_drift)
    ]
    seconds_with_check, seconds_without_check = (
        measurement.min_seconds
        for measurement in BenchmarkRunner(5 * runner.run_count, 1).measure_commands(*commands)
    )
    return [
        "`predict` with the drift check, and without",
        f"{seconds_with_check:.3f} s, {seconds_without_check:.3f} s",
    ]


def _build_requests(path: str) -> list[bytes]:
    with open(path, newline="") as file:
        bodies = [json.dumps(row).encode() for row in itertools.islice(csv.DictReader(file), 1000)]
    header_template = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    return [header_template % len(body) + body for body in bodies]


@contextmanager
def _start_server(model: str) -> Iterator[tuple[int, int]]:
    """Yield the server's port and process ID."""
    command = [sys.executable, "-m", "streamlearn", "serve", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log_line = next(
                log_line for log_line in server.stderr if log_line.startswith("Serving")
            )
            yield int(log_line.rpartition(":")[2]), server.pid
        finally:
            server.terminate()


def _run_load_test(
    port: int,
    requests: list[bytes],
    max_request_count: int,
    should_continue: Callable[[], bool] = lambda: True,
) -> LoadResult:
    """Run a closed-loop load test, and return its measurements.

    Each connection sends its next request as soon as it has received a response.
    """
    selector = selectors.DefaultSelector()
    remaining_requests = itertools.islice(itertools.cycle(requests), max_request_count)
    start_time, latencies, failure_count = time.perf_counter(), array("f"), 0
    pending_requests: dict[socket.socket, tuple[float, bytearray]] = {}

    def send_next_request(connection: socket.socket) -> None:
        now = time.perf_counter()
        if (
            should_continue()
            and now < start_time + MAX_LOAD_SECONDS
            and (request := next(remaining_requests, None))
        ):
            pending_requests[connection] = now, bytearray()
            connection.sendall(request)
        else:
            selector.unregister(connection)
            connection.close()

    for _ in range(CONNECTION_COUNT):
        selector.register(
            connection := socket.create_connection((HOST, port)), selectors.EVENT_READ
        )
        send_next_request(connection)
    while pending_requests:
        if not (ready_events := selector.select(60)):
            sys.exit("the server stopped responding")
        for key, _ in ready_events:
            (send_time, response), connection = pending_requests[key.fileobj], key.fileobj
            if not (chunk := connection.recv(65536)):
                sys.exit("the server dropped a connection")
            response += chunk
            if response.rstrip().endswith(b"}"):
                latencies.append(time.perf_counter() - send_time)
                failure_count += not response.startswith(b"HTTP/1.1 200")
                del pending_requests[connection]
                send_next_request(connection)
    return LoadResult(time.perf_counter() - start_time, latencies, failure_count)


def _read_resident_megabytes(pid: int) -> float:
    page_count = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 2**20
