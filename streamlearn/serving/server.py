"""The HTTP server of `serve`, on Starlette and uvicorn."""

import asyncio
import json
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING

from streamlearn.errors import StreamlearnError, import_extra
from streamlearn.options import PredictOptions
from streamlearn.serving.live import LiveModel
from streamlearn.serving.responder import REQUEST_NAME, RequestError

if not TYPE_CHECKING:
    for _module in ("httptools", "starlette", "uvicorn"):
        import_extra(_module, "serve")

import uvicorn
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from streamlearn.serving.connections import BoundedServer

MAX_BODY_BYTES = 4 << 20
# A larger body is scored on a thread, so that it does not block the event loop. For a few rows,
# the thread switch would cost more than the scoring.
MAX_INLINE_BODY_BYTES = 16 << 10
# The next two limits bound the memory of in-flight requests: about ten times each body's size.
MAX_LARGE_REQUESTS = 16  # with a larger body, from reading it to sending the response
SCORING_THREAD_COUNT = 2
SHUTDOWN_TIMEOUT_SECONDS = 10  # for requests in flight, after a signal


def serve(
    path: str, options: PredictOptions, host: str, port: int, log: Callable[[str], None]
) -> None:
    """Serve the model at `path` until a signal arrives. Listening starts after the warm-up."""
    with _bind_socket(host, port) as listener:
        live_model = LiveModel(path, options, log)
        live_model.start()
        with closing(live_model):
            config = uvicorn.Config(
                create_application(live_model),
                ws="none",
                lifespan="off",
                log_config=None,
                log_level="error",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            )
            config.load()
            listener.listen(config.backlog)
            url_host = f"[{host}]" if ":" in host else host
            log(f"Serving {path} on http://{url_host}:{listener.getsockname()[1]}")
            BoundedServer(config, listener).run()


def create_application(live_model: LiveModel) -> Router:
    async def get_health(_: Request) -> Response:
        return JSONResponse(live_model.get_health())

    predict_endpoint = _PredictEndpoint(live_model)
    return Router(
        [Route("/predict", predict_endpoint, methods=["POST"]), Route("/health", get_health)]
    )


class _PredictEndpoint:
    """The `/predict` endpoint.

    As a raw ASGI application, it holds a large request's semaphore slot until the response is sent.
    """

    def __init__(self, live_model: LiveModel) -> None:
        self.live_model = live_model
        self.large_request_slots = asyncio.Semaphore(MAX_LARGE_REQUESTS)
        self.executor = ThreadPoolExecutor(SCORING_THREAD_COUNT)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            _check_body_size(int(Headers(scope=scope).get("content-length", 0)))
            body = bytearray()
            is_complete = await _read_body(receive, body, MAX_INLINE_BODY_BYTES)
            if len(body) <= MAX_INLINE_BODY_BYTES:
                await _send_json(send, *self._score_body(body))
                return
            async with self.large_request_slots:  # TCP flow control delays the rest of the body
                if not is_complete:
                    await _read_body(receive, body, MAX_BODY_BYTES)
                _check_body_size(len(body))
                response = await asyncio.wrap_future(self.executor.submit(self._score_body, body))
                await _send_json(send, *response, wait_until_sent=True)
        except RequestError as error:
            await _send_json(send, error.status, _encode_error(error.message))

    def _score_body(self, body: bytearray) -> tuple[int, bytes]:
        """Score `body`, and return the HTTP status and the JSON response.

        Errors are returned, not raised: an exception in a future would keep the rows in memory.
        """
        try:
            return 200, self.live_model.score_request(bytes(body))
        except RequestError as error:
            return error.status, _encode_error(error.message)
        except Exception as error:  # its message may quote the row, so only its type is logged
            self.live_model.log(f"error: a request failed with {type(error).__name__}.")
            return 500, _encode_error(f"unexpected {error!r}.")


async def _read_body(receive: Receive, body: bytearray, max_bytes: int) -> bool:
    """Append to `body` until its length exceeds `max_bytes`; return whether it is complete."""
    while len(body) <= max_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RequestError(400, f"{REQUEST_NAME} ended early.")
        body += message["body"]
        if not message["more_body"]:
            return True
    return False


async def _send_json(send: Send, status: int, body: bytes, wait_until_sent: bool = False) -> None:
    headers = [(b"content-length", b"%d" % len(body)), (b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body, "more_body": wait_until_sent})
    if wait_until_sent:  # uvicorn drains the write buffer before it takes another message
        await send({"type": "http.response.body", "body": b""})


def _encode_error(message: str) -> bytes:
    text = json.dumps({"error": message}, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        limit = f"{MAX_BODY_BYTES >> 20} MB"
        raise RequestError(
            413, f"{REQUEST_NAME} is larger than the limit of {limit}. Send fewer rows at once."
        )


def _bind_socket(host: str, port: int) -> socket.socket:
    """Return a socket that is bound to `host` and `port`, but not yet listening.

    Binding first reports a port in use before the model is loaded.
    """
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, socket_type, protocol, _, address = addresses[0]
        listener = socket.socket(family, socket_type, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise StreamlearnError(
            f"cannot listen on {host}, port {port}: {error.strerror}.\n"
            "Give another --host or --port."
        ) from None
    return listener
