"""Test DataSource selection for each input type, and registration of a new source type."""

import io
import os
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import write_file

import streamlearn
from streamlearn import DataError
from streamlearn.io.replay import ReplayableSource
from streamlearn.io.sources import registry
from streamlearn.io.sources.base import RecordBatchSource
from streamlearn.io.sources.files import FileSource
from streamlearn.io.sources.rows import RowSource
from streamlearn.io.sources.stream import StreamSource
from streamlearn.io.sources.table import TableSource

TEXT = "a,b\n1,2\n"
TABLE = pa.table({"a": [1], "b": [2]})


def create_named_pipe():
    os.mkfifo("pipe")
    return "pipe"


@pytest.mark.parametrize(
    ("create_input", "expected_type", "is_replayable", "size_bytes"),
    [
        (lambda: write_file("t.csv", TEXT), FileSource, True, len(TEXT)),
        (Path, FileSource, True, None),
        (lambda: "-", StreamSource, False, None),
        (create_named_pipe, StreamSource, False, None),
        (lambda: io.StringIO(TEXT), StreamSource, False, None),
        (lambda: TABLE, TableSource, True, None),
        (TABLE.to_reader, TableSource, False, None),
        (TABLE.to_pylist, RowSource, True, None),
        (lambda: iter(TABLE.to_pylist()), RowSource, False, None),
    ],
)
def test_source_properties(create_input, expected_type, is_replayable, size_bytes):
    source = registry.create_source(create_input())
    assert type(source) is expected_type
    assert (source.is_replayable, source.size_bytes) == (is_replayable, size_bytes)


def test_missing_file_is_reported_before_any_batch():
    with pytest.raises(DataError, match=r"cannot read absent\.csv: there is no such file"):
        next(streamlearn.read([write_file("t.csv", TEXT), "absent.csv"]))


def test_registered_source_is_read_and_replayed(monkeypatch):
    class QuerySource(RecordBatchSource):
        def __init__(self, url):
            self.name, self.batches = url, iter(TABLE.to_batches())

        @classmethod
        def can_read(cls, value):
            return value == "query:t"

        def iter_record_batches(self):
            return self.batches

    monkeypatch.setattr(registry, "SOURCE_TYPES", (QuerySource, *registry.SOURCE_TYPES))
    source = ReplayableSource(["query:t", write_file("t.csv", TEXT)], spool_directory=None)
    for _ in range(2):
        table = pa.Table.from_batches(streamlearn.read(source))
        assert table.to_pydict() == {"a": ["1", "1"], "b": ["2", "2"]}
    source.close()
