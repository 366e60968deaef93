"""Store batches for later epochs and for shuffling, in memory or in a temporary file."""

import copy
import math
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import lru_cache, partial
from itertools import chain, product, starmap
from typing import IO, Self

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.dataset import RowPredicate, StoredDataset
from streamlearn.dataset.packing import pack_segments, unpack_segments
from streamlearn.errors import StreamlearnError
from streamlearn.runtime.arithmetic import Array, lengths_to_offsets
from streamlearn.runtime.limits import count_cores
from streamlearn.runtime.temporary_files import discard_file
from streamlearn.runtime.threads import parallel_map_ordered

CHUNK_BYTES = 16 << 20
SEGMENTS_PER_CHUNK = 256
SEQUENTIAL_BUFFERS_PER_CHUNK = 16
BATCH_ROW_COUNT = 8192
PERMUTATION_SIZE_STEP = 4096  # rows

SegmentId = tuple[int, int]  # the chunk's index, and the segment's index in the chunk


class Spool(StoredDataset):
    """A dataset stored in memory or in a temporary file, optionally shuffled in each epoch.

    On disk, rows are written in chunks, and a shuffled chunk is divided into random segments. An
    epoch reads a buffer of segments from chunks across the file, shuffles it in memory, and
    continues with the next segments.
    """

    def __init__(self, directory: str | None, is_shuffled: bool = False, seed: int = 0) -> None:
        """Create an empty spool in `directory`, or in memory if `directory` is None."""
        self.directory, self.is_shuffled, self.seed = directory, is_shuffled, seed
        self.row_count = 0
        self.transform: Callable[[Batch], Batch] | None = None
        self._pending_batches: list[Batch] = []
        self._pending_bytes = 0
        self._chunks: list[Future[Array]] = []  # the file offsets of each chunk's segments
        self._empty_batch: Batch  # has the dtypes and widths of the rows in the file
        self._file: IO[bytes] | None = None
        self._seek_lock = threading.Lock()  # Windows has no pread
        self._writer = ThreadPoolExecutor(1)  # a chunk is written while the next is filled

    @classmethod
    def from_batch(cls, batch: Batch, is_shuffled: bool = False, seed: int = 0) -> "Spool":
        spool = cls(None, is_shuffled, seed)
        spool.add(batch)
        return spool

    def add(self, batch: Batch) -> None:
        self.row_count += len(batch)
        while self.directory is not None and len(batch):
            # Chunk boundaries depend only on the rows, and not on the batch boundaries.
            row_sizes = batch.features.compute_row_bytes()  # the label and the weight add 8
            free_bytes = CHUNK_BYTES - self._pending_bytes
            if (batch_bytes := int(row_sizes.sum()) + 8 * len(row_sizes)) < free_bytes:
                self._pending_bytes += batch_bytes
                break
            split_index = int(np.searchsorted(np.cumsum(row_sizes + 8), free_bytes)) + 1
            self._pending_batches.append(batch.take(slice(split_index)))
            self._submit_chunk()
            batch = batch.take(slice(split_index, None))
        if len(batch):
            self._pending_batches.append(batch)

    def extend(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self.add(batch)

    def cache(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Add each of `batches` to the spool and yield it, then finalise the spool."""
        for batch in batches:
            self.add(batch)
            yield batch
        self.finalize()

    def append_transform(self, transform: Callable[[Batch], Batch]) -> None:
        """Apply `transform` to all rows, after the current one. No row may be added afterwards."""
        if previous_transform := self.transform:
            self.transform = lambda batch: transform(previous_transform(batch))
        elif self.finalize()._chunks:
            self.transform = transform
        else:
            self._pending_batches = list(map(transform, self._pending_batches))

    def read_all(self) -> Batch:
        """Return all rows in the order of storage. For a spool in memory, this is not a copy."""
        if self._chunks or self.transform:
            return Batch.concat(list(self.iter_unshuffled()))
        return self.finalize()._pending_batches[0]

    def iter_unshuffled(self) -> Iterator[Batch]:
        view = copy.copy(self.finalize())
        view.is_shuffled = False
        return view.iter_batches()

    @contextmanager
    def copy_subset(self, predicate: RowPredicate) -> Iterator["Spool"]:
        with closing(Spool(self.directory)) as subset:
            subset.extend(batch.filter(predicate(batch)) for batch in self.iter_unshuffled())
            yield subset.finalize()

    def finalize(self) -> Self:
        """Store the pending rows and wait for the write. No row may be added afterwards."""
        if self._pending_batches and self._chunks:
            self._submit_chunk()
        elif self._pending_batches:
            self._pending_batches = [Batch.concat(self._pending_batches)]
        self._wait_for_write()
        return self

    def iter_batches(self, epoch: int = 0, thread_count: int | None = None) -> Iterator[Batch]:
        self.finalize()
        batches = (
            self._iter_from_file(epoch, thread_count)
            if self._chunks
            else self._iter_from_memory(epoch, thread_count)
        )
        for batch in batches:
            if self.transform:
                batch = self.transform(batch)
            for start in range(0, len(batch), BATCH_ROW_COUNT):
                yield batch.take(slice(start, start + BATCH_ROW_COUNT))

    def close(self) -> None:
        self._writer.shutdown()
        if self._file:
            discard_file(self._file)

    def _create_rng(self, *stream_key: int) -> "np.random.Generator":
        return np.random.default_rng([self.seed, *stream_key])

    def _iter_from_memory(self, epoch: int, thread_count: int | None) -> Iterator[Batch]:
        starts = range(0, self.row_count, BATCH_ROW_COUNT)
        order = self._create_rng(0, epoch).permutation(self.row_count) if self.is_shuffled else None

        def take_batch(start: int) -> Batch:
            rows = slice(start, start + BATCH_ROW_COUNT)
            return self._pending_batches[0].take(rows if order is None else order[rows])

        is_parallel = self.is_shuffled and len(starts) > 2
        return parallel_map_ordered(take_batch, starts, thread_count if is_parallel else 1)

    def _submit_chunk(self) -> None:
        self._wait_for_write()
        self._empty_batch = self._pending_batches[0].take(np.arange(0))
        self._chunks.append(self._writer.submit(self._write_chunk_to_file, self._pending_batches))
        self._pending_batches, self._pending_bytes = [], 0

    def _pack_chunk(self, batches: list[Batch]) -> list[tuple[Array, Iterator[bytes]]]:
        if not self.is_shuffled:
            return [pack_segments(batch, np.array([0, len(batch)])) for batch in batches]
        chunk = Batch.concat(batches)
        batches.clear()  # frees their memory before the shuffled copy is allocated
        chunk = chunk.take(_get_permutation(len(chunk), self.seed, 1))
        row_offsets = np.arange(SEGMENTS_PER_CHUNK + 1) * len(chunk) // SEGMENTS_PER_CHUNK
        return [pack_segments(chunk, row_offsets)]

    def _write_chunk_to_file(self, batches: list[Batch]) -> Array:
        sizes, buffers = zip(*self._pack_chunk(batches), strict=True)
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
            offsets = self._file.seek(0, os.SEEK_END) + lengths_to_offsets(np.concatenate(sizes))
            with suppress(AttributeError, OSError):  # preallocation makes writing 3x faster
                os.posix_fallocate(self._file.fileno(), offsets[0], offsets[-1] - offsets[0])
            self._file.writelines(chain(*buffers))
            self._file.flush()
            return offsets
        except OSError as error:
            raise StreamlearnError(
                f"cannot spool the rows in {self.directory}: {error.strerror}.\n"
                "Shuffling and multiple passes store the encoded rows there. Free some space, or "
                "write the model to another file system."
            ) from None

    def _wait_for_write(self) -> None:
        if self._chunks:
            self._chunks[-1].result()

    def _read_segment(self, chunk_index: int, segment_index: int) -> bytes:
        start, stop = self._chunks[chunk_index].result()[segment_index : segment_index + 2].tolist()
        assert self._file
        with self._seek_lock:
            self._file.seek(start)
            return self._file.read(stop - start)

    def _iter_from_file(self, epoch: int, thread_count: int | None) -> Iterator[Batch]:
        reader_count = _count_reader_threads(thread_count)
        if self.is_shuffled:
            read_buffer = partial(self._read_shuffled, epoch)
            return parallel_map_ordered(read_buffer, self._plan_buffers(epoch), reader_count)
        buffers = self._plan_sequential_buffers()
        return parallel_map_ordered(self._read_segments, buffers, reader_count)

    def _plan_sequential_buffers(self) -> Iterator[list[SegmentId]]:
        """Yield lists of consecutive segment IDs, to amortise the per-batch overhead."""
        segment_ids: list[SegmentId] = []
        size_bytes = 0
        for chunk_index, segment_index in self._iter_segment_ids():
            segment_ids.append((chunk_index, segment_index))
            offsets = self._chunks[chunk_index].result()
            size_bytes += offsets[segment_index + 1] - offsets[segment_index]
            if size_bytes * SEQUENTIAL_BUFFERS_PER_CHUNK >= CHUNK_BYTES:
                yield segment_ids
                segment_ids, size_bytes = [], 0
        if segment_ids:
            yield segment_ids

    def _iter_segment_ids(self) -> Iterator[SegmentId]:
        for chunk_index, chunk in enumerate(self._chunks):
            yield from product([chunk_index], range(len(chunk.result()) - 1))

    def _plan_buffers(self, epoch: int) -> Iterator[list[SegmentId]]:
        """Yield the segment IDs of each shuffle buffer in `epoch`, sampled across the chunks."""
        chunk_count = len(self._chunks)
        step = max(SEGMENTS_PER_CHUNK // chunk_count, 1)
        chunk_stride = math.ceil(chunk_count / SEGMENTS_PER_CHUNK)
        segment_order = self._create_rng(2, epoch).permutation(SEGMENTS_PER_CHUNK).tolist()
        for start in range(0, SEGMENTS_PER_CHUNK, step):
            for first_chunk in range(chunk_stride):
                chunk_indices = range(first_chunk, chunk_count, chunk_stride)
                yield list(product(chunk_indices, segment_order[start : start + step]))

    def _read_segments(self, segment_ids: list[SegmentId]) -> Batch:
        return unpack_segments(starmap(self._read_segment, segment_ids), self._empty_batch)

    def _read_shuffled(self, epoch: int, segment_ids: list[SegmentId]) -> Batch:
        batch = self._read_segments(segment_ids)
        return batch.take(_get_permutation(len(batch), self.seed, 3, epoch))


def _get_permutation(row_count: int, *seed: int) -> Array:
    """Return a permutation of `range(row_count)`, determined by `seed`.

    Generating a permutation costs as much as applying it, so similar sizes share a cached one.
    """
    permutation = _generate_permutation(
        -(-row_count // PERMUTATION_SIZE_STEP) * PERMUTATION_SIZE_STEP, seed
    )
    return permutation[permutation < row_count]


@lru_cache(maxsize=2)
def _generate_permutation(row_count: int, seed: tuple[int, ...]) -> Array:
    return np.random.default_rng(seed).permutation(row_count)


def _count_reader_threads(thread_count: int | None) -> int:
    """Return the reader thread count: `thread_count` or the core count, capped at 2.

    One reader matches the training throughput, and each additional one holds two more buffers.
    """
    return min(thread_count or count_cores(), 2)
