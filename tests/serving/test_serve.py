"""End-to-end tests of `serve` over a loopback socket."""

import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import fit_linear, generate_bookings, run_command, start_command, write_csv, write_file

ROWS = generate_bookings(300, seed=5)


class Client:
    def __init__(self, port):
        self.port = port
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=100)

    def request(self, method, path, body=None, **request_options):
        self.connection.request(method, path, body, **request_options)
        response = self.connection.getresponse()
        return response.status, json.loads(response.read())

    def post(self, body):
        return self.request(
            "POST", "/predict", body if isinstance(body, bytes) else json.dumps(body)
        )

    def wait_for_health(self, predicate):
        for _ in range(5000):
            if predicate(health := self.request("GET", "/health")[1]):
                return health
            time.sleep(0.02)
        raise AssertionError(health)


@contextmanager
def start_server(*arguments):
    """Yield a client. After the server exits, `client.log` is its standard error."""
    server = start_command("serve", *arguments, "--port", 0)
    try:
        log_line = "Compiling"
        while log_line.startswith("Compiling"):
            assert select.select([server.stderr], [], [], 200)[0]
            log_line = server.stderr.readline().decode()
        client = Client(
            int(re.fullmatch(r"Serving .* on http://127\.0\.0\.1:(\d+)\n", log_line)[1])
        )
        yield client
        client.connection.close()
        server.terminate()
        output, log = server.communicate(timeout=60)
        assert (server.returncode, output) == (128 + signal.SIGTERM, b"")
        client.log = log.decode()
    finally:
        server.kill()


def run_predict(model, rows, *options):
    output = run_command("predict", model, write_csv("rows.csv", rows), "--json", *options).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_count", "fit_options", "options"),
    [
        (2, {"model": "net", "derive": "total=price*nights"}, ["--id", "ref", "--explain", "2"]),
        (2, {"model": "auto"}, ["--explain", "2"]),
        (4, {"model": "linear"}, []),
        (4, {"model": "counts", "key": "city,nights"}, ["--top", "2", "--as", "best"]),
        (2, {"model": "linear", "label": "price", "loss": "quantile:0.1,0.9"}, []),
        (2, {"engine": "vw"}, []),
    ],
)
def test_responses_match_predict_output(class_count, fit_options, options):
    fit_options = {"label": "cancelled", "passes": 1} | fit_options
    fit_linear(generate_bookings(1500, class_count=class_count), "m", **fit_options)
    expected = run_predict("m", ROWS, *options)
    typed_rows = [
        row | {"nights": int(row["nights"]), "price": row["price"] or None} for row in ROWS
    ]
    with start_server("m", *options) as client:
        assert client.post(ROWS) == client.post(typed_rows) == (200, expected)
        assert [client.post(row)[1] for row in typed_rows[:30]] == expected[:30]
        assert client.post([ROWS[0]]) == (200, expected[:1]) and client.post([]) == (200, [])
        uppercase_row = {key.upper(): value for key, value in ROWS[0].items()} | {"other": [1]}
        assert client.post(uppercase_row) == (200, expected[0])
        assert client.request("GET", "/health")[1]["outputs"] == list(expected[0])


@pytest.mark.slow
def test_join_is_required_at_startup_and_applied_to_requests(train_path):
    write_file("cities.csv", "city,size\nOslo,small\nLisboa,large\n")
    fit_linear(train_path, "m", label="cancelled", join="cities.csv:city", passes=1)
    assert "--join cities.csv:city" in run_command("serve", "m", "--port", 0, status=1).stderr
    with start_server("m", "--join", "cities.csv:city") as client:
        assert client.post(ROWS) == (200, run_predict("m", ROWS, "--join", "cities.csv:city"))


def test_invalid_requests_get_specific_errors_and_are_not_logged(model_path):
    row = ROWS[0] | {"city": "secret"}
    without_price = {key: value for key, value in row.items() if key != "price"}
    cases = [
        (b"{secret", 400, "not JSON"),
        (b"", 400, "not JSON"),
        (b'{"city": "\xff"}', 400, "Unicode"),
        (b"[" * 100_000, 400, "limit of 32"),
        (b"[" + b"{}," * 10_000 + b"{}]", 413, "limit is 10,000"),
        (b'"secret"', 422, "must be a JSON object"),
        ([row, 7], 422, "row 2: a row must be"),
        ([row, without_price], 422, 'row 2: there is no column "price"'),
        ([row, row | {"nights": "secret"}], 422, 'row 2: column "nights" holds numbers'),
        (row | {"arrival": "2023-02-31"}, 422, '"arrival" holds dates, but has "2023-02-31"'),
        (row | {"price": {"secret": 1}}, 422, 'column "price"'),
    ]
    with start_server(model_path) as client:
        for body, expected_status, message in cases:
            actual_status, response_body = client.post(body)
            assert actual_status == expected_status and message in response_body["error"]
        assert client.post(row)[0] == 200
        # The 413 does not wait for the whole body, whether its length is declared or not.
        declared_length = {"headers": {"Content-Length": str(10**10)}}
        for body, request_options in (
            (b"", declared_length),
            ((b" " * 2**20 for _ in range(5)), {}),
        ):
            actual_status, response_body = Client(client.port).request(
                "POST", "/predict", body, **request_options
            )
            assert actual_status == 413 and "4 MB" in response_body["error"]
    assert client.log == ""


def test_startup_fails_on_port_in_use_or_corrupt_model(model_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        result = run_command(
            "serve", model_path, "--port", occupied_socket.getsockname()[1], status=1
        )
    assert "cannot listen on 127.0.0.1" in result.stderr
    assert (
        "bad is damaged"
        in run_command("serve", write_file("bad", "x" * 99), "--port", 0, status=1).stderr
    )


@pytest.mark.slow
def test_reloads_under_load_drop_no_requests_and_skip_a_corrupt_model():
    for seed in (0, 1):
        fit_linear(generate_bookings(500, seed), f"m{seed}", label="cancelled", passes=1, bits=16)
    expected = [run_predict(f"m{seed}", ROWS[:1])[0] for seed in (0, 1)]
    shutil.copy("m0", "live")
    responses, stop_event = [], threading.Event()

    def generate_load(port):
        load_client = Client(port)
        while len(responses) < 200_000 and not stop_event.wait(0.002):
            responses.append(load_client.post(ROWS[0]))
        responses.append("finished")

    with start_server("live") as client:
        (load_thread := threading.Thread(target=generate_load, args=[client.port])).start()
        try:
            for swap_count in range(1, 7):
                os.replace(shutil.copy(f"m{swap_count % 2}", "next"), "live")
                client.wait_for_health(
                    lambda health, swap_count=swap_count: health["version"] > swap_count
                )
                assert client.post(ROWS[0]) == (200, expected[swap_count % 2])
            write_file("live", Path("m1").read_bytes()[:-9])
            health = client.wait_for_health(lambda health: health["problem"])
            assert health["problem"].startswith("live is damaged") and health["version"] == 7
            os.remove("live")
            client.wait_for_health(lambda health: "No such file" in health["problem"])
            assert client.post(ROWS[0]) == (200, expected[0])
            shutil.copy("m1", "live")
            client.wait_for_health(lambda health: not health["problem"])
            assert client.post(ROWS[0]) == (200, expected[1])
        finally:
            stop_event.set()
            load_thread.join()
    assert responses.pop() == "finished"
    assert {json.dumps(response) for response in responses} == {
        json.dumps((200, prediction)) for prediction in expected
    }
    assert "still serving version 7" in client.log
