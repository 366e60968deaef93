"""The kernel that copies some columns of a batch into a new buffer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel


class ColumnSelection(NamedTuple):
    """The buffers of a TextBatch, and the indices of the columns to copy."""

    data: Array
    starts: Array
    ends: Array
    column_indices: Array


def copy_cells(
    selections: Sequence[ColumnSelection], padding_bytes: int
) -> tuple[Array, Array, Array]:
    """Return the `data`, `starts` and `ends` of a TextBatch with the rows of all `selections`."""
    byte_count = sum(map(_count_bytes, selections))
    row_count = sum(len(selection.starts) for selection in selections)
    if byte_count + padding_bytes >= 2**31:
        raise MemoryError
    data = np.empty(byte_count + padding_bytes, np.uint8)
    starts, ends = np.empty((2, row_count, len(selections[0].column_indices)), np.int32)
    offset = row = 0
    for selection in selections:
        offset = _copy_selection(selection, data, offset, starts[row:], ends[row:])
        row = row + len(selection.starts)
    data[byte_count:] = 0
    return data, starts, ends


@kernel
def _count_bytes(selection: ColumnSelection) -> int:
    byte_count = 0
    for row in range(len(selection.starts)):
        for source_column in selection.column_indices:
            byte_count += (
                selection.ends[row, np.uint32(source_column)]
                - selection.starts[row, np.uint32(source_column)]
            )
    return byte_count


@kernel
def _copy_selection(
    selection: ColumnSelection, data: Array, offset: int, starts: Array, ends: Array
) -> int:
    for row in range(len(selection.starts)):
        for column in range(len(selection.column_indices)):
            source_column = np.uint32(selection.column_indices[column])
            start = selection.starts[row, source_column]
            byte_count = selection.ends[row, source_column] - start
            if byte_count > 16:
                cpu.move_bytes(selection.data, start, data, offset, byte_count)
            else:  # two words, which may overrun into the next cell or the padding
                cpu.store_word(data, offset, cpu.load_word(selection.data, start))
                cpu.store_word(data, offset + 8, cpu.load_word(selection.data, start + 8))
            starts[row, column], ends[row, column] = offset, offset + byte_count
            offset += byte_count
    return offset
