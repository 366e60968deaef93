"""Compute the columns that are derived from dates: assembled dates, differences and weeks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamlearn.columns.column import Column
from streamlearn.columns.date.calendar import SECONDS_PER_DAY, compute_iso_weeks
from streamlearn.columns.date.column import DateColumn
from streamlearn.columns.date.parts import assemble_days, read_date_part
from streamlearn.io.arrow.typed_batch import create_typed_batch
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.column_concat import concat_columns
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema.date_derivations import ASSEMBLE, DIFFERENCE, DateDerivation
from streamlearn.schema.schema import Preprocessing
from streamlearn.transforms.base import Transformer

DIFFERENCE_DECIMAL_PLACES = 6  # of a day, which resolves seconds


class Timestamps(NamedTuple):
    """A parsed date column. Arrays are float64 of shape (row_count,), with NaN for missing."""

    local_seconds: Array
    utc_seconds: Array | None = None  # None if the training values had no UTC offset
    has_time: bool = False

    @classmethod
    def from_column(cls, column: DateColumn, batch: TextBatch, na: Sequence[str]) -> "Timestamps":
        utc_seconds = column.read_values(batch, na).values[:, 0]
        return cls(
            local_seconds=column.convert_to_local(utc_seconds, batch),
            utc_seconds=None if column.default_offset is None else utc_seconds,
            has_time=not column.is_integral,
        )

    @classmethod
    def from_parts(
        cls, columns: Sequence[Column], batch: TextBatch, na: Sequence[str]
    ) -> "Timestamps":
        """Assemble the dates from the `columns` year, month and optionally day."""
        days = assemble_days(*(read_date_part(column, batch, na) for column in columns))
        return cls(days * SECONDS_PER_DAY)

    @property
    def days(self) -> Array:
        """The local dates, as days since 1970."""
        return np.floor(self.local_seconds / SECONDS_PER_DAY)


def compute_day_difference(start: Timestamps, end: Timestamps) -> Array:
    """Return the days from `start` to `end`: calendar days, unless both have a time of day."""
    if not (start.has_time and end.has_time):
        return end.days - start.days
    if start.utc_seconds is None or end.utc_seconds is None:
        seconds = end.local_seconds - start.local_seconds
    else:
        seconds = end.utc_seconds - start.utc_seconds
    return np.round(seconds / SECONDS_PER_DAY, DIFFERENCE_DECIMAL_PLACES)


class DateTransformer(Transformer):
    """Adds the columns of `derivations`, parsing each of their `sources` once for a batch."""

    def __init__(
        self, derivations: Sequence[DateDerivation], sources: Sequence[Column], na: Sequence[str]
    ) -> None:
        self.derivations, self.na = derivations, na
        input_names = {name for derivation in derivations for name in derivation.input_names}
        self.sources = {source.name: source for source in sources if source.name in input_names}

    def transform(self, batch: TextBatch) -> TextBatch:
        dates = {
            name: Timestamps.from_column(source, batch, self.na)
            for name, source in self.sources.items()
            if isinstance(source, DateColumn)
        }
        names, columns = [derivation.name for derivation in self.derivations], []
        for derivation in self.derivations:
            if derivation.operation == ASSEMBLE:
                parts = [self.sources[name] for name in derivation.input_names]
                dates[derivation.name] = Timestamps.from_parts(parts, batch, self.na)
                columns.append(_convert_to_date_array(dates[derivation.name].days))
                continue
            inputs = [dates[name] for name in derivation.input_names]
            if derivation.operation == DIFFERENCE:
                values = compute_day_difference(*inputs)
            else:
                values = compute_iso_weeks(inputs[0].days)
            columns.append(pa.array(values, mask=np.isnan(values)))
        table = pa.record_batch(columns, names)
        return concat_columns(
            batch, create_typed_batch(names, table, batch.line_numbers, batch.input), "."
        )

    def save_state(self, preprocessing: Preprocessing) -> Preprocessing:
        return replace(
            preprocessing,
            date_derivations=tuple(self.derivations),
            date_sources=tuple(source.drop_scale() for source in self.sources.values()),
        )


def _convert_to_date_array(days: Array) -> pa.Array:
    return pa.array(np.nan_to_num(days).astype(np.int32), pa.date32(), mask=np.isnan(days))
