"""--join: a left join with a lookup table that is held in memory."""

import os
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.number.decimal_mark import resolve_decimal_mark
from streamlearn.columns.text.text import match_regex
from streamlearn.errors import DataError, UsageError, quote, suggest_column
from streamlearn.io.source import LazyBatch, map_batches, open_batches
from streamlearn.io.text.batch import TextBatch, concat_with_padding
from streamlearn.io.text.column_concat import concat_columns
from streamlearn.io.text.names import ColumnNames, fold_name
from streamlearn.options import InputOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.schema.schema import Join, Preprocessing
from streamlearn.schema.selection import split_patterns
from streamlearn.tasks.classification.state import normalize_class_name
from streamlearn.transforms.base import FitContext, Transformer, peek_batch
from streamlearn.transforms.key_index import EMPTY, KeyIndex, TextSpans

KEY_SEPARATOR = "\0"  # between the values of a composite key
# Keys that `_canonicalize_key` may change: non-ASCII, outer spaces, and numbers such as 1.0.
NON_CANONICAL_KEY_PATTERN = (
    r"[^\x00 -~]|(^|\x00) | ($|\x00)|(^|\x00)([+-]|\d+[.,eE])[-+.,\deE]*($|\x00)"
)


def parse_join_spec(spec: str) -> tuple[str, str, str]:
    """Split FILE:KEYS[=THEIR_KEYS] into the path, the left key and the right key."""
    path, _, keys = spec.rpartition(":")
    left_key, _, right_key = keys.partition("=")
    if not (path and left_key):
        raise UsageError(f"--join {quote(spec)}: write it as FILE:KEYS or FILE:KEYS=THEIR_KEYS.")
    return path, left_key, right_key or left_key


def _canonicalize_key(key: str) -> str:
    """Return the canonical form of `key`, or an empty string if any of its values is missing."""
    if key.isascii() and key.isdigit():
        return key
    parts = [
        unicodedata.normalize("NFC", normalize_class_name(part))
        for part in key.split(KEY_SEPARATOR)
    ]
    return KEY_SEPARATOR.join(parts) if all(parts) else ""


def _read_keys(
    batch: TextBatch, names: Sequence[str], row_indices: Array | None = None
) -> pa.Array:
    key_columns = [
        batch.get_column(name)
        if row_indices is None
        else batch.take_cells(batch.get_column_indices([name]), row_indices)
        for name in names
    ]
    return (
        pc.binary_join_element_wise(*key_columns, KEY_SEPARATOR)
        if len(key_columns) > 1
        else key_columns[0]
    )


def _read_key_spans(batch: TextBatch, names: Sequence[str]) -> TextSpans:
    if len(names) > 1:
        offsets, data = concat_with_padding(_read_keys(batch, names))
        return TextSpans(data, offsets[:-1], offsets[1:])
    batch, column_index = batch.select_columns(batch.get_column_indices(names)[0])
    return TextSpans(batch.data, batch.starts[:, column_index], batch.ends[:, column_index])


def _format_key(key: str) -> str:
    return quote(key.replace(KEY_SEPARATOR, ","))


class LookupTable:
    """The right table of one --join, indexed by key.

    `row_count` and `match_count` count the left rows that have been looked up and matched.
    """

    def __init__(self, spec: str, options: InputOptions, uses_legacy_text: bool = False) -> None:
        self.path, self.left_key, self.right_key = parse_join_spec(spec)
        self.row_count = self.match_count = 0
        self._count_lock = threading.Lock()
        self.row_by_key: dict[str, int] = {}
        table_options = InputOptions(encoding=options.encoding, skip_bad_rows=options.skip_bad_rows)
        column_chunks: list[list[pa.Array]] = []
        keys: list[pa.Array] = []
        lazy_batches = open_batches(self.path, table_options, self.right_key.split(","))
        for batch in map_batches(lambda batch: batch, lazy_batches, 1):
            batch.input.uses_legacy_text = uses_legacy_text
            if not column_chunks:
                self._read_header(batch)
            keys.append(pa.array(self._add_keys(batch), pa.large_string()))
            column_chunks.append(
                [batch.get_column(name).cast(pa.large_string()) for name in self.names]
            )
        # An extra row of empty cells is the result for keys with no match.
        empty_cell = pa.array([""], pa.large_string())
        self.columns = [
            pa.concat_arrays([*chunks, empty_cell]) for chunks in zip(*column_chunks, strict=True)
        ]
        self.no_match_index, self.row_count = self.row_count, 0
        self._index = KeyIndex.from_keys(pa.concat_arrays(keys)) if are_kernels_enabled() else None

    def _read_header(self, batch: TextBatch) -> None:
        self.right_key_names = split_patterns(self.right_key, batch.names)
        self.left_key_names = (
            self.left_key.split(",") if len(self.right_key_names) > 1 else [self.left_key]
        )
        if len(self.left_key_names) != len(self.right_key_names):
            raise UsageError(
                f"--join: {quote(self.left_key)} and {quote(self.right_key)} need equally many "
                "names."
            )
        key_indices = batch.get_column_indices(self.right_key_names)
        self.names = ColumnNames(
            name for index, name in enumerate(batch.names) if index not in key_indices
        )
        default_mark = "," if batch.input.delimiter == ";" else "."
        self.decimal_mark = resolve_decimal_mark(batch) or default_mark
        self.decimal_marks, self.source_types = batch.decimal_marks, batch.source_types

    def _add_keys(self, batch: TextBatch) -> list[str]:
        keys = list(map(_canonicalize_key, _read_keys(batch, self.right_key_names).to_pylist()))
        for row, key in enumerate(keys):
            table_row = self.row_count + row
            if key and self.row_by_key.setdefault(key, table_row) != table_row:
                raise DataError(
                    f"{batch.format_location(row)}: duplicate key {_format_key(key)} in "
                    f"{quote(self.right_key)}.\nA joined table needs one row for each key."
                )
        self.row_count += len(batch)
        return keys

    def plan_join(self, existing_names: Sequence[str]) -> Join:
        """Return a Join of all columns, prefixing the left key to those in `existing_names`."""
        folded_names = set(map(fold_name, existing_names))
        prefix = "_".join(self.left_key_names)
        columns = {
            name: f"{prefix}_{name}" if fold_name(name) in folded_names else name
            for name in self.names
        }
        for right_name, output_name in columns.items():
            if fold_name(output_name) in folded_names:
                raise DataError(
                    f"{self.path}: the names {quote(right_name)} and {quote(output_name)} "
                    "are both taken."
                )
        return Join(self.left_key, self.right_key, os.path.basename(self.path), columns)

    def join_columns(self, batch: TextBatch, columns: dict[str, str]) -> TextBatch:
        """Return `batch` with the table's `columns`, which map its names to output names."""
        row_indices = self._find_rows(batch)
        with self._count_lock:
            self.row_count += len(batch)
            self.match_count += int(np.count_nonzero(row_indices != self.no_match_index))
        column_indices = self.names.get_indices(list(columns)).tolist()
        for name, index in zip(columns, column_indices, strict=True):
            if index < 0 or (name != self.names[index] and self.names[index] in columns):
                raise DataError(
                    f"{self.path}: there is no column {quote(name)}. "
                    f"{suggest_column(name, self.names)}"
                )
        if not columns:
            return batch
        # Rows with the same key share the bytes of their cells.
        encoded_rows = pa.array(row_indices).dictionary_encode()
        row_indices, codes = encoded_rows.dictionary.to_numpy(), encoded_rows.indices.to_numpy()
        arrays = [
            self.columns[index].take(row_indices).cast(pa.string()) for index in column_indices
        ]
        joined_batch = TextBatch.from_texts(
            list(columns.values()), arrays, row_indices, batch.input
        )
        for index, name in zip(column_indices, columns.values(), strict=True):
            joined_batch.decimal_marks[name] = self.decimal_marks.get(
                self.names[index], self.decimal_mark
            )
            if source_type := self.source_types.get(self.names[index]):
                joined_batch.source_types[name] = source_type
        return concat_columns(batch, joined_batch.take(codes), self.decimal_mark)

    def _find_rows(self, batch: TextBatch) -> Array:
        """Return the table's row index for each row of `batch`, or `no_match_index`."""
        row_indices = self._find_exact_rows(batch)
        if len(unmatched_rows := np.flatnonzero(row_indices == EMPTY)):
            encoded_keys = _read_keys(
                batch, self.left_key_names, unmatched_rows
            ).dictionary_encode()
            is_non_canonical = match_regex(encoded_keys.dictionary, NON_CANONICAL_KEY_PATTERN)
            canonical_keys = map(
                _canonicalize_key, encoded_keys.dictionary.filter(is_non_canonical).to_pylist()
            )
            table_rows = np.full(len(is_non_canonical), self.no_match_index, np.int32)
            table_rows[is_non_canonical] = [
                self.row_by_key.get(key, self.no_match_index) for key in canonical_keys
            ]
            row_indices[unmatched_rows] = table_rows[encoded_keys.indices.to_numpy()]
        return row_indices

    def _find_exact_rows(self, batch: TextBatch) -> Array:
        """Return the table row index of each uncanonicalized key in `batch`, or EMPTY."""
        if self._index:
            return self._index.find(_read_key_spans(batch, self.left_key_names))
        encoded_keys = _read_keys(batch, self.left_key_names).dictionary_encode()
        keys = encoded_keys.dictionary.to_numpy(zero_copy_only=False)
        row_indices = np.fromiter(
            map(self.row_by_key.get, keys, repeat(EMPTY)), np.int32, len(keys)
        )
        return row_indices[encoded_keys.indices.to_numpy()]

    def check_matched(self) -> None:
        if self.row_count and not self.match_count:
            raise create_no_match_error(self.path, self.left_key, self.right_key)


def create_no_match_error(path: str, left_key: str, right_key: str) -> DataError:
    return DataError(
        f"no value of {quote(left_key)} matches {quote(right_key)} in {path}.\n"
        "Check the keys of --join."
    )


class JoinTransformer(Transformer):
    """Left-joins `tables` in order, so a key may be a column of an earlier table."""

    def __init__(self, tables: Sequence[LookupTable]) -> None:
        self.tables = tables
        self._joins: list[Join] = []  # one for each table

    def fit(self, batches: Iterator[LazyBatch], context: FitContext) -> Iterator[LazyBatch]:
        first_batch, batches = peek_batch(batches)
        joins, absent_joins = self._match_saved_joins(first_batch, context.preprocessing)
        if context.schema:
            key_names = [name for table in self.tables for name in table.left_key_names]
            required_names = set(map(fold_name, [*context.input_names, *key_names]))
            for join in absent_joins:
                _check_columns_present(_select_columns(join, required_names), first_batch)
            joins = [_select_columns(join, required_names) for join in joins]
        self._joins = joins
        return batches

    def transform(self, batch: TextBatch) -> TextBatch:
        for table, join in zip(self.tables, self._joins, strict=True):
            batch = table.join_columns(batch, join.columns)
        return batch

    def save_state(self, preprocessing: Preprocessing) -> Preprocessing:
        return replace(preprocessing, joins=tuple(self._joins))

    def _match_saved_joins(
        self, first_batch: TextBatch, preprocessing: Preprocessing
    ) -> tuple[list[Join], list[Join]]:
        """Return a join for each table, and the saved joins for which no table was given.

        A table takes the saved join on its key with which it shares most columns, or a new join.
        """
        unmatched_joins = list(preprocessing.joins)
        existing_names = list(first_batch.names)
        joins = []
        get_key = preprocessing.get_key
        for table in self.tables:
            table_names = set(map(fold_name, table.names))
            if candidates := [
                join
                for join in unmatched_joins
                if get_key(join.left_key) == get_key(table.left_key)
            ]:
                join = max(
                    candidates, key=lambda join: len(table_names & {*map(fold_name, join.columns)})
                )
                unmatched_joins.remove(join)
            else:
                join = table.plan_join(existing_names)
            joins.append(join)
            existing_names += join.columns.values()
        return joins, unmatched_joins


def _select_columns(join: Join, folded_names: set[str]) -> Join:
    """Return `join` with only the columns whose output names are in `folded_names`."""
    columns = {
        right_name: output_name
        for right_name, output_name in join.columns.items()
        if fold_name(output_name) in folded_names
    }
    return replace(join, columns=columns)


def _check_columns_present(join: Join, batch: TextBatch) -> None:
    """Raise an error if `batch` lacks a column that the saved `join` would add."""
    for name in join.columns.values():
        if not batch.has_column(name):
            is_same_key = join.left_key == join.right_key
            keys = join.left_key if is_same_key else f"{join.left_key}={join.right_key}"
            raise DataError(
                f"the model was trained with a join, and needs its column {quote(name)}.\n"
                f"Pass --join {join.file_name}:{keys}."
            )
