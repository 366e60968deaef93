"""Assemble dates from separate year, month and day columns."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import count_days_since_epoch
from streamlearn.columns.date.dates import parse_month_names
from streamlearn.columns.number.syntax import parse_numbers
from streamlearn.columns.text import text
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array

MAX_PART_VALUE = 9999


def read_date_part(column: Column, batch: TextBatch, na: Sequence[str]) -> Array:
    """Return `column` as float64 (row_count,): its numbers, or the months of English names."""
    if column.is_ordered:
        return column.read_floats(batch, na)
    texts, codes = text.normalize_distinct(batch.get_column(column.name))
    texts = text.replace_na_with_empty(texts, na)
    months = parse_month_names(pc.ascii_rtrim(pc.ascii_lower(texts), "."))
    return np.where(months > 0, months, parse_numbers(texts)[0])[codes]


def assemble_days(years: Array, months: Array, days: Array | None = None) -> Array:
    """Return the days since 1970, with NaN for an invalid date. `days` defaults to 1.

    All arrays are float64 of shape (row_count,).
    """
    year, month, day = (
        np.where((part > 0) & (part <= MAX_PART_VALUE) & (np.floor(part) == part), part, 0)
        for part in (years, months, np.ones_like(years) if days is None else days)
    )
    return count_days_since_epoch(*(part.astype(np.int64) for part in (year, month, day)))
