"""Test that a disk-full error names the affected file or directory and a remedy."""

import errno
import io
import os
import resource
import subprocess
import tempfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    COMMAND,
    create_csv_stream,
    fit_linear,
    format_csv,
    generate_bookings,
    generate_clicks,
    predict_all,
    run_command,
)

import streamlearn
from streamlearn.errors import StreamlearnError
from streamlearn.io import replay
from streamlearn.runtime.temporary_files import report_full_disk

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


def fill_temporary_disk(monkeypatch):
    """Simulate a full disk: each new temporary file buffers writes, and fails when flushed."""

    def open_full_file(*args, **kwargs):
        return open("/dev/full", "r+b")

    monkeypatch.setattr(tempfile, "TemporaryFile", open_full_file)


def get_error_message(function, *args, **kwargs):
    with pytest.raises(StreamlearnError) as exception_info:
        function(*args, **kwargs)
    return str(exception_info.value)


def limit_file_size(max_bytes):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


@pytest.mark.parametrize("is_file", [True, False])
def test_full_disk_error_names_replay_buffer_directory(is_file, monkeypatch):
    monkeypatch.setattr(replay, "MEMORY_BYTES", 100)
    fill_temporary_disk(monkeypatch)
    source = create_csv_stream(generate_clicks(50)) if is_file else iter(generate_clicks(50))
    message = get_error_message(fit_linear, source, "m", label="y")
    assert message.startswith(f"cannot buffer the input for a second read in {os.getcwd()}: No sp")
    assert not os.path.exists("m")


def test_full_disk_error_names_spool_directory(small_buffers, monkeypatch):
    fill_temporary_disk(monkeypatch)
    message = get_error_message(fit_linear, generate_clicks(20_000), "m", label="y", passes=2)
    assert message.startswith(f"cannot spool the rows in {os.getcwd()}: No space left")


@pytest.mark.parametrize("file_format", ["zip", "parquet"])
def test_full_disk_error_names_directory_of_seekable_copy(file_format, model_path, monkeypatch):
    stream = io.BytesIO()
    if file_format == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("rows.csv", format_csv(generate_bookings(5)))
    else:
        pq.write_table(pa.Table.from_pylist(generate_bookings(5)), stream)
    stream.seek(0)
    fill_temporary_disk(monkeypatch)
    message = get_error_message(predict_all, streamlearn.load(model_path), stream)
    assert f"{tempfile.gettempdir()}: No space left" in message and "TMPDIR" in message
    assert "cannot read" not in message


@pytest.mark.slow
def test_vw_scoring_error_names_the_temporary_directory_and_not_the_output(train_path):
    fit_linear(train_path, "m", label="cancelled", engine="vw", passes=1, bits=14)
    run_command("predict", "m", train_path, "-o", os.devnull)  # fills the kernel cache
    result = run_command(
        "predict", "m", train_path, "-o", os.devnull, status=1, preexec_fn=limit_file_size(99)
    )
    assert f"Vowpal Wabbit's temporary files in {tempfile.gettempdir()}" in result.stderr
    assert os.devnull not in result.stderr


def test_vw_training_names_the_cause_when_its_log_is_unwritable(train_path, monkeypatch):
    files = iter([tempfile.TemporaryFile(), tempfile.TemporaryFile(), open("/dev/full", "r+b")])  # noqa: SIM115
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: next(files))
    options = {"label": "cancelled", "engine": "vw", "passes": 1, "bits": 14}
    message = get_error_message(fit_linear, train_path, "m", **options)
    assert f"{tempfile.gettempdir()}: No space left" in message


@pytest.mark.slow
@pytest.mark.parametrize("command", ["inspect", "evaluate", "predict"])
def test_full_disk_error_names_standard_output(command, model_path, test_path):
    arguments = [command, model_path] if command == "inspect" else [command, model_path, test_path]
    with open("/dev/full", "wb") as output:
        result = subprocess.run(
            [*COMMAND, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, timeout=200
        )
    assert result.returncode == 1
    assert "cannot write standard output: No space left on device.\nFree" in result.stderr


def test_missing_writable_temporary_directory_is_reported(monkeypatch):
    def find_no_directory():
        raise FileNotFoundError(errno.ENOENT, "No usable temporary directory found")

    monkeypatch.setattr(tempfile, "gettempdir", find_no_directory)
    with pytest.raises(StreamlearnError, match="is full or read-only"), report_full_disk("copy"):
        tempfile.TemporaryFile()  # noqa: SIM115


def test_other_errors_are_not_reported_as_a_full_disk():
    with pytest.raises(FileNotFoundError, match="absent"), report_full_disk("copy"):
        os.stat("absent")
