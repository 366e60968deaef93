"""`evaluate --by`: the metrics of each segment or day."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.columns.date.column import DateColumn
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text.column import TextColumn
from streamlearn.errors import DataError, format_list
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, lengths_to_offsets
from streamlearn.schema.schema import Schema
from streamlearn.tasks.metrics import Metrics
from streamlearn.tasks.task import Task

MAX_GROUPS = 2000
MAX_METRICS_BYTES = 256 << 20  # of all groups together
# Rows are buffered, so that each update of a group's metrics covers many rows.
MAX_PENDING_PREDICTIONS = 1 << 19
MAX_PENDING_BATCHES = 1000

GroupKey = tuple[str, ...]


class GroupedMetrics:
    """Accumulates metrics for each distinct combination of values in `column_names`."""

    def __init__(self, column_names: Sequence[str], schema: Schema, task: Task) -> None:
        self.column_names, self.task, self.na_values = column_names, task, schema.preprocessing.na
        self.model_columns = (*schema.preprocessing.sources, *schema.columns)
        self.columns: dict[str, Column] = {}
        group_bytes = task.evaluator.create_metrics(coarse=True).nbytes
        self.max_group_count = min(MAX_GROUPS, MAX_METRICS_BYTES // group_bytes)
        self.group_indices: dict[GroupKey, int] = {}
        self.metrics: list[Metrics] = []
        self.label_totals = np.zeros(self.max_group_count)  # sums of `weighted_labels`
        self._pending_batches: list[tuple[Array, ...]] = []
        self._pending_prediction_count = 0

    def add(
        self,
        cells: TextBatch,
        predictions: Array,
        labels: Array,
        weights: Array,
        weighted_labels: Array | None,
    ) -> None:
        """Add labelled rows. `predictions` is (row_count, output_count); the others, (row_count,).

        `weighted_labels` is weight * label in the label's units, or None for classification.
        """
        if not len(cells):
            return
        factorized_columns = [self._factorize_column(cells, name) for name in self.column_names]
        key_codes = np.zeros(len(cells), np.int64)  # each row's index among this batch's keys
        for values, codes in factorized_columns:
            combined_codes = key_codes * len(values) + codes
            _, first_rows, key_codes = np.unique(
                combined_codes, return_index=True, return_inverse=True
            )
        key_columns = [
            [values[code] for code in codes[first_rows]] for values, codes in factorized_columns
        ]
        keys = zip(*key_columns, strict=True)
        group_indices = np.array([self._get_or_add_group(key) for key in keys], np.uint16)
        self._pending_batches.append((group_indices[key_codes], predictions, labels, weights))
        if weighted_labels is not None:
            self.label_totals[group_indices] += np.bincount(key_codes, weighted_labels)
        self._pending_prediction_count += predictions.size
        if (
            self._pending_prediction_count > MAX_PENDING_PREDICTIONS
            or len(self._pending_batches) > MAX_PENDING_BATCHES
        ):
            self.flush()

    def flush(self) -> None:
        if not self._pending_batches:
            return
        group_indices, *arrays = map(np.concatenate, zip(*self._pending_batches, strict=True))
        self._pending_batches, self._pending_prediction_count = [], 0
        order = np.argsort(group_indices, kind="stable")
        offsets = lengths_to_offsets(np.bincount(group_indices))
        for index in np.flatnonzero(np.diff(offsets)):
            row_indices = order[offsets[index] : offsets[index + 1]]
            self.metrics[index].add(*(array[row_indices] for array in arrays))

    def merge(self, other: Self) -> None:
        other.flush()
        for key, other_index in other.group_indices.items():
            index = self._get_or_add_group(key)
            self.metrics[index].merge(other.metrics[other_index])
            self.label_totals[index] += other.label_totals[other_index]

    def summarize(self, top_k: int) -> list[dict[str, Any]]:
        """Return the `groups` list of `evaluate --json`, sorted by key."""
        self.flush()
        groups = []
        for key in sorted(self.group_indices, key=lambda key: tuple(map(_get_sort_key, key))):
            index = self.group_indices[key]
            metrics = self.metrics[index]
            group = {
                "key": dict(zip(self.column_names, key, strict=True)),
                "rows": metrics.row_count,
            }
            if metrics.total_weight:
                result = metrics.compute_result(top_k)
                group |= result.select_metrics(self.task.evaluator.metric_titles)
                if not self.task.classes:
                    group["mean_label"] = float(self.label_totals[index]) / metrics.total_weight
            groups.append(group)
        return groups

    def _get_or_add_group(self, key: GroupKey) -> int:
        if key not in self.group_indices:
            if len(self.group_indices) >= self.max_group_count:
                raise DataError(
                    f"--by {format_list(self.column_names)} makes more than the limit of "
                    f"{self.max_group_count:,} groups.\n"
                    "Group by a coarser column, or narrow the rows with --where."
                )
            self.group_indices[key] = len(self.metrics)
            self.metrics.append(self.task.evaluator.create_metrics(coarse=True))
        return self.group_indices[key]

    def _factorize_column(self, cells: TextBatch, name: str) -> tuple[list[str], Array]:
        """Return column `name`'s values as text ("" if missing), and each row's index into them."""
        column = self._resolve_column(cells, name)
        if not column.is_time:
            texts, codes = column.read_distinct_texts(cells, self.na_values)
            return texts.to_pylist(), codes
        row_days = np.floor(column.read_floats(cells, self.na_values) / SECONDS_PER_DAY)
        days, codes = np.unique(row_days, return_inverse=True)
        day_texts = [
            "" if np.isnan(day) else str(column.format_value(day * SECONDS_PER_DAY)) for day in days
        ]
        return day_texts, codes

    def _resolve_column(self, cells: TextBatch, name: str) -> Column:
        """Return the model's column `name`, or infer date or text from its first values."""
        if name not in self.columns:
            get_key = cells.names.get_key
            for column in self.model_columns:
                if get_key(column.name) == get_key(name):
                    self.columns[name] = column
        if name not in self.columns:
            sample = ColumnSample(cells, name, self.na_values)
            if not len(sample.probe_texts):
                return TextColumn(name=name)
            self.columns[name] = DateColumn.infer_from_sample(sample) or TextColumn(name=name)
        return self.columns[name]


def _get_sort_key(text: str) -> tuple[float, str]:
    """Return a sort key for `text`: numbers first, by value, then other text alphabetically."""
    try:
        value = float(text)
    except ValueError:
        value = math.inf
    return math.inf if math.isnan(value) else value, text
