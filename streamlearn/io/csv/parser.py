"""Parse a block into a text batch: by the fast path if it is regular, else by Arrow."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamlearn.errors import quote
from streamlearn.io.csv import quote_validation, splitter
from streamlearn.io.csv.blocks import Block
from streamlearn.io.csv.dialect import Dialect, create_encoding_error
from streamlearn.io.csv.empty_rows import drop_empty_rows_and_headers
from streamlearn.io.csv.escapes import restore_escaped_bytes
from streamlearn.io.csv.quotes import (
    CR,
    SPACE,
    TAB,
    QuotedFields,
    find_line_ends,
    find_quoted_fields,
)
from streamlearn.io.csv.summary_rows import reject_totals_row, reject_units_row
from streamlearn.io.csv.whitespace import collapse_alignment_spaces
from streamlearn.io.json import json_lines
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.runtime.arithmetic import Array, concatenate_ranges
from streamlearn.runtime.engine import are_kernels_enabled

ROW_NAMES_ADVICE = (
    "If the rows start with R's row names, add a name for them to the header, or write the file "
    "with row.names = FALSE. Otherwise correct the row"
)


def parse_block(block: Block, context: InputContext) -> TextBatch:
    if not block.is_ascii:
        _check_utf8(block, context)
    if block.dialect.json_keys:
        batch = json_lines.parse_json_block(block, block.dialect.json_keys, context)
    else:
        batch = _parse_csv(block, context)
    batch.is_last_batch = block.is_last
    return batch


def _parse_csv(block: Block, context: InputContext) -> TextBatch:
    if block.dialect.escape:
        block = block.mask_escapes()
    spans = _split_if_regular(block, context)
    if not spans and block.dialect.delimiter == " ":
        block = collapse_alignment_spaces(block)
        spans = _split_if_regular(block, context)
    if spans:
        batch = TextBatch(block.dialect.names, block.data, *spans, context)
    else:
        batch = _parse_irregular(block, block.data[: block.size], context)
    if block.dialect.escape:
        batch.data = restore_escaped_bytes(batch.data, block.dialect)
    batch = drop_empty_rows_and_headers(_drop_trailing_fields(batch, block.dialect))
    if block.is_first:
        reject_units_row(batch)
    if block.is_last:
        reject_totals_row(batch)
    return batch


def _split_if_regular(block: Block, context: InputContext) -> tuple[Array, Array, Array] | None:
    if not block.size:
        return None
    return (
        splitter.split_block(block, context)
        if are_kernels_enabled()
        else splitter.split_unquoted_block(block)
    )


def _check_utf8(block: Block, context: InputContext) -> None:
    data = block.data
    try:
        bounds = pa.py_buffer(np.array([0, len(data)], np.int32))  # far faster than decoding
        pa.StringArray.from_buffers(1, bounds, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        text = data.tobytes().decode(errors="surrogateescape")
        valid_prefix = re.split("[\udc80-\udcff]", text, maxsplit=1)[0].encode()
        raise create_encoding_error(
            context.name, block.first_line + len(find_line_ends(data[: len(valid_prefix)]))
        ) from None


def _parse_irregular(block: Block, data: Array, context: InputContext) -> TextBatch:
    """Parse `data` with Arrow, after repairing the rows that it would reject or misparse.

    Each row keeps its line number.
    """
    dialect, delimiter = block.dialect, ord(block.dialect.delimiter)
    quotes = find_quoted_fields(data, delimiter, dialect.quote_byte)
    line_ends = find_line_ends(data)
    quote_validation.check_closing_quotes(block, quotes, line_ends, context.name)
    last_lines = np.flatnonzero(quotes.is_unquoted(line_ends))
    stops = line_ends[last_lines]
    starts = np.concatenate([[0], stops + 1])[:-1]
    stops = stops - ((stops > starts) & (data[stops - 1] == CR))
    first_lines = np.concatenate([[0], last_lines + 1])[:-1]
    quote_validation.check_multiline_rows(block, first_lines, last_lines, context)
    all_field_counts = _count_fields(data, delimiter, quotes, starts, stops)

    is_kept, ragged_rows = (stops > starts) | (dialect.field_count == 1), []
    for row in np.flatnonzero(
        is_kept
        & ((all_field_counts < len(dialect.names)) | (all_field_counts > dialect.field_count))
    ):
        is_kept[row] = bool(data[starts[row] : stops[row]].tobytes().strip(b" \t%c" % delimiter))
        ragged_rows.append(row)
    # A ragged row is emptied but stays in the batch. A short row is padded with delimiters.
    emptied_rows, is_kept_byte = np.array(ragged_rows, np.intp), np.ones(len(data), bool)
    is_kept_byte[concatenate_ranges(starts[emptied_rows], (stops - starts)[emptied_rows])] = False
    is_kept_byte[concatenate_ranges(*quotes.leading_spaces)] = False
    padding_counts = dialect.field_count - all_field_counts
    padding_counts[emptied_rows] = max(dialect.field_count - 1, 1)
    padding_counts[stops == starts] = 1  # in a table of one column, where a blank line is a row
    padding_offsets = np.repeat(stops[is_kept], padding_counts[is_kept])
    if len(padding_offsets) or not is_kept_byte.all():
        blank_byte = TAB if delimiter == SPACE else SPACE  # Arrow would skip an empty line
        padding_byte = delimiter if dialect.field_count > 1 else blank_byte
        is_kept_byte = np.insert(is_kept_byte, padding_offsets, True)
        data = np.insert(data, padding_offsets, padding_byte)[is_kept_byte]
    batch = _parse_with_arrow(data, dialect, block.get_line_numbers(first_lines[is_kept]), context)
    if dialect.field_count == 1:  # exclude the padding from the cells
        batch.ends = np.where(padding_counts[is_kept, None] > 0, batch.starts, batch.ends)

    field_counts = all_field_counts[is_kept]
    bad_rows = np.flatnonzero(np.isin(np.flatnonzero(is_kept), emptied_rows))
    if len(bad_rows):
        row_starts, row_stops = starts[is_kept], stops[is_kept]

        def get_row_bytes(row: int) -> bytes:
            return block.data[row_starts[row] : row_stops[row]].tobytes()

        def get_reason(row: int) -> str:
            reason = (
                f"the row has {field_counts[row]} fields, but the header has {len(dialect.names)}"
            )
            if field_counts[row] > 1:
                return reason
            text = get_row_bytes(row).decode(errors="replace")  # often a footnote
            return f"{reason}: {quote(text)}"

        batch.reject_rows(
            bad_rows,
            get_reason,
            _get_ragged_row_advice(get_row_bytes(bad_rows[0]), field_counts, dialect),
        )
    return batch


def _get_ragged_row_advice(row_bytes: bytes, field_counts: Array, dialect: Dialect) -> str:
    if quote_validation.has_escapes(row_bytes, dialect):
        return f"{quote_validation.ESCAPE_ADVICE}. Otherwise correct the row"
    if (field_counts == len(dialect.names) + 1).all():
        return ROW_NAMES_ADVICE
    if dialect.quote and dialect.quote.encode() in row_bytes:
        return f"{quote_validation.NO_QUOTE_ADVICE}. Otherwise correct the row"
    return "Correct the row"


def _count_fields(
    data: Array, delimiter: int, quotes: QuotedFields, starts: Array, stops: Array
) -> Array:
    delimiter_offsets = np.flatnonzero(data == delimiter)
    counts = (
        np.searchsorted(delimiter_offsets, stops) - np.searchsorted(delimiter_offsets, starts) + 1
    )
    quoted_counts = np.searchsorted(delimiter_offsets, quotes.close_offsets)
    quoted_counts -= np.searchsorted(delimiter_offsets, quotes.open_offsets)
    fields_with_delimiters = np.flatnonzero(quoted_counts)
    np.subtract.at(
        counts,
        np.searchsorted(stops, quotes.open_offsets[fields_with_delimiters]),
        quoted_counts[fields_with_delimiters],
    )
    return counts


def _parse_with_arrow(
    data: Array, dialect: Dialect, line_numbers: Array, context: InputContext
) -> TextBatch:
    from pyarrow import csv

    keys = [str(index) for index in range(dialect.field_count)]
    columns = [pa.array([], pa.string())] * dialect.field_count
    if len(line_numbers):
        table = csv.read_csv(
            # The line break stops Arrow from stripping a byte-order mark from the first cell.
            pa.py_buffer(b"\n" + data.data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=keys),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=True,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
        )
        columns = [chunk for column in table.columns for chunk in column.chunks]
    return replace(TextBatch.from_texts(keys, columns, line_numbers, context), names=dialect.names)


def _drop_trailing_fields(batch: TextBatch, dialect: Dialect) -> TextBatch:
    if not dialect.trailing_field_count:
        return batch
    name_count = len(dialect.names)

    def get_extra_text(row: int) -> str:
        return "".join(batch.get_row(row)[name_count:]).strip()

    overlong_rows = np.flatnonzero(
        (batch.ends[:, name_count:] > batch.starts[:, name_count:]).any(axis=1)
    )
    batch.reject_rows(
        filter(get_extra_text, overlong_rows),
        lambda row: (
            f"the row has more fields than the header's {name_count}: {quote(get_extra_text(row))}"
        ),
        ROW_NAMES_ADVICE if 2 * len(overlong_rows) > len(batch) else "Correct the row",
    )
    return replace(
        batch,
        starts=batch.starts[:, :name_count].copy(),
        ends=batch.ends[:, :name_count].copy(),
    )
