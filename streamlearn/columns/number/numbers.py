"""Read columns of a batch as numbers: typed values, the kernel, then `syntax` as the fallback."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.number.decimal_mark import (
    DEFAULT_MARK_BY_DELIMITER,
    record_mark_evidence,
    resolve_decimal_mark,
)
from streamlearn.columns.number.parse_kernel import parse_plain_numbers
from streamlearn.columns.number.syntax import (
    DEFAULT_SYNTAX,
    NumberSyntax,
    cast_to_float,
    parse_numbers,
    parse_with_syntax,
)
from streamlearn.columns.text.text import match_regex
from streamlearn.columns.values import (
    INFINITY,
    ONLY_EMPTY_TEXT,
    ParsedValues,
    collect_fallback_texts,
)
from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch, get_string_bytes
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled

# Valid with either decimal mark, but not supported by the kernel.
SCIENTIFIC_OR_LONG_PATTERN = r"^-?([1-9](\.\d+)?[eE][+-]?\d+|0\.\d{16,})$"


def parse_column(
    texts: pa.Array, batch: TextBatch, name: str, syntax: NumberSyntax = DEFAULT_SYNTAX
) -> Array:
    """Parse trimmed `texts` of the column `name`. Unlike `read_numbers`, allow ambiguous marks."""
    mark = batch.decimal_marks.get(name) or batch.input.detected_formats.get("decimal")
    point_values, comma_values = parse_with_syntax(texts, mark == ",", syntax)
    return (
        comma_values
        if (mark or DEFAULT_MARK_BY_DELIMITER.get(batch.input.delimiter)) == ","
        else point_values
    )


def read_numbers(
    batch: TextBatch,
    names: Sequence[str],
    na: Sequence[str] = (),
    syntaxes: Sequence[NumberSyntax] = (),
) -> ParsedValues:
    """Parse the columns `names`. `syntaxes` has one item for each, or is empty for the default."""
    syntaxes = syntaxes or [DEFAULT_SYNTAX] * len(names)
    if len(groups := batch.group_columns_by_buffer(batch.get_column_indices(names))) == 1:
        return _read_buffer_group(batch, names, na, syntaxes)
    parsed_groups = [
        _read_buffer_group(
            batch, [names[index] for index in group], na, [syntaxes[index] for index in group]
        )
        for group in groups
    ]
    return ParsedValues.merge_columns(parsed_groups, groups)


def _read_buffer_group(
    batch: TextBatch, names: Sequence[str], na: Sequence[str], syntaxes: Sequence[NumberSyntax]
) -> ParsedValues:
    column_indices, mark = batch.get_column_indices(names), resolve_decimal_mark(batch)
    marks = [batch.decimal_marks.get(batch.names[index], mark) for index in column_indices.tolist()]
    typed_values = batch.get_typed_numbers(column_indices)
    values = np.empty((len(batch), len(names))) if typed_values is None else typed_values
    if typed_values is not None:
        fallback_indices = np.empty(0, np.int32)
    elif are_kernels_enabled():
        fallback_indices = parse_plain_numbers(
            batch,
            column_indices,
            np.array([ord(column_mark or ".") for column_mark in marks]),
            values,
        )
    else:
        fallback_indices = np.arange(values.size, dtype=np.int32)
    texts, codes = collect_fallback_texts(batch, names, fallback_indices, na)
    has_infinity = False
    if texts is ONLY_EMPTY_TEXT:
        values.put(fallback_indices, np.nan)
    elif len(fallback_indices):
        for syntax, selection in _group_by_syntax(syntaxes, fallback_indices % len(names)):
            parsed_values = _parse_with_column_marks(
                batch, names, marks, texts, codes[selection], fallback_indices[selection], syntax
            )
            values.put(fallback_indices[selection], parsed_values)
            if syntax.reads_infinity and (np.abs(parsed_values) == INFINITY).any():
                has_infinity = True
    if batch.typed_number_lines and "," in marks:  # a typed 1.234 has no thousands separator
        indices = np.flatnonzero(batch.find_typed_numbers(column_indices))
        exact_values = parse_numbers(batch.take_cells(column_indices, indices))[0]
        values.put(indices[~np.isnan(exact_values)], exact_values[~np.isnan(exact_values)])
    # In a comma-delimited file, a decimal point needs no evidence until a number has a comma.
    if not batch.input.detection_state["mark is confirmed"] and (
        mark == "," or batch.input.delimiter != "," or b"," in get_string_bytes(texts).tobytes()
    ):
        record_mark_evidence(batch, column_indices, mark)
    result = ParsedValues.from_cells(batch, names, values, fallback_indices, codes, texts)
    if na:
        values[np.isin(values, parse_numbers(pa.array(na))[0])] = np.nan
    return result._replace(has_infinity=True) if has_infinity else result


def parse_plain_columns(batch: TextBatch) -> list[Array | None]:
    """Return float64 of shape (row_count,) for each column of plain numbers, and None for others.

    This fast path lets inference skip all text processing of those columns.
    """
    mark, (row_count, column_count) = resolve_decimal_mark(batch), batch.starts.shape
    if not (are_kernels_enabled() and row_count):
        return [None] * column_count
    marks = np.array([ord(batch.decimal_marks.get(name, mark) or ".") for name in batch.names])
    column_indices = np.arange(column_count, dtype=np.int32)
    values = np.empty((row_count, column_count))
    fallback_indices = parse_plain_numbers(batch, column_indices, marks, values)
    is_plain = (
        np.bincount(fallback_indices % column_count, minlength=column_count) <= row_count / 100
    )
    fallback_indices = fallback_indices[is_plain[fallback_indices % column_count]]
    if len(fallback_indices):  # such as 1e-05
        texts = batch.take_cells(column_indices, fallback_indices)
        values.put(
            fallback_indices,
            cast_to_float(pc.if_else(match_regex(texts, SCIENTIFIC_OR_LONG_PATTERN), texts, None)),
        )
        is_plain[fallback_indices[np.isnan(values.take(fallback_indices))] % column_count] = False
    first_bytes, second_bytes = batch.data[batch.starts], batch.data[batch.starts + 1]
    is_padded = (
        (first_bytes <= ord("0"))
        & (first_bytes != ord("-"))
        & (second_bytes != marks)
        & (batch.ends - batch.starts > 1)
    )
    is_plain &= ~(is_padded | (np.abs(values) >= 1e7)).any(axis=0)  # codes, times or identifiers
    return [
        column if is_plain_column else None
        for column, is_plain_column in zip(values.T, is_plain, strict=True)
    ]


def _group_by_syntax(
    syntaxes: Sequence[NumberSyntax], cell_columns: Array
) -> list[tuple[NumberSyntax, Array | slice]]:
    """Return each distinct syntax with a selector of its cells.

    `cell_columns` is each cell's index in `syntaxes`.
    """
    if len(distinct_syntaxes := dict.fromkeys(syntaxes)) == 1:
        return [(syntax, slice(None)) for syntax in distinct_syntaxes]
    masks = (
        np.array([column_syntax == syntax for column_syntax in syntaxes])[cell_columns]
        for syntax in distinct_syntaxes
    )
    return [
        (syntax, mask) for syntax, mask in zip(distinct_syntaxes, masks, strict=True) if mask.any()
    ]


def _parse_with_column_marks(
    batch: TextBatch,
    names: Sequence[str],
    marks: list[str],
    texts: pa.Array,
    codes: Array,
    fallback_indices: Array,
    syntax: NumberSyntax,
) -> Array:
    """Parse `texts[codes]`, the cells at `fallback_indices`, with each column's decimal mark."""
    point_values, comma_values = parse_with_syntax(texts, "," in marks, syntax)
    if not (is_ambiguous := (point_values != comma_values) & ~np.isnan(point_values)).any():
        return point_values[codes]
    rows, columns = np.divmod(fallback_indices, len(names))
    cell_marks = np.array(marks, "U1")[columns]
    is_unresolved = is_ambiguous[codes] & (cell_marks == "") & match_regex(texts, ",")[codes]
    if is_unresolved.any():
        if not (default_mark := DEFAULT_MARK_BY_DELIMITER.get(batch.input.delimiter)):
            index = is_unresolved.argmax()
            raise DataError(
                f"{batch.format_location(rows[index])}: {quote(texts[codes[index]].as_py())} "
                f"in column {quote(names[columns[index]])} "
                "may have a decimal comma or a thousands separator.\n"
                "Save the numbers with decimal points, or pass the column to --categorical."
            )
        cell_marks[is_unresolved] = default_mark
    return np.where(cell_marks == ",", comma_values[codes], point_values[codes])
