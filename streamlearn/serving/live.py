"""The model being served, which is reloaded when its file changes."""

import gc
import math
import os
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from streamlearn.errors import ModelError, StreamlearnError
from streamlearn.model import load
from streamlearn.options import PredictOptions
from streamlearn.runtime.files import OUT_OF_SPACE_ERRNOS
from streamlearn.runtime.temporary_files import report_full_disk
from streamlearn.serving.responder import Responder

POLL_SECONDS = 0.1
RETRY_SECONDS = 1.0
MAX_RETRY_CPU_FRACTION = 0.1  # a large, corrupt model file is retried less often


class LiveModel:
    """Serves the model at `path`, and reloads it when the file changes.

    A new model is loaded and warmed up while the old one serves, then swapped in atomically.
    """

    responder: Responder

    def __init__(self, path: str, options: PredictOptions, log: Callable[[str], None]) -> None:
        self.path, self.options, self.log = path, options, log
        self.version = 0  # the number of models loaded so far
        self.reload_error: str | None = None  # the error of the last reload, if it failed
        self._file_signature: tuple[int, ...] | None = None
        self._stop_event = threading.Event()
        self._request_counts: Counter[Responder] = Counter()  # requests that are being scored
        self._request_counts_lock = threading.Lock()

    def start(self) -> None:
        """Load and warm up the model, then watch its file on a background thread."""
        self._file_signature = _get_file_signature(self.path)
        self._load_model(self.path)
        threading.Thread(target=self._watch_file, daemon=True).start()

    def close(self) -> None:
        self._stop_event.set()
        self.responder.model.predictor.close()

    def score_request(self, body: bytes) -> bytes:
        """Return the response to `body` from the current model, which stays open for the call."""
        with self._request_counts_lock:
            responder = self.responder
            self._request_counts[responder] += 1
        try:
            return responder.respond(body)
        finally:
            with self._request_counts_lock:
                self._request_counts[responder] -= 1

    def get_health(self) -> dict[str, Any]:
        responder = self.responder
        return {
            "status": "ok",
            "version": self.version,
            "problem": self.reload_error,
            "rows_learned": responder.model.summary["rows"],
            "inputs": responder.input_columns,
            "outputs": responder.writer.columns,
        }

    def _load_model(self, path: str) -> None:
        model = load(path)
        try:
            responder = Responder(model, self.options)
            responder.warm_up()
        except BaseException:
            model.predictor.close()
            raise
        with self._request_counts_lock:
            self.responder, self.reload_error = responder, None
            self.version += 1

    def _watch_file(self) -> None:
        """Reload when the file changes, and retry after a failure, which may be transient."""
        retry_time = math.inf
        while not self._stop_event.wait(POLL_SECONDS):
            signature = _get_file_signature(self.path)
            if signature == self._file_signature and time.monotonic() < retry_time:
                continue
            start_cpu_time = time.thread_time()
            is_retry, self._file_signature = signature == self._file_signature, signature
            self._reload(is_retry)
            gc.collect()  # a model's table is large, and the collector counts only objects
            delay_seconds = (time.thread_time() - start_cpu_time) / MAX_RETRY_CPU_FRACTION
            retry_time = (
                time.monotonic() + max(delay_seconds, RETRY_SECONDS)
                if self.reload_error
                else math.inf
            )

    def _reload(self, is_retry: bool) -> None:
        """Reload the model from a temporary copy of its file, and log the result.

        The loaded file is memory-mapped, so truncating it would crash the process. If `is_retry`,
        an unchanged error is not logged again.
        """
        old_responder, copy_path = self.responder, self.path
        try:
            with ExitStack() as exit_stack:
                copy_path = self._copy_model_file(exit_stack)
                self._load_model(copy_path)
        except Exception as error:
            cause = str(error) if isinstance(error, StreamlearnError | OSError) else repr(error)
            message = cause.replace(copy_path, self.path).replace("\n", " ")
            if not is_retry or message != self.reload_error:
                self.log(f"WARNING: still serving version {self.version}: {message}")
            self.reload_error = message
        else:
            self.log(f"Serving version {self.version} of {self.path}.")
            self._close_when_unused(old_responder)

    def _copy_model_file(self, exit_stack: ExitStack) -> str:
        """Return the path of a temporary copy, which `exit_stack` deletes."""
        with report_full_disk(f"copy {self.path} for reloading"):
            directory = exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="streamlearn-"))
            try:
                return shutil.copyfile(self.path, os.path.join(directory, "model"))
            except OSError as error:
                if error.errno in OUT_OF_SPACE_ERRNOS:
                    raise
                cause = error.strerror or error
                raise ModelError(f"cannot read the model {self.path}: {cause}.") from None

    def _close_when_unused(self, responder: Responder) -> None:
        """Close the model of `responder` after its in-flight requests complete.

        Closing a `vw` model kills its process, which would fail those requests.
        """
        while self._request_counts[responder]:
            time.sleep(0.01)
        del self._request_counts[responder]
        responder.model.predictor.close()


def _get_file_signature(path: str) -> tuple[int, ...] | None:
    try:
        file_stat = os.stat(path)
    except OSError:
        return None
    return file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns
