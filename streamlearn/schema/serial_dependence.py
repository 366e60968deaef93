"""Distinguish a time index from an entity ID, for an integer sort column.

Both split the rows into runs of equal values. Consecutive periods are correlated, whereas
consecutive entities are independent.
"""

from collections.abc import Iterator

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.number import numbers
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import association
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import Schema
from streamlearn.schema.time_evidence import are_years

MAX_COLUMN_COUNT = 20
MIN_ENTITY_ROW_COUNT = 1.5  # the mean length of a run
MIN_PERIOD_ROW_COUNT = 20  # without other evidence, shorter runs are entities
MIN_AUTOCORRELATION, MIN_AUTOCORRELATION_Z_SCORE = 0.25, 3.0
LAGS = 1, 7  # in runs; 7 detects the weekly cycle of a day number
MIN_VARIANCE_RATIO = 2.0  # of the run means, over that of means of independent rows


def is_entity_code(
    values: Array, column: Column, sample: InferenceSample, schema: Schema, label: str
) -> bool:
    """Whether `column`, which has the ascending `values` in `sample`, identifies entities."""
    row_indices = np.flatnonzero(~np.isnan(values))
    values = values[row_indices]
    if not column.is_integer or are_years(values):
        return False
    run_indices = np.cumsum(np.diff(values, prepend=values[0]) != 0)
    run_lengths = np.bincount(run_indices)
    if run_lengths.mean() < MIN_ENTITY_ROW_COUNT:
        return False
    complete_lengths = run_lengths[1:-1]
    if _is_autocorrelated(complete_lengths):
        return False
    # The row counts of independent periods have a Poisson distribution.
    has_run_effect = complete_lengths.var() > MIN_VARIANCE_RATIO * complete_lengths.mean()
    for ranks in _iter_ranks(column, sample, schema, label):
        ranks = ranks[row_indices] - ranks[row_indices].mean()
        scaled_means = np.bincount(run_indices, ranks) / np.sqrt(run_lengths)
        if _is_autocorrelated(scaled_means):
            return False
        has_run_effect |= scaled_means.var() > MIN_VARIANCE_RATIO * ranks.var()
    return bool(has_run_effect or run_lengths.mean() < MIN_PERIOD_ROW_COUNT)


def _iter_ranks(
    sort_column: Column, sample: InferenceSample, schema: Schema, label: str
) -> Iterator[Array]:
    """Yield the ranks, shape (row_count,), of `label` and of the number columns."""
    na, batch = schema.preprocessing.na, TextBatch.concat(sample.batches, [label])
    labels = numbers.read_numbers(batch, [label], na).values[:, 0]
    if np.isnan(labels).mean() > 0.5:
        codes = batch.dictionary_encode(label)[1]
        labels = (codes == np.bincount(codes).argmax()).astype(float)
    yield association.compute_ranks(labels)
    columns = [column for column in schema.columns if column.is_ordered and column != sort_column]
    for column in columns[:: len(columns) // MAX_COLUMN_COUNT + 1]:
        values = sample.read_floats(column, na)
        if not association.is_monotonic(values):  # it may be a second code of the same entity
            yield association.compute_ranks(values)


def _is_autocorrelated(series: Array) -> bool:
    series = series - series.mean()
    threshold = max(MIN_AUTOCORRELATION, MIN_AUTOCORRELATION_Z_SCORE / np.sqrt(len(series)))
    min_covariance = threshold * np.square(series).sum()
    return any((series[lag:] * series[:-lag]).sum() > min_covariance for lag in LAGS)
