"""Distinguish a row identifier from an informative integer column that has no duplicates."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.number import numbers
from streamlearn.columns.text import text
from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import association
from streamlearn.schema.inference_sample import InferenceSample

BIN_COUNTS = (2, 4, 16, 64)  # few bins detect a weak trend, and many a periodic effect
MIN_ROWS_PER_BIN = 5  # counts only rows outside the most frequent label
MAX_GROUPED_CHANGE_RATIO = 0.1  # label changes between neighbours, over those of a random order
MAX_RUN_CHANGE_RATIO = 0.75  # label changes, over those expected given the column's effect
MIN_AMBIGUOUS_EFFECT = 0.2  # of the label's variance
COVARIATE_COUNT, COVARIATE_BIN_COUNT = 8, 32

IntegerRole = Literal["identifier", "feature", "ambiguous"]


def classify_unique_integer(
    sample: InferenceSample,
    column: Column,
    label: str,
    covariates: Sequence[Column],
    na: Sequence[str],
) -> IntegerRole:
    """Return the role of `column`, from its relation to `label`, row order and `covariates`."""
    covariates = association.select_columns(covariates)
    row_count = association.choose_sample_row_count(len(covariates))
    batch = sample.sample_columns([column.name, label], row_count)
    labels, is_ordered = _read_labels(batch, label, na)
    values = column.read_floats(batch, na)
    row_indices = np.flatnonzero(~np.isnan(labels) & ~np.isnan(values))
    labels, values = labels[row_indices], values[row_indices]
    label_counts = np.unique(labels, return_counts=True)[1]
    if len(label_counts) < 2:
        return "identifier"
    is_row_order = association.is_monotonic(values)
    labels_by_value = labels[np.argsort(values)]
    change_ratio = _compute_change_ratio(labels_by_value, label_counts)
    is_grouped = change_ratio <= MAX_GROUPED_CHANGE_RATIO
    is_label_sorted = is_grouped or association.is_monotonic(labels_by_value)
    if is_row_order and is_label_sorted:
        return "identifier"

    ranks = association.compute_ranks(values)
    max_bin_count = (len(labels) - label_counts.max()) // MIN_ROWS_PER_BIN
    response = association.encode_response(labels, is_ordered)

    def measure_residual_effect() -> float:
        batch = sample.sample_columns(
            [column.name, *(other.name for other in covariates)], row_count
        )
        residuals = _remove_effects(response, covariates, batch.take(row_indices), na)
        return _measure_effect(residuals, ranks, max_bin_count)

    effect = _measure_effect(response, ranks, max_bin_count)
    if is_row_order:
        # Most logs have weak label drift, and a date or a sort key often explains stronger drift.
        is_strong_effect = effect > MIN_AMBIGUOUS_EFFECT
        # Runs of one label that are longer than the trend implies: the file is sorted in blocks.
        has_runs = change_ratio < MAX_RUN_CHANGE_RATIO * (1 - effect)
        if is_strong_effect and not has_runs and measure_residual_effect() > MIN_AMBIGUOUS_EFFECT:
            return "ambiguous"
        return "identifier"
    if not (effect or measure_residual_effect()):
        return "identifier"
    # Rows that were sorted by label, numbered and then shuffled look like an exact threshold.
    return "ambiguous" if is_label_sorted else "feature"


def create_ambiguity_error(sample: InferenceSample, name: str, label: str) -> DataError:
    return DataError(
        f"{sample.batches[0].input.name}: column {quote(name)} has a different integer in every "
        f"row and predicts the label {quote(label)}. It may be a measurement, or a row number "
        "that leaks the label through the order of the rows.\n"
        f"Pass --numeric {quote(name)} to train on it, or --ignore {quote(name)} to exclude it."
    )


def _read_labels(batch: TextBatch, label: str, na: Sequence[str]) -> tuple[Array, bool]:
    """Return `label` as numbers or class codes (NaN if missing), and whether it is ordinal."""
    texts, codes = text.normalize_distinct(batch.get_column(label))
    is_present = np.array(list(map(bool, text.replace_na_with_empty(texts, na).to_pylist())))[codes]
    values = numbers.read_numbers(batch, [label], na).values[:, 0]
    is_number = ~np.isnan(values)
    if 2 * is_number.sum() <= is_present.sum():
        return np.where(is_present, codes, np.nan), False
    return values, len(np.unique(values[is_number])) > association.MAX_CATEGORY_COUNT


def _compute_change_ratio(labels: Array, label_counts: Array) -> float:
    """Return the change rate of adjacent `labels`, relative to that of a random order."""
    change_count = np.count_nonzero(labels[1:] != labels[:-1])
    expected_count = len(labels) - np.square(label_counts).sum() / len(labels)
    return float(change_count / expected_count)


def _compute_explained_sum(response: Array, groups: Array) -> tuple[float, int]:
    """Return the sum of squares between `groups`, and its degrees of freedom."""
    means, counts = association.compute_group_means(response, groups)
    return float(counts @ np.square(means).sum(axis=1)), int(np.count_nonzero(counts)) - 1


def _measure_effect(response: Array, ranks: Array, max_bin_count: int) -> float:
    """Return the variance of `response` that bins of `ranks` explain, or 0 if insignificant."""
    variance, effect = np.square(response).sum() / len(response), 0.0
    dimension_count = association.count_effective_dimensions(response)
    for bin_count in BIN_COUNTS:
        if bin_count > max_bin_count or variance < 1e-12:
            break
        explained_sum_of_squares, degrees_of_freedom = _compute_explained_sum(
            response, (ranks * bin_count).astype(int)
        )
        z_score = association.compute_z_score(
            dimension_count * explained_sum_of_squares / variance,
            dimension_count * max(degrees_of_freedom, 1),
        )
        if z_score > association.SIGNIFICANT_Z_SCORE:
            effect = max(
                effect, (explained_sum_of_squares - degrees_of_freedom * variance) / len(response)
            )
    return effect


def _remove_effects(
    response: Array, columns: Sequence[Column], batch: TextBatch, na: Sequence[str]
) -> Array:
    """Return `response` minus an additive model on the `columns` that explain most variance."""
    candidates = []
    for column in columns:
        groups = association.read_column(column, batch, na)
        if column.is_ordered:
            groups = (association.compute_ranks(groups) * COVARIATE_BIN_COUNT).astype(int)
        explained_sum, degree_count = _compute_explained_sum(response, groups)
        if explained_sum > 2 * degree_count:  # Akaike's criterion
            candidates.append((explained_sum - degree_count, groups))
    for _, groups in sorted(candidates, key=lambda pair: -pair[0])[:COVARIATE_COUNT]:
        response = response - association.compute_group_means(response, groups)[0][groups]
    return response
