"""An external sort of a dataset by timestamp, with one write and one read per row."""

from collections.abc import Iterator
from itertools import product
from typing import Self

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.dataset.packing import pack_segments
from streamlearn.dataset.spool import SegmentId, Spool
from streamlearn.runtime.arithmetic import Array, lengths_to_offsets

MAX_BLOCK_COUNT = 256


class TimeSortedSpool(Spool):
    """Yields its rows by block of time, and within a block in the order in which they were added.

    The blocks are the quantiles of `timestamp_sample`, after one block for any earlier
    rows. Each chunk of the file has one segment for each block.
    """

    is_chronological = True

    def __init__(self, directory: str, timestamp_sample: Array) -> None:
        super().__init__(directory)
        stride = len(timestamp_sample) // MAX_BLOCK_COUNT + 1
        self._block_starts = np.unique(np.sort(timestamp_sample)[::stride])
        self._block_count = len(self._block_starts) + 1

    def finalize(self) -> Self:
        if self._pending_batches:
            self._submit_chunk()
        return super().finalize()

    def _pack_chunk(self, batches: list[Batch]) -> list[tuple[Array, Iterator[bytes]]]:
        chunk = Batch.concat(batches)
        batches.clear()  # frees their memory before the sorted copy is allocated
        assert chunk.timestamps is not None
        blocks = np.searchsorted(self._block_starts, chunk.timestamps, "right").astype(np.uint16)
        row_offsets = lengths_to_offsets(np.bincount(blocks, minlength=self._block_count))
        return [pack_segments(chunk.take(np.argsort(blocks, kind="stable")), row_offsets)]

    def _iter_segment_ids(self) -> Iterator[SegmentId]:
        for block in range(self._block_count):
            yield from product(range(len(self._chunks)), [block])
