"""A text batch that keeps Arrow's typed columns, and formats only those that are accessed."""

import json
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.io.arrow.column_format import INTEGER_TYPES, KERNEL_CELL_THRESHOLD, format_columns
from streamlearn.io.arrow.formatting import MIXED_TYPE, format_as_text, has_decimal_point
from streamlearn.io.text.batch import Indices, InputContext, SourceType, TextBatch
from streamlearn.io.text.lazy_batch import DeferredTextBatch
from streamlearn.io.text.names import intern_names
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled

# The types whose values equal their parsed text. That of a float32 parses to a different float64.
EXACT_TYPES = frozenset([pa.float64(), *INTEGER_TYPES])
# Outside this range, a year may not have four digits, or a UTC offset may include seconds.
FIRST_DAY, LAST_DAY = np.datetime64("1973-01-01"), np.datetime64("9999-01-01")
CATEGORY_METADATA_KEY = b"streamlearn.category"
POLARS_CATEGORY_PREFIXES = (b"_PL_CATEGORICAL", b"_PL_ENUM")  # of keys in a field's metadata
_CacheEntry = tuple[tuple[str, ...], pa.Schema, dict[str, SourceType]]
_RECENT_SOURCE_TYPES: deque[_CacheEntry] = deque(maxlen=4)


def create_typed_batch(
    names: Sequence[str], table: pa.RecordBatch, line_numbers: Array, context: InputContext
) -> TextBatch:
    """Wrap `table`, whose columns are `names` and whose rows are at `line_numbers`."""
    data_types = table.schema.types
    fractional_types = {data_type for data_type in set(data_types) if has_decimal_point(data_type)}
    decimal_marks = {
        name: "."
        for name, data_type in zip(names, data_types, strict=True)
        if data_type in fractional_types
    }
    number_lines = {}
    for index in (index for index, data_type in enumerate(data_types) if data_type == MIXED_TYPE):
        texts, _, is_number = table.column(index).flatten()
        if pc.match_substring_regex(texts.filter(pc.invert(is_number)), r"[.,]\d").true_count:
            number_lines[names[index]] = line_numbers[is_number.to_numpy(zero_copy_only=False)]
        else:
            decimal_marks[names[index]] = "."
    return TypedBatch.from_backing(
        table,
        names=intern_names(tuple(names)),
        line_numbers=line_numbers,
        input=context,
        decimal_marks=decimal_marks,
        source_types=_get_source_types(tuple(names), table.schema),
        typed_number_lines=number_lines,
    )


def _get_source_types(names: tuple[str, ...], schema: pa.Schema) -> dict[str, SourceType]:
    """Return `_find_source_types(names, schema)`, cached because it is slow for wide tables."""
    for cached_names, cached_schema, source_types in tuple(_RECENT_SOURCE_TYPES):
        if cached_names == names and cached_schema.equals(schema, check_metadata=True):
            return source_types
    source_types = _find_source_types(names, schema)
    _RECENT_SOURCE_TYPES.append((names, schema, source_types))
    return source_types


def _find_source_types(names: Sequence[str], schema: pa.Schema) -> dict[str, SourceType]:
    """Return the SourceType of each of `names` that is a float list or a category in `schema`.

    A dictionary type does not imply a category: the Parquet reader uses it as an encoding.
    """
    pandas_categories = _parse_pandas_categories((schema.metadata or {}).get(b"pandas", b""))
    category_prefixes = (CATEGORY_METADATA_KEY, *POLARS_CATEGORY_PREFIXES)
    source_types = {}
    for name, field in zip(names, schema, strict=True):
        if is_float_list(field.type):
            source_types[name] = SourceType.FLOAT_LIST
        elif field.name in pandas_categories or any(
            key.startswith(category_prefixes) for key in field.metadata or ()
        ):
            source_types[name] = SourceType.CATEGORY
    return source_types


def is_float_list(data_type: pa.DataType) -> bool:
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and pa.types.is_floating(data_type.value_type)


def _parse_pandas_categories(metadata: bytes) -> frozenset[str]:
    """Return the categorical fields in the metadata that pandas adds to Arrow and Parquet."""
    try:
        columns = json.loads(metadata)["columns"] if b'"categorical"' in metadata else []
        return frozenset(
            column["field_name"] for column in columns if column["pandas_type"] == "categorical"
        )
    except (ValueError, LookupError, TypeError):  # another writer's metadata
        return frozenset()


class TypedBatch(DeferredTextBatch[pa.RecordBatch]):
    def _materialize(self, backing: pa.RecordBatch) -> tuple[Array, Array, Array]:
        batch = self._format_columns(backing, range(len(self.names)))
        self._formatted_selections = {}
        return batch.data, batch.starts, batch.ends

    def _take_backing_rows(
        self, backing: pa.RecordBatch, rows: Array | slice
    ) -> pa.RecordBatch | None:
        try:
            return (
                backing[rows]
                if isinstance(rows, slice)
                else backing.take(np.arange(len(self))[rows])
            )
        except pa.ArrowNotImplementedError:
            return None

    @cached_property
    def _formatted_selections(self) -> dict[tuple[int, ...], TextBatch]:
        return {}

    def _format_columns(self, table: pa.RecordBatch, column_indices: Sequence[int]) -> TextBatch:
        names = intern_names(tuple(self.names[index] for index in column_indices))
        columns = [table.column(index) for index in column_indices]
        legacy = self.input.uses_legacy_text
        if are_kernels_enabled() and len(self) * len(columns) > KERNEL_CELL_THRESHOLD:
            return TextBatch(names, *format_columns(columns, legacy), self.line_numbers, self.input)
        texts = [format_as_text(column, legacy) for column in columns]
        return TextBatch.from_texts(names, texts, self.line_numbers, self.input)

    def select_columns(self, column_indices: Indices) -> tuple[TextBatch, Indices]:
        if (table := self.backing) is None:
            return self, column_indices
        cache, key = self._formatted_selections, tuple(np.atleast_1d(column_indices).tolist())
        if key not in cache:
            cache[key] = self._format_columns(table, key)
        new_indices = np.arange(len(key), dtype=np.int32) if np.ndim(column_indices) else 0
        return cache[key], cast(Indices, new_indices)

    def get_typed_numbers(self, column_indices: Array) -> Array | None:
        if (table := self.backing) is None:
            return None
        columns = table.select(column_indices.tolist())
        if not (len(self) and set(columns.schema.types) <= EXACT_TYPES):
            return None
        values = np.add(columns.to_tensor(null_to_nan=True).to_numpy(), 0.0, dtype=np.float64)
        # Infinity takes the text path, where "inf" can count as an unparsed value.
        return None if np.isinf(values).any() else values

    def get_typed_seconds(self, name: str) -> Array | None:
        if (table := self.backing) is None:
            return None
        column = table.column(int(self.get_column_indices([name])[0]))
        if not (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
            return None
        timestamps = column.to_numpy(zero_copy_only=False).astype("datetime64[s]")
        if ((timestamps < FIRST_DAY) | (timestamps > LAST_DAY)).any():
            return None
        return np.where(np.isnat(timestamps), np.nan, timestamps.view(np.int64))
