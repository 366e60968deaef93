"""Infer each column's type and scale from the inference sample."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pyarrow as pa

from streamlearn.columns.column import Column
from streamlearn.columns.number import numbers
from streamlearn.columns.number.decimal_mark import resolve_decimal_mark
from streamlearn.columns.registry import COLUMN_TYPES
from streamlearn.columns.sample import PROBE_VALUE_COUNT, ColumnSample
from streamlearn.columns.text.column import BooleanColumn, TextColumn
from streamlearn.columns.text.text import CHARACTER_CLASS_ROW_COUNT
from streamlearn.errors import UsageError, quote
from streamlearn.io.text.batch import SourceType, TextBatch
from streamlearn.io.text.names import fold_name
from streamlearn.options import ColumnOptions
from streamlearn.runtime.threads import parallel_map_ordered
from streamlearn.schema.inference_sample import InferenceSample
from streamlearn.schema.selection import select_by_patterns

CATEGORY_COLUMN_TYPES: tuple[type[Column], ...] = (BooleanColumn, TextColumn)
MAX_SAMPLE_ROW_COUNT = 30_000
MAX_SAMPLE_CELL_COUNT = 1_000_000
MIN_VALUE_COUNT = 200  # a column with fewer values in the subsample is inferred from all rows


def get_declared_columns(options: ColumnOptions, names: Sequence[str]) -> dict[str, Column]:
    """Return the unfitted columns whose type `options` declare. A name overrides a glob."""
    declarations: dict[str, tuple[bool, Column]] = {}
    for column_type in COLUMN_TYPES:
        if not column_type.option_name:
            continue
        flag = f"--{column_type.option_name}"
        for spec in getattr(options, column_type.option_name):
            patterns, fields = column_type.parse_option_value(spec, names)
            for name, is_exact in select_by_patterns([patterns], names, flag).items():
                column = column_type(name=name, **fields)
                is_other_exact, other_column = declarations.get(name, (False, column))
                if (
                    is_other_exact == is_exact
                    and other_column.option_name != column_type.option_name
                ):
                    raise UsageError(
                        f"{quote(name)} is in both --{other_column.option_name} and {flag}."
                    )
                if is_other_exact == is_exact and other_column != column:
                    raise UsageError(f"{flag} gives {quote(name)} two formats.")
                if is_exact or not is_other_exact:
                    declarations[name] = is_exact, column
    return {name: column for name, (_, column) in declarations.items()}


def infer_columns(
    sample: InferenceSample,
    names: Sequence[str],
    declared_columns: dict[str, Column],
    na: Sequence[str],
    thread_count: int | None,
    is_plain: bool,
    crossed_names: Collection[str] = (),
) -> list[Column]:
    """Return a fitted column for each of `names`.

    A column in `declared_columns` keeps its type. `is_plain` allows only the types that
    expressions, keys and Vowpal Wabbit text can use. `crossed_names` are the columns in crosses.
    """

    def apply_case_sensitivity(column: Column) -> Column:
        is_sensitive = fold_name(column.name) in sample.names.case_sensitive_names
        return replace(column, has_case_sensitive_name=True) if is_sensitive else column

    declared_columns = {
        name: apply_case_sensitivity(column) for name, column in declared_columns.items()
    }
    if not names:
        return []
    subsample = sample.sample_columns(
        names, min(MAX_SAMPLE_ROW_COUNT, max(MAX_SAMPLE_CELL_COUNT // len(names), 500))
    )
    resolve_decimal_mark(sample.batches[0])  # detected from the same rows as in encoding
    first_batch_head = sample.batches[0].take(slice(CHARACTER_CLASS_ROW_COUNT))
    row_count, value_counts = sample.row_count, (subsample.ends > subsample.starts).sum(axis=0)
    is_all_declared = all(name in declared_columns for name in names)
    # Only type detection uses the parsed numbers.
    parsed_numbers = (
        [None] * len(names) if na or is_all_declared else numbers.parse_plain_columns(subsample)
    )

    def infer_column(index: int) -> Column:
        name, batch, values = names[index], subsample, parsed_numbers[index]
        if (
            value_counts[index] < min(MIN_VALUE_COUNT, len(subsample) / 2)
            and len(subsample) < row_count
        ):
            batch, values = TextBatch.concat(sample.batches, [name]), None
        first_rows = first_batch_head if len(batch) < row_count else None
        column_sample = ColumnSample(
            batch, name, na, first_rows, is_plain, name in crossed_names, values
        )
        if name in declared_columns:
            return declared_columns[name].fit(column_sample)
        is_category = batch.source_types.get(name) is SourceType.CATEGORY
        column_types = CATEGORY_COLUMN_TYPES if is_category else COLUMN_TYPES
        column = apply_case_sensitivity(
            next(
                column
                for column_type in column_types
                if (column := column_type.infer_from_sample(column_sample))
            )
        )
        # The fitted state of a words column holds hashes, which the name seeds.
        if column.word_squared_norm and column.has_case_sensitive_name:
            return column.fit(column_sample)
        return column

    if len(subsample) <= MAX_SAMPLE_ROW_COUNT / 4:
        thread_count = 1  # short calls contend for the GIL
    return list(parallel_map_ordered(infer_column, range(len(names)), thread_count))


def is_identifier(sample: InferenceSample, column: Column) -> bool:
    """Whether `column` has a row-identifier type and no duplicate value in `sample`."""
    if not column.can_be_identifier(sample.row_count):
        return False
    first_values = sample.batches[0].take(slice(PROBE_VALUE_COUNT)).get_column(column.name)
    if len(first_values.unique()) < len(first_values):
        return False
    texts = pa.concat_arrays([batch.get_column(column.name) for batch in sample.batches])
    return len(texts.unique()) == len(texts)
