"""Each input row's split key, on disk, and the sources that select rows by that key.

A key is a float64: a timestamp or a hash bucket. NaN marks a row that is in no fold. A row is
identified by its partition and line number, which no reading option or transformer changes.
"""

import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from streamlearn.io.batches import LazyBatch
from streamlearn.io.partition import Partition
from streamlearn.io.request import ConstantResolver, Header, ReadRequest
from streamlearn.io.source import SourceLike, list_inputs
from streamlearn.io.sources.base import DataSource
from streamlearn.io.sources.registry import create_source
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.temporary_files import discard_file, report_full_disk

KEY_BYTES = 8
CHUNK_KEY_COUNT = 1 << 18
KeyPredicate = Callable[[Array], Array]  # maps keys to a bool mask, which is false for NaN


class PartitionCounter:
    """Numbers the partitions of one read. Each has at least one batch, and its own InputContext."""

    def __init__(self) -> None:
        self._context: InputContext | None = None
        self._index = -1

    def get_index(self, cells: TextBatch) -> int:
        """Return the partition index of `cells`. Must be called on every batch, in order."""
        if cells.input is not self._context:
            self._context, self._index = cells.input, self._index + 1
        return self._index


class RowKeyStore:
    """A temporary file with one key for each line of each partition. Reads are thread-safe.

    The bits are stored inverted, so a line that was never written reads as NaN.
    """

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._offsets = [0]  # in keys: the start of each partition, then the end of the last
        self._lock = threading.Lock()

    def close(self) -> None:
        discard_file(self._file)

    def clear(self) -> None:
        self._file.truncate(0)
        self._offsets = [0]

    def write(self, partition_index: int, line_numbers: Array, keys: Array) -> None:
        """Store the `keys` of a batch. Batches must arrive in input order."""
        while len(self._offsets) < partition_index + 2:
            self._offsets.append(self._offsets[-1])
        if not len(keys):
            return
        first_line = int(line_numbers.min())
        bits = np.zeros(int(line_numbers.max()) + 1 - first_line, np.uint64)
        bits[line_numbers - first_line] = ~np.ascontiguousarray(keys, np.float64).view(np.uint64)
        offset = self._offsets[partition_index] + first_line
        self._offsets[-1] = offset + len(bits)
        with report_full_disk("store each row's fold", self.directory):
            self._file.seek(offset * KEY_BYTES)
            self._file.write(bits.data)
            self._file.flush()

    def read(self, partition_index: int, line_numbers: Array) -> Array:
        """Return the key of each of `line_numbers`."""
        if not len(line_numbers) or partition_index + 1 >= len(self._offsets):
            return np.full(len(line_numbers), np.nan)
        start, stop = self._offsets[partition_index : partition_index + 2]
        first_line = int(line_numbers.min())
        key_count = int(line_numbers.max()) + 1 - first_line
        return self._read_range(start + first_line, key_count, stop)[line_numbers - first_line]

    def iter_chunks(self) -> Iterator[Array]:
        """Yield all keys in chunks, with NaN for each line without a key."""
        for offset in range(0, self._offsets[-1], CHUNK_KEY_COUNT):
            yield self._read_range(offset, CHUNK_KEY_COUNT, self._offsets[-1])

    def _read_range(self, offset: int, key_count: int, stop: int) -> Array:
        """Return `key_count` keys from `offset`, with NaN from the offset `stop` on."""
        bits = np.zeros(key_count, np.uint64)
        with self._lock:
            self._file.seek(offset * KEY_BYTES)
            self._file.readinto(bits[: max(stop - offset, 0)].view(np.uint8).data)
        return (~bits).view(np.float64)


def select_rows(source: SourceLike, keys: RowKeyStore, predicate: KeyPredicate) -> list[DataSource]:
    """Return the inputs of the replayable `source`, with the rows whose key passes `predicate`."""
    subsets: list[DataSource] = []
    partition_count = 0
    for data_source in map(create_source, list_inputs(source)):
        subsets.append(_RowSubsetSource(data_source, partition_count, keys, predicate))
        partition_count += len(data_source.list_partitions())
    return subsets


@dataclass
class _IndexedPartition(Partition):
    index: int = 0  # among the partitions of all inputs


class _RowSubsetSource(DataSource):
    def __init__(
        self, source: DataSource, first_index: int, keys: RowKeyStore, predicate: KeyPredicate
    ) -> None:
        self.source, self.first_index = source, first_index
        self.keys, self.predicate = keys, predicate
        self.name, self.runs_caller_code = source.name, source.runs_caller_code

    @classmethod
    def can_read(cls, value: object) -> bool:
        return False

    @property
    def is_replayable(self) -> bool:
        return True

    @property
    def size_bytes(self) -> int | None:
        return self.source.size_bytes

    @property
    def requires_caller_thread(self) -> bool:
        return self.source.requires_caller_thread

    def list_partitions(self) -> list[Partition]:
        return [
            _IndexedPartition(
                partition.name,
                partition.file,
                partition.path,
                partition.directory,
                partition.is_replayable,
                index,
            )
            for index, partition in enumerate(self.source.list_partitions(), self.first_index)
        ]

    def read_header(self, partition: Partition, request: ReadRequest) -> Header:
        return self.source.read_header(partition, request)

    def open_partition(
        self, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
    ) -> Iterator[LazyBatch]:
        assert isinstance(partition, _IndexedPartition)

        def filter_batch(cells: TextBatch) -> TextBatch:
            mask = self.predicate(self.keys.read(partition.index, cells.line_numbers))
            if mask.all():
                return cells
            subset = cells.take(np.flatnonzero(mask))
            # Schema inference retains batches, and a few rows must not keep a whole block alive.
            return subset.copy_columns(subset.names) if 4 * len(subset) < len(cells) else subset

        batches = self.source.open_partition(partition, request, get_constants)
        # Number and date formats are detected on the first batch, so it must have rows.
        first_cells = filter_batch(next(batches).parse())
        while not len(first_cells) and (batch := next(batches, None)):
            first_cells = filter_batch(batch.parse())
        first_cells.is_first_batch = True
        yield LazyBatch.from_batch(first_cells)
        for batch in batches:
            yield batch.map(filter_batch)
