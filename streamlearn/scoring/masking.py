"""Masked rows: some columns are kept from a scored row, and the others come from the baseline row.

A cell's signature is a 64-bit hash. It is 0 if the cell equals the baseline's, and otherwise equal
only for equal cells of one column. The sum of the kept cells' signatures identifies a masked row.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.runtime.arithmetic import Array, concatenate_ranges, lengths_to_offsets, mix64
from streamlearn.scoring.scorer import ScoredBatch, Scorer


class FeatureMasker:
    """Masks encoded features by the schema's layout, so nothing is parsed or hashed again."""

    def __init__(self, model: Scorer, baseline: Features) -> None:
        layout, self.baseline = model.schema.layout, baseline
        self.field_count, self.column_count = layout.field_count, len(layout.columns)
        # The schema column of each feature in the three fixed-width arrays of `Features`.
        self.hash_columns = layout.slot_columns
        self.value_columns = layout.slot_columns[layout.field_count :]
        self.numeric_columns = layout.numeric_slot_columns[: baseline.numeric_features.shape[1]]

    def compute_signatures(self, batch: ScoredBatch) -> Array:
        """Return each cell's signature: uint64, shape (row_count, column_count)."""
        signatures = _create_unique_signatures(len(batch.cells), self.column_count).T.copy()
        signatures[: self.field_count] = 0  # token cells stay unique, as they are seldom equal
        columns = np.concatenate([self.hash_columns, self.value_columns, self.numeric_columns])
        salts = np.arange(len(columns), dtype=np.uint64)[:, None] << np.uint64(32)
        row_hashes = mix64(self._get_canonical_bits(batch.features) + salts)
        baseline_hashes = mix64(self._get_canonical_bits(self.baseline) + salts)
        for column, differences in zip(columns, row_hashes - baseline_hashes, strict=True):
            signatures[column] += differences
        return signatures.T

    def _get_canonical_bits(self, features: Features) -> Array:
        """Return the bit patterns of `features`: uint32, shape (feature_count, row_count).

        The hashes of absent features, -0 and NaN are normalized.
        """
        hashes = features.hashes.copy()
        hashes[:, self.field_count :] *= features.values != 0
        numeric_features = np.where(
            np.isnan(features.numeric_features), np.float32(np.nan), features.numeric_features
        )
        arrays = hashes, features.values + np.float32(0), numeric_features
        return np.vstack([array.view(np.uint32).T for array in arrays])

    def mask_rows(self, batch: ScoredBatch, row_indices: Array, keep_mask: Array) -> Features:
        """Return `row_indices` of `batch`, with the baseline's cells where `keep_mask` is false.

        `keep_mask` is bool, with shape (len(row_indices), column_count).
        """
        features, baseline = batch.features, self.baseline

        def mask_array(array: Array, baseline_array: Array, columns: Array) -> Array:
            is_kept = keep_mask.take(columns, axis=1)
            return np.where(is_kept, array.take(row_indices, axis=0), baseline_array)

        return Features(
            mask_array(features.hashes, baseline.hashes, self.hash_columns),
            mask_array(features.values, baseline.values, self.value_columns),
            *self._mask_tokens(features, row_indices, keep_mask[:, self.field_count :]),
            mask_array(features.numeric_features, baseline.numeric_features, self.numeric_columns),
        )

    def _mask_tokens(
        self, features: Features, row_indices: Array, keep_mask: Array
    ) -> tuple[Array, Array, Array]:
        """Return the token counts, hashes and values. `keep_mask` covers only the token columns."""
        column_count = keep_mask.shape[1]
        # The baseline is appended as one more row.
        counts = np.append(features.word_counts, self.baseline.word_counts)
        hashes = np.append(features.word_hashes, self.baseline.word_hashes)
        values = np.append(features.word_values, self.baseline.word_values)
        source_rows = np.where(keep_mask, row_indices[:, None], features.row_count)
        cell_indices = source_rows * column_count + np.arange(column_count)
        flat_indices = cell_indices.ravel()
        token_indices = concatenate_ranges(
            lengths_to_offsets(counts)[flat_indices], counts[flat_indices]
        )
        return counts[cell_indices], hashes[token_indices], values[token_indices]


class TextMasker:
    """Masks rows for a model without a layout, by emptying cells and encoding the rows again."""

    def __init__(self, model: Scorer) -> None:
        self.encoder, self.column_names = model.encoder, model.schema.names

    def compute_signatures(self, batch: ScoredBatch) -> Array:
        cells = batch.cells
        is_present = (cells.ends > cells.starts)[:, cells.get_column_indices(self.column_names)]
        return _create_unique_signatures(*is_present.shape) * is_present

    def mask_rows(self, batch: ScoredBatch, row_indices: Array, keep_mask: Array) -> Any:
        cells = replace(batch.cells.take(row_indices), skipped_lines={})
        columns = cells.get_column_indices(self.column_names)
        ends = np.where(keep_mask, cells.ends[:, columns], cells.starts[:, columns])
        cells.ends[:, columns] = ends
        return self.encoder.encode(cells)


def _create_unique_signatures(row_count: int, column_count: int) -> Array:
    cell_indices = np.arange(row_count * column_count, dtype=np.uint64)
    return mix64(~cell_indices).reshape(row_count, column_count)
