"""Parsed numbers or dates, with their missing and unparsed cells."""

from collections.abc import Sequence
from typing import NamedTuple

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.murmur import SALT, combine_hashes
from streamlearn.columns.text.text import hash_distinct, is_in, normalize_distinct
from streamlearn.io.csv.summary_rows import NA_WORDS
from streamlearn.io.text.batch import TextBatch, UnparsedValues
from streamlearn.runtime.arithmetic import Array

MAX_KNOWN_UNPARSED_COUNT = 32  # distinct unparsed values whose hashes a column saves
NAN_BITS = np.uint64(0x7FF8 << 48)
INFINITY = float(np.finfo(np.float64).max)  # represents `inf`, which would make a rank NaN
NO_TEXTS, ONLY_EMPTY_TEXT = pa.array([], pa.string()), pa.array([""])
MAX_SCALAR_CELL_COUNT = 32  # up to this, `_is_all_missing` is tried before Arrow
NA_BYTES = {word.encode() for word in NA_WORDS}


class ParsedValues(NamedTuple):
    """Parsed columns. A NaN in `values` is missing, unless the cell is listed as unparsed."""

    values: Array  # float64 (row_count, column_count)
    unparsed_rows: Array  # this and the next two are integers of shape (unparsed_count,)
    unparsed_columns: Array
    unparsed_codes: Array  # the index in `texts` of each unparsed cell
    texts: pa.Array
    has_infinity: bool = False

    @classmethod
    def from_cells(
        cls,
        batch: TextBatch,
        names: Sequence[str],
        values: Array,
        fallback_indices: Array,
        codes: Array,
        texts: pa.Array,
    ) -> "ParsedValues":
        """Find the unparsed cells, and record them in `batch.unparsed_values`.

        `fallback_indices` are flat indices in `values`, of the cells with the texts `texts[codes]`.
        """
        if not len(fallback_indices) or texts is ONLY_EMPTY_TEXT:
            return cls(values, fallback_indices[:0], fallback_indices[:0], codes[:0], texts)
        is_unparsed = (
            np.isnan(values.take(fallback_indices))
            & (pc.binary_length(texts).to_numpy() > 0)[codes]
        )
        fallback_indices, codes = fallback_indices[is_unparsed], codes[is_unparsed]
        rows, columns = np.divmod(fallback_indices, len(names))
        parsed_values = cls(values, rows, columns, codes, texts)
        if len(fallback_indices):
            parsed_values._record_unparsed(batch, names)
        return parsed_values

    @classmethod
    def merge_columns(
        cls, groups: Sequence["ParsedValues"], column_indices: Sequence[Array]
    ) -> "ParsedValues":
        """Merge `groups`, writing `groups[i]` to the result columns `column_indices[i]`."""
        values = np.empty((len(groups[0].values), sum(map(len, column_indices))))
        empty_indices = np.empty(0, np.int32)
        merged_values = cls(
            values,
            empty_indices,
            empty_indices,
            empty_indices,
            NO_TEXTS,
            any(group.has_infinity for group in groups),
        )
        for group, indices in zip(groups, column_indices, strict=True):
            values[:, indices] = group.values
            if len(group.unparsed_rows):
                merged_values = merged_values._replace(
                    unparsed_rows=np.append(merged_values.unparsed_rows, group.unparsed_rows),
                    unparsed_columns=np.append(
                        merged_values.unparsed_columns, indices[group.unparsed_columns]
                    ),
                    unparsed_codes=np.append(
                        merged_values.unparsed_codes,
                        group.unparsed_codes + len(merged_values.texts),
                    ),
                    texts=pa.concat_arrays([merged_values.texts, group.texts]),
                )
        return merged_values

    def hash_unparsed(self, seeds: Array) -> Array:
        """Return the uint32 hash of each unparsed cell, with its column's item of `seeds`."""
        return hash_distinct(self.texts, self.unparsed_codes, seeds, self.unparsed_columns)

    def compute_value_keys(self) -> tuple[Array, Array]:
        """Return the uint64 bits of `values`, and a mask of the missing cells.

        An unparsed cell is a NaN whose payload is the hash of its text.
        """
        bits, is_missing = (self.values + 0.0).view(np.uint64), np.isnan(self.values)
        bits[is_missing] = NAN_BITS
        if self.has_infinity:  # as a NaN, it is excluded from the column's minimum and maximum
            bits[np.abs(self.values) == INFINITY] |= NAN_BITS
        if len(self.unparsed_rows):
            hash_halves = (
                self.hash_unparsed(np.full(bits.shape[1], salt, np.uint32)) for salt in (0, SALT)
            )
            unparsed_cells = self.unparsed_rows, self.unparsed_columns
            bits[unparsed_cells] = combine_hashes(*hash_halves) | NAN_BITS
            is_missing[unparsed_cells] = False
        return bits, is_missing

    def _record_unparsed(self, batch: TextBatch, names: Sequence[str]) -> None:
        column_stats = np.unique(self.unparsed_columns, return_index=True, return_counts=True)
        for column, first_index, unparsed_cell_count in zip(*column_stats, strict=True):
            non_missing_count = unparsed_cell_count + np.count_nonzero(
                ~np.isnan(self.values[:, column])
            )
            location = batch.format_location(self.unparsed_rows[first_index])
            example = self.texts[self.unparsed_codes[first_index]].as_py()
            text_counts = pc.value_counts(
                self.texts.take(self.unparsed_codes[self.unparsed_columns == column])
            )
            row_counts = {
                mmh3.hash(entry["values"]) & 0xFFFF: entry["counts"]
                for entry in text_counts[: MAX_KNOWN_UNPARSED_COUNT + 1].to_pylist()
            }
            repeated_hashes = frozenset(
                key for key, row_count in row_counts.items() if row_count > 1
            )
            batch.unparsed_values[names[column]] = UnparsedValues(
                int(unparsed_cell_count),
                int(non_missing_count),
                location,
                example,
                frozenset(row_counts),
                repeated_hashes,
            )


def collect_fallback_texts(
    batch: TextBatch, names: Sequence[str], fallback_indices: Array, na: Sequence[str]
) -> tuple[pa.Array, Array]:
    """Return the fallback cells' distinct texts ("" for missing), and each cell's code.

    `fallback_indices` are flat indices in an array of shape (row_count, len(names)).
    """
    if not len(fallback_indices):
        return NO_TEXTS, fallback_indices
    column_indices = batch.get_column_indices(names)
    if len(fallback_indices) <= MAX_SCALAR_CELL_COUNT and _is_all_missing(
        batch, column_indices, fallback_indices
    ):
        return ONLY_EMPTY_TEXT, fallback_indices * 0
    texts, codes = normalize_distinct(batch.take_cells(column_indices, fallback_indices))
    return replace_na_words_with_empty(texts, na), codes


def _is_all_missing(batch: TextBatch, column_indices: Array, fallback_indices: Array) -> bool:
    """Return whether every cell at `fallback_indices` is in NA_BYTES.

    Arrow is avoided because its call overhead would dominate a one-row batch.
    """
    batch, column_indices = batch.select_columns(column_indices)
    for flat_index in fallback_indices.tolist():
        cell = flat_index // len(column_indices), column_indices[flat_index % len(column_indices)]
        if batch.data[batch.starts[cell] : batch.ends[cell]].tobytes().lower() not in NA_BYTES:
            return False
    return True


def replace_na_words_with_empty(texts: pa.Array, na: Sequence[str]) -> pa.Array:
    """Replace `na` and NA_WORDS, which mean missing among numbers and dates, with ""."""
    is_missing = is_in(pc.ascii_lower(texts), NA_WORDS)
    return pc.if_else(is_missing | is_in(texts, na) if na else is_missing, "", texts)
