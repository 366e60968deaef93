"""Read partitions with different columns as one table with the union of their columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streamlearn.errors import DataError, format_list, quote, suggest_column
from streamlearn.io.arrow.tables import compute_batch_row_count
from streamlearn.io.partition import Partition
from streamlearn.io.text.batch import PADDING_BYTES, SourceType, TextBatch
from streamlearn.io.text.column_concat import BatchPair, ConcatenatedBatch
from streamlearn.io.text.names import ColumnNames, fold_name, intern_names, parse_column_names

ConstantColumns = dict[str, str]  # name -> its value in every row; "" is missing


@dataclass
class ColumnUnion:
    """The columns of all partitions of a source."""

    # Maps each distinct header to the name of the first partition that has it.
    headers: dict[ColumnNames, str] = field(default_factory=dict)
    # The Hive keys that are columns even if no option or model names them.
    partition_keys: tuple[str, ...] = ()
    # The names in all headers, in order of appearance.
    stored_names: ColumnNames = field(default_factory=ColumnNames)
    source_types: dict[str, SourceType] = field(default_factory=dict)  # that any partition declares

    @classmethod
    def from_partitions(cls, partitions: Sequence[Partition]) -> "ColumnUnion":
        """Return a union with the Hive keys that are below an input directory or that vary.

        Any other key of `partitions`, as in `/runs/seed=1/train.csv`, is only a storage location.
        """
        values_by_key: dict[str, set[str]] = {}
        for partition in partitions:
            for key, value in partition.hive_values.items():
                values_by_key.setdefault(key, set()).add(value)
        inner_keys = {key for partition in partitions for key in partition.list_inner_keys()}
        keys = tuple(
            key for key in values_by_key if key in inner_keys or len(values_by_key[key]) > 1
        )
        return cls(partition_keys=keys)

    def apply_source_types(self, batch: TextBatch) -> TextBatch:
        """Return `batch` with the union's `source_types` added, for columns that it lacks."""
        batch.source_types = self.source_types | batch.source_types
        return batch

    def add_header(self, header: ColumnNames, partition_name: str) -> list[str]:
        """Add `header` to the union, and return its names that no earlier header has."""
        if header in self.headers:
            return []
        self.headers[header] = partition_name
        get_key = _merge_names(self.stored_names, header).get_key
        known_keys = set(map(get_key, self.stored_names))
        new_names = [name for name in header if get_key(name) not in known_keys]
        self.stored_names = parse_column_names([*self.stored_names, *new_names], partition_name)
        return new_names


@dataclass
class ColumnAligner:
    """Computes the constant columns that extend each partition to the columns of `union`."""

    union: ColumnUnion
    expected_columns: Sequence[str]  # the columns that the model or the options name
    required_columns: Sequence[str]  # the columns that no partition may lack, such as the label
    is_training: bool
    uses_every_column: bool
    has_started: bool = False

    def get_constants(self, partition: Partition, header: ColumnNames) -> ConstantColumns:
        """Return the columns to append to `partition`, whose stored columns are `header`."""
        new_names = self.union.add_header(header, partition.name)
        if new_names and self.has_started and self.uses_every_column:
            raise DataError(
                f"{partition.name} has columns that the earlier inputs lack: "
                f"{format_list(new_names)}.\n"
                "A stream's columns cannot be read in advance. Pass it first, or as a file."
            )
        self.has_started = True
        if len(self.union.headers) == 1 and not (
            partition.hive_values or self.union.partition_keys
        ):
            return {}
        hive_values = {fold_name(key): value for key, value in partition.hive_values.items()}
        expected_keys = [name for name in self.expected_columns if fold_name(name) in hive_values]
        names = [*self.union.stored_names, *self.union.partition_keys, *expected_keys]
        get_key = self.union.stored_names.get_key
        present_keys, constants = set(map(get_key, header)), {}
        for name in names:
            if get_key(name) not in present_keys:
                present_keys.add(get_key(name))
                constants[name] = hive_values.get(fold_name(name), "")
        if absent_names := [name for name in constants if fold_name(name) not in hive_values]:
            self._check_absent_columns(partition, header, ColumnNames(absent_names))
        return constants

    def _check_absent_columns(
        self, partition: Partition, header: ColumnNames, absent_names: ColumnNames
    ) -> None:
        """Raise DataError unless `absent_names` are plausibly columns added or dropped later."""
        other_headers = {
            other_header: name
            for other_header, name in self.union.headers.items()
            if other_header != header
        }
        for name in self.required_columns:
            if absent_names.get_index(name) >= 0:
                raise DataError(
                    f"{partition.name}: there is no column {quote(name)}, which every input needs. "
                    f"{suggest_column(name, header)}"
                )
        if other_headers and not any(
            (other_header.get_indices(header) >= 0).any() for other_header in other_headers
        ):
            raise DataError(
                f"{partition.name} has no column in common with "
                f"{next(iter(other_headers.values()))}.\n"
                "Pass only the parts of one table, each with its header."
            )
        if self.is_training:
            return
        expected_names = intern_names(tuple(self.expected_columns))
        unused_names = [name for name in header if expected_names.get_index(name) < 0]
        for name in absent_names:
            if expected_names.get_index(name) < 0:
                continue
            headers_with_name = [
                other_header for other_header in other_headers if other_header.get_index(name) >= 0
            ]
            for candidate in unused_names if headers_with_name else ():
                if all(other_header.get_index(candidate) < 0 for other_header in headers_with_name):
                    raise DataError(
                        f"{partition.name}: there is no column {quote(name)}, and "
                        f"{quote(candidate)} may be its new name, as "
                        f"{other_headers[headers_with_name[0]]} has only the former.\n"
                        f"Rename the column, or add an empty column {quote(name)}."
                    )


def _merge_names(left_names: ColumnNames, right_names: ColumnNames) -> ColumnNames:
    """Return names whose `get_key` respects letter case wherever either header does."""
    case_sensitive_names = left_names.case_sensitive_names | right_names.case_sensitive_names
    return ColumnNames(
        name for name in (*left_names, *right_names) if fold_name(name) in case_sensitive_names
    )


def append_to_record_batch(
    batch: pa.RecordBatch, constants: ConstantColumns
) -> Iterator[pa.RecordBatch]:
    """Yield `batch` with the `constants` as columns, in slices of a bounded cell count."""
    if not constants:
        yield batch
        return
    fields = [
        pa.field(key, pa.string() if value else pa.null()) for key, value in constants.items()
    ]
    schema = pa.schema([*batch.schema, *fields], batch.schema.metadata)
    for row_slice in _list_row_slices(len(batch), batch.num_columns, len(constants)):
        sliced_batch = batch[row_slice]
        columns = [
            pa.repeat(value, len(sliced_batch)) if value else pa.nulls(len(sliced_batch))
            for value in constants.values()
        ]
        yield pa.RecordBatch.from_arrays([*sliced_batch.columns, *columns], schema=schema)


def append_to_text_batch(batch: TextBatch, constants: ConstantColumns) -> TextBatch:
    """Return `batch` with the `constants` as columns. All rows share each value's bytes."""
    values = [value.encode() for value in constants.values()]
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    data = np.frombuffer(bytearray(b"".join(values) + bytes(PADDING_BYTES)), np.uint8)
    starts, ends = (np.tile(bounds, (len(batch), 1)) for bounds in (offsets[:-1], offsets[1:]))
    constant_batch = TextBatch(
        intern_names(tuple(constants)), data, starts, ends, batch.line_numbers, batch.input
    )
    # Not `concat_columns`, which would replace a stored column `b` by an added column `B`.
    pair = BatchPair(batch, np.arange(len(batch.names), dtype=np.int32), constant_batch)
    names = intern_names((*batch.names, *constants))
    decimal_marks = batch.decimal_marks | dict.fromkeys(constants, ".")
    return ConcatenatedBatch.from_template(batch, pair, names=names, decimal_marks=decimal_marks)


def split_text_batch(batch: TextBatch, added_column_count: int) -> Iterator[TextBatch]:
    """Yield `batch` in slices whose cell count stays bounded with the added columns."""
    slices = _list_row_slices(len(batch), len(batch.names), added_column_count)
    for index, row_slice in enumerate(slices):
        sliced_batch = batch.take(row_slice)
        sliced_batch.is_first_batch &= index == 0
        sliced_batch.is_last_batch &= index == len(slices) - 1
        yield sliced_batch


def _list_row_slices(row_count: int, column_count: int, added_column_count: int) -> list[slice]:
    if added_column_count <= column_count:
        return [slice(None)]
    step = compute_batch_row_count(column_count + added_column_count)
    return [slice(start, start + step) for start in range(0, max(row_count, 1), step)]
