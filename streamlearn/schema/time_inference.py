"""Infer the time axis: the column that contains each row's prediction timestamp."""

from collections.abc import Mapping

import numpy as np

from streamlearn.columns.column import Column
from streamlearn.columns.date.column import DateColumn
from streamlearn.columns.number import numbers
from streamlearn.columns.number.column import NumberColumn
from streamlearn.columns.sample import ColumnSample
from streamlearn.errors import UsageError, quote, suggest_column
from streamlearn.options import ColumnOptions, SplitOptions
from streamlearn.runtime.arithmetic import Array
from streamlearn.schema import time_evidence
from streamlearn.schema.column_types import get_declared_columns, is_identifier
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.schema import HOLDOUT_COLUMN, Schema
from streamlearn.schema.serial_dependence import is_entity_code
from streamlearn.schema.time_axis import TimeAxis

MIN_AUTO_ROW_COUNT = 300
TYPE_SAMPLE_ROW_COUNT = 5000
PREFILTER_ROW_COUNT = 32  # enough to rule out a number column that does not ascend
MIN_PREFILTER_ASCENDING_FRACTION = 0.8
MAX_UNPARSED_FRACTION = 0.5  # of the non-missing values in the column of --time


def infer_time_axis(
    sample: InferenceSample, schema: Schema, label: str, options: SplitOptions
) -> TimeAxis | None:
    """Return the time axis named by `options.time` or detected in `sample`, or None.

    The result is None if the timestamps cannot be split into `time_evidence.MIN_BLOCK_COUNT`
    blocks. With a named column, that is tested only if `sample` is the whole input.

    Raises:
        UsageError: If the named column is absent, is `label`, or has neither dates nor numbers.
    """
    if options.time == "none" or not sample.row_count:
        return None
    if options.time_column is not None:
        column = _resolve_time_column(sample, schema, label, options)
    elif sample.row_count >= MIN_AUTO_ROW_COUNT:
        column = (
            _find_date_column(sample, schema)
            or _find_number_column(sample, schema, label)
            or _find_panel_year_column(sample, schema)
        )
    else:
        column = None
    return TimeAxis(column) if column else None


def select_event_date(seconds_by_name: Mapping[str, Array]) -> str | None:
    """Return the name of the date column that is most likely the rows' time, or None.

    Each value of `seconds_by_name` is float64 (row_count,) in input order, with NaN for missing.
    """
    scores = {
        name: score
        for name, seconds in sorted(seconds_by_name.items())
        if (score := time_evidence.score_dates(seconds)) is not None
    }
    if not scores:
        return None
    # Of two dates with equal evidence, such as order and delivery, the earlier is known first.
    min_score = max(scores.values()) - time_evidence.SCORE_TOLERANCE
    best_names = [name for name, score in scores.items() if score >= min_score]
    return min(best_names, key=lambda name: np.nanmean(seconds_by_name[name]))


def _find_date_column(sample: InferenceSample, schema: Schema) -> Column | None:
    columns = {column.name: column for column in schema.columns if column.is_time}
    if not columns:
        return None
    na = schema.preprocessing.na
    name = select_event_date(
        {name: sample.read_floats(column, na) for name, column in columns.items()}
    )
    return None if name is None else columns[name]


def _find_number_column(sample: InferenceSample, schema: Schema, label: str) -> Column | None:
    """Return the numeric column of `sample` that represents elapsed time, or None."""
    na, candidates = schema.preprocessing.na, []
    for column in _list_ascending_numbers(sample, schema):
        values = sample.read_floats(column, na)
        if not time_evidence.is_elapsed_time(values) or is_identifier(sample, column):
            continue
        if not is_entity_code(values, column, sample, schema, label):
            candidates.append((len(np.unique(values)), column))
    # A day number is a finer time than the month number that ascends with it.
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _find_panel_year_column(sample: InferenceSample, schema: Schema) -> Column | None:
    """Return the year column if `sample` is sorted by entity and then by year, or else None."""
    for column in schema.columns:
        if not (isinstance(column, NumberColumn) and column.is_integer and column.knots):
            continue
        if time_evidence.MIN_YEAR <= column.knots[0] <= time_evidence.MAX_YEAR and (
            time_evidence.is_panel_year(sample.read_floats(column, schema.preprocessing.na))
        ):
            return column
    return None


def _list_ascending_numbers(sample: InferenceSample, schema: Schema) -> list[NumberColumn]:
    """Return the numeric columns that pass a sort-order test on PREFILTER_ROW_COUNT rows."""
    columns = [column for column in schema.columns if isinstance(column, NumberColumn)]
    if not columns:
        return []
    names, syntaxes = [column.name for column in columns], [column.syntax for column in columns]
    batch = sample.sample_columns(names, PREFILTER_ROW_COUNT)
    values = numbers.read_numbers(batch, names, schema.preprocessing.na, syntaxes).values
    increase_counts = (values[1:] > values[:-1]).sum(axis=0)
    change_counts = increase_counts + (values[1:] < values[:-1]).sum(axis=0)
    is_ascending = increase_counts > MIN_PREFILTER_ASCENDING_FRACTION * change_counts
    return [columns[index] for index in np.flatnonzero(is_ascending)]


def _resolve_time_column(
    sample: InferenceSample, schema: Schema, label: str, options: SplitOptions
) -> Column | None:
    """Return the column for `options.time`, or None if it cannot be split into time blocks."""
    first_batch, name, na = sample.batches[0], options.time, schema.preprocessing.na
    names = [other for other in sample.names if other != HOLDOUT_COLUMN]
    if not first_batch.has_column(name):
        raise UsageError(
            f"--time: {first_batch.input.name} has no column {quote(name)}. "
            f"{suggest_column(name, names)}"
        )
    index, label_index = first_batch.get_column_indices([name, label])
    name = first_batch.names[index]
    if index == label_index:
        raise UsageError(
            f"--time and --label both name {quote(name)}.\n"
            "Name the column that has the time at which a row is predicted."
        )
    column_sample = ColumnSample(sample.sample_columns([name], TYPE_SAMPLE_ROW_COUNT), name, na)
    column = next((column for column in schema.columns if column.name == name), None)
    if column is None or not column.is_ordered:
        declared_columns = (
            get_declared_columns(options, names) if isinstance(options, ColumnOptions) else {}
        )
        column = _infer_timestamp_parser(column_sample, declared_columns.get(name))
    timestamps = sample.read_floats(column, na)
    timestamps = timestamps[~np.isnan(timestamps)]
    texts, counts = column_sample.value_counts
    present_count = counts.sum() * sample.row_count / len(column_sample.batch)
    if len(timestamps) <= (1 - MAX_UNPARSED_FRACTION) * present_count:
        description = (
            f"values like {quote(texts[counts.argmax()].as_py())}" if len(texts) else "no value"
        )
        raise UsageError(
            f"--time: column {quote(name)} has {description}; expected dates or numbers.\n"
            f"Name another column, or give the dates' format, as in --date '{name}:%d.%m.%y'."
        )
    return column if not sample.is_complete or time_evidence.has_blocks(timestamps) else None


def _infer_timestamp_parser(sample: ColumnSample, declared_column: Column | None) -> Column:
    """Return a date column or a number column for `sample`, without its scale."""
    if declared_column and declared_column.is_ordered:
        return declared_column.fit(sample).drop_scale()
    column = (
        DateColumn.infer_from_sample(sample)
        or NumberColumn.infer_from_sample(sample)
        or NumberColumn(name=sample.name)
    )
    return column.drop_scale()
