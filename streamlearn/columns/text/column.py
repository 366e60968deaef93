"""Text and boolean columns, where each cell is one token."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.column import Column, ColumnEncoder
from streamlearn.columns.features import Features
from streamlearn.columns.lines import (
    BytePool,
    VwField,
    escape_name,
    escape_texts,
    find_unsafe_spans,
)
from streamlearn.columns.murmur import SALT, combine_hashes, hash_with_seeds
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import aliases, text
from streamlearn.columns.text.folding import casefold_text, casefold_texts, is_case_significant
from streamlearn.columns.values import ParsedValues, replace_na_words_with_empty
from streamlearn.file_key import FileKey
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

BOOLEANS = ("false", "true")
MAX_ALIAS_SAMPLE_COUNT = 4000  # of rows or distinct values


class TextEncoder(ColumnEncoder["TokenColumn"]):
    """Encodes each cell as one hashed token. A missing cell has the empty string's hash."""

    def encode(self, batch: TextBatch, features: Features) -> Features:
        self._hash_columns(batch, salt=0, out=features.hashes)  # text comes first in a row
        return features

    def compute_value_keys(self, batch: TextBatch) -> tuple[Array, Array]:
        low_hashes, high_hashes = np.empty((2, len(batch), len(self.names)), np.uint32)
        self._hash_columns(batch, salt=0, out=low_hashes)
        self._hash_columns(batch, salt=SALT, out=high_hashes)
        bits = combine_hashes(low_hashes, high_hashes)
        missing_bits = combine_hashes(self.missing_hashes, hash_with_seeds("", self.seeds ^ SALT))
        return bits, bits == missing_bits

    def _hash_columns(self, batch: TextBatch, salt: int, out: Array) -> None:
        column_indices = batch.get_column_indices(self.names)
        seeds = self.seeds ^ salt
        hashes = out[:, : len(self.names)]
        for folds_case, same_folding_indices in self._indices_by_case_folding.items():
            groups = batch.group_columns_by_buffer(column_indices[same_folding_indices])
            if len(groups[0]) == len(seeds):
                text.hash_cells(batch, column_indices, seeds, out, folds_case)
                break
            for group_indices in (same_folding_indices[group] for group in groups):
                group_hashes = np.empty((len(batch), len(group_indices)), np.uint32)
                text.hash_cells(
                    batch,
                    column_indices[group_indices],
                    seeds[group_indices],
                    group_hashes,
                    folds_case,
                )
                hashes[:, group_indices] = group_hashes
        for source_hashes, target_hashes in self._hash_replacements[salt]:
            np.copyto(hashes, target_hashes, where=hashes == source_hashes)
        candidates = self._find_boolean_aliases(hashes, salt) + self._find_integer_aliases(batch)
        for index, row_indices in candidates:
            column = self.columns[index]
            texts, codes = column.read_rows(batch, row_indices, self.na)
            texts = casefold_texts(texts) if column.folds_case else texts
            canonical_hashes = text.hash_distinct(
                texts, codes, seeds, np.full(len(row_indices), index)
            )
            is_missing = hashes[row_indices, index] == hash_with_seeds("", seeds[[index]])
            hashes[row_indices[~is_missing], index] = canonical_hashes[~is_missing]

    def _find_boolean_aliases(self, hashes: Array, salt: int) -> list[tuple[int, Array]]:
        """Return (column, rows) for the cells of boolean columns that have an unexpected hash."""
        if not len(indices := self._boolean_indices):
            return []
        is_unexpected = (hashes.T[indices] != self._expected_hashes[salt]).all(axis=0)
        return [(indices[i], rows) for i, rows in aliases.list_rows_by_column(is_unexpected)]

    def _find_integer_aliases(self, batch: TextBatch) -> list[tuple[int, Array]]:
        candidates = []
        for suffix, indices in self._indices_by_suffix.items():
            column_indices = batch.get_column_indices(self.names)[indices]
            for subset in batch.group_columns_by_buffer(column_indices):
                subset_candidates = aliases.find_integer_aliases(
                    batch, column_indices[subset], suffix
                )
                candidates += [(indices[subset[i]], rows) for i, rows in subset_candidates]
        return candidates

    @cached_property
    def _boolean_indices(self) -> Array:
        return np.flatnonzero([bool(column.boolean_pair) for column in self.columns])

    @cached_property
    def _expected_hashes(self) -> dict[int, Array]:
        """Maps salt to the hashes of false, true and missing, of shape (3, boolean_count, 1)."""
        columns = [self.columns[index] for index in self._boolean_indices]
        return {
            salt: np.array(
                [
                    [
                        hash_with_seeds(word, np.array([column.seed ^ salt]))
                        for word in (*column.boolean_pair, "")
                    ]
                    for column in columns
                ]
            ).swapaxes(0, 1)
            for salt in (0, SALT)
        }

    @cached_property
    def _indices_by_suffix(self) -> dict[str, Array]:
        suffixes = [column.integer_suffix for column in self.columns]
        return {
            suffix: np.flatnonzero([column_suffix == suffix for column_suffix in suffixes])
            for suffix in dict.fromkeys(suffixes)
            if suffix is not None
        }

    @cached_property
    def _indices_by_case_folding(self) -> dict[bool, Array]:
        folds_case = np.array([column.folds_case for column in self.columns])
        return {
            flag: np.flatnonzero(folds_case == flag) for flag in sorted(set(folds_case.tolist()))
        }

    @cached_property
    def _hash_replacements(self) -> dict[int, list[tuple[Array, Array]]]:
        """Maps salt to (source hashes, target hashes) pairs, each of shape (column_count,).

        They map `na` to the missing value, and `TRUE` or `True` to `true`.
        """
        folds_case = np.array([column.folds_case for column in self.columns])
        is_unfolded_boolean = ~folds_case & [
            isinstance(column, BooleanColumn) for column in self.columns
        ]
        rules = []
        for value in text.normalize_texts(pa.array(self.na, pa.string())).tolist():
            rules += [(value, "", ~folds_case), (casefold_text(value), "", folds_case)]
        rules += [
            (change_case(literal), literal, is_unfolded_boolean)
            for change_case in (str.upper, str.title)
            for literal in BOOLEANS
        ]
        replacements_by_salt: dict[int, list[tuple[Array, Array]]] = {0: [], SALT: []}
        for salt, replacements in replacements_by_salt.items():
            for source, target, column_mask in filter(lambda rule: rule[2].any(), rules):
                source_hashes, target_hashes = (
                    hash_with_seeds(word, self.seeds ^ salt) for word in (source, target)
                )
                replacements.append(
                    (source_hashes, np.where(column_mask, target_hashes, source_hashes))
                )
        return replacements_by_salt

    def build_vw_fields(
        self, batch: TextBatch, pool: BytePool, raw_numbers: bool
    ) -> list[list[VwField]]:
        column_indices = batch.get_column_indices(self.names)
        starts, ends = (
            bounds.take(column_indices, axis=1) for bounds in (batch.starts, batch.ends)
        )
        all_starts, all_ends = starts.reshape(-1), ends.reshape(-1)
        index_buffer = np.empty(starts.size + 1, np.int32)
        unsafe_count = find_unsafe_spans(batch.data, all_starts, all_ends, index_buffer)
        fallback_indices = index_buffer[:unsafe_count]
        if self.na:  # a cell with the length of an `na` value may be missing
            na_lengths = [len(value.strip()) for value in self.na]
            fallback_indices = np.union1d(
                fallback_indices, np.flatnonzero(np.isin(all_ends - all_starts, na_lengths))
            )
        if len(fallback_indices):
            texts, codes = text.normalize_distinct(
                batch.gather_spans(all_starts[fallback_indices], all_ends[fallback_indices])
            )
            all_starts[fallback_indices], all_ends[fallback_indices] = pool.add_texts(
                escape_texts(text.replace_na_with_empty(texts, self.na)), codes
            )
        starts, ends = starts.T, ends.T
        for index, column in enumerate(self.columns):
            if isinstance(column, BooleanColumn) or column.boolean_pair:
                texts, codes = column.read_rows(batch, np.arange(len(batch)), self.na)
                texts = pc.ascii_lower(texts) if isinstance(column, BooleanColumn) else texts
                starts[index], ends[index] = pool.add_texts(escape_texts(texts), codes)
        for index, row_indices in self._find_integer_aliases(batch):
            texts, codes = self.columns[index].read_rows(batch, row_indices, self.na)
            starts[index, row_indices], ends[index, row_indices] = pool.add_texts(
                escape_texts(texts), codes
            )
        return [
            [(f" {escape_name(name)}=", starts[index], ends[index])]
            for index, name in enumerate(self.names)
        ]


@dataclass(frozen=True, kw_only=True)
class TokenColumn(Column):
    """A column whose cell is one token."""

    # Case and whitespace are normalised before hashing.
    folds_case: Annotated[bool, FileKey("folds")] = False
    # The formats of the training data, to which aliases are rewritten. At most one is set.
    boolean_pair: Annotated[tuple[str, str] | None, FileKey("boolean_pair")] = None
    integer_suffix: Annotated[str | None, FileKey("integer_suffix")] = None
    encoder_class = TextEncoder

    @property
    def is_category(self) -> bool:
        return True

    @property
    def has_aliases(self) -> bool:
        return self.boolean_pair is not None or self.integer_suffix is not None

    @property
    def is_valid(self) -> bool:
        return re.fullmatch(r"(\.0+)?", self.integer_suffix or "") is not None

    def read_rows(
        self, batch: TextBatch, row_indices: Array, na: Sequence[str]
    ) -> tuple[pa.Array, Array]:
        """Return the distinct texts at `row_indices`, and each row's code.

        Aliases are rewritten, and a missing value is "".
        """
        texts, codes = text.normalize_distinct(
            batch.take_cells(batch.get_column_indices([self.name]), row_indices)
        )
        texts = text.replace_na_with_empty(texts, na)
        if self.boolean_pair:
            texts = aliases.rewrite_booleans(texts, self.boolean_pair)
        elif self.integer_suffix is not None:
            texts = aliases.rewrite_integers(texts, self.integer_suffix)
        return text.replace_na_with_empty(texts, na), codes

    def read_distinct_texts(self, batch: TextBatch, na: Sequence[str]) -> tuple[pa.Array, Array]:
        if not self.has_aliases:
            return super().read_distinct_texts(batch, na)
        texts, codes = self.read_rows(batch, np.arange(len(batch)), na)
        encoded_texts = texts.dictionary_encode()
        return encoded_texts.dictionary, encoded_texts.indices.to_numpy()[codes]

    def to_sql_array(self, batch: TextBatch, na: Sequence[str]) -> pa.Array:
        if not self.has_aliases:
            return super().to_sql_array(batch, na)
        texts, codes = self.read_rows(batch, np.arange(len(batch)), na)
        return text.replace_na_with_null(texts, ()).take(codes)


@dataclass(frozen=True, kw_only=True)
class TextColumn(TokenColumn):
    kind: Annotated[str, FileKey("kind")] = "text"
    display_name = "text"
    option_name = "categorical"
    sort_order = 0

    @classmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        texts = sample.value_counts[0][:2000]
        if sample.first_rows:  # scoring checks the character classes on these rows
            texts = pa.concat_arrays(
                [texts, replace(sample, batch=sample.first_rows).value_counts[0]]
            )
        folds_case = not sample.is_plain and not is_case_significant(*sample.value_counts)
        candidate_classes = ["words"] if folds_case else text.CHARACTER_CLASS_PATTERNS
        character_classes = (
            name
            for name in candidate_classes
            if text.match_regex(texts, text.CHARACTER_CLASS_PATTERNS[name]).all()
        )
        column = cls(
            name=sample.name, character_classes=tuple(character_classes), folds_case=folds_case
        )
        return column._fit_aliases(sample)

    def fit(self, sample: ColumnSample) -> Self:
        step = len(sample.batch) // MAX_ALIAS_SAMPLE_COUNT + 1
        batch = sample.batch.take(slice(None, None, step)) if step > 1 else sample.batch
        return self._fit_aliases(replace(sample, batch=batch))

    def _fit_aliases(self, sample: ColumnSample) -> Self:
        texts, counts = (array[:MAX_ALIAS_SAMPLE_COUNT] for array in sample.value_counts)
        if pair := aliases.infer_boolean_pair(texts, self.folds_case):
            return replace(self, boolean_pair=pair)
        if "words" in self.character_classes:
            return self
        return replace(self, integer_suffix=aliases.infer_integer_suffix(texts, counts))

    def read_distinct_texts(self, batch: TextBatch, na: Sequence[str]) -> tuple[pa.Array, Array]:
        """Return the distinct texts in `batch`, and each row's code.

        With `folds_case`, case variants are merged into the first variant that occurs.
        """
        texts, codes = super().read_distinct_texts(batch, na)
        if not self.folds_case:
            return texts, codes
        folded_codes = casefold_texts(texts).dictionary_encode().indices.to_numpy()
        return texts.take(np.unique(folded_codes, return_index=True)[1]), folded_codes[codes]

    def can_be_identifier(self, row_count: int) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class BooleanColumn(TokenColumn):
    kind: Annotated[str, FileKey("kind")] = "boolean"
    display_name = "true/false"
    sort_order = 1

    @classmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        if text.is_in(pc.ascii_lower(sample.probe_texts), BOOLEANS).all():
            folds_case = not sample.is_plain
            return cls(
                name=sample.name,
                character_classes=("words",),
                folds_case=folds_case,
                boolean_pair=BOOLEANS,
            )
        return None

    def read_rows(
        self, batch: TextBatch, row_indices: Array, na: Sequence[str]
    ) -> tuple[pa.Array, Array]:
        """Return the texts and codes of `row_indices`, and record non-boolean cells as unparsed.

        Scoring uses `batch.unparsed_values` to reject those cells.
        """
        texts, codes = super().read_rows(batch, row_indices, na)
        if self.boolean_pair:
            values = np.zeros((len(batch), 1))
            values[row_indices, 0] = aliases.parse_booleans(texts)[codes]
            present_texts = replace_na_words_with_empty(texts, na)
            ParsedValues.from_cells(batch, [self.name], values, row_indices, codes, present_texts)
        return texts, codes

    def to_sql_array(self, batch: TextBatch, na: Sequence[str]) -> pa.Array:
        texts = pc.ascii_lower(super().to_sql_array(batch, na))
        return pc.index_in(texts, pa.array(BOOLEANS)).cast(pa.bool_())
