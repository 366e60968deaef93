"""Format Arrow columns as the buffers of a text batch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.io.arrow.integer_format import MAX_INTEGER_BYTES, format_integers
from streamlearn.io.text.batch import PADDING_BYTES, get_string_buffers
from streamlearn.runtime.arithmetic import Array, lengths_to_offsets
from streamlearn.runtime.jit.kernel import kernel

INTEGER_TYPES = frozenset(
    [pa.int64(), pa.int32(), pa.int16(), pa.int8(), pa.uint32(), pa.uint16(), pa.uint8()]
)
KERNEL_CELL_THRESHOLD = 1000  # up to this cell count, kernel loading outweighs the speedup
NO_CODES = np.empty(0, np.int32)


def format_columns(columns: Sequence[pa.Array], legacy: bool = False) -> tuple[Array, Array, Array]:
    """Return the `data`, `starts` and `ends` of a TextBatch. Dictionary values are stored once."""
    indices_by_type, dictionaries = defaultdict(list), {}
    for column_index, column in enumerate(columns):
        if (data_type := column.type) in INTEGER_TYPES:
            indices_by_type[data_type].append(column_index)
        else:
            dictionaries[column_index] = _format_as_dictionary(column, legacy)
    row_count = len(columns[0])
    starts, ends = np.zeros((2, row_count, len(columns)), np.int32)
    capacity = MAX_INTEGER_BYTES * row_count * (len(columns) - len(dictionaries))
    offsets, text = get_string_buffers(
        pa.concat_arrays(
            [pa.array([""]), *(column_texts for column_texts, _ in dictionaries.values())]
        )
    )
    offset = int(offsets[-1])
    data = np.empty(offset + capacity + PADDING_BYTES, np.uint8)
    data[:offset] = text[:offset]
    first_text_indices = 1 + lengths_to_offsets(
        np.array([len(texts) for texts, _ in dictionaries.values()], np.int64)
    )
    for first_text_index, (column_index, (_, codes)) in zip(
        first_text_indices, dictionaries.items(), strict=False
    ):
        _fill_spans(offsets[first_text_index:], codes, column_index, starts, ends)
    for column_indices in indices_by_type.values():
        stacked_columns = pa.concat_arrays(
            [columns[column_index] for column_index in column_indices]
        )
        offset = _format_integer_columns(
            stacked_columns, np.array(column_indices), data, offset, starts, ends
        )
    data[offset : offset + PADDING_BYTES] = 0
    data.resize(offset + PADDING_BYTES, refcheck=False)
    return data, starts, ends


def _format_as_dictionary(column: pa.Array, legacy: bool) -> tuple[pa.Array, Array]:
    """Return the texts of `column` and int32 codes into them (NO_CODES if one text per row)."""
    if pa.types.is_boolean(column.type):
        column = pa.DictionaryArray.from_arrays(column.cast(pa.int32()), ["false", "true"])
    if not isinstance(column, pa.DictionaryArray) or len(column.dictionary) > len(column):
        return format_as_text(column, legacy), NO_CODES
    texts, codes = format_as_text(column.dictionary, legacy), column.indices
    if codes.type != pa.int32():
        codes = codes.cast(pa.int32())
    if codes.null_count:
        texts, codes = pa.concat_arrays([texts, pa.array([""])]), codes.fill_null(len(texts))
    codes = codes.to_numpy()
    if codes.view(np.uint32).max() >= len(texts):  # kernels have no bounds checks
        raise pa.ArrowIndexError("a code is not in its dictionary")
    return texts, codes


def _format_integer_columns(
    stacked_columns: pa.Array,
    column_indices: Array,
    data: Array,
    offset: int,
    starts: Array,
    ends: Array,
) -> int:
    """Write `stacked_columns`, of one integer type, from `data[offset]` on. Return the end."""
    row_count = len(starts)
    values = stacked_columns.cast(pa.int64()).fill_null(0).to_numpy().reshape(-1, row_count)
    offset = format_integers(values, column_indices, data, offset, starts, ends)
    if stacked_columns.null_count:
        null_indices = np.flatnonzero(stacked_columns.is_null().to_numpy(zero_copy_only=False))
        cells = null_indices % row_count, column_indices[null_indices // row_count]
        ends[cells] = starts[cells]
    return offset


@kernel
def _fill_spans(
    offsets: Array, codes: Array, column_index: int, starts: Array, ends: Array
) -> None:
    column = np.uint64(column_index)
    for row in range(len(starts)):
        code = np.uint64(codes[row] if len(codes) else row)
        starts[row, column], ends[row, column] = offsets[code], offsets[code + np.uint64(1)]
