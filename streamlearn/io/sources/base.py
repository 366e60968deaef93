"""The interface of data sources."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import pyarrow as pa

from streamlearn.io.batches import LazyBatch
from streamlearn.io.file_reader import read_file_batches, read_file_header
from streamlearn.io.partition import Partition
from streamlearn.io.record_reader import convert_header, read_record_batches
from streamlearn.io.request import ConstantResolver, Header, ReadRequest


class DataSource(ABC):
    """One input of a read. The constructor takes the input value and must not read data."""

    name: str  # for messages
    runs_caller_code = True  # reading calls methods of an object that the caller passed

    @classmethod
    @abstractmethod
    def can_read(cls, value: object) -> bool:
        """Return whether the user's `value` is an input of this source type."""

    @property
    def is_replayable(self) -> bool:
        """Whether the source can be read again from its start."""
        return False

    @property
    def size_bytes(self) -> int | None:
        """The number of bytes that a full read reports to its monitor, if that is known."""
        return None

    @property
    def requires_caller_thread(self) -> bool:
        """Whether only the calling thread may read the source, as with a database cursor."""
        return False

    def list_partitions(self) -> list[Partition]:
        """Return one Partition per file or table, in read order. Called once per read."""
        return [Partition(self.name, is_replayable=self.is_replayable)]

    @abstractmethod
    def read_header(self, partition: Partition, request: ReadRequest) -> Header:
        """Return the columns that a replayable `partition` stores."""

    @abstractmethod
    def open_partition(
        self, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
    ) -> Iterator[LazyBatch]:
        """Yield at least one batch, with the constant columns of `get_constants` appended."""


class RecordBatchSource(DataSource):
    """A source of typed values. A subclass needs only `can_read` and `iter_record_batches`."""

    @abstractmethod
    def iter_record_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield batches of a bounded size: at least one, even if there are no rows."""

    def read_header(self, partition: Partition, request: ReadRequest) -> Header:
        return convert_header(next(self.iter_record_batches()), partition, request)

    def open_partition(
        self, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
    ) -> Iterator[LazyBatch]:
        return read_record_batches(self.iter_record_batches(), partition, request, get_constants)


class ByteSource(DataSource):
    """A source of CSV, JSON Lines or Parquet bytes, which each partition has as its `file`."""

    def read_header(self, partition: Partition, request: ReadRequest) -> Header:
        return read_file_header(partition, request)

    def open_partition(
        self, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
    ) -> Iterator[LazyBatch]:
        return read_file_batches(partition, request, get_constants)
