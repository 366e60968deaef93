import pytest
from helpers import fit_linear, generate_bookings, write_csv

from streamlearn.dataset import spool
from streamlearn.io.csv import blocks
from streamlearn.runtime.engine import select_engine
from streamlearn.schema import inference_sample


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reset_engine():
    select_engine("numpy")


@pytest.fixture
def small_buffers(monkeypatch):
    """Shrink the inference sample, blocks and spool chunks, so a small file exceeds them."""
    monkeypatch.setattr(inference_sample, "INFERENCE_SAMPLE_CELL_COUNT", 20_000)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr(spool, "CHUNK_BYTES", 200_000)


@pytest.fixture
def train_path():
    return write_csv("train.csv", generate_bookings(2000, seed=0))


@pytest.fixture
def test_path():
    return write_csv("test.csv", generate_bookings(600, seed=1))


@pytest.fixture
def model_path(train_path):
    fit_linear(train_path, "a.model", label="cancelled", passes=2)
    return "a.model"
