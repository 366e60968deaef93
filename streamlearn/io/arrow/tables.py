"""Convert Arrow streams, pandas frames and dicts to batches.

The batches are then processed like CSV batches, so the same table gives the same model.
"""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.io.arrow.formatting import (
    JSON_SCALAR_TYPES,
    MIXED_TYPE,
    convert_to_arrow,
    format_python_values,
)
from streamlearn.io.arrow.typed_batch import (
    CATEGORY_METADATA_KEY,
    create_typed_batch,
    is_float_list,
)
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.io.text.names import parse_column_names

BATCH_CELLS = 600_000  # amortizes the fixed overhead of several Arrow calls per column
BATCH_BYTES = 4 << 20  # of text
UNNAMED_INDEX_PATTERN = re.compile(r"__index_level_\d+__")  # as pandas stores it
TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
SHORT_TEXT_BYTES = 32  # a batch of shorter texts is within the limit
FLOAT_TEXT_BYTES = 20
BATCHES_PER_CONVERSION = 8  # if no Python objects have to be copied
MAX_PYTHON_FORMAT_ROW_COUNT = 100  # up to this, Python is faster than one Arrow call per column


Row = Mapping[Any, Any]


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def is_pandas_frame(source: object) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def is_materialized(source: object) -> bool:
    """Return whether `source` is an in-memory table.

    Only its type is inspected, because the `shape` of a DuckDB relation runs its query.
    """
    return hasattr(type(source), "shape") and not hasattr(type(source), "fetchall")


def convert_dicts_to_arrow(rows: Sequence[Row], keys: Sequence[object]) -> pa.RecordBatch:
    columns = [convert_to_arrow([row.get(key) for row in rows]) for key in keys]
    return pa.record_batch(columns, [str(key) for key in keys])


def convert_record_batch(batch: pa.RecordBatch, first_row: int, context: InputContext) -> TextBatch:
    names = parse_column_names(batch.schema.names, context.name)
    line_numbers = first_row + np.arange(len(batch))
    return create_typed_batch(names, batch, line_numbers, context)


def convert_dicts(
    rows: Sequence[Row], keys: Sequence[object], first_row: int, context: InputContext
) -> TextBatch:
    """Return the values of `keys` in `rows`. A key that a row lacks is a missing value."""
    names, line_numbers = parse_column_names(keys, context.name), first_row + np.arange(len(rows))
    if len(rows) <= MAX_PYTHON_FORMAT_ROW_COUNT:
        values = [row.get(key) for row in rows for key in keys]
        types = [set(map(type, values[index :: len(keys)])) for index in range(len(keys))]
        if all(map(_has_unambiguous_text, types)):
            batch = TextBatch.from_stacked(
                names, pa.array(format_python_values(values), pa.string()), line_numbers, context
            )
            pairs = zip(names, types, strict=True)
            batch.decimal_marks = {
                name: "." for name, column_types in pairs if str not in column_types
            }
            return batch
    return convert_record_batch(convert_dicts_to_arrow(rows, keys), first_row, context)


def _has_unambiguous_text(types: set[type]) -> bool:
    """Return whether text and a decimal mark fully represent a column of these `types`."""
    return types <= JSON_SCALAR_TYPES and not (str in types and float in types)


def iter_record_batches(table: ArrowStream) -> Iterator[pa.RecordBatch]:
    """Yield `table` in batches of a bounded size: at least one, even if it has no rows."""
    if is_pandas_frame(table):
        yield from _iter_pandas_batches(table)
        return
    reader, row_count = pa.RecordBatchReader.from_stream(table), 0
    for batch in reader:
        batch_size = compute_batch_row_count(batch.num_columns)
        yield from (batch.slice(start, batch_size) for start in range(0, len(batch), batch_size))
        row_count += len(batch)
    if not row_count:
        yield pa.RecordBatch.from_pylist([], reader.schema)


def drop_pandas_index(batch: pa.RecordBatch, expected_columns: Sequence[str]) -> pa.RecordBatch:
    index_names = [name for name in batch.schema.names if UNNAMED_INDEX_PATTERN.fullmatch(name)]
    return (
        batch.drop_columns([name for name in index_names if name not in expected_columns])
        if index_names
        else batch
    )


def split_by_text_size(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yield `batch`, halved recursively while its text exceeds twice BATCH_BYTES."""
    if len(batch) < 2 or sum(map(_estimate_text_bytes, batch.columns)) <= 2 * BATCH_BYTES:
        yield batch
    else:
        yield from split_by_text_size(batch.slice(0, len(batch) // 2))
        yield from split_by_text_size(batch.slice(len(batch) // 2))


def _estimate_text_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type) and column.type.value_type in TEXT_TYPES:
        lengths = pc.binary_length(column.dictionary)
        if (pc.max(lengths).as_py() or 0) < SHORT_TEXT_BYTES:
            return len(column)
        lengths = lengths.take(column.indices)
    elif column.type in TEXT_TYPES:
        return column.nbytes
    elif column.type == pa.string_view():
        lengths = pc.binary_length(column.cast(pa.large_string()))
    elif column.type == MIXED_TYPE:
        return column.field(0).nbytes
    elif is_float_list(column.type):
        return FLOAT_TEXT_BYTES * len(column.flatten())
    elif isinstance(column.type, pa.ListType | pa.LargeListType):
        return _estimate_text_bytes(column.flatten())
    else:
        return len(column)
    return pc.sum(lengths).as_py() or 0


def _iter_pandas_batches(frame: Any) -> Iterator[pa.RecordBatch]:
    batch_size = compute_batch_row_count(frame.shape[1])
    step = batch_size if "object" in map(str, frame.dtypes) else BATCHES_PER_CONVERSION * batch_size
    for start in range(0, max(len(frame), 1), step):
        batch = convert_pandas_frame(frame.iloc[start : start + step])
        yield from (
            batch.slice(offset, batch_size) for offset in range(0, max(len(batch), 1), batch_size)
        )


def convert_pandas_frame(frame: Any) -> pa.RecordBatch:
    """Return `frame` as a record batch, converted column by column.

    The Arrow stream of pandas is not used: it adds the index and rejects mixed-type columns.
    """
    columns, fields = [], []
    for name, series in frame.items():
        columns.append(convert_to_arrow(series))
        metadata = {CATEGORY_METADATA_KEY: b""} if str(series.dtype) == "category" else None
        fields.append(pa.field(str(name), columns[-1].type, metadata=metadata))
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def compute_batch_row_count(column_count: float) -> int:
    return max(int(BATCH_CELLS / max(column_count, 1)), 100)
