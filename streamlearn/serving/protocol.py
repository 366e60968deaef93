"""One HTTP connection: uvicorn's protocol, with timeouts, bounded buffers and ignored upgrades."""

import asyncio
import json
from collections.abc import Sized
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import CLOSE_HEADER, FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 << 10
MIN_BYTES_PER_SECOND = 16 << 10  # a slower transfer accumulates stall time


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.parser = _UpgradeIgnoringParser(self)
        self.flow = _PipelineFlowControl(transport, self.pipeline)
        self.is_keep_alive_allowed = True
        self._is_receiving_request = False
        self._header_byte_count = 0
        self._stall_seconds = 0.0
        # Both byte counts are relative to the last call of `check_timeout`.
        self._received_byte_count = 0
        self._unsent_byte_count = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._received_byte_count += len(data)
        self._header_byte_count += len(data)  # reset when the headers end and by body data
        super().data_received(data)
        if self._header_byte_count > MAX_HEADER_BYTES:
            limit = f"{MAX_HEADER_BYTES >> 10} KB"
            self._close_with_error(431, f"the request's headers exceed the limit of {limit}.")

    def on_message_begin(self) -> None:
        self._is_receiving_request, self._stall_seconds = True, 0.0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_byte_count = 0
        if not self._is_upgrade_request():
            super().on_headers_complete()
            if not self.is_keep_alive_allowed:
                self.cycle.default_headers = [*self.cycle.default_headers, CLOSE_HEADER]

    def on_body(self, body: bytes) -> None:
        self._header_byte_count = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_upgrade_request():
            self._is_receiving_request = False
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._stall_seconds = 0.0
        super().on_response_complete()

    def check_timeout(self, elapsed_seconds: float, timeout_seconds: float) -> None:
        """Close the connection once the client has stalled for `timeout_seconds`.

        Called periodically, because a timer for each read would slow every request.
        """
        unsent_byte_count = self.transport.get_write_buffer_size()
        sent_byte_count = max(self._unsent_byte_count - unsent_byte_count, 0)
        transfer_seconds = (self._received_byte_count + sent_byte_count) / MIN_BYTES_PER_SECOND
        self._received_byte_count, self._unsent_byte_count = 0, unsent_byte_count
        if not unsent_byte_count and not self._is_waiting_for_input():
            self._stall_seconds = 0.0
            return
        self._stall_seconds = max(self._stall_seconds + elapsed_seconds - transfer_seconds, 0.0)
        if self._stall_seconds <= timeout_seconds:
            return
        if unsent_byte_count:
            self.transport.abort()  # `close` would wait for the client to read
        elif self._is_receiving_request:
            self._close_with_error(408, f"the request stalled for {timeout_seconds:g} seconds.")
        else:
            self.transport.close()

    def _is_waiting_for_input(self) -> bool:
        if self.cycle is None or self.cycle.response_complete:
            return True
        return self.cycle.more_body and not self.flow.read_paused

    def _is_upgrade_request(self) -> bool:
        return self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT"

    def _close_with_error(self, status: int, message: str) -> None:
        cycle = self.cycle
        # A request that has had its response, such as a 413, gets no second one.
        has_response = cycle is not None and cycle.response_started and cycle.more_body
        if not has_response and not self.transport.is_closing():
            body = json.dumps({"error": message})
            self.transport.write(
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n"
                f"\r\n{body}".encode()
            )
        self.transport.close()

    def restart_without_upgrade(self) -> bytes | None:
        """Replace the parser, and return the request line and headers without `Upgrade`."""
        if not self._is_upgrade_request():
            return None
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = _UpgradeIgnoringParser(self)
        headers = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(headers))


class _UpgradeIgnoringParser(httptools.HttpRequestParser):
    """An HTTP parser that parses a request again without its `Upgrade` header.

    httptools skips the body of a request that has that header.

    Java's HttpClient and `curl --http2` send `Upgrade: h2c`, which RFC 9110 lets a server ignore.
    uvicorn's other parser, h11, reads such a body, but is slower for every request.
    """

    def __init__(self, protocol: HttpProtocol) -> None:
        super().__init__(protocol)
        self.protocol = protocol
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def feed_data(self, data: Any) -> None:
        while True:
            try:
                return httptools.HttpRequestParser.feed_data(self.protocol.parser, data)
            except httptools.HttpParserUpgrade as upgrade:
                if (headers := self.protocol.restart_without_upgrade()) is None:
                    raise
                data = headers + data[upgrade.args[0] :]


class _PipelineFlowControl(FlowControl):
    """Flow control that keeps reading paused while `pipeline` has queued requests.

    uvicorn resumes reading after each response, so pipelined requests would queue without bound.
    """

    def __init__(self, transport: asyncio.Transport, pipeline: Sized) -> None:
        super().__init__(transport)
        self.pipeline = pipeline

    def resume_reading(self) -> None:
        if self.read_paused and not self.pipeline:
            super().resume_reading()
