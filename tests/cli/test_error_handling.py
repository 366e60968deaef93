"""A failure gives a specific error, keeps the previous output, and leaves no other file."""

import gzip
import json
import os
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
import safetensors
from helpers import (
    COMMAND,
    fit_linear,
    format_csv,
    generate_bookings,
    generate_clicks,
    list_current_directory,
    predict_all,
    read_output_line,
    run_command,
    start_command,
    write_csv,
    write_file,
)

import streamlearn
from streamlearn import ModelError, StreamlearnError
from streamlearn.runtime import tables
from streamlearn.storage import model_file

FIT_ARGUMENTS = ["fit", "--label", "y", "-o", "m"]


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_rlimit_options(resource_type, max_bytes):
    return {"preexec_fn": lambda: resource.setrlimit(resource_type, (max_bytes, max_bytes))}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["numba", "numpy", "vw"])
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: gzip.compress(data)[:-40],
        lambda data: data + b"x\n",
        lambda data: data + b'"x,1\n',
    ],
    ids=["truncated", "ragged", "quote"],
)
def test_bad_input_leaves_the_previous_model(corrupt, engine):
    write_file("m", "previous")
    error = run_command(
        *FIT_ARGUMENTS,
        write_file("t", corrupt(format_csv(generate_clicks(300)).encode())),
        "--engine",
        engine,
        status=1,
    ).stderr
    assert "error: t" in error and "line" in error
    assert list_current_directory() == ["m", "t"] and Path("m").read_text() == "previous"


@pytest.mark.slow
def test_a_failed_predict_leaves_the_previous_output(model_path):
    write_file("out.csv", "previous")
    run_command(
        "predict",
        model_path,
        write_file("t", format_csv(generate_bookings(50)) + "x\n"),
        "-o",
        "out.csv",
        status=1,
    )
    assert Path("out.csv").read_text() == "previous"
    assert list_current_directory() == ["a.model", "out.csv", "t", "train.csv"]


@pytest.mark.slow
def test_a_full_disk_is_an_error(model_path, train_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would truncate .pyc files too
    write_file("m", "previous")
    for command in (
        ["fit", train_path, "--label", "cancelled"],
        ["predict", model_path, train_path],
        ["convert", train_path],
    ):
        assert (
            "cannot write m"
            in run_command(
                *command, "-o", "m", status=1, **get_rlimit_options(resource.RLIMIT_FSIZE, 2000)
            ).stderr
        )
        assert "No space left" in run_command(*command, "-o", "/dev/full", status=1).stderr
    assert Path("m").read_text() == "previous"
    assert list_current_directory() == ["a.model", "m", "train.csv"]


def test_a_full_disk_while_spooling_is_an_error(small_buffers, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: open("/dev/full", "wb", buffering=0))  # noqa: SIM115
    with pytest.raises(StreamlearnError, match=r"cannot spool .* No space left"):
        fit_linear(generate_clicks(20_000), "m", label="y", passes=2)
    assert list_current_directory() == []


@pytest.mark.slow
def test_missing_output_directory_is_reported_before_reading_input():
    with start_command("fit", "--label", "y", "-o", "nowhere/m") as process:
        assert process.wait(60) == 1 and b"does not exist" in process.stderr.read()


@pytest.mark.slow
def test_an_output_that_is_an_input_is_rejected(model_path, train_path):
    os.symlink(train_path, "link")
    for command in (
        ["fit", train_path, "--label", "cancelled", "-o", "link"],
        ["fit", "--label", "cancelled", "--holdout", train_path, "-o", train_path],
        ["predict", model_path, train_path, "-o", model_path],
        ["convert", train_path, "-o", f"./{train_path}"],
        ["profile", train_path, "--report", train_path],
    ):
        assert "is also an input" in run_command(*command, status=2).stderr


@pytest.mark.slow
def test_unreadable_inputs_are_rejected():
    assert "no such file" in run_command(*FIT_ARGUMENTS, "absent.csv", status=1).stderr
    assert "no Parquet file" in run_command(*FIT_ARGUMENTS, ".", status=1).stderr
    assert "no rows" in run_command(*FIT_ARGUMENTS, stdin="x,y\n", status=1).stderr
    assert "cannot read the model" in run_command("predict", "absent", status=1).stderr


@pytest.mark.slow
def test_broken_pipe_exits_with_status_0(model_path):
    path = write_file("t.csv", format_csv(generate_bookings(100) * 2000))
    for command in (["predict", model_path], ["convert", "--quiet"]):
        with start_command(*command, path) as process:
            read_output_line(process)
            process.stdout.close()
            assert process.wait(60) == 0 and b"error" not in process.stderr.read()


def test_an_error_does_not_wait_for_an_open_pipe(model_path):
    with start_command("predict", model_path) as process:
        process.stdin.write(format_csv(generate_bookings(3)).encode() + b"x\n")
        assert process.wait(60) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "signal_number"),
    [("numba", signal.SIGINT), ("numpy", signal.SIGTERM), ("vw", signal.SIGTERM)],
)
def test_unbounded_stream_is_checkpointed_periodically_and_on_a_signal(engine, signal_number):
    header, *lines = format_csv(generate_clicks(2500)).encode().splitlines(keepends=True)
    with start_command(*FIT_ARGUMENTS, "--save-every", 1000, "--engine", engine) as process:
        process.stdin.write(header + b"".join(lines[:1000]))
        wait_until(Path("m").exists)
        assert streamlearn.load("m").summary["rows"] == 1000
        process.stdin.write(b"".join(lines[1000:]))
        wait_until(lambda: streamlearn.load("m").summary["rows"] == 2000)
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number
    assert 2000 <= streamlearn.load("m.partial").summary["rows"] <= 2500
    assert streamlearn.load("m").summary["rows"] == 2000
    assert list_current_directory() == ["m", "m.partial"]


@pytest.mark.slow
def test_signal_during_schema_inference_saves_a_partial_model():
    with start_command(*FIT_ARGUMENTS, "--model", "linear") as process:
        # This exceeds the pipe's capacity, so the write returns only once reading has begun.
        process.stdin.write(format_csv(generate_clicks(1000) * 400).encode())
        process.send_signal(signal.SIGTERM)
        assert process.wait(100) == 143
    assert streamlearn.load("m.partial").evaluate(generate_clicks(500, 1)).auc > 0.65
    assert list_current_directory() == ["m.partial"]


def test_process_killed_during_write_leaves_no_file(model_path):
    with start_command("predict", model_path, "-o", "out.csv") as process:
        process.stdin.write(format_csv(generate_bookings(100) * 1000).encode())
        process.kill()
    assert list_current_directory() == ["a.model", "train.csv"]


@pytest.mark.slow
def test_weight_table_larger_than_memory_is_rejected(monkeypatch, train_path):
    error = run_command(
        "fit",
        train_path,
        "--label",
        "cancelled",
        "-o",
        "m",
        "--model",
        "linear",
        "-b",
        32,
        status=1,
        **get_rlimit_options(resource.RLIMIT_AS, 8 << 30),
    )
    assert "32.0 GB" in error.stderr and "--bits" in error.stderr
    monkeypatch.setattr(tables, "get_available_memory", lambda: 1 << 20)
    for options in (
        {},
        {"model": "net"},
        {"model": "auto"},
        {"engine": "vw"},
        {"model": "counts", "key": "city"},
    ):
        with pytest.raises(StreamlearnError, match="more memory than is available"):
            fit_linear(train_path, label="cancelled", **options)


def test_too_many_token_crosses_are_rejected():
    rows = [
        {"t": " ".join(map(str, range(400))), "u": " ".join(map(str, range(400))), "y": index % 2}
        for index in range(4)
    ]
    with pytest.raises(StreamlearnError, match="limit is 100,000"):
        fit_linear(rows, label="y", tokens="t,u", cross="t,u")


@pytest.mark.slow
def test_memory_does_not_grow_with_row_count():
    def measure_peak_memory(repeat_count):
        header, _, body = (
            format_csv(
                [
                    row | {f"x{index}": row["a"] for index in range(20)}
                    for row in generate_clicks(10_000)
                ]
            )
            .encode()
            .partition(b"\n")
        )
        process = subprocess.Popen([*COMMAND, *FIT_ARGUMENTS, "--quiet"], stdin=subprocess.PIPE)
        with process.stdin:
            process.stdin.writelines([header, b"\n", *[body] * repeat_count])
            return int(
                Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            ), process

    peak_sizes = []
    # The first run may have to compile. The second is long enough to fill a whole window of rows.
    for repeat_count in (30, 200, 2000):
        peak_kilobytes, process = measure_peak_memory(repeat_count)
        assert process.wait(100) == 0
        peak_sizes.append(peak_kilobytes)
    assert peak_sizes[2] < 1.15 * peak_sizes[1]


def test_the_model_is_a_safetensors_file(train_path):
    fit_linear(train_path, model_path := "a.model", label="cancelled", passes=2, time="none")
    with safetensors.safe_open(model_path, "numpy") as file:
        assert json.loads(file.metadata()["streamlearn"])["format"] == 3
        saved_slot_count = len(file.get_tensor("slots"))
    loaded_model = streamlearn.load(model_path)
    assert saved_slot_count == loaded_model.predictor.get_table_stats()["used"]
    # The summary also counts the slots of single rows, which are not saved.
    table_stats = loaded_model.summary["table"]
    assert table_stats["nonzero"] <= saved_slot_count < table_stats["used"]


def corrupt_bytes(data, rng):
    data = bytearray(data)
    if rng.random() < 0.3:
        return data[: rng.randrange(len(data))]
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return data


def test_corrupt_model_file_is_rejected(model_path):
    data, rng = Path(model_path).read_bytes(), random.Random(0)
    for content in [b"", b"a,b\n1,2\n", *(corrupt_bytes(data, rng) for _ in range(300))]:
        with pytest.raises(ModelError):
            streamlearn.load(write_file("damaged", content))


def test_newer_model_format_is_rejected(model_path, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT", 0)
    with pytest.raises(ModelError, match=r"newer.*\nUpgrade"):
        streamlearn.load(model_path)


@pytest.mark.parametrize(
    "corrupt_model",
    [
        lambda metadata, tensors: tensors.update({"time.slots": tensors["time.slots"] | 1 << 31}),
        lambda metadata, tensors: tensors.update({"random.pairs": tensors["random.pairs"][:-1]}),
        lambda metadata, tensors: tensors.update(score_shifts=tensors["score_shifts"][:1]),
        lambda metadata, tensors: metadata["settings"].update(scenarios=["random", "time"]),
        lambda metadata, tensors: metadata["schema"].update(time=None),
        lambda metadata, tensors: metadata["schema"].update(crosses=[[0, 99]]),
        lambda metadata, tensors: metadata["schema"]["columns"][1].update(knots=list(range(99))),
        lambda metadata, tensors: metadata["settings"].update(bits=64),
        lambda metadata, tensors: metadata["labels"].update(classes=list(map(str, range(5000)))),
    ],
)
def test_inconsistent_model_file_is_rejected_before_any_kernel_runs(corrupt_model, model_path):
    metadata, tensors = model_file.read_model_file(model_path)
    corrupt_model(metadata, tensors)
    model_file.write_model_file("forged", metadata, tensors)
    with pytest.raises(ModelError):
        predict_all(streamlearn.load("forged"), write_csv("t.csv", generate_bookings(3)))
