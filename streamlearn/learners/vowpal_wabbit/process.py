"""Run Vowpal Wabbit and verify its output, because it exits with status 0 after most errors."""

import os
import re
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from streamlearn.errors import StreamlearnError
from streamlearn.io.streams import enlarge_pipe
from streamlearn.learners.vowpal_wabbit.child import ERRNO_STATUS_OFFSET
from streamlearn.runtime.temporary_files import discard_file, report_full_disk

LOG_TAIL_BYTES = 20_000
WRITE_ACTION = "write Vowpal Wabbit's temporary files"


def _check_installed() -> None:
    if sys.platform == "win32":
        raise StreamlearnError("the vw engine does not run on Windows.\nTrain without --engine vw.")
    if find_spec("vowpalwabbit") is None:
        raise StreamlearnError(
            "the vw engine needs the vowpalwabbit package, which is not installed.\n"
            "Run `pip install vowpalwabbit` on a Python that it has a wheel for, or train without "
            "--engine vw."
        )


class VowpalWabbitProcess:
    def __init__(
        self, arguments: list[str], model: bytes | None, saves_model: bool, writes_predictions: bool
    ) -> None:
        _check_installed()
        self.sent_row_count = 0
        cleanup = ExitStack()
        self.close = weakref.finalize(self, cleanup.close)
        with report_full_disk(WRITE_ACTION):
            files = [tempfile.TemporaryFile() for _ in range(3)]  # noqa: SIM115
            initial_model_file, self.model_file, self.log_file = files
            for file in files:
                cleanup.callback(discard_file, file)
            initial_model_file.write(model or b"")
            initial_model_file.flush()
        descriptors = [
            initial_model_file.fileno() if model else -1,
            self.model_file.fileno() if saves_model else -1,
        ]
        command = [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("child.py")),
            *map(str, descriptors),
        ]
        self.child: Any = subprocess.Popen(
            [
                *command,
                *arguments,
                "--strict_parse",
                "--log_output",
                "stderr",
                *["-p", "/dev/stdout"] * writes_predictions,
            ],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if writes_predictions else subprocess.DEVNULL,
            stderr=self.log_file,
            pass_fds=[descriptor for descriptor in descriptors if descriptor >= 0],
            env=os.environ | {"TMPDIR": tempfile.gettempdir()},
            start_new_session=True,  # SIGINT would end the child before it saves its model
        )
        cleanup.enter_context(self.child)
        cleanup.callback(self.child.kill)
        enlarge_pipe(self.child.stdin)
        self.output_pipe_bytes = enlarge_pipe(self.child.stdout) if writes_predictions else 0

    def detach(self) -> None:
        """After a fork, close the inherited files and leave the parent's child process running."""
        self.close.detach()
        self.child.returncode = 0  # only the parent process may wait for it
        for file in filter(
            None, (self.child.stdin, self.child.stdout, self.model_file, self.log_file)
        ):
            file.close()

    def send_lines(self, lines: memoryview, row_count: int) -> None:
        self.sent_row_count += row_count
        try:
            while len(lines):
                lines = lines[self.child.stdin.write(lines) :]
        except BrokenPipeError:
            self.raise_failure("stopped reading")

    def receive_lines(self, row_count: int) -> bytes:
        """Read the predictions of the last `row_count` rows, which must fit in the pipe."""
        chunks = []
        while row_count > 0:
            if not (chunk := os.read(self.child.stdout.fileno(), 1 << 20)):
                self.raise_failure("stopped writing predictions")
            chunks.append(chunk)
            row_count -= chunk.count(b"\n")
        return b"".join(chunks)

    def finish_training(self) -> bytes:
        """Return the saved model, after checking that the process trained on every row sent."""
        self.child.stdin.close()
        if self.child.wait():
            self.raise_failure("failed")
        match = re.search(r"^number of examples = (\d+)", self._read_log_tail(), re.MULTILINE)
        if not match or int(match[1]) != self.sent_row_count:
            self.raise_failure(
                f"trained on {int(match[1]) if match else 0:,} of {self.sent_row_count:,} rows"
            )
        self.model_file.seek(0)
        if not (model := self.model_file.read()):
            self.raise_failure("saved no model")
        self.close()
        return model

    def raise_failure(self, description: str) -> NoReturn:
        self.child.stdin.close()
        try:
            status = self.child.wait(2)
        except subprocess.TimeoutExpired:
            status = 0
        messages = re.findall(r"(?:\[(?:error|critical)\]|Error:) *(.*)", self._read_log_tail())
        cause = f"signal {-status}" if status < 0 else "no reason given"
        cause = messages[-1][:300].rstrip(".") if messages else cause
        try:
            self._check_free_space(status)
        except StreamlearnError as error:
            raise StreamlearnError(f"Vowpal Wabbit failed: {error}") from None
        except OSError as error:
            cause = error.strerror or cause
        finally:
            self.close()
        raise StreamlearnError(f"Vowpal Wabbit {description} ({cause}).")

    def _check_free_space(self, exit_status: int) -> None:
        """Raise if the child could not write its model, or its log with the example count."""
        with report_full_disk(WRITE_ACTION):
            if (error_number := exit_status - ERRNO_STATUS_OFFSET) > 0:
                raise OSError(error_number, os.strerror(error_number))
            self.log_file.seek(0, os.SEEK_END)
            self.log_file.write(b"\n")
            self.log_file.flush()

    def _read_log_tail(self) -> str:
        self.log_file.seek(max(self.log_file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES, 0))
        return self.log_file.read(LOG_TAIL_BYTES).decode(errors="replace")
