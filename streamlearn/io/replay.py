"""Make any source replayable, by buffering the inputs that can be read only once."""

import io
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streamlearn.errors import StreamlearnError
from streamlearn.io.batches import LazyBatch
from streamlearn.io.partition import Partition
from streamlearn.io.record_reader import read_record_batches
from streamlearn.io.request import ConstantResolver, Header, ReadRequest
from streamlearn.io.sources.base import DataSource, RecordBatchSource
from streamlearn.io.sources.registry import InputLike, SourceLike, create_source, list_inputs
from streamlearn.io.streams import PollableReader, RawStream, ReadInterruptedError
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.runtime.temporary_files import discard_file, report_full_disk

MEMORY_BYTES = 64 << 20  # a larger buffer moves to a temporary file
LENGTH_PREFIX_BYTES = 8  # before each serialized record batch


class ReplayableSource(list[InputLike]):
    """The inputs of `source`. Each read starts from the beginning, and ends the previous read.

    Inputs that are not replayable are buffered in `spool_directory`, until `stop_buffering`.
    """

    def __init__(self, source: SourceLike, spool_directory: str | None) -> None:
        super().__init__(list_inputs(source))
        self.buffers: list[_ReplayBuffer] = []
        for index, data_source in enumerate(map(create_source, self)):
            if not data_source.is_replayable:
                self.buffers.append(_ReplayBuffer(data_source, spool_directory))
                self[index] = _BufferedSource(self.buffers[-1])

    @property
    def can_replay(self) -> bool:
        return all(buffer.is_buffering for buffer in self.buffers)

    def stop_buffering(self) -> None:
        """Stop buffering the inputs. The current read can finish, but no new read can start."""
        for buffer in self.buffers:
            buffer.is_buffering = False  # the next read from the input frees the buffer

    def close(self) -> None:
        for buffer in self.buffers:
            buffer.close()


class _BufferedSource(DataSource):
    """A source of one partition, read through its replay buffer."""

    def __init__(self, buffer: "_ReplayBuffer") -> None:
        self.buffer, self.source = buffer, buffer.source
        self.name, self.runs_caller_code = self.source.name, self.source.runs_caller_code

    @classmethod
    def can_read(cls, value: object) -> bool:
        return False

    @property
    def is_replayable(self) -> bool:
        return self.buffer.is_buffering

    @property
    def requires_caller_thread(self) -> bool:
        return self.source.requires_caller_thread

    def list_partitions(self) -> list[Partition]:
        return [replace(self.buffer.partition, file=self.buffer.create_reader())]

    def read_header(self, partition: Partition, request: ReadRequest) -> Header:
        raise NotImplementedError("the partition of a buffered source is not replayable")

    def open_partition(
        self, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
    ) -> Iterator[LazyBatch]:
        if not isinstance(self.source, RecordBatchSource):
            return self.source.open_partition(partition, request, get_constants)
        assert isinstance(partition.file, _ReplayReader)
        record_batches = _deserialize_batches(partition.file)
        return read_record_batches(record_batches, partition, request, get_constants)


class _ReplayBuffer:
    """The bytes that `source` has produced so far. Only the latest reader may read them."""

    def __init__(self, source: DataSource, directory: str | None) -> None:
        self.source, self.directory = source, directory
        (self.partition,) = source.list_partitions()
        self.file = tempfile.SpooledTemporaryFile(MEMORY_BYTES, dir=directory)  # noqa: SIM115
        self.size, self.is_buffering = 0, True
        self.input_stream: RawStream | _BatchSerializer | None = None
        self.latest_reader: _ReplayReader | None = None
        self.error: BaseException | None = None
        self.lock, self.stack = threading.Lock(), ExitStack()

    def create_reader(self) -> "_ReplayReader":
        if self.latest_reader and not self.is_buffering:
            raise StreamlearnError("the input cannot be read again.")
        self.latest_reader = _ReplayReader(self)
        return self.latest_reader

    def get_input_stream(self) -> "RawStream | _BatchSerializer":
        """Return the input stream. It is opened lazily, because opening a named pipe blocks."""
        if self.input_stream is None:
            if isinstance(self.source, RecordBatchSource):
                self.input_stream = _BatchSerializer(self.source.iter_record_batches())
            else:
                assert self.partition.file is not None
                self.input_stream = RawStream.open(self.partition.file, ReadMonitor(), self.stack)
        return self.input_stream

    def read(self, reader: "_ReplayReader", output: memoryview) -> int:
        with self.lock:
            if reader is not self.latest_reader:
                raise ReadInterruptedError("interrupted.")
            if reader.offset < self.size:
                self.file.seek(reader.offset)
                byte_count = self.file.readinto(output)
            else:
                byte_count = self._read_input(output)
            reader.offset += byte_count
            return byte_count

    def _read_input(self, output: memoryview) -> int:
        if self.error:  # otherwise a later reader would see the failure as the end of the input
            raise self.error
        try:
            byte_count = self.get_input_stream().readinto(output)
            if self.is_buffering:
                with report_full_disk("buffer the input for a second read", self.directory):
                    self.file.seek(self.size)
                    self.size += self.file.write(output[:byte_count])
                    self.file.flush()
            else:
                self.file.close()
        except BaseException as error:
            self.error = error
            raise
        return byte_count

    def close(self) -> None:
        self.latest_reader, self.is_buffering = None, False
        discard_file(self.file)
        self.stack.close()


class _ReplayReader(PollableReader):
    def __init__(self, buffer: _ReplayBuffer) -> None:
        self.buffer, self.offset = buffer, 0

    def seekable(self) -> bool:
        """Return whether the input is seekable, which RawStream uses to detect a live pipe."""
        return not self.buffer.get_input_stream().is_live

    def is_ready(self, timeout_seconds: float) -> bool:
        if self is not self.buffer.latest_reader or self.offset < self.buffer.size:
            return True
        return self.buffer.get_input_stream().is_ready(timeout_seconds)

    def readinto(self, output: Any) -> int:
        return self.buffer.read(self, memoryview(output))


class _BatchSerializer:
    """Serializes each record batch as a separate IPC stream, since their schemas may differ."""

    is_live = True

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self.batches, self.pending = batches, io.BytesIO()

    def is_ready(self, timeout_seconds: float) -> bool:
        return True

    def readinto(self, output: memoryview) -> int:
        if byte_count := self.pending.readinto(output):
            return byte_count
        if (batch := next(self.batches, None)) is None:
            return 0
        with pa.ipc.new_stream(stream := pa.BufferOutputStream(), batch.schema) as writer:
            writer.write(batch)
        length_prefix = stream.tell().to_bytes(LENGTH_PREFIX_BYTES, "little")
        self.pending = io.BytesIO(length_prefix + stream.getvalue())
        return self.pending.readinto(output)


def _deserialize_batches(reader: _ReplayReader) -> Iterator[pa.RecordBatch]:
    file = io.BufferedReader(reader)
    while length_prefix := file.read(LENGTH_PREFIX_BYTES):
        yield from pa.ipc.open_stream(file.read(int.from_bytes(length_prefix, "little")))
