"""A source that can be read only once gives the same rows on each replay."""

import gzip
import io
import os
import threading

import pyarrow as pa
import pytest
from helpers import set_kernels_enabled, write_file

from streamlearn import StreamlearnError
from streamlearn.io import replay
from streamlearn.io.arrow import tables
from streamlearn.io.csv import blocks
from streamlearn.io.replay import ReplayableSource
from streamlearn.io.source import map_batches, open_batches
from streamlearn.options import InputOptions

ROWS = [{"a": f'x"{n}', "b": str(n)} for n in range(5000)]
TEXT = "a,b\n" + "".join(f'"x""{n}",{n}\n' for n in range(5000))
OPEN_PIPES = []
EXPECTED = [list(row.values()) for row in ROWS]


def open_pipe(data):
    read_descriptor, write_descriptor = os.pipe()

    def write_data():
        with open(write_descriptor, "wb") as file:
            file.write(data)

    threading.Thread(target=write_data, daemon=True).start()
    OPEN_PIPES.append(open(read_descriptor, "rb", 0))  # noqa: SIM115
    return OPEN_PIPES[-1]


@pytest.fixture(autouse=True)
def close_pipes():
    yield
    while OPEN_PIPES:
        OPEN_PIPES.pop().close()


SOURCES = {
    "pipe": lambda: open_pipe(TEXT.encode()),
    "gzip on a pipe": lambda: open_pipe(gzip.compress(TEXT.encode())),
    "text file": lambda: io.StringIO(TEXT),
    "dicts": lambda: iter(ROWS),
    "stream": lambda: pa.Table.from_pylist(ROWS).to_reader(max_chunksize=700),
    "several": lambda: [pa.Table.from_pylist(ROWS[:9]), iter(ROWS[9:99]), ROWS[99:]],
}


def iter_rows(source):
    set_kernels_enabled(True)
    for batch in map_batches(lambda batch: batch, open_batches(source, InputOptions()), 3):
        yield from map(batch.get_row, range(len(batch)))


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(tables, "BATCH_CELLS", 400)
    monkeypatch.setattr(replay, "MEMORY_BYTES", 20_000)


@pytest.mark.parametrize("source_name", SOURCES)
def test_each_read_restarts_until_buffering_stops(source_name):
    source = ReplayableSource(SOURCES[source_name](), ".")
    for row_count in (1, 2000, 300):
        partial_reader = iter_rows(source)
        assert [next(partial_reader) for _ in range(row_count)] == EXPECTED[:row_count]
    final_reader = iter_rows(source)
    first_row = next(final_reader)
    source.stop_buffering()
    assert [first_row, *final_reader] == EXPECTED
    assert not source.can_replay and not os.listdir()
    with pytest.raises(StreamlearnError, match="cannot be read again"):
        next(iter_rows(source))
    source.close()


def test_file_is_replayable_without_a_buffer():
    source = ReplayableSource(write_file("t.csv", TEXT), ".")
    source.stop_buffering()
    assert source.can_replay and list(iter_rows(source)) == list(iter_rows(source)) == EXPECTED


def test_replay_raises_the_error_of_an_earlier_read():
    def generate_rows_then_fail():
        yield from ROWS
        raise ConnectionError

    source = ReplayableSource(generate_rows_then_fail(), ".")
    for _ in range(2):
        with pytest.raises(ConnectionError):
            list(iter_rows(source))
    source.close()
