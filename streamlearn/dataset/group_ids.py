"""Compute the group ID of each training row."""

from collections.abc import Sequence

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.registry import get_sort_order
from streamlearn.columns.text.column import TextColumn
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, mix64
from streamlearn.schema.keys import ExactValueReader
from streamlearn.schema.schema import Schema

# A row is compared with several preceding rows, so that the row after an outlier stays in its run.
WINDOW_ROW_COUNT = 3


class ColumnKeyReader:
    """Reads the exact values of the columns `names`, which need not be features of `schema`."""

    def __init__(self, schema: Schema, names: Sequence[str]) -> None:
        feature_by_name = {column.name: column for column in schema.columns}
        self.columns: list[Column] = [
            feature_by_name[name].to_single_token_column()
            if name in feature_by_name
            else TextColumn(name=name, folds_case=True, integer_suffix="")
            for name in names
        ]
        order = np.argsort(list(map(get_sort_order, self.columns)), kind="stable")
        sorted_columns = tuple(self.columns[index] for index in order)
        self._reader = ExactValueReader(Schema(sorted_columns, schema.preprocessing))
        self._inverse_order = np.argsort(order)

    def read(self, cells: TextBatch) -> tuple[Array, Array]:
        """Return uint64 keys and a missing mask, both of shape (len(names), row_count)."""
        keys, is_missing = self._reader.read(cells)
        return keys.T[self._inverse_order], is_missing.T[self._inverse_order]


def combine_keys(keys: Array) -> Array:
    """Hash uint64 `keys` of shape (column_count, row_count) to one uint64 for each row."""
    salts = mix64(np.arange(1, len(keys) + 1, dtype=np.uint64))
    return mix64(keys + salts[:, None]).sum(axis=0, dtype=np.uint64)


def decode_numbers(keys: Array) -> Array:
    """Return the float64 values of an ordered column's `keys`, with NaN for any other cell."""
    return keys.view(np.float64)


def compute_window_distances(values: Array, earlier_values: Array, scales: Array) -> Array:
    """Return each row's distance, in [0, 1], from the nearest of the rows that precede it.

    Args:
        values: float64 (column_count, row_count), with NaN for missing.
        earlier_values: Its columns `i` to `i + WINDOW_ROW_COUNT - 1` precede row `i`.
        scales: For each column, the difference that counts as a distance of 1.

    The distance is NaN if the rows have no non-missing column in common.
    """
    row_count = values.shape[1]
    windows = np.lib.stride_tricks.sliding_window_view(earlier_values, row_count, axis=1)
    sums, counts = np.zeros((2, WINDOW_ROW_COUNT, row_count))
    with np.errstate(invalid="ignore", over="ignore"):
        # One column at a time, so that the rounding does not depend on the batch's shape.
        for column_values, column_windows, scale in zip(values, windows, scales, strict=True):
            differences = np.abs(column_values - column_windows[:WINDOW_ROW_COUNT]) / scale
            sums += np.fmax(np.minimum(differences, 1), 0)
            counts += ~np.isnan(differences)
        return np.fmin.reduce(sums / counts)


class GroupIdReader:
    """Reads the groups of `schema.grouping`. Use a new reader for each pass over the input."""

    def __init__(self, schema: Schema) -> None:
        assert schema.grouping is not None
        self._grouping = schema.grouping
        self.column_names = list(schema.grouping.input_names)
        self._key_reader = ColumnKeyReader(schema, self.column_names)
        self._row_count = self._run_count = 0
        missing_values = np.full((len(self.column_names), WINDOW_ROW_COUNT), np.nan)
        self._last_keys = missing_values.view(np.uint64)

    def read(self, cells: TextBatch) -> Array:
        """Return uint64 group IDs of shape (row_count,). Pass `cells` in input order."""
        if not len(cells):
            return np.empty(0, np.uint64)
        keys, is_missing = self._key_reader.read(cells)
        if self._grouping.run_names:
            return self._read_runs(keys)
        row_numbers = np.arange(len(cells), dtype=np.uint64) + np.uint64(self._row_count + 1)
        self._row_count += len(cells)
        return np.where(is_missing.all(axis=0), mix64(~row_numbers), combine_keys(keys))

    def _read_runs(self, keys: Array) -> Array:
        extended_keys = np.hstack([self._last_keys, keys])
        self._last_keys = extended_keys[:, -WINDOW_ROW_COUNT:].copy()
        if scales := self._grouping.run_scales:
            distances = compute_window_distances(
                decode_numbers(keys), decode_numbers(extended_keys), np.array(scales)
            )
            is_run_start = distances > self._grouping.run_threshold
        else:
            is_run_start = (keys != extended_keys[:, WINDOW_ROW_COUNT - 1 : -1]).any(axis=0)
        run_numbers = self._run_count + np.cumsum(is_run_start)
        self._run_count = int(run_numbers[-1])
        return mix64(run_numbers.astype(np.uint64) + np.uint64(1))
