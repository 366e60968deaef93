"""Timeouts, limits and protocol upgrades, on a real socket with a stub in place of the model."""

import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import uvicorn
from polling import wait_until

from streamlearn.serving import connections, server

UPGRADE_HEADERS = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAE\r\n"
LARGE_BODY = b"x" * 200_000


class EchoModel:
    """Responds with the request's body, `repeat_count` times, once `is_released` is set."""

    def __init__(self):
        self.started_bodies, self.repeat_count = [], 1
        self.is_released = threading.Event()
        self.is_released.set()

    def score_request(self, body):
        if len(body) > server.MAX_INLINE_BODY_BYTES:
            self.started_bodies.append(body)
            assert self.is_released.wait(60)
        return body * self.repeat_count


class Harness:
    def __init__(self, cleanup):
        self.cleanup, self.model = cleanup, EchoModel()

    def start_server(self):
        listener = self.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = listener.getsockname()
        application = server.create_application(self.model)
        config = uvicorn.Config(
            application, ws="none", lifespan="off", log_config=None, timeout_keep_alive=600
        )
        self.server = connections.BoundedServer(config, listener)
        thread = threading.Thread(target=self.server.run, daemon=True)
        thread.start()
        self.cleanup.callback(thread.join, 30)
        self.cleanup.callback(setattr, self.server, "should_exit", True)
        self.cleanup.callback(self.model.is_released.set)
        self.connections = self.server.server_state.connections

    def connect(self, data=b""):
        client = self.cleanup.enter_context(socket.create_connection(self.address, timeout=60))
        client.sendall(data)
        return client

    def post(self, body):
        return read_response(self.connect(format_request(body)))


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT_CHECK_SECONDS", 0.02)
    with ExitStack() as cleanup:
        yield Harness(cleanup)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(connections, "TIMEOUT_SECONDS", 0.5)


def format_request(body, headers=b"", is_chunked=False):
    if is_chunked:
        framing = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    else:
        framing = b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    return b"POST /predict HTTP/1.1\r\nHost: test\r\n" + headers + framing


def read_response(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, response.read()


def read_until_closed(client):
    with client.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize("is_chunked", [False, True])
def test_upgrade_requests_keep_their_body_and_their_connection(harness, is_chunked):
    harness.start_server()
    client = harness.connect()
    closing_headers = b"Connection: close, upgrade\r\nUpgrade: websocket\r\n"
    for headers in (b"", UPGRADE_HEADERS, UPGRADE_HEADERS, b"", closing_headers):
        body = LARGE_BODY if is_chunked else b"[1]"
        client.sendall(format_request(body, headers, is_chunked))
        assert read_response(client) == (200, body)
    assert read_until_closed(client) == b""


@pytest.mark.slow
def test_upgrade_request_may_be_split_at_any_byte(harness):
    harness.start_server()
    client, request = harness.connect(), format_request(b"[1]", UPGRADE_HEADERS)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for index in range(1, len(request)):
        client.sendall(request[:index])
        time.sleep(0.001)
        client.sendall(request[index:])
        assert read_response(client) == (200, b"[1]")


def test_pipelined_responses_are_in_request_order(harness):
    harness.start_server()
    bodies = [b"<%d>" % index for index in range(3000)]
    requests = [format_request(body, UPGRADE_HEADERS) for body in bodies]
    client = harness.connect()
    with ThreadPoolExecutor(1) as executor:
        output = executor.submit(read_until_closed, client)
        client.sendall(b"".join(requests) + format_request(b"last", b"Connection: close\r\n"))
        responses = output.result().split(b"HTTP/1.1 200 OK")[1:]
    assert [response.partition(b"\r\n\r\n")[2] for response in responses] == [*bodies, b"last"]


def test_reading_pauses_while_pipelined_requests_are_queued(harness, monkeypatch):
    queue_lengths = []

    def record_queue_length(body):
        queue_lengths.extend(len(connection.pipeline) for connection in harness.connections)
        return b""

    monkeypatch.setattr(harness.model, "score_request", record_queue_length)
    harness.start_server()
    client, request = harness.connect(), format_request(b"x" * 1000)
    client.sendall(request * 2000 + format_request(b"", b"Connection: close\r\n"))
    assert read_until_closed(client).count(b"200 OK") == 2001
    assert max(queue_lengths) * len(request) < 600_000  # about two reads of the socket


def test_stalled_requests_get_408_and_idle_connections_are_closed(harness, short_timeout):
    harness.start_server()
    idle_client = harness.connect()
    partial_requests = [
        b"POST /predict HTTP/1.1\r\nHo",
        format_request(b"[1, 2]")[:-1],
        format_request(b"[1, 2]", UPGRADE_HEADERS, is_chunked=True)[:-3],
        format_request(LARGE_BODY)[:-1],
    ]
    for client in [harness.connect(request) for request in partial_requests]:
        status, body = read_response(client)
        assert status == 408 and "0.5 seconds" in json.loads(body)["error"]
    assert read_until_closed(idle_client) == b""


def test_slow_upload_does_not_extend_the_timeout(harness, short_timeout):
    harness.start_server()
    client = harness.connect(b"POST /predict HTTP/1.1\r\nX-Padding: ")
    with pytest.raises(ConnectionError):
        for _ in range(3000):
            client.sendall(b"x")
            time.sleep(0.02)


def test_steady_upload_may_take_longer_than_the_timeout(harness, short_timeout):
    harness.start_server()
    client, request = harness.connect(), format_request(LARGE_BODY)
    for start in range(0, len(request), 4000):
        client.sendall(request[start : start + 4000])
        time.sleep(0.02)
    assert read_response(client) == (200, LARGE_BODY)


def test_client_that_never_reads_is_disconnected(harness, short_timeout, monkeypatch):
    monkeypatch.setattr(server, "MAX_LARGE_REQUESTS", 1)
    harness.model.repeat_count = 200  # more than the socket buffers hold
    harness.start_server()
    harness.connect(format_request(LARGE_BODY))
    wait_until(lambda: harness.model.started_bodies)
    wait_until(lambda: not harness.connections)
    harness.model.repeat_count = 1
    assert harness.post(LARGE_BODY) == (200, LARGE_BODY)


def test_oversized_headers_get_431(harness):
    harness.start_server()
    client = harness.connect(b"POST /predict HTTP/1.1\r\nX-Padding: ")
    with suppress(ConnectionError):
        client.sendall(b"x" * 70_000)
    status, body = read_response(client)
    assert status == 431 and "64 KB" in json.loads(body)["error"]


def test_large_requests_queue_unread_and_do_not_time_out(harness, short_timeout, monkeypatch):
    monkeypatch.setattr(server, "MAX_LARGE_REQUESTS", 3)
    harness.model.is_released.clear()
    harness.start_server()
    bodies = [bytes([index]) * 2_000_000 for index in range(8)]

    def count_queued_requests():
        cycles = [connection.cycle for connection in list(harness.connections)]
        return sum(cycle is not None and cycle.more_body for cycle in cycles)

    with ThreadPoolExecutor(len(bodies)) as executor:
        responses = executor.map(harness.post, bodies)
        wait_until(lambda: len(harness.connections) == 8 and count_queued_requests() == 5)
        assert read_until_closed(harness.connect()) == b""  # so the timeout has passed
        assert count_queued_requests() == 5
        assert len(harness.model.started_bodies) == server.SCORING_THREAD_COUNT
        assert harness.post(b"[1]") == (200, b"[1]")
        harness.model.is_released.set()
        assert list(responses) == [(200, body) for body in bodies]


def test_idle_connections_are_closed_when_other_clients_wait(harness, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 4)
    monkeypatch.setattr(connections, "TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(connections, "SATURATED_TIMEOUT_SECONDS", 0.5)
    harness.start_server()
    idle_clients = [harness.connect() for _ in range(10)]
    assert harness.post(b"[1]") == (200, b"[1]")
    assert len(harness.connections) <= 4
    assert read_until_closed(idle_clients[0]) == b""


def test_busy_connection_does_not_starve_a_waiting_client(harness, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(connections, "SATURATED_TIMEOUT_SECONDS", 600)
    harness.start_server()
    busy_client, waiting_client = harness.connect(), harness.connect(format_request(b"[2]"))

    def has_close_header():
        busy_client.sendall(format_request(b"[1]"))
        response = http.client.HTTPResponse(busy_client)
        response.begin()
        assert response.read() == b"[1]"
        return response.getheader("connection") == "close"

    wait_until(has_close_header)
    assert read_response(waiting_client) == (200, b"[2]")
