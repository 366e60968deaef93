"""Accept a bounded number of connections, and close those that stall."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn

from streamlearn.serving.protocol import HttpProtocol

MAX_CONNECTIONS = 512
TIMEOUT_SECONDS = 10.0
SATURATED_TIMEOUT_SECONDS = 2.0  # while other clients wait for a connection
TIMEOUT_CHECK_SECONDS = 0.5
ACCEPT_RETRY_SECONDS = 0.01


class BoundedServer(uvicorn.Server):
    """A uvicorn server with a connection limit. Excess clients wait in the listener's backlog.

    asyncio's own server accepts until the file descriptors run out, and uvicorn's
    `limit_concurrency` only rejects requests on connections that are already open.
    """

    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self._listener = listener
        self._connections: set[Any] = self.server_state.connections
        self._opening_tasks: set[asyncio.Task[None]] = set()
        self._connection_limit = _get_connection_limit()
        self._is_saturated = False  # whether a client had to wait since the last timeout check

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        if sys.platform == "win32":  # its default event loop has no add_reader
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(self.serve())
        else:
            super().run()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        self._resume_accepting()
        self._timeout_task = self._loop.create_task(self._check_timeouts())

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop.remove_reader(self._listener)
        await asyncio.gather(*self._opening_tasks)
        await super().shutdown([self._listener])

    def _resume_accepting(self) -> None:
        if not self.should_exit:
            self._loop.add_reader(self._listener, self._accept_connections)

    def _pause_accepting(self) -> None:
        self._is_saturated = True
        self._loop.remove_reader(self._listener)
        self._loop.call_later(ACCEPT_RETRY_SECONDS, self._resume_accepting)

    def _accept_connections(self) -> None:
        """Accept clients from the backlog up to the connection limit, or pause if it is reached."""
        free_slot_count = self._connection_limit - len(self._connections) - len(self._opening_tasks)
        if free_slot_count <= 0:
            self._pause_accepting()
        for _ in range(free_slot_count):
            try:
                client_socket, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError:  # no file descriptor is free
                self._pause_accepting()
                return
            task = self._loop.create_task(self._open_connection(client_socket))
            self._opening_tasks.add(task)
            task.add_done_callback(self._opening_tasks.discard)

    async def _open_connection(self, client_socket: socket.socket) -> None:
        protocol = HttpProtocol(self.config, self.server_state, self.lifespan.state)
        try:
            await self._loop.connect_accepted_socket(lambda: protocol, client_socket)
        except OSError:
            client_socket.close()

    async def _check_timeouts(self) -> None:
        while True:
            await asyncio.sleep(TIMEOUT_CHECK_SECONDS)
            timeout_seconds = SATURATED_TIMEOUT_SECONDS if self._is_saturated else TIMEOUT_SECONDS
            for connection in list(self._connections):
                # Otherwise busy keep-alive clients would starve those in the backlog.
                connection.is_keep_alive_allowed = not self._is_saturated
                connection.check_timeout(TIMEOUT_CHECK_SECONDS, timeout_seconds)
            self._is_saturated = False


def _get_connection_limit() -> int:
    """Return MAX_CONNECTIONS, capped at half of the file descriptor limit.

    The remaining descriptors let a reload open files.
    """
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        if (descriptor_limit := os.sysconf("SC_OPEN_MAX")) > 0:
            return min(MAX_CONNECTIONS, descriptor_limit // 2)
    return MAX_CONNECTIONS
