"""Distinguish rows sorted by a feature from rows in chronological order.

Online training on feature-sorted rows fits only the final rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.number.syntax import parse_numbers
from streamlearn.columns.text import text
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.keys import ExactValueReader
from streamlearn.schema.schema import Schema
from streamlearn.tasks.loss import Loss

MIN_TIMESTAMP_VALUE = 1e7  # monotonic numbers this large are times, such as 14102100 or Unix time
MIN_ROW_COUNT, MIN_VALUE_COUNT = 100, 20  # the minimums for a significant order test
MAX_LOG_SPAN_SECONDS = 7 * 86_400  # the inference sample of an event log seldom spans more
MAX_OUT_OF_RANGE_FRACTION = 0.25  # of a column's values, outside the inference sample's range
MAX_INVERSION_FRACTION = 0.02  # of a monotonic column's changes, in the opposite direction
SEGMENT_COUNT = 8
MIN_SIGNIFICANT_NATS = 5
MIN_RELATIVE_EXCESS_LOSS = 0.005


class SortColumn(NamedTuple):
    name: str
    may_be_time: bool  # it ascends from about zero, as a count of days or seconds would


class ColumnRanges(NamedTuple):
    """The value ranges of monitored columns in the inference sample, shape (column_count,)."""

    schema: Schema
    column_indices: Array  # into `schema.columns`
    minimums: Array  # float64; NaN for a column without values
    maximums: Array

    def is_exceeded_by(self, cells: TextBatch) -> bool:
        """Return whether over MAX_OUT_OF_RANGE_FRACTION of a column of `cells` is out of range."""
        bits, is_missing = ExactValueReader(self.schema).read(_subsample_rows(cells, self.schema))
        values = bits.view(np.float64)[:, self.column_indices]
        is_present = ~is_missing[:, self.column_indices]
        is_outside = (values < self.minimums) | (values > self.maximums)
        is_outside |= is_present & np.isnan(self.minimums)
        max_counts = MAX_OUT_OF_RANGE_FRACTION * is_present.sum(axis=0) + MIN_VALUE_COUNT
        return bool((is_outside.sum(axis=0) > max_counts).any())


class SortOrder(NamedTuple):
    """The row order and column ranges detected in the inference sample of a large input."""

    is_sorted: bool  # by a column that is not time
    sorted_date_column: str | None  # spans over MAX_LOG_SPAN_SECONDS, so it may be a birth date
    ranges: ColumnRanges
    streaming_schema: Schema  # for training in order: timestamp columns have no scale
    run_column_names: list[str]  # the columns that have each value in one run of rows


def compute_test_row_count(schema: Schema) -> int:
    """Return the number of rows that the sort-order and duplicate tests sample for `schema`."""
    return int(np.clip(100_000 // len(schema.columns), 200, 2000))


def detect_sort_order(cells: TextBatch, schema: Schema) -> SortOrder:
    """Return the SortOrder of `cells`, which are evenly spaced rows of the inference sample.

    The streaming schema drops the scale of a timestamp column. In a log, each of its bins would be
    trained on during one period only, and would retain the model's errors from that period.
    """
    bits = ExactValueReader(schema).read(cells)[0]
    columns, sorted_date_column = list(schema.columns), None
    column_indices = np.flatnonzero([column.is_ordered for column in columns])
    values = bits.view(np.float64)[:, column_indices]
    minimums, maximums = np.fmin.reduce(values), np.fmax.reduce(values)
    has_range = np.ones(len(column_indices), bool)
    for index, column_index in enumerate(column_indices if len(cells) >= MIN_ROW_COUNT else ()):
        column, column_values = columns[column_index], values[~np.isnan(values[:, index]), index]
        if not _is_monotonic(column_values):
            continue
        has_range[index] = minimums[index] == maximums[index]
        if _is_timestamp_column(column_values, column):
            columns[column_index], has_range[index] = column.drop_scale(), False
            if column.is_time and maximums[index] - minimums[index] >= MAX_LOG_SPAN_SECONDS:
                sorted_date_column = column.name
    sort_column = _find_sort_column(cells, bits, schema)
    return SortOrder(
        is_sorted=bool(sort_column and not sort_column.may_be_time),
        sorted_date_column=sorted_date_column,
        ranges=ColumnRanges(
            schema, column_indices[has_range], minimums[has_range], maximums[has_range]
        ),
        streaming_schema=replace(schema, columns=tuple(columns)),
        run_column_names=[columns[index].name for index in _find_run_columns(bits)[0]],
    )


def find_sort_column(cells: TextBatch, schema: Schema) -> SortColumn | None:
    """Return the sort column of `cells`, or None if unsorted or sorted by a timestamp."""
    cells = _subsample_rows(cells, schema)
    return _find_sort_column(cells, ExactValueReader(schema).read(cells)[0], schema)


def _subsample_rows(cells: TextBatch, schema: Schema) -> TextBatch:
    return cells.take(slice(None, None, (len(cells) - 1) // compute_test_row_count(schema) + 1))


def _find_sort_column(cells: TextBatch, bits: Array, schema: Schema) -> SortColumn | None:
    """Return the sort column of `cells`, or None if there is none or it is a timestamp.

    `bits`, of shape (row_count, column_count), has the 64 bits of each cell's exact value.
    """
    if len(cells) < MIN_ROW_COUNT:
        return None
    column_indices, change_counts = _find_run_columns(bits)
    candidates = []
    for index in column_indices:
        column, values = schema.columns[index], bits[:, index].view(np.float64)
        if not column.is_ordered:
            values = parse_numbers(text.normalize_texts(cells.get_column(column.name)))[0]
            if np.isnan(values).any():
                if 2 * change_counts[index] < len(cells):  # not an identifier
                    candidates.append(SortColumn(column.name, may_be_time=False))
                continue
        values = values[~np.isnan(values)]
        if not _is_monotonic(values) or values.min() == values.max():
            continue
        if _is_timestamp_column(values, column):
            return None
        ascends_from_zero = values[0] < values[-1] and 0 <= values[0] <= max(1, values[-1] / 50)
        candidates.append(SortColumn(column.name, may_be_time=bool(ascends_from_zero)))
    return max(candidates, key=lambda candidate: candidate.may_be_time, default=None)


def _find_run_columns(bits: Array) -> tuple[Array, Array]:
    """Return the indices of the varying columns with one run per value, and all change counts."""
    change_counts = (bits[1:] != bits[:-1]).sum(axis=0)
    sorted_bits = np.sort(bits, axis=0)
    distinct_counts = (sorted_bits[1:] != sorted_bits[:-1]).sum(axis=0) + 1
    is_varying = (bits == sorted_bits[len(bits) // 2]).mean(axis=0) < 0.99
    return np.flatnonzero(is_varying & (change_counts < 1.1 * distinct_counts)), change_counts


def _is_monotonic(values: Array) -> bool:
    increase_count = (values[1:] > values[:-1]).sum()
    decrease_count = (values[1:] < values[:-1]).sum()
    max_inversion_count = MAX_INVERSION_FRACTION * (increase_count + decrease_count)
    inversion_count = min(increase_count, decrease_count)
    return len(values) >= MIN_VALUE_COUNT and inversion_count <= max_inversion_count


def _is_timestamp_column(values: Array, column: Column) -> bool:
    return column.is_time or values.min() >= MIN_TIMESTAMP_VALUE


def has_forgotten_earlier_rows(
    loss: Loss, predictions: Array, labels: Array, weights: Array
) -> bool:
    """Return whether the label's mean drifts along the rows, and `predictions` do not track it.

    `predictions` has shape (row_count, output_count), and `labels` and `weights` (row_count,). The
    rows are in input order.
    """
    # Rescaled so that they sum to the effective sample size.
    weights = weights[:, None] * weights.sum() / (np.square(weights).sum() or 1)
    mean_target = (loss.compute_targets(labels) * weights).sum(axis=0) / (weights.sum() or 1)
    baseline = np.broadcast_to(mean_target, predictions.shape)
    min_gain = MIN_RELATIVE_EXCESS_LOSS * loss.compute_total(predictions, labels, weights[:, 0])
    has_label_shift = _has_segment_bias(loss, baseline, labels, weights, min_gain=0)
    return has_label_shift and _has_segment_bias(loss, predictions, labels, weights, min_gain)


def _has_segment_bias(
    loss: Loss, predictions: Array, labels: Array, weights: Array, min_gain: float
) -> bool:
    """Return whether an intercept per segment of rows would lower the loss by over `min_gain`."""
    segment_starts = np.arange(SEGMENT_COUNT) * len(labels) // SEGMENT_COUNT
    gradients, hessians = (
        np.add.reduceat(derivative(predictions, labels) * weights, segment_starts, dtype=np.float64)
        for derivative in (loss.compute_gradients, loss.compute_hessians)
    )
    dispersion = loss.compute_dispersion(predictions, labels, weights[:, 0])
    # The gain of a Newton step, minus twice its expected value under the null hypothesis.
    gain = float((gradients**2 / (hessians + 1) / 2 - dispersion).sum())
    return gain > max(min_gain, MIN_SIGNIFICANT_NATS * dispersion)
