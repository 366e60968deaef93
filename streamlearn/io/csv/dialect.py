"""Detect the header and the delimiter of a file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamlearn.errors import DataError, UsageError, quote
from streamlearn.io.json.json_keys import JsonKeys
from streamlearn.io.text.names import ColumnNames, fold_name, parse_column_names
from streamlearn.options import InputOptions

DELIMITERS = ",;\t|"
LINE_PATTERN = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)")
NUMBER_PATTERN = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    names: ColumnNames
    delimiter: str
    skipped_line_count: int  # the header and the lines above it
    trailing_field_count: int = 0  # empty cells that trailing separators add to a row
    quote: str = '"'  # empty if nothing is quoted
    is_quote_given: bool = False
    escape: str = ""
    json_keys: JsonKeys | None = None  # if the lines are JSON

    @classmethod
    def from_options(cls, delimiter: str, options: InputOptions) -> "Dialect":
        """Return a dialect without column names, for use before the header is found."""
        quote = "" if options.quote == "none" else options.quote or '"'
        escape = options.escape if options.escape != quote else None  # RFC 4180 doubles quotes
        if delimiter in (quote, escape):
            raise UsageError(f"{delimiter} cannot separate fields and also quote or escape them.")
        return cls(ColumnNames(), delimiter, 0, 0, quote, options.quote is not None, escape or "")

    @property
    def quote_byte(self) -> int:
        return ord(self.quote) if self.quote else 0xFF  # 0xFF never occurs in UTF-8

    @property
    def field_count(self) -> int:
        return len(self.names) + self.trailing_field_count

    def detect_trailing_delimiters(self, data: bytes) -> "Dialect":
        """Return a dialect that allows as many trailing delimiters as the first row of `data`."""
        if self.json_keys or self.delimiter == " ":
            return self
        for row in _parse_rows(split_head_lines(data, 20), self)[:1]:
            if row.extent <= len(self.names):
                field_count = max(self.trailing_field_count, len(row.cells) - len(self.names))
                return replace(self, trailing_field_count=field_count)
        return self


class _Row(NamedTuple):
    cells: list[str]
    dialect: Dialect
    end_line: int
    non_empty_count: int
    extent: int  # the number of cells up to the last non-empty one


def split_head_lines(data: bytes, max_count: int) -> list[bytes]:
    """Return the first complete lines, of which at most `max_count` are not blank."""
    lines, offset = [], 0
    while max_count and (match := LINE_PATTERN.match(data, offset)):
        lines.append(match[0])
        offset = match.end()
        if match[0].strip(b",;| \t\r\n"):
            max_count -= 1
    return lines


def detect_dialect(
    lines: list[bytes],
    expected_columns: Sequence[str],
    options: InputOptions,
    name: str,
    is_complete: bool,
) -> Dialect | None:
    """Return the dialect of a file that starts with `lines`, or None if more lines are needed.

    The header is the first line that has the `expected_columns`, or else the first that is as wide
    as the table below it. `is_complete` means that the caller will supply no more lines.
    """
    if lines and b"\0" in lines[0]:
        raise create_encoding_error(name, 1)
    sep_directive = re.fullmatch(
        rb'(?i)(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?[,;]*\s*', b"".join(lines[:1])
    )
    delimiters = options.delimiter or (sep_directive[1].decode() if sep_directive else DELIMITERS)
    delimiters = delimiters.replace(options.escape or "", "") or delimiters
    dialects = [Dialect.from_options(candidate, options) for candidate in delimiters]
    texts = [b"\n", *lines[1:]] if sep_directive else lines
    tables = [_parse_rows(texts, candidate) for candidate in dialects]
    allows_spaces = not (options.delimiter or sep_directive)
    if options.columns:
        names = parse_column_names(options.columns, "--columns")
        if not (is_complete or any(tables)):
            return None
        if allows_spaces and len(names) > 1:
            dialects.append(Dialect.from_options(" ", options))
            tables.append(_parse_rows(texts, dialects[-1]))
        match_counts = [
            sum(row.extent <= len(names) <= len(row.cells) for row in rows) for rows in tables
        ]
        best_dialect = dialects[match_counts.index(max(match_counts))]
        return replace(best_dialect, names=names, skipped_line_count=1 if sep_directive else 0)
    expected_names = {fold_name(candidate) for candidate in expected_columns}
    header = _find_header_by_names(expected_names, tables)
    if header is None and allows_spaces and (expected_names or is_complete):
        header = _find_space_delimited_header(
            expected_names, _parse_rows(texts, Dialect.from_options(" ", options))
        )
    if header is None:
        if not is_complete:
            return None
        if not any(tables):
            raise DataError(f"{name} is empty.")
        header = _find_header_by_shape(tables, name)
    for line_number, raw_line in enumerate(lines[: header.end_line], 1):
        try:
            raw_line.decode()
        except UnicodeDecodeError:
            raise create_encoding_error(name, line_number) from None
    names = parse_column_names(header.cells[: header.extent], f"{name}, line {header.end_line}")
    trailing_field_count = len(header.cells) - header.extent
    return replace(
        header.dialect,
        names=names,
        skipped_line_count=header.end_line,
        trailing_field_count=trailing_field_count,
    )


def create_encoding_error(name: str, line_number: int) -> DataError:
    return DataError(
        f"{name}, line {line_number}: the text is not UTF-8.\n"
        "Pass the file's --encoding, such as cp1252, latin-1 or utf-16."
    )


def _parse_rows(lines: list[bytes], dialect: Dialect) -> list[_Row]:
    if dialect.delimiter != " ":
        return _split_rows(lines, dialect, skip_spaces=True)
    aligned_rows = _split_rows(
        [raw_line.strip() + b"\n" for raw_line in lines], dialect, skip_spaces=True
    )
    single_spaced_rows = _split_rows(lines, dialect, skip_spaces=False)
    return max(
        aligned_rows,
        single_spaced_rows,
        key=lambda rows: _find_dominant_width([len(row.cells) for row in rows])[1],
    )


def _split_rows(lines: list[bytes], dialect: Dialect, skip_spaces: bool) -> list[_Row]:
    texts = (raw_line.decode("utf-8-sig", "replace") for raw_line in lines)
    reader = csv.reader(
        texts,
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=skip_spaces,
    )
    rows = []
    with suppress(csv.Error):  # an unterminated field: the wrong delimiter, or not the header
        for cells in reader:
            if any(cell.strip() and cell.strip(DELIMITERS + " ") for cell in cells):
                is_non_empty = bytes(map(bool, map(str.strip, cells)))
                non_empty_count, extent = is_non_empty.count(True), is_non_empty.rindex(True) + 1
                rows.append(_Row(cells, dialect, reader.line_num, non_empty_count, extent))
    return rows


def _find_dominant_width(widths: list[int]) -> tuple[int, int]:
    """Return the row width that accounts for the most cells, and its number of rows."""
    return max(Counter(widths).items(), key=lambda item: (item[0] * item[1], item), default=(0, 0))


def _find_header_by_names(expected_names: set[str], tables: list[list[_Row]]) -> _Row | None:
    """Return the first row that matches the most `expected_names`, if over half match.

    `tables` has the parsed rows for each candidate delimiter.
    """
    extents = [_find_dominant_width([row.extent for row in rows])[0] for rows in tables]
    candidates = []
    for rows, extent in zip(tables, extents, strict=True):
        for row in rows:
            match_count = len(expected_names.intersection(map(fold_name, row.cells)))
            if 2 * match_count > len(expected_names):
                is_title = 2 * row.non_empty_count <= (
                    extent if row.non_empty_count > 1 else max(extents)
                )
                candidates.append(((-match_count, is_title, row.end_line, -len(row.cells)), row))
                if match_count == len(expected_names) and not is_title:
                    break
    return min(candidates, key=lambda item: item[0])[1] if candidates else None


def _find_space_delimited_header(expected_names: set[str], rows: list[_Row]) -> _Row | None:
    """Return the header if the rows have one width and the header has no other delimiter.

    Any text has spaces, so without `expected_names` a numeric column is also required as evidence.
    """
    width = _find_dominant_width([len(row.cells) for row in rows])[0]
    full_rows = [row for row in rows if len(row.cells) == width]
    header = (
        _find_header_by_names(expected_names, [rows])
        if expected_names
        else next(iter(full_rows), None)
    )
    if header is None or set(DELIMITERS) & set("".join(header.cells)):
        return None
    data_rows = [row.cells for row in full_rows if row.end_line > header.end_line]
    if 2 * len(data_rows) <= sum(row.end_line > header.end_line for row in rows):
        return None
    if expected_names:  # the rows may start with R's row names, which the parser reports
        return header if 1 < len(header.cells) in (width, width - 1) else None
    has_numbers = any(
        all(map(NUMBER_PATTERN.fullmatch, column)) for column in zip(*data_rows, strict=True)
    )
    has_names = not any(map(NUMBER_PATTERN.fullmatch, header.cells))
    return header if width > 1 and has_numbers and has_names else None


def _find_header_by_shape(tables: list[list[_Row]], name: str) -> _Row:
    """Return the first full-width row in `tables`, for the most consistent delimiter."""

    def score_consistency(rows: list[_Row]) -> tuple[float, int]:
        width, row_count = _find_dominant_width([len(row.cells) for row in rows])
        return (
            row_count / len(rows) if width > 1 and 2 * row_count >= len(rows) else 0,
            -(width > 1),
        )

    rows = max(filter(None, tables), key=score_consistency)
    extent = _find_dominant_width([row.extent for row in rows])[0]
    index = next(
        (
            index
            for index, row in enumerate(rows)
            if extent <= row.extent <= 2 * row.non_empty_count
        ),
        0,
    )
    header, next_row = rows[index], rows[min(index + 1, len(rows) - 1)]
    is_header_numeric, is_next_numeric = (
        [bool(NUMBER_PATTERN.fullmatch(cell.strip())) for cell in row.cells]
        for row in (header, next_row)
    )
    numeric_cells = [
        cell for cell, is_numeric in zip(header.cells, is_header_numeric, strict=True) if is_numeric
    ]
    is_index_sequence = len(numeric_cells) > 2 and numeric_cells == [
        str(column_index) for column_index in range(len(numeric_cells))
    ]
    is_data = (
        bool(numeric_cells)
        and 2 * len(numeric_cells) > sum(is_next_numeric)
        and not is_index_sequence
    )
    if is_data and index and rows[index - 1].non_empty_count == len(header.cells) - 1 > 1:
        return rows[index - 1]  # R omits the header of its row names; the parser reports it
    if is_data:
        raise DataError(
            f"{name}, line {header.end_line}: this looks like data ({quote(numeric_cells[0])}), "
            "not a header.\nIf the file has no header, name its columns with --columns a,b,c."
        )
    return header
