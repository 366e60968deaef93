"""Distinguish an integer regression target from class codes by analysis of variance.

For a regression target, rows with adjacent labels have similar features, so a low-degree polynomial
in the label explains the per-label feature means. Class codes have an arbitrary order, so the
polynomial fits poorly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import association
from streamlearn.schema.inference_sample import sample_rows
from streamlearn.schema.schema import Schema
from streamlearn.tasks.task_inference import LOW_CARDINALITY, read_numeric_label

MIN_VALUE_COUNT = 8  # fewer class codes may be in a smooth order by chance
MAX_RATING = 10
MAX_MEAN_STEP = 4  # between adjacent values, in units of the smallest step
MAX_DEGREE, VALUES_PER_DEGREE = 4, 6
# Of the variance between labels, the fraction that the polynomial explains.
MIN_ORDINAL_SMOOTHNESS, MAX_CLASS_SMOOTHNESS = 0.8, 0.6
MIN_ENUMERATION_SMOOTHNESS = 0.9  # classes are often numbered in order of similarity


class VarianceSplit(NamedTuple):
    """A feature's between-label sum of squares, corrected for sampling noise.

    `polynomial_squares` is the part that the polynomial explains; `residual_squares` is the rest.
    """

    polynomial_squares: float
    residual_squares: float

    @property
    def smoothness(self) -> float:
        return self.polynomial_squares / (self.polynomial_squares + self.residual_squares or 1)


def is_ordinal_label(
    batches: Sequence[TextBatch], name: str, values: Array, schema: Schema
) -> bool:
    """Return whether the label `name`, with distinct ascending integer `values`, is ordinal.

    Raises:
        DataError: If the evidence is ambiguous.
    """
    if len(values) < MIN_VALUE_COUNT:
        return False
    is_dense = np.diff(values).mean() <= MAX_MEAN_STEP * np.diff(values).min()
    # Codes are usually counted from 0 or 1, and ratings end at 10.
    is_offset = is_dense and values[0] > 1 and values[-1] > MAX_RATING
    if len(values) <= LOW_CARDINALITY and not is_offset:
        return False
    splits = _split_feature_variances(batches, name, schema)
    total_split = VarianceSplit(
        sum(split.polynomial_squares for split in splits),
        sum(split.residual_squares for split in splits),
    )
    if values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1:
        return total_split.smoothness >= MIN_ENUMERATION_SMOOTHNESS
    # Sparse codes, such as postal codes, often correlate with a feature too.
    if is_dense and total_split.smoothness >= MIN_ORDINAL_SMOOTHNESS:
        return True
    if len(values) <= LOW_CARDINALITY:
        return False
    has_smooth_feature = any(split.smoothness >= MIN_ORDINAL_SMOOTHNESS for split in splits)
    if total_split.smoothness > MAX_CLASS_SMOOTHNESS or (
        is_offset and (has_smooth_feature or not splits)
    ):
        raise DataError(
            f"{batches[0].input.name}: the label {quote(name)} has {len(values):,} integer values "
            f"from {values[0]:.0f} to {values[-1]:.0f}, and the other columns do not show whether "
            "they are a numeric target or class codes.\n"
            "Pass --task regression or --task classification."
        )
    return False


def _split_feature_variances(
    batches: Sequence[TextBatch], name: str, schema: Schema
) -> list[VarianceSplit]:
    """Return a split for each feature that depends significantly on the label `name`."""
    na = schema.preprocessing.na
    columns = association.select_columns(
        [column for column in schema.columns if column.name not in schema.likely_identifiers]
    )
    row_count = association.choose_sample_row_count(len(columns))
    cells = sample_rows(batches, [name, *(column.name for column in columns)], row_count)
    labels = read_numeric_label(cells, name, na)[0]
    indices = np.flatnonzero(~np.isnan(labels))
    cells, labels = cells.take(indices), labels[indices]
    _, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(counts) < MIN_VALUE_COUNT:
        return []
    degree = min(len(counts) // VALUES_PER_DEGREE, MAX_DEGREE)
    polynomials = np.vander(np.linspace(-1, 1, len(counts)), degree + 1)
    basis = np.linalg.qr(polynomials * np.sqrt(counts)[:, None])[0]
    is_label_sorted, splits = association.is_monotonic(labels), []
    for column in columns:
        values = association.read_column(column, cells, na)
        if is_label_sorted and column.is_ordered and association.is_monotonic(values):
            continue  # a row counter correlates with any label that is the sort key
        response = association.encode_response(values, column.is_ordered)
        if split := _split_variance(response, groups, basis):
            splits.append(split)
    return splits


def _split_variance(response: Array, groups: Array, basis: Array) -> VarianceSplit | None:
    """Split the variance of `response` between `groups`, or return None if it is insignificant.

    `basis`, shape (group_count, degree + 1), is orthonormal and spans the weighted polynomials.
    """
    means, counts = association.compute_group_means(response, groups)
    weighted_means = means * np.sqrt(counts)[:, None]
    between_squares = float(np.square(weighted_means).sum())
    polynomial_squares = float(np.square(basis.T @ weighted_means).sum())
    within_squares = float(np.square(response).sum()) - between_squares
    noise_variance = max(within_squares / max(len(groups) - len(counts), 1), 1e-9)
    polynomial_degrees, residual_degrees = basis.shape[1] - 1, len(counts) - basis.shape[1]
    dimension_count = association.count_effective_dimensions(response)
    z_score = max(
        association.compute_z_score(
            dimension_count * squares / noise_variance, dimension_count * degrees
        )
        for squares, degrees in (
            (polynomial_squares, polynomial_degrees),
            (between_squares, len(counts) - 1),
        )
    )
    if z_score < association.SIGNIFICANT_Z_SCORE:
        return None
    # Add one standard error; otherwise noise among many labels would mask a weak trend.
    residual_noise = noise_variance * (
        residual_degrees + math.sqrt(2 * residual_degrees / dimension_count)
    )
    return VarianceSplit(
        max(polynomial_squares - noise_variance * polynomial_degrees, 0),
        max(between_squares - polynomial_squares - residual_noise, 0),
    )
