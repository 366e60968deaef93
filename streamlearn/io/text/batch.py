"""A batch of rows as byte spans: the representation that every source is converted to."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.errors import DataError, quote, suggest_column
from streamlearn.io.text.copying import ColumnSelection, copy_cells
from streamlearn.io.text.dictionary_encoding import encode_short_values
from streamlearn.io.text.names import ColumnNames, intern_names
from streamlearn.runtime.arithmetic import Array, take_rows
from streamlearn.runtime.engine import are_kernels_enabled

MAX_SAMPLED_CELL_BYTES = 10_000
PADDING_BYTES = 72  # bytes after the last cell, since kernels load 64 at a time
PADDING_TEXT = pa.StringArray.from_buffers(
    1, pa.py_buffer(np.array([0, PADDING_BYTES], np.int32)), pa.py_buffer(bytes(PADDING_BYTES))
)
DictionaryEncoding = tuple[list[str], Array]
Indices = TypeVar("Indices", bound=Array | int)
# Maps ("proves" or "assumes", decimal mark) to the line number and the text of an example cell.
DecimalMarkEvidence = dict[tuple[str, str], tuple[int, str]]


class SourceType(Enum):
    """A column type that a typed source declares and that cannot be inferred from cell text."""

    CATEGORY = auto()
    FLOAT_LIST = auto()


@dataclass(eq=False)
class InputContext:
    """The settings and detected formats that all batches of one partition share."""

    name: str
    skip_bad_rows: bool = False
    keeps_empty_rows: bool = False  # so that each gets a prediction
    has_only_paths: bool = False  # every input is a path, so reading runs none of the caller's code
    requires_caller_thread: bool = False  # the caller's code produces the rows
    uses_legacy_text: bool = False  # the `legacy` argument of `format_as_text`
    delimiter: str = ","
    location_unit: str = "line"
    detected_formats: dict[str, Any] = field(default_factory=dict)  # such as the decimal mark
    detection_state: dict[str, Any] = field(default_factory=dict)  # private to the column parsers


class UnparsedValues(NamedTuple):
    """Statistics of the values that failed to parse in a numeric or date column."""

    unparsed_count: int
    non_missing_count: int
    location: str
    example: str
    hashes: frozenset[int]
    repeated_hashes: frozenset[int] = frozenset()  # of the values that are in several rows


@dataclass(eq=False)
class TextBatch:
    """Cell (row, column) is `data[starts[row, column]:ends[row, column]]`: UTF-8, untrimmed.

    `data` is uint8, with at least PADDING_BYTES after the last cell. `starts` and `ends` are int32
    of shape (row_count, column_count). `line_numbers` has shape (row_count,), and gives each row's
    position in its input, from 1.
    """

    names: ColumnNames
    data: Array
    starts: Array
    ends: Array
    line_numbers: Array
    input: InputContext
    # Line number -> error message. A skipped row stays in the batch.
    skipped_lines: dict[int, str] = field(default_factory=dict)
    is_first_batch: bool = False
    is_last_batch: bool = False
    # By column name, where the mark is known: typed columns, and those appended to the input's.
    decimal_marks: dict[str, str] = field(default_factory=dict)
    source_types: dict[str, SourceType] = field(default_factory=dict)
    # For a column of both typed numbers and strings such as "1,5": the lines that have numbers.
    typed_number_lines: dict[str, Array] = field(default_factory=dict)
    unparsed_values: dict[str, UnparsedValues] = field(default_factory=dict)  # set by the parsers
    decimal_mark_evidence: DecimalMarkEvidence = field(default_factory=dict)

    @classmethod
    def from_texts(
        cls,
        names: Sequence[str],
        columns: Sequence[pa.Array],
        line_numbers: Array,
        context: InputContext,
    ) -> "TextBatch":
        """Create a batch from one Arrow string array without nulls for each of `names`."""
        offsets, data = concat_with_padding(*columns)
        starts, ends = (
            np.ascontiguousarray(bounds.reshape(len(names), len(line_numbers)).T)
            for bounds in (offsets[:-1], offsets[1:])
        )
        return cls(intern_names(tuple(names)), data, starts, ends, line_numbers, context)

    @classmethod
    def from_stacked(
        cls, names: Sequence[str], texts: pa.Array, line_numbers: Array, context: InputContext
    ) -> "TextBatch":
        """Create a batch from a string array that holds the cells in row-major order."""
        offsets, data = concat_with_padding(texts)
        shape = len(line_numbers), len(names)
        starts, ends = offsets[:-1].reshape(shape).copy(), offsets[1:].reshape(shape).copy()
        return cls(intern_names(tuple(names)), data, starts, ends, line_numbers, context)

    @classmethod
    def concat(cls, batches: Sequence["TextBatch"], names: Sequence[str]) -> "TextBatch":
        """Copy the columns `names` of all `batches` into a new buffer."""
        first_batch = batches[0]
        line_numbers = np.concatenate([batch.line_numbers for batch in batches])
        if are_kernels_enabled():
            selections = (
                batch.select_columns(batch.get_column_indices(names)) for batch in batches
            )
            column_selections = [
                ColumnSelection(
                    selected_batch.data, selected_batch.starts, selected_batch.ends, indices
                )
                for selected_batch, indices in selections
            ]
            data, starts, ends = copy_cells(column_selections, PADDING_BYTES)
            result = TextBatch(
                intern_names(tuple(names)), data, starts, ends, line_numbers, first_batch.input
            )
        else:
            texts = pa.concat_arrays(
                [batch.stack_columns(batch.get_column_indices(names)) for batch in batches]
            )
            result = TextBatch.from_stacked(names, texts, line_numbers, first_batch.input)
        result.decimal_marks = first_batch.decimal_marks
        result.source_types = first_batch.source_types
        for name in {name for batch in batches for name in batch.typed_number_lines}:
            result.typed_number_lines[name] = np.concatenate(
                [batch.line_numbers[batch._is_typed_number(name)] for batch in batches]
            )
        return result

    def __len__(self) -> int:
        return len(self.line_numbers)

    def count_text_bytes(self) -> int:
        # The int32 sums are fast. They overflow, but their difference is exact modulo 2**32.
        return (int(self.ends.sum(dtype=np.int32)) - int(self.starts.sum(dtype=np.int32))) % 2**32

    def has_column(self, name: str) -> bool:
        return self.names.get_index(name) >= 0

    def get_column_indices(self, names: Sequence[str]) -> Array:
        """Return the int32 index of each of `names`. Raise DataError if one is absent."""
        indices = self.names.get_indices(names)
        if len(indices) and indices.min() < 0:
            name = names[int(indices.argmin())]
            raise DataError(
                f"{self.input.name}: there is no column {quote(name)}. "
                f"{suggest_column(name, self.names)}"
            )
        return indices

    def take(self, rows: Array | slice) -> "TextBatch":
        """Return the `rows` (indices, a mask or a slice), which share this batch's `data`."""
        starts, ends = (
            np.ascontiguousarray(take_rows(bounds, rows)) for bounds in (self.starts, self.ends)
        )
        return replace(self, starts=starts, ends=ends, **self._take_row_metadata(rows))

    def _take_row_metadata(self, rows: Array | slice) -> dict[str, Any]:
        line_numbers = self.line_numbers[rows]
        remaining_lines = set(line_numbers.tolist()) if self.skipped_lines else ()
        skipped_lines = {
            line_number: message
            for line_number, message in self.skipped_lines.items()
            if line_number in remaining_lines
        }
        return {
            "line_numbers": line_numbers,
            "skipped_lines": skipped_lines,
            "unparsed_values": dict(self.unparsed_values),
        }

    def copy_columns(self, names: Sequence[str]) -> "TextBatch":
        """Return the columns `names` in a new buffer, so that the other bytes can be freed."""
        copied_batch = TextBatch.concat([self], names)
        return replace(
            self,
            names=copied_batch.names,
            data=copied_batch.data,
            starts=copied_batch.starts,
            ends=copied_batch.ends,
            line_numbers=copied_batch.line_numbers,
        )

    def truncate_cells(self) -> "TextBatch":
        """Return the batch with each cell limited to MAX_SAMPLED_CELL_BYTES."""
        if not len(self) or (self.ends - self.starts).max() <= MAX_SAMPLED_CELL_BYTES:
            return self
        ends = np.minimum(self.ends, self.starts + MAX_SAMPLED_CELL_BYTES)
        for _ in range(3):  # back up over UTF-8 continuation bytes
            ends -= (self.data[ends] >> 6 == 2) & (ends < self.ends)
        return replace(self, ends=ends)

    def gather_spans(self, starts: Array, ends: Array) -> pa.Array:
        return gather_strings(self.data, starts, ends)

    def select_columns(self, column_indices: Indices) -> tuple["TextBatch", Indices]:
        """Return a batch that has at least the columns `column_indices`, and their indices in it.

        `column_indices` is an integer or an array. Call this before accessing `data`, `starts` or
        `ends`, which makes a deferred batch materialize all its columns.
        """
        return self, column_indices

    def group_columns_by_buffer(self, column_indices: Array) -> list[Array]:
        """Return groups of indices into `column_indices` that `select_columns` need not copy."""
        return [np.arange(len(column_indices))]

    def get_typed_numbers(self, column_indices: Array) -> Array | None:
        """Return float64 of shape (row_count, len(column_indices)), with NaN for missing.

        Return None unless the source stores numbers that equal the result of parsing their text.
        """
        return None

    def get_typed_seconds(self, name: str) -> Array | None:
        """Like `get_typed_numbers`, for a date column: Unix seconds of shape (row_count,)."""
        return None

    def stack_columns(self, column_indices: Array | int) -> pa.Array:
        """Return the cells of `column_indices` as one string array, in row-major order."""
        batch, column_indices = self.select_columns(column_indices)
        return batch.gather_spans(batch.starts[:, column_indices], batch.ends[:, column_indices])

    def find_typed_numbers(self, column_indices: Array) -> Array:
        """Return a mask over `stack_columns`: the typed numbers in columns that have strings."""
        masks = [self._is_typed_number(self.names[index]) for index in column_indices]
        return np.array(masks, bool).T.ravel()

    def _is_typed_number(self, name: str) -> Array:
        return np.isin(self.line_numbers, self.typed_number_lines.get(name, ()))

    def stack_strings(self, column_indices: Array) -> pa.Array:
        """Like `stack_columns`, with an empty string for each cell of `find_typed_numbers`."""
        texts = self.stack_columns(column_indices)
        if not self.typed_number_lines:
            return texts
        return pc.if_else(self.find_typed_numbers(column_indices), "", texts)

    def take_cells(self, column_indices: Array, indices: Array) -> pa.Array:
        """Return the cells at `indices` of `stack_columns(column_indices)`."""
        batch, column_indices = self.select_columns(column_indices)
        rows, columns = np.divmod(indices, len(column_indices))
        flat_indices = rows * len(batch.names) + column_indices[columns]
        return batch.gather_spans(batch.starts.take(flat_indices), batch.ends.take(flat_indices))

    def get_column(self, name: str) -> pa.Array:
        return self.stack_columns(self.get_column_indices([name])[0])

    def get_row(self, row: int | np.integer[Any]) -> list[str]:
        return self.gather_spans(self.starts[row], self.ends[row]).to_pylist()

    def dictionary_encode(self, name: str) -> DictionaryEncoding:
        """Return a column's distinct texts in order of appearance, and each row's index."""
        batch, column_index = self.select_columns(int(self.get_column_indices([name])[0]))
        if are_kernels_enabled() and (
            encoding := encode_short_values(batch.data, batch.starts, batch.ends, column_index)
        ):
            return encoding
        dictionary_array = batch.stack_columns(column_index).dictionary_encode()
        return dictionary_array.dictionary.to_pylist(), dictionary_array.indices.to_numpy()

    def format_location(self, row: int | np.integer[Any]) -> str:
        return f"{self.input.name}, {self.input.location_unit} {self.line_numbers[row]}"

    def reject_rows(
        self, rows: Iterable[int], get_reason: Callable[[int], str], advice: str = "Correct the row"
    ) -> None:
        """Raise DataError for the first of `rows`, or with `skip_bad_rows` mark all as skipped."""
        for row in rows:
            if (line_number := int(self.line_numbers[row])) not in self.skipped_lines:
                message = f"{self.format_location(row)}: {get_reason(row)}."
                if not self.input.skip_bad_rows:
                    raise DataError(f"{message}\n{advice}, or pass --skip-bad-rows.")
                self.skipped_lines[line_number] = message

    def get_valid_row_mask(self) -> Array:
        return (
            ~np.isin(self.line_numbers, list(self.skipped_lines))
            if self.skipped_lines
            else np.ones(len(self), bool)
        )


def gather_strings(data: Array, starts: Array, ends: Array) -> pa.Array:
    """Return `data[start:end]` for each of `starts` and `ends`, as an Arrow string array."""
    bounds = np.zeros(2 * starts.size + 1, np.int32)
    bounds[:-1:2], bounds[1::2] = starts.ravel(), ends.ravel()
    bounds[-1] = min(int(bounds[0]) + 20 * starts.size, len(data))  # Arrow preallocates from this
    # Each odd-numbered string is the gap between two spans, which `take` never reads.
    spans_and_gaps = pa.StringArray.from_buffers(
        2 * starts.size, pa.py_buffer(bounds), pa.py_buffer(data)
    )
    return spans_and_gaps.take(np.arange(0, 2 * starts.size, 2, dtype=np.int32))


def get_string_buffers(texts: pa.Array) -> tuple[Array, Array]:
    """Return the int32 offsets and the uint8 data of a string array, without a copy."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return bounds, np.frombuffer(data or b"", np.uint8)


def concat_with_padding(*texts: pa.Array) -> tuple[Array, Array]:
    """Return the offsets and data of the concatenated `texts`, padded for kernels."""
    offsets, data = get_string_buffers(pa.concat_arrays([*texts, PADDING_TEXT]))
    return offsets[:-1], data


def get_string_bytes(texts: pa.Array) -> memoryview:
    """Return the concatenated bytes of the strings in `texts`, without a copy."""
    offsets, data = get_string_buffers(texts)
    return data[offsets[0] : offsets[-1]].data
