"""Serialise batches for the spool's file.

A segment is an int64 header with the byte size of each array, followed by the arrays' bytes.
Segments have on the order of 100 rows, for which pickling is slower than training.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, pairwise

import numpy as np

from streamlearn.dataset.batch import Batch
from streamlearn.runtime.arithmetic import Array

SEGMENTS_PER_WRITE = 8  # they fit in the CPU cache, and each write releases the GIL


def pack_segments(batch: Batch, row_offsets: Array) -> tuple[Array, Iterator[bytes]]:
    """Serialise one segment for each two consecutive `row_offsets`, shape (segment_count + 1,).

    Return the segments' byte sizes, shape (segment_count,), and buffers of several segments each.
    """
    array_sizes, array_slices = [], []
    for array, item_offsets in _list_arrays_with_offsets(batch, row_offsets):
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        byte_offsets = item_offsets.astype(np.int64) * (len(data) // max(len(array), 1))
        array_sizes.append(np.diff(byte_offsets))
        if len(data):
            bounds = pairwise(byte_offsets.tolist())
            array_slices.append([data[start:stop] for start, stop in bounds])
    headers = np.stack(array_sizes, axis=1)
    segments = list(zip(headers, *array_slices, strict=True))
    buffers = (
        b"".join(chain(*segments[start : start + SEGMENTS_PER_WRITE]))
        for start in range(0, len(segments), SEGMENTS_PER_WRITE)
    )
    return headers[0].nbytes + headers.sum(axis=1), buffers


def unpack_segments(segments: Iterable[bytes], template: Batch) -> Batch:
    """Concatenate the rows of `segments`, whose arrays have the dtypes and widths of `template`."""
    template_arrays = [array for array, _ in _list_arrays_with_offsets(template, np.arange(0))]
    buffers_by_segment = (_split_buffers(segment, len(template_arrays)) for segment in segments)
    buffers_by_array = zip(*buffers_by_segment, strict=True)
    arrays: list[Array] = []
    for buffers, template_array in zip(buffers_by_array, template_arrays, strict=True):
        array = np.concatenate(buffers).view(template_array.dtype)
        if template_array.ndim > 1:
            array = array.reshape(len(arrays[0]), template_array.shape[1])
        arrays.append(array)
    row_arrays = dict(zip(template.get_row_arrays(), arrays, strict=False))
    return Batch(template.features.from_arrays(arrays[len(row_arrays) :]), **row_arrays)


def _split_buffers(segment: bytes, array_count: int) -> list[Array]:
    data, header_size = np.frombuffer(segment, np.uint8), 8 * array_count
    offsets = accumulate(data[:header_size].view(np.int64).tolist(), initial=header_size)
    return [data[start:stop] for start, stop in pairwise(offsets)]


def _list_arrays_with_offsets(batch: Batch, row_offsets: Array) -> list[tuple[Array, Array]]:
    """Return each array of `batch`, with `row_offsets` converted to offsets in that array."""
    row_arrays = [(array, row_offsets) for array in batch.get_row_arrays().values()]
    return row_arrays + batch.features.get_arrays_with_offsets(row_offsets)
