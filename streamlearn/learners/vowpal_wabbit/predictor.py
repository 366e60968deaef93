"""Predict with a Vowpal Wabbit model, through a child process."""

import os
import threading
import weakref

import numpy as np

from streamlearn.io.text.batch import get_string_bytes
from streamlearn.learners.base import Predictor
from streamlearn.learners.tensors import Tensors
from streamlearn.learners.vowpal_wabbit.label_formats import create_label_format
from streamlearn.learners.vowpal_wabbit.process import VowpalWabbitProcess
from streamlearn.learners.vowpal_wabbit.text import Lines
from streamlearn.runtime.arithmetic import Array
from streamlearn.tasks.loss import Loss

MAX_PREDICTION_BYTES = 20  # of one output of one row, as text


class ProcessOwner:
    """An object with at most one child process, from which it detaches after a fork."""

    def __init__(self) -> None:
        self.process: VowpalWabbitProcess | None = None
        self.lock = threading.Lock()
        _process_owners.add(self)

    def close_process(self) -> None:
        if self.process:
            self.process.close()
        self.process = None


_process_owners: weakref.WeakSet[ProcessOwner] = weakref.WeakSet()


class VowpalWabbitPredictor(Predictor, ProcessOwner):
    """Predicts with `model`, a Vowpal Wabbit model file, in a lazily started child process."""

    def __init__(self, model: bytes | None, loss: Loss, bits: int) -> None:
        ProcessOwner.__init__(self)
        self.model, self.loss, self.bits = model, loss, bits

    def predict(self, features: Lines) -> Array:
        with self.lock:
            if not self.process:
                arguments = ["-t", "--quiet", *create_label_format(self.loss).required_flags]
                self.process = VowpalWabbitProcess(
                    arguments, self.model, saves_model=False, writes_predictions=True
                )
            predictions = [np.empty((0, self.loss.output_count), np.float32)]
            try:
                for rows in list_request_slices(self.process, features.row_count, self.loss):
                    lines = features.take(rows)
                    text = get_string_bytes(lines.texts)
                    predictions.append(
                        request_predictions(self.process, text, lines.row_count, self.loss)
                    )
            except BaseException:
                self.close()  # the process is dead or has unread output; the next call starts one
                raise
            return np.concatenate(predictions)

    def get_tensors(self) -> Tensors:
        return {"vw": np.frombuffer(self.model or b"", np.uint8)}

    def get_table_stats(self) -> dict[str, int]:
        return {"slots": 1 << self.bits}

    def close(self) -> None:
        self.close_process()


def list_request_slices(process: VowpalWabbitProcess, row_count: int, loss: Loss) -> list[slice]:
    """Split `row_count` rows into slices whose predictions fit in the pipe, for one read each."""
    slice_row_count = max(
        process.output_pipe_bytes // (2 * MAX_PREDICTION_BYTES * loss.output_count), 1
    )
    return [slice(start, start + slice_row_count) for start in range(0, row_count, slice_row_count)]


def request_predictions(
    process: VowpalWabbitProcess, text: memoryview, row_count: int, loss: Loss
) -> Array:
    process.send_lines(text, row_count)
    words = process.receive_lines(row_count).replace(b":", b" ").split()
    try:
        return create_label_format(loss).parse_predictions(
            np.array(words, np.float32).reshape(row_count, -1)
        )
    except ValueError:
        process.raise_failure("wrote predictions in an unknown format")


def _detach_after_fork() -> None:
    """Detach all child processes after a fork, so that no two parents read the same pipe."""
    for owner in _process_owners:
        if owner.process:
            owner.process.detach()
        owner.process = None
        owner.lock = threading.Lock()  # a thread that was not forked may have held it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_after_fork)
