"""Large zero-initialised tables, whose pages use physical memory only once they are written."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamlearn.errors import StreamlearnError
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.limits import get_available_memory
from streamlearn.runtime.threads import parallel_map_ordered

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

SCAN_SLOT_COUNT = 1 << 16
HUGE_PAGE_BYTES = 2 << 20
MIN_GIL_RELEASE_SIZE = 512  # numpy holds the GIL for arrays with fewer items


def create_memory_error(byte_count: int) -> StreamlearnError:
    return StreamlearnError(
        f"the table needs {byte_count / 2**30:.1f} GB, which is more memory than is available.\n"
        "Train with fewer --bits."
    )


def check_available_memory(byte_count: int) -> None:
    if byte_count > get_available_memory():
        raise create_memory_error(byte_count)


def allocate_zero_pages(count: int, dtype: "DTypeLike") -> Array:
    """Return `count` zeros in an anonymous memory map, with huge pages where available."""
    byte_count = count * np.dtype(dtype).itemsize
    check_available_memory(byte_count)
    try:
        if sys.platform == "win32":
            pages = mmap.mmap(-1, byte_count)
        else:
            pages = mmap.mmap(-1, byte_count, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError:
        raise create_memory_error(byte_count) from None
    with suppress(AttributeError, OSError):
        # Slots are read at random, so small pages would miss the TLB at nearly every one.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype)


def prefault_pages(table: Array) -> None:
    """Write to each huge page of `table`, on all cores.

    Otherwise the first rows take the page faults on one core: seconds, in a virtual machine.
    """
    starts = range(0, len(table), HUGE_PAGE_BYTES // table.itemsize)
    pages = (table[start : start + MIN_GIL_RELEASE_SIZE] for start in starts)
    for _ in parallel_map_ordered(lambda page: np.bitwise_or(page, 0, out=page), pages):
        pass


def find_nonzero_slots(table: Array, baseline: Array | None = None) -> Array:
    """Return the sorted indices at which the 1-D `table` differs from `baseline`, or from 0."""
    indices, index_count = np.empty(len(table), np.uint32 if len(table) <= 2**32 else np.uint64), 0
    for start in range(0, len(table), SCAN_SLOT_COUNT):
        chunk = slice(start, start + SCAN_SLOT_COUNT)
        changed_offsets = np.flatnonzero(
            table[chunk] != (0 if baseline is None else baseline[chunk])
        )
        indices[index_count : index_count + len(changed_offsets)] = changed_offsets + start
        index_count += len(changed_offsets)
    return indices[:index_count]


class RowSelection(NamedTuple):
    """A lazy `table[row_indices]`, which can be saved in chunks without a full copy."""

    table: Array
    row_indices: Array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.row_indices), *self.table.shape[1:]

    def iter_chunks(self) -> Iterator[Array]:
        chunk_row_count = 8 * SCAN_SLOT_COUNT // self.table[:1].nbytes + 1
        for start in range(0, len(self.row_indices), chunk_row_count):
            yield self.table.take(self.row_indices[start : start + chunk_row_count], axis=0)
