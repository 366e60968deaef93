"""Columns of free text or lists, with a token for each distinct word of a cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.column import Column, ColumnEncoder
from streamlearn.columns.features import Features
from streamlearn.columns.lines import BytePool, VwField, escape_name, escape_texts
from streamlearn.columns.privacy import compute_min_stored_row_count
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import text
from streamlearn.columns.text.column import TextColumn
from streamlearn.columns.text.folding import casefold_texts
from streamlearn.columns.words import idf
from streamlearn.columns.words.separator_inference import infer_separator
from streamlearn.columns.words.split_kernel import drop_duplicate_words
from streamlearn.columns.words.words import (
    MAX_SQUARED_NORM,
    PUNCTUATION,
    compute_word_values,
    sort_distinct_words,
    split_words,
)
from streamlearn.file_key import FileKey
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, concatenate_ranges, lengths_to_offsets
from streamlearn.runtime.engine import are_kernels_enabled

MAX_IDF_DOCUMENT_COUNT = 5000
MAX_TOP_WORD_COUNT = 32  # words with an indicator feature for trees


class WordsEncoder(ColumnEncoder["WordsColumn"]):
    def encode(self, batch: TextBatch, features: Features) -> Features:
        encoded_columns, numeric_offset = [], self.offsets.numeric_feature
        for column in self.columns:
            encoded_columns.append(column.encode(batch, self.na))
            if features.numeric_features.size:
                numeric_features = column.compute_numeric_features(*encoded_columns[-1][:2])
                numeric_end = numeric_offset + len(column.numeric_feature_names)
                features.numeric_features[:, numeric_offset:numeric_end] = numeric_features
                numeric_offset = numeric_end
        counts, hashes, values = encoded_columns[0]
        if len(encoded_columns) > 1:  # reorder from column-major to row-major
            counts, hashes, values = map(np.concatenate, zip(*encoded_columns, strict=True))
            starts = lengths_to_offsets(counts)[:-1].reshape(len(encoded_columns), -1).T
            counts = counts.reshape(len(encoded_columns), -1).T.ravel()
            order = concatenate_ranges(starts.ravel(), counts)
            hashes, values = hashes[order], values[order]
        counts = counts.reshape(len(batch), len(encoded_columns))
        return features._replace(word_counts=counts, word_hashes=hashes, word_values=values)

    def compute_value_keys(self, batch: TextBatch) -> tuple[Array, Array]:
        """Return arrays with no columns, because a cell of words is not a single value."""
        return np.empty((len(batch), 0), np.uint64), np.empty((len(batch), 0), bool)

    def build_vw_fields(
        self, batch: TextBatch, pool: BytePool, raw_numbers: bool
    ) -> list[list[VwField]]:
        return [[self._build_vw_field(batch, pool, name)] for name in self.names]

    def _build_vw_field(self, batch: TextBatch, pool: BytePool, name: str) -> VwField:
        words = split_words(batch, name, self.na)
        word_texts, codes = text.normalize_distinct(words.to_texts())
        encoded_words = word_texts.dictionary_encode()
        # Sort alphabetically, so that a row's output does not depend on other rows.
        order = pc.sort_indices(encoded_words.dictionary).to_numpy()
        counts, codes = sort_distinct_words(
            words.counts, np.argsort(order)[encoded_words.indices.to_numpy()][codes]
        )
        row_offsets, prefix = lengths_to_offsets(counts).astype(np.int32), f" {escape_name(name)}="
        word_values, value_indices = np.unique(
            compute_word_values(counts).round(3), return_inverse=True
        )
        suffixes = pa.array(
            ["" if value == 1 else f":{value:.3g}" for value in word_values], pa.string()
        )
        suffixes = suffixes.take(value_indices)
        lists = pa.ListArray.from_arrays(
            row_offsets, escape_texts(encoded_words.dictionary.take(order)).take(codes)
        )
        joined_words = pc.binary_join(lists, pc.binary_join_element_wise(suffixes, prefix, ""))
        starts, ends = pool.add_texts(pc.binary_join_element_wise(joined_words, suffixes, ""))
        return prefix, np.where(counts > 0, starts, -1), np.where(counts > 0, ends, -1)


@dataclass(frozen=True, kw_only=True)
class WordsColumn(Column):
    kind: Annotated[str, FileKey("kind")] = "tokens"
    word_squared_norm: Annotated[float, FileKey("words")] = 1.0
    separator: Annotated[str, FileKey("separator")] = " "  # see `split_words`
    # For free text, the result of `idf.build_idf_table`.
    idf_table: Annotated[str, FileKey("rarities")] = ""
    # The number of texts that `idf_table` was built from.
    document_count: Annotated[int, FileKey("counted")] = 0
    # The hashes of the most frequent words, which have indicator features for trees.
    top_word_hashes: Annotated[tuple[int, ...], FileKey("commonest")] = ()
    display_name = "words"
    option_name = "tokens"
    encoder_class = WordsEncoder
    sort_order = 9

    @classmethod
    def infer_from_sample(cls, sample: ColumnSample) -> Self | None:
        if sample.is_plain or sample.is_crossed:  # a cross could have thousands of features a row
            return None
        separator = infer_separator(sample)
        return None if separator is None else cls(name=sample.name, separator=separator).fit(sample)

    def fit(self, sample: ColumnSample) -> Self:
        max_row_count = MAX_IDF_DOCUMENT_COUNT if self.separator == PUNCTUATION else 2000
        batch = sample.batch.take(slice(None, None, len(sample.batch) // max_row_count + 1))
        _, hashes, values = self.encode(batch, sample.na)
        distinct_hashes, counts = np.unique(hashes, return_counts=True)
        order = np.argsort(-counts, kind="stable")[:MAX_TOP_WORD_COUNT]
        top_indices = order[counts[order] >= compute_min_stored_row_count(len(batch))]
        column = replace(self, top_word_hashes=tuple(distinct_hashes[top_indices].tolist()))
        if self.separator == PUNCTUATION:
            column = replace(
                column,
                top_word_hashes=(),
                idf_table=idf.build_idf_table(hashes),
                document_count=len(batch),
            )
            values = column.encode(batch, sample.na)[2]
        sum_of_squares = float(np.square(values, dtype=float).sum())
        return replace(column, word_squared_norm=sum_of_squares / max(len(batch), 1) or 1.0)

    def encode(self, batch: TextBatch, na: Sequence[str]) -> tuple[Array, Array, Array]:
        """Return each cell's distinct word count, and the words' concatenated hashes and values.

        They are int32 of shape (row_count,), and uint32 and float32 of shape (word_count,).
        """
        words = split_words(batch, self.name, na, self.separator)
        out, seeds = np.empty((len(words.batch), 1), np.uint32), np.array([self.seed], np.uint32)
        text.hash_cells(words.batch, np.zeros(1, np.int32), seeds, out, self._is_list)
        deduplicate = drop_duplicate_words if are_kernels_enabled() else sort_distinct_words
        counts, hashes = deduplicate(words.counts, out[:, 0])
        if not (self.idf_table and len(batch)):
            return counts, hashes, np.repeat(compute_word_values(counts), counts)
        weights = self._idf_weights.take(hashes & len(self._idf_weights) - 1)
        squared_norms = np.add.reduceat(np.square(weights), lengths_to_offsets(counts)[:-1])
        scales = np.sqrt(np.float32(MAX_SQUARED_NORM) / squared_norms)
        return counts, hashes, weights * np.repeat(scales, counts)

    def compute_numeric_features(self, counts: Array, hashes: Array) -> Array:
        """Return each row's word count and top-word indicators, from `counts` and `hashes`.

        The result is float32 of shape (row_count, 1 + len(top_word_hashes)).
        """
        features = np.zeros((len(counts), len(self.numeric_feature_names)), np.float32)
        features[:, 0] = counts
        if self.top_word_hashes:
            top_indices = pc.index_in(hashes, pa.array(self.top_word_hashes, pa.uint32()))
            rows = np.repeat(np.arange(len(counts)), counts)[text.as_mask(top_indices.is_valid())]
            features[rows, 1 + top_indices.drop_null().to_numpy()] = 1
        return features

    @property
    def _is_list(self) -> bool:
        return self.separator not in (" ", PUNCTUATION)

    @cached_property
    def _idf_weights(self) -> Array:
        return idf.compute_idf_weights(self.idf_table, self.document_count)

    @property
    def numeric_feature_names(self) -> tuple[str, ...]:
        return "count", *(f"word {i + 1}" for i in range(len(self.top_word_hashes)))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return ()

    @property
    def effective_feature_count(self) -> float:
        return self.word_squared_norm

    def to_single_token_column(self) -> Column:
        return TextColumn(name=self.name, has_case_sensitive_name=self.has_case_sensitive_name)

    def map_hashes_to_words(self, batch: TextBatch, na: Sequence[str]) -> dict[int, str]:
        words = split_words(batch, self.name, na, self.separator).to_texts().unique()
        words = (
            casefold_texts(text.normalize_texts(words))
            if self._is_list
            else text.normalize_texts(words)
        )
        codes = np.arange(len(words))
        hashes = text.hash_distinct(words, codes, np.array([self.seed]), codes * 0)
        return dict(zip(hashes.tolist(), words.to_pylist(), strict=True))
