"""Measurements inside one process: `python -m probes FUNCTION ARGUMENT...` prints JSON."""

import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from input_formats import LEARNERS

import streamlearn


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_latency(model: str, path: str) -> dict[str, float]:
    """Return the median milliseconds to score one row, through a pipe and from Python."""
    with open(path, "rb") as file:
        header, *lines = itertools.islice(file, 1001)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["streamlearn", "predict", model], bufsize=0, **pipes) as process:
        process.stdin.write(header)
        process.stdout.readline()
        pipe_seconds = [
            measure_seconds(
                lambda csv_line=csv_line: (process.stdin.write(csv_line), process.stdout.readline())
            )
            for csv_line in lines
        ]
    loaded_model, rows = streamlearn.load(model), next(streamlearn.read(path))[:1000].to_pylist()
    python_seconds = [
        measure_seconds(lambda row=row: loaded_model.predict_one(row)) for row in rows
    ]
    return {
        "pipe": 1000 * statistics.median(pipe_seconds),
        "python": 1000 * statistics.median(python_seconds),
    }


def measure_stages(path: str, gzip_path: str) -> dict[str, float]:
    """Return the seconds that each stage's innermost call takes on a click log, on one thread."""
    import numpy as np

    from streamlearn.dataset.batch import Batch
    from streamlearn.io.csv import splitter
    from streamlearn.io.csv.block_stats import BlockStats
    from streamlearn.io.csv.blocks import BLOCK_BYTES
    from streamlearn.io.source import open_batches
    from streamlearn.io.streams import ByteStream, RawStream
    from streamlearn.options import InputOptions
    from streamlearn.runtime.context import TrainingContext
    from streamlearn.runtime.engine import select_engine
    from streamlearn.runtime.progress import ReadMonitor

    def read_to_end(name: str) -> None:
        buffer = bytearray(BLOCK_BYTES)
        with open(name, "rb", 0) as file, ExitStack() as exit_stack:
            stream = ByteStream.open(RawStream(file, ReadMonitor()), name, None, exit_stack)
            while stream.fill(buffer, 0, len(buffer)):
                pass

    def wrap_with_timer(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            start_time, result = time.perf_counter(), function(*arguments)
            stage_seconds[stage] = stage_seconds.get(stage, 0) + time.perf_counter() - start_time
            return result

        return wrapper

    def read_batches() -> Iterable[Any]:
        select_engine("numba")
        return (batch.parse() for batch in open_batches(path, InputOptions()))

    model = streamlearn.fit(
        next(streamlearn.read(path)),
        label="click",
        ignore="id",
        categorical="*",
        model="linear",
        passes=1,
    )
    next(iter(read_batches()))
    stage_seconds = {
        "read": measure_seconds(partial(read_to_end, path)),
        "gunzip": measure_seconds(partial(read_to_end, gzip_path)),
    }
    splitter.split_block = wrap_with_timer("split", splitter.split_block)
    BlockStats.from_bytes = wrap_with_timer("split", BlockStats.from_bytes)
    context = TrainingContext(thread_count=1)
    for cells in read_batches():
        features = wrap_with_timer("hash", model.encoder.encode)(cells)
        batch = Batch(
            features, model.task.label_encoder.encode(cells), np.ones(len(cells), np.float32)
        )
        wrap_with_timer("learn", model.learner.partial_fit)(batch, context)
    return stage_seconds


def measure_python_api(source_type: str, path: str) -> list[float]:
    """Return the seconds for each row of the input format table, without imports and loading."""
    import pandas as pd

    source = path if source_type == "path" else pd.read_csv(path)
    source = source.to_dict("records") if source_type == "dicts" else source
    streamlearn.fit(next(streamlearn.read(path))[:1000], label="click", model="linear", passes=1)
    calls = []
    for name, options in LEARNERS.items():
        model = streamlearn.load(f"{name}.model")
        calls.append(partial(streamlearn.fit, source, label="click", **options))
        calls.append(lambda model=model: sum(map(len, model.predict(source))))
    calls += [
        partial(streamlearn.load("linear.model").explain, source),
        partial(streamlearn.load("linear.model").evaluate, source),
        partial(streamlearn.convert, source, "out.vw", label="click"),
        partial(streamlearn.profile, source, label="click"),
        partial(streamlearn.tune, source, label="click", model="linear"),
    ]
    return [measure_seconds(call) for call in calls]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
