"""Parse a label as numbers, and distinguish a regression target from numeric class codes."""

from collections.abc import Callable, Sequence

import numpy as np

from streamlearn.columns.number import numbers
from streamlearn.columns.text.text import match_regex
from streamlearn.errors import DataError
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name
from streamlearn.parsers import MAX_CLASSES
from streamlearn.runtime.arithmetic import Array

# Missing values even in a text label. "NA" and "n/a" are excluded, as they can name a class.
NULL_MARKERS = tuple(map(fold_name, ("", "\\N", "?", "NULL", "NaN", "#N/A", "<NA>")))
MAX_UNPARSED_FRACTION = 0.1  # of a numeric label's cells; those rows are then invalid
LOW_CARDINALITY = 12
HIGH_CARDINALITY = 100
FORMAT_SAMPLE_ROW_COUNT = 1000


class NumericTargetError(DataError):
    """A label that was inferred as categorical was later detected to be a regression target."""


def read_numeric_label(cells: TextBatch, name: str, na: Sequence[str]) -> tuple[Array, Array]:
    """Parse the column `name`, in which the strings in `na` are missing values.

    Returns:
        The values, float64 of shape (row_count,) and NaN where missing or unparsed, and the
        indices of the unparsed rows.
    """
    parsed = numbers.read_numbers(cells, [name], na)
    cells.unparsed_values.pop(name, None)  # unparsed values are reported for features only
    if not len(parsed.unparsed_rows):
        return parsed.values[:, 0], parsed.unparsed_rows
    is_unparsed = np.array(
        [fold_name(text) not in NULL_MARKERS for text in parsed.texts.to_pylist()]
    )
    return parsed.values[:, 0], parsed.unparsed_rows[is_unparsed[parsed.unparsed_codes]]


def is_regression_target(
    batches: Sequence[TextBatch], name: str, na: Sequence[str], is_ordinal: Callable[[Array], bool]
) -> bool:
    """Return whether the column `name` of `batches` is a regression target.

    `is_ordinal` is called with the distinct values if their distribution is inconclusive.
    """
    if not batches or not sum(map(len, batches)):
        return False
    head = batches[0].take(slice(FORMAT_SAMPLE_ROW_COUNT))
    # Exit early for a text label, which is slow to parse as numbers.
    if len(read_numeric_label(head, name, na)[1]) > FORMAT_SAMPLE_ROW_COUNT / 2:
        return False
    parsed_batches = [read_numeric_label(batch, name, na) for batch in batches]
    values, unparsed_indices = map(np.concatenate, zip(*parsed_batches, strict=True))
    values = values[~np.isnan(values)]
    if len(unparsed_indices) > max(MAX_UNPARSED_FRACTION * len(values), 1):
        return False
    distinct_values, counts = np.unique(values, return_counts=True)
    if len(distinct_values) <= 2:
        return False
    texts = head.get_column(name)
    if match_regex(texts, r"[$€£¥%]").any():
        return True
    if match_regex(texts, r"^\s*0\d+\s*$").any():  # only codes are zero-padded
        return False
    return is_numeric_distribution(distinct_values, counts) or is_ordinal(distinct_values)


def is_numeric_distribution(values: Array, counts: Array) -> bool:
    """Return whether distinct ascending `values` with these `counts` are a regression target.

    Ambiguous integers are treated as classes.
    """
    if len(values) <= 2:
        return False
    is_decimal = values % 1 != 0
    # A single rare decimal may be a typing error.
    if is_decimal.sum() > 1 or counts[is_decimal].sum() > counts.sum() / 20:
        return True
    if len(values) <= LOW_CARDINALITY:
        return bool(len(values) > 4 and 4 * len(values) > 3 * counts.sum() and _has_gaps(values))
    if len(values) > MAX_CLASSES or 2 * len(values) > counts.sum() or (values < 0).sum() > 2:
        return True
    if len(values) > HIGH_CARDINALITY and _has_gaps(values) and (counts == 1).mean() > 0.25:
        return True
    return _has_smooth_tail(counts)


def _has_gaps(values: Array) -> bool:
    return bool(np.ptp(values) > 2 * len(values))


def _has_smooth_tail(counts: Array) -> bool:
    """Return whether `counts` have a low-frequency tail, and adjacent counts are similar."""
    tail_length, log_counts = len(counts) // 4, np.log(counts)
    has_tail = min(counts[:tail_length].sum(), counts[-tail_length:].sum()) < 0.1 * counts.sum()
    # In a random order, the mean squared difference would be twice the variance.
    return bool(has_tail and np.square(np.diff(log_counts)).mean() < log_counts.var())
