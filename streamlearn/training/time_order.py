"""Detection of chronological row order and label drift in a large input."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import SECONDS_PER_DAY
from streamlearn.columns.text.text import match_regex
from streamlearn.dataset.sort_order import MIN_TIMESTAMP_VALUE, SortOrder
from streamlearn.dataset.time_period import is_in_time_order
from streamlearn.errors import UsageError
from streamlearn.options import FitOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import time_evidence
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Schema
from streamlearn.schema.time_axis import TimeAxis
from streamlearn.schema.time_inference import infer_time_axis
from streamlearn.tasks.task import Task
from streamlearn.training.split_keys import read_timestamps

SAMPLE_ROW_COUNT, LOG_SAMPLE_ROW_COUNT = 2000, 500
TIME_LIKE_PATTERN = r"^\s*[\d.]+\s*$|\d[-/.: ]"  # unlike a hexadecimal code, which is slow to parse
# Longer spans may be birth dates. If a model of them forgets the early rows, training is retried.
MAX_EVENT_SPAN_SECONDS = 10 * 366 * SECONDS_PER_DAY
MAX_DRIFT_ROW_COUNT = 200_000
DRIFT_BLOCK_COUNT = 8
MIN_RELATIVE_DRIFT = 0.005  # of the label's variance
MIN_DRIFT_CHI_SQUARE = 25


def is_chronological(timestamps: Array, column: Column, options: FitOptions) -> bool:
    """Return whether the finite `timestamps` of `column` are event times in chronological order.

    The result is False for a table sorted by a measurement or a birth date, although its first rows
    alone may pass the test.
    """
    if not is_in_time_order(timestamps):
        return False
    if options.time_column is not None:
        return True
    if column.is_time:
        is_short = time_evidence.measure_span(timestamps, 0.01) <= MAX_EVENT_SPAN_SECONDS
        return is_short and time_evidence.score_dates(timestamps) is not None
    if timestamps.min() >= MIN_TIMESTAMP_VALUE:
        return True
    return not (timestamps % 1).any() and time_evidence.is_elapsed_time(timestamps)


def is_sample_chronological(sample: InferenceSample, schema: Schema, options: FitOptions) -> bool:
    assert schema.time_axis
    column = schema.time_axis.column
    if not sample.batches[0].has_column(column.name):
        return False
    timestamps = read_timestamps(schema, sample.sample_columns([column.name], SAMPLE_ROW_COUNT))
    return is_chronological(timestamps[np.isfinite(timestamps)], column, options)


def find_log_time_axis(
    sample: InferenceSample, schema: Schema, order: SortOrder, label: str, options: FitOptions
) -> TimeAxis | None:
    """Return the time axis of an ascending timestamp column that `infer_time_axis` missed.

    In a large event log, --categorical may have made the column text, or `sample` may have too few
    distinct timestamps.
    """
    columns, na = {column.name: column for column in schema.columns}, schema.preprocessing.na
    if not (names := [name for name in order.run_column_names if name != label]):
        return None
    cells = sample.sample_columns([*names, label], LOG_SAMPLE_ROW_COUNT)
    sample = replace(sample, batches=[cells])
    for name in names:
        if columns[name].is_ordered:
            is_candidate = bool((columns[name].read_floats(cells, na) >= MIN_TIMESTAMP_VALUE).any())
        else:
            is_time_like = match_regex(cells.get_column(name), TIME_LIKE_PATTERN)
            is_candidate = bool(options.categorical) and bool(is_time_like.mean() > 0.5)
        with suppress(UsageError):  # the column has neither dates nor numbers
            named_options = replace(options, time=name)
            axis = infer_time_axis(sample, schema, label, named_options) if is_candidate else None
            if axis and is_sample_chronological(sample, replace(schema, time_axis=axis), options):
                return axis
    return None


def has_label_drift(sample: InferenceSample, schema: Schema, task: Task) -> bool:
    """Return whether labels are better predicted by the previous time block than by all history.

    `task` must have encoded the labels of `sample`.
    """
    encoder = deepcopy(task).label_encoder
    labels = np.concatenate([encoder.encode(cells) for cells in sample.batches])
    timestamps = np.concatenate([read_timestamps(schema, cells) for cells in sample.batches])
    rows = np.flatnonzero(encoder.is_labelled(labels) & np.isfinite(timestamps))
    rows = rows[:: len(rows) // MAX_DRIFT_ROW_COUNT + 1]
    if len(rows) < DRIFT_BLOCK_COUNT:
        return False
    strata, timestamps = encoder.assign_strata(labels[rows]), timestamps[rows]
    starts = np.sort(timestamps)[np.arange(DRIFT_BLOCK_COUNT) * len(rows) // DRIFT_BLOCK_COUNT]
    blocks = np.searchsorted(np.unique(starts), timestamps, side="right") - 1
    counts = np.zeros((blocks.max() + 1, strata.max() + 1))
    np.add.at(counts, (blocks, strata), 1)
    if len(counts) < 3:
        return False

    row_counts = counts.sum(axis=1, keepdims=True)
    rates, cumulative_rates = counts / row_counts, counts.cumsum(axis=0) / row_counts.cumsum(axis=0)
    gains = np.square(rates[2:] - cumulative_rates[1:-1]) - np.square(rates[2:] - rates[1:-1])
    variance = float(cumulative_rates[-1] @ (1 - cumulative_rates[-1]))
    min_gain = max(MIN_RELATIVE_DRIFT * row_counts[2:].sum(), MIN_DRIFT_CHI_SQUARE) * variance
    return bool((gains * row_counts[2:]).sum() > min_gain)
