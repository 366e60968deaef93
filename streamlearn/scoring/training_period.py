"""Measure how many evaluated rows lie within the model's training period."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn.errors import StreamlearnError
from streamlearn.io.source import LazyBatch
from streamlearn.io.text.batch import TextBatch
from streamlearn.options import InputOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.schema import Preprocessing, Schema
from streamlearn.schema.time_axis import TimeAxis
from streamlearn.transforms.pipeline import Pipeline

# Past this line of an input, one line in SAMPLE_STRIDE is read. A prime matches few data cycles.
MAX_EXACT_LINE_NUMBER, SAMPLE_STRIDE = 20_000, 31
MIN_REPORTED_FRACTION = 0.1  # the period is rounded outwards, so it may cover a few later rows


class TrainingPeriodCounter:
    """Counts rows against the period of `schema.time_axis`, in batches that have `column_names`.

    A time column that is not among `column_names` may be absent or malformed.
    """

    def __init__(self, schema: Schema, column_names: Sequence[str]) -> None:
        assert schema.time_axis
        assert schema.time_axis.period
        self.column, self.period = schema.time_axis.column, schema.time_axis.period
        self.na, preprocessing = schema.preprocessing.na, schema.preprocessing
        self._pipeline, self._lock = None, threading.Lock()
        self._input_names = [self.column.name]
        steps = _find_derivations(preprocessing, [self.column.name])
        if not steps <= _find_derivations(preprocessing, list(column_names)):
            self._input_names = preprocessing.resolve_dependencies([self.column.name])[1]
            joined_schema = replace(schema, preprocessing=replace(preprocessing, joins=()))
            self._pipeline = Pipeline(InputOptions(), joined_schema, [self.column.name])

    def count_rows(self, cells: TextBatch) -> Array:
        """Estimate the counts of in-period rows and timestamped rows in `cells`. Thread-safe."""
        is_exact = cells.line_numbers <= MAX_EXACT_LINE_NUMBER
        indices = np.flatnonzero(is_exact | (cells.line_numbers % SAMPLE_STRIDE == 0))
        if len(indices) and all(map(cells.has_column, self._input_names)):
            with suppress(StreamlearnError):
                timestamps = self._read_timestamps(cells.take(indices))
                is_inside = (timestamps >= self.period[0]) & (timestamps <= self.period[1])
                weights = np.where(is_exact[indices], 1, SAMPLE_STRIDE)
                return np.array([weights[is_inside].sum(), weights[~np.isnan(timestamps)].sum()])
        return np.zeros(2, np.int64)

    def _read_timestamps(self, cells: TextBatch) -> Array:
        if self._pipeline:  # scoring does not derive the column
            with self._lock:
                batch = next(self._pipeline.transform_batches(iter([LazyBatch.from_batch(cells)])))
            cells = batch.parse()
        return self.column.read_floats(cells, self.na)


def _find_derivations(preprocessing: Preprocessing, names: list[str]) -> set[object]:
    return {
        *preprocessing.resolve_dependencies(names)[0],
        *preprocessing.resolve_date_derivations(names)[0],
    }


def summarize_training_period(time_axis: TimeAxis | None, counts: Array) -> dict[str, Any] | None:
    """Return the `training_period` of `evaluate --json`, from the sum of `count_rows`."""
    inside_count, row_count = counts.tolist()
    if not (time_axis and time_axis.period and row_count):
        return None
    start, end = map(time_axis.column.format_value, time_axis.period)
    fraction = inside_count / row_count
    return {"column": time_axis.column.name, "start": start, "end": end, "fraction": fraction}


def format_training_period(overlap: dict[str, Any] | None) -> list[str]:
    """Format `overlap`, from `summarize_training_period`; [] below MIN_REPORTED_FRACTION."""
    if not overlap or overlap["fraction"] < MIN_REPORTED_FRACTION:
        return []
    return [
        f"{overlap['fraction']:.0%} of these rows lie within the training period "
        f"({overlap['column']} {format_period(overlap['start'], overlap['end'])}). "
        "The loss on later rows may be higher."
    ]


def format_period(start: float | str, end: float | str) -> str:
    """Format two results of `Column.format_value` as an inclusive range."""
    texts = [f"{value:.15g}" if isinstance(value, float) else value for value in (start, end)]
    return " to ".join(dict.fromkeys(texts))
