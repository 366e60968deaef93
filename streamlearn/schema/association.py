"""Analysis of variance on a sample of rows, for the inferences that depend on the label."""

import math
from collections.abc import Sequence

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

MIN_SAMPLE_ROW_COUNT = 1000
MAX_SAMPLE_ROW_COUNT = 10_000
SAMPLE_CELL_COUNT = 300_000
MAX_COLUMN_COUNT = 1000
MAX_CATEGORY_COUNT = 20  # the rarer values of a column are pooled
MIN_CATEGORY_ROW_COUNT = 10
SIGNIFICANT_Z_SCORE = 4.5  # a one-sided p-value of 3e-6
MAX_REVERSAL_FRACTION = 0.02  # allows for concatenated files and a few late rows


def choose_sample_row_count(column_count: int) -> int:
    return min(
        max(SAMPLE_CELL_COUNT // max(column_count, 1), MIN_SAMPLE_ROW_COUNT), MAX_SAMPLE_ROW_COUNT
    )


def select_columns(columns: Sequence[Column]) -> list[Column]:
    """Return up to MAX_COLUMN_COUNT of the `columns` that have one value per cell."""
    scalar_columns = [column for column in columns if not column.word_squared_norm]
    return scalar_columns[:: len(scalar_columns) // MAX_COLUMN_COUNT + 1]


def read_column(column: Column, batch: TextBatch, na: Sequence[str]) -> Array:
    """Return floats, with NaN for missing, if `column.is_ordered`; otherwise integer codes."""
    return (
        column.read_floats(batch, na)
        if column.is_ordered
        else column.read_distinct_texts(batch, na)[1]
    )


def compute_ranks(values: Array) -> Array:
    """Return the mid-ranks of `values` in (0, 1), and 0.5 for NaN. Ranks are robust to outliers."""
    ranks, is_present = np.full(len(values), 0.5), ~np.isnan(values)
    _, codes, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    ranks[is_present] = ((counts.cumsum() - counts / 2) / max(len(codes), 1))[codes]
    return ranks


def encode_response(values: Array, is_ordered: bool) -> Array:
    """Encode `values` as centred ranks or one-hot columns, shape (row_count, dimension_count).

    The sum of squares is the row count, or 0 for a constant column.
    """
    if is_ordered:
        response = compute_ranks(values)[:, None]
    else:
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        frequent_codes = np.argsort(-counts, kind="stable")[:MAX_CATEGORY_COUNT]
        frequent_codes = frequent_codes[counts[frequent_codes] >= MIN_CATEGORY_ROW_COUNT]
        response = (codes[:, None] == frequent_codes).astype(float)
    response = response - response.mean(axis=0)
    variance = np.square(response).sum() / len(values)
    return response / math.sqrt(variance) if variance > 1e-12 else np.zeros((len(values), 1))


def count_effective_dimensions(response: Array) -> float:
    """Return Satterthwaite's degrees of freedom for one row of the centred `response`."""
    covariance = response.T @ response
    return float(np.trace(covariance) ** 2 / (np.square(covariance).sum() or 1)) or 1.0


def compute_group_means(response: Array, groups: Array) -> tuple[Array, Array]:
    """Return `response`'s mean by `groups`, (group_count, dimension_count), and the row counts."""
    counts = np.bincount(groups)
    sums = np.column_stack([np.bincount(groups, dimension) for dimension in response.T])
    return sums / np.maximum(counts, 1)[:, None], counts


def compute_z_score(statistic: float, degrees_of_freedom: float) -> float:
    """Return the normal score of a chi-squared `statistic`, by Wilson and Hilferty's formula."""
    variance = 2 / (9 * degrees_of_freedom)
    return (math.cbrt(statistic / degrees_of_freedom) - 1 + variance) / math.sqrt(variance)


def is_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    increase_count, decrease_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    step_count = increase_count + decrease_count
    return bool(min(increase_count, decrease_count) <= MAX_REVERSAL_FRACTION * step_count)
