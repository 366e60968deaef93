"""Recover the names of hashed features from a sample of the rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.columns.privacy import compute_min_stored_row_count, matches_personal_data
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, find_unique_sorted
from streamlearn.schema.crosses import FeatureCrosses
from streamlearn.schema.encode import FeatureEncoder
from streamlearn.schema.schema import Schema

MAX_CROSSED_CELL_COUNT = 1_500_000
MAX_VALUE_LENGTH = 200  # characters of a value


class FrequentFeatures(NamedTuple):
    """Features that reach a minimum row count in the sample. Arrays: shape (feature_count,)."""

    hashes: Array
    slots: Array  # index in the row's slots followed by its crosses; -1 - column for a token
    example_rows: Array  # the index of one row that has the feature
    row_fractions: Array


class FeatureNamer:
    """Names the `features` that were encoded from `batch`.

    Rare features and personal values are redacted, since a model file stores the names.
    `includes_private` disables redaction, for names that are only displayed.
    """

    def __init__(
        self,
        schema: Schema,
        encoder: FeatureEncoder,
        batch: TextBatch,
        features: Features,
        includes_private: bool = False,
    ) -> None:
        self.schema, self.batch, self.features = schema, batch, features
        self.includes_private = includes_private
        self.layout, self.missing_hashes = encoder.layout, encoder.layout.missing_hashes
        self.crosses = FeatureCrosses(schema.crosses, schema.field_values)
        self.crossed_columns = [*self.crosses.pairs.tolist(), *self.crosses.triples.tolist()]
        self._values_by_column: dict[int, Array] = {}
        self._tokens_by_column: dict[int, dict[int, str]] = {}

    def find_frequent_features(self) -> FrequentFeatures:
        features, slot_count = self.features, len(self.layout.slots)
        results = [
            _find_frequent_hashes(
                self.layout.mask_absent_hashes(features),
                0,
                self._get_min_row_count(features.row_count),
            )
        ]
        if len(self.crosses):
            step = len(self.crosses) * features.row_count // MAX_CROSSED_CELL_COUNT + 1
            subsample = features.take(slice(None, None, step))
            frequent_crosses = _find_frequent_hashes(
                self.crosses.compute_hashes(subsample),
                slot_count,
                self._get_min_row_count(subsample.row_count),
            )
            results.append(
                frequent_crosses._replace(example_rows=frequent_crosses.example_rows * step)
            )
        token_columns = self.layout.get_column_of_each_token(features)
        for column_index in self.layout.token_columns:
            column_hashes = features.word_hashes[token_columns == column_index, None]
            tokens = _find_frequent_hashes(
                column_hashes, -1 - column_index, self._get_min_row_count(features.row_count)
            )
            ends = np.cumsum(features.word_counts[:, column_index - self.layout.field_count])
            example_rows = np.searchsorted(ends, tokens.example_rows, "right")
            results.append(
                tokens._replace(
                    example_rows=example_rows,
                    row_fractions=tokens.row_fractions * len(column_hashes) / features.row_count,
                )
            )
        return FrequentFeatures(*map(np.concatenate, zip(*results, strict=True)))

    def get_feature_values(self, frequent_features: FrequentFeatures) -> Array:
        """Return the value that multiplies each feature's weight: the maximum, if it varies."""
        max_values = np.abs(self.features.values).max(axis=0, initial=0)
        values_by_slot = np.concatenate([self.crosses.field_values, max_values, [1]])
        return values_by_slot[frequent_features.slots.clip(-1, len(values_by_slot) - 1)]

    def iter_names(self, frequent_features: FrequentFeatures) -> Iterator[str]:
        slot_count = self.features.hashes.shape[1]
        for column_index in self.layout.token_columns:
            examples = self.batch.take(
                find_unique_sorted(
                    frequent_features.example_rows[frequent_features.slots == -1 - column_index]
                )
            )
            column, na = self.schema.columns[column_index], self.schema.preprocessing.na
            self._tokens_by_column[column_index] = column.map_hashes_to_words(examples, na)
        for feature_hash, slot, row in zip(
            *(array.tolist() for array in frequent_features[:3]), strict=True
        ):
            if slot < 0:
                yield self._format_token(-1 - slot, feature_hash)
            else:
                slots = [slot] if slot < slot_count else self.crossed_columns[slot - slot_count]
                yield " & ".join(self._format_slot(index, row) for index in slots)

    def _get_min_row_count(self, row_count: int) -> float:
        return 1 if self.includes_private else compute_min_stored_row_count(row_count)

    def _redact_value(self, value: str) -> str:
        value = value[:MAX_VALUE_LENGTH]
        return "(withheld)" if matches_personal_data(value) and not self.includes_private else value

    def _format_token(self, column_index: int, feature_hash: int) -> str:
        column = self.schema.columns[column_index]
        token = self._tokens_by_column[column_index][feature_hash]
        return (
            f"{column.name} has {self._redact_value(token)}"
            if token
            else f"{column.name} is missing"
        )

    def _format_slot(self, slot: int, row: int) -> str:
        column_index, feature_name = self.layout.slots[slot]
        column = self.schema.columns[column_index]
        if feature_name == "rank":
            return f"{column.name}, as it rises"
        if self.features.hashes[row, column_index] == self.missing_hashes[column_index]:
            return f"{column.name} is missing"
        if column_index not in self._values_by_column:
            self._values_by_column[column_index] = column.read_floats(
                self.batch, self.schema.preprocessing.na
            )
        if not np.isnan(value := float(self._values_by_column[column_index][row])):
            return column.format_feature_name(feature_name, value, self._redact_value)
        start, end = self.batch.starts[row, column_index], self.batch.ends[row, column_index]
        cell_text = self.batch.data[start:end].tobytes().decode().strip()
        return f"{column.name}={self._redact_value(cell_text)}"


def _find_frequent_hashes(hashes: Array, first_slot: int, min_count: float) -> FrequentFeatures:
    """Find the non-zero values that occur `min_count` times or more in a column of `hashes`."""
    row_count = len(hashes)
    packed_keys = np.left_shift(hashes.T, 32, dtype=np.uint64, order="C")
    packed_keys |= np.arange(row_count, dtype=np.uint64)
    packed_keys.sort(axis=1)
    sorted_hashes = (packed_keys >> np.uint64(32)).astype(np.uint32)
    is_run_start = np.ones(sorted_hashes.shape, bool)
    is_run_start[:, 1:] = sorted_hashes[:, 1:] != sorted_hashes[:, :-1]
    run_starts = np.flatnonzero(is_run_start)
    counts = np.diff(run_starts, append=sorted_hashes.size)
    is_frequent = (counts >= min_count) & (sorted_hashes.ravel()[run_starts] != 0)
    run_starts, counts = run_starts[is_frequent], counts[is_frequent]
    example_rows = packed_keys.ravel()[run_starts].astype(np.uint32).astype(np.int64)
    return FrequentFeatures(
        sorted_hashes.ravel()[run_starts],
        first_slot + run_starts // row_count,
        example_rows,
        counts / row_count,
    )
