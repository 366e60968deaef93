"""Test hot reloading of the served model."""

import errno
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from helpers import fit_linear, generate_bookings, write_file
from polling import wait_until

from streamlearn.errors import StreamlearnError
from streamlearn.options import PredictOptions
from streamlearn.serving import live

BODY = json.dumps(generate_bookings(5, seed=3)).encode()


@contextmanager
def start_live_model(path, **options):
    log_lines = []
    model = live.LiveModel(path, PredictOptions.parse(options | {"json": True}), log_lines.append)
    model.start()
    with closing(model):
        yield model, log_lines


def replace_with_copy(path):
    with open(path, "rb") as file:
        os.replace(write_file("next.model", file.read()), path)


@pytest.mark.slow
def test_failed_reload_is_retried_and_logged_once(train_path, monkeypatch):
    monkeypatch.setattr(live, "RETRY_SECONDS", 0.0)
    monkeypatch.setattr(live, "MAX_RETRY_CPU_FRACTION", 100.0)
    write_file("cities.csv", "city,size\nOslo,small\nLisboa,large\n")
    fit_linear(train_path, "m", label="cancelled", join="cities.csv:city", passes=1, bits=14)
    loaded_paths, load = [], live.load
    monkeypatch.setattr(live, "load", lambda path: loaded_paths.append(path) or load(path))
    with start_live_model("m", join="cities.csv:city") as (model, log_lines):
        expected = model.score_request(BODY)
        os.rename("cities.csv", "moved.csv")
        replace_with_copy("m")
        wait_until(lambda: len(loaded_paths) >= 5)
        assert model.version == 1 and "cities.csv" in model.reload_error
        assert len(log_lines) == 1 and model.score_request(BODY) == expected
        os.rename("moved.csv", "cities.csv")
        wait_until(lambda: model.version == 2)
        assert model.reload_error is None and model.score_request(BODY) == expected


@pytest.mark.slow
def test_full_temporary_directory_is_named_and_the_reload_is_retried(model_path, monkeypatch):
    def copy_to_full_disk(source, target):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), source, None, target)

    with start_live_model(model_path) as (live_model, _):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfile", copy_to_full_disk)
            replace_with_copy(model_path)
            wait_until(lambda: live_model.reload_error)
            assert "No space left" in live_model.reload_error
            assert "TMPDIR" in live_model.reload_error
        wait_until(lambda: live_model.version == 2)


def test_old_vw_process_runs_until_its_requests_are_scored(train_path):
    fit_linear(train_path, "m", label="cancelled", engine="vw", passes=1, bits=14)
    with start_live_model("m") as (model, _), ThreadPoolExecutor(1) as executor:
        expected = model.score_request(BODY)
        old_process = model.responder.model.predictor.process
        is_sent = threading.Event()
        is_released = threading.Event()
        receive = old_process.receive_lines

        def receive_after_release(row_count):
            is_sent.set()
            assert is_released.wait(100)
            return receive(row_count)

        old_process.receive_lines = receive_after_release
        response = executor.submit(model.score_request, BODY)
        assert is_sent.wait(60)
        replace_with_copy("m")
        wait_until(lambda: model.version == 2)
        assert model.score_request(BODY) == expected
        is_released.set()
        assert response.result() == expected
        wait_until(lambda: old_process.child.returncode is not None)


def test_killed_vw_process_fails_one_request_only(train_path):
    fit_linear(train_path, "m", label="cancelled", engine="vw", passes=1, bits=14)
    with start_live_model("m") as (model, _):
        expected = model.score_request(BODY)
        child = model.responder.model.predictor.process.child
        child.kill()
        child.wait()
        with pytest.raises(StreamlearnError, match="signal 9"):
            model.score_request(BODY)
        assert model.score_request(BODY) == expected
