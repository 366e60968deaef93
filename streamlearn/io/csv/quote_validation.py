"""Detect quoting that violates RFC 4180 and would silently merge rows."""

import re

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.csv.block_stats import count_byte_before
from streamlearn.io.csv.blocks import Block
from streamlearn.io.csv.dialect import NUMBER_PATTERN, Dialect
from streamlearn.io.csv.quotes import CR, LF, SPACE, TAB, QuotedFields, find_line_ends
from streamlearn.io.csv.summary_rows import NA_WORDS
from streamlearn.io.text.batch import InputContext
from streamlearn.runtime.arithmetic import Array

BACKSLASH = ord("\\")
COMPARED_ROW_COUNT = 200
ESCAPE_ADVICE = "If a backslash escapes quotes and separators, pass --escape '\\'"
NO_QUOTE_ADVICE = "If the file was written without quoting, pass --quote none"


def has_escapes(text: bytes, dialect: Dialect) -> bool:
    """Return whether `text` has escape sequences that suggest the `--escape` option."""
    escapable_bytes = re.escape((dialect.delimiter + dialect.quote).encode())
    return not dialect.escape and bool(re.search(rb"\\([%b]|$)" % escapable_bytes, text))


def check_closing_quotes(block: Block, quotes: QuotedFields, line_ends: Array, name: str) -> None:
    """Raise DataError for text after a closing quote, if that could merge or shift rows."""
    data, dialect = block.data, block.dialect
    is_field_end = np.isin(data[quotes.close_offsets + 1], [ord(dialect.delimiter), CR, LF])
    opening_lines = np.searchsorted(line_ends, quotes.open_offsets)
    is_multiline = np.searchsorted(line_ends, quotes.close_offsets) > opening_lines
    is_escaped = (data[quotes.close_offsets - 1] == BACKSLASH) & (not dialect.escape)
    is_padded = np.isin(data[quotes.close_offsets + 1], [SPACE, TAB])
    for field_index in np.flatnonzero(~is_field_end & (is_escaped | (is_multiline & ~is_padded))):
        start = quotes.open_offsets[field_index]
        close_offset = quotes.close_offsets[field_index]
        line_index = opening_lines[field_index]
        following_text = data[close_offset + 1 : close_offset + 257].tobytes().lstrip(b" ")
        if following_text[:1] in (dialect.delimiter.encode(), b"\r", b"\n"):
            continue
        location = f"{name}, line {block.get_line_numbers(line_index)}"
        if (
            not dialect.escape
            and f"\\{dialect.quote}".encode() in data[start : close_offset + 1].tobytes()
        ):
            raise DataError(
                f"{location}: a quote in a field follows a backslash.\n{ESCAPE_ADVICE}."
            )
        raise DataError(
            f"{location}: a quote opens a field and is never closed.\n"
            f'Close it, and write a quote inside a quoted field as "". {NO_QUOTE_ADVICE}.'
        )


def check_multiline_rows(
    block: Block, first_lines: Array, last_lines: Array, context: InputContext
) -> None:
    """Raise DataError if two unpaired quotes appear to have merged several rows into one field.

    Row `i` spans `first_lines[i]` to `last_lines[i]`, which are line indices within `block`.
    """
    dialect, line_counts = block.dialect, last_lines - first_lines + 1
    if dialect.is_quote_given or len(dialect.names) == 1 or line_counts.max(initial=0) <= 1:
        return
    line_ends = find_line_ends(block.data)
    delimiter_counts = count_byte_before(block.data, ord(dialect.delimiter), line_ends)
    field_counts = np.diff(delimiter_counts, prepend=0) + 1
    is_full = (len(dialect.names) <= field_counts) & (field_counts <= dialect.field_count)
    is_blank = np.diff(line_ends, prepend=-1) <= 2
    is_suspect = (line_counts > 1) & np.logical_and.reduceat(is_full | is_blank, first_lines)
    needs_quotes = ~is_suspect & (
        (line_counts > 1) | (field_counts[first_lines] > dialect.field_count)
    )
    if not is_suspect.any() or line_counts[is_suspect].sum() < line_counts[needs_quotes].sum():
        return  # the file was written with quoting

    def split_line(line_index: int) -> list[str]:
        line_start = line_ends[line_index - 1] + 1 if line_index else 0
        text = block.data[line_start : line_ends[line_index]].tobytes()
        return text.decode(errors="replace").rstrip("\r").split(dialect.delimiter)

    single_lines = first_lines[(line_counts == 1) & is_full[first_lines]][:COMPARED_ROW_COUNT]
    single_line_rows = [split_line(line_index) for line_index in single_lines]
    for start, line_count in zip(first_lines[is_suspect], line_counts[is_suspect], strict=True):
        lines = start + np.flatnonzero(is_full[start : start + line_count])[:COMPARED_ROW_COUNT]
        rows = [split_line(line_index) for line_index in lines]
        references = [single_line_rows] if single_line_rows else [rows[:1], rows[-1:]]
        if len(rows) > 1 and all(
            _match_reference_rows(rows, reference_rows, dialect) for reference_rows in references
        ):
            last_line_number = block.get_line_numbers(start + line_count - 1)
            raise DataError(
                f"{context.name}, line {block.get_line_numbers(start)}: a quoted field runs on to "
                f"line {last_line_number}, but each of these lines looks like a whole row.\n"
                f"{NO_QUOTE_ADVICE}. If they are one row, pass --quote '{dialect.quote}'."
            )


def _match_reference_rows(
    rows: list[list[str]], reference_rows: list[list[str]], dialect: Dialect
) -> bool:
    """Return whether most `rows` match the format of `reference_rows`, so are not free text."""
    is_match = np.ones(len(rows), bool)
    for column in range(len(dialect.names)):
        reference_texts = {row[column] for row in reference_rows}
        texts = [row[column] for row in rows]
        if all(_is_number(text, dialect) for text in reference_texts):
            is_match &= [_is_number(text, dialect) for text in texts]
        elif not any(text.startswith(" ") for text in reference_texts):
            is_match &= [not text.startswith(" ") for text in texts]
    return bool(is_match.mean() > 0.5)


def _is_number(text: str, dialect: Dialect) -> bool:
    text = text.strip(" " + dialect.quote)
    return bool(NUMBER_PATTERN.fullmatch(text)) or text.lower() in NA_WORDS
