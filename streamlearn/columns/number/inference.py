"""Checks of the inference sample: the unit of its numbers, and whether they are category codes."""

import numpy as np
import pyarrow.compute as pc

from streamlearn.columns.number import currency, durations
from streamlearn.columns.sample import ColumnSample
from streamlearn.columns.text import text
from streamlearn.io.text.batch import concat_with_padding

ZERO = np.uint8(ord("0"))


def infer_unit(sample: ColumnSample) -> str:
    """Return the unit of the numbers in `sample`: a text, `durations.UNIT`, or "" for none."""
    texts, counts = sample.value_counts
    if sample.is_plain:
        return ""
    texts, counts, unit = texts[:2000], counts[:2000], ""
    if (
        sample.has_letters
        and text.match_regex(sample.probe_texts, currency.UNIT_LIKE_PATTERN).mean() >= 0.2
    ):
        unit = currency.infer_unit(texts, counts)
    # `5 min` is a number with a unit, unless the column also has values like `1h 5min`.
    if unit and not text.match_regex(sample.probe_texts, r"\d ?[a-z]+,? ?\d").any():
        return unit
    return durations.UNIT if durations.is_duration_column(texts, counts) else unit


def is_code_column(sample: ColumnSample) -> bool:
    """Whether `sample` holds category codes: mixed padding (`010`, `10`) or affixes (`V12`)."""
    texts, counts = sample.value_counts
    min_row_count = max(0.005 * counts.sum(), 3)
    if sample.has_letters:
        has_letter_affix = text.match_regex(
            texts, r"^[A-Za-z]{1,3}[-.]?\d[\w.]*$|^\d+[A-DF-JLN-Z]$"
        )
        if has_letter_affix.sum() > 1 and counts[has_letter_affix].sum() >= min_row_count:
            return True
    offsets, data = concat_with_padding(texts)
    first_bytes, second_bytes = data[offsets[:-1]], data[offsets[:-1] + 1]
    is_zero_padded = (first_bytes == ZERO) & (second_bytes - ZERO < 10) & (np.diff(offsets) > 1)
    if counts[is_zero_padded].sum() < min_row_count:
        return False
    # Padding to a fixed width, as in months or postcodes, keeps distinct values distinct.
    widths = pc.find_substring_regex(texts, r"\D|$").to_numpy()
    is_shorter = (widths > 0) & (widths < widths[is_zero_padded].max())
    return bool(counts[is_shorter].sum() >= min_row_count)
