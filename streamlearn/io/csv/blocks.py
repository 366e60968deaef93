"""Split a stream of CSV or JSON Lines into blocks of complete rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.csv.block_stats import BlockStats
from streamlearn.io.csv.dialect import Dialect, detect_dialect, split_head_lines
from streamlearn.io.csv.escapes import mask_escaped_bytes
from streamlearn.io.csv.quotes import CR, LF, find_last_row_end, find_line_ends
from streamlearn.io.format_detection import check_supported_format
from streamlearn.io.json import json_keys
from streamlearn.io.streams import ByteStream
from streamlearn.io.text.batch import PADDING_BYTES
from streamlearn.io.text.names import parse_column_names
from streamlearn.options import InputOptions
from streamlearn.runtime.arithmetic import Array

BLOCK_BYTES = 2 << 20
BLOCK_CELLS = 400_000  # processing takes about 36 bytes for each cell, whatever its length
MAX_ROW_BYTES = 16 << 20
HEADER_SEARCH_LINE_COUNT = 100
BOM = b"\xef\xbb\xbf"


class Block(NamedTuple):
    data: Array  # uint8: `size` bytes of rows, each with its line break, then PADDING_BYTES zeros
    size: int
    first_line: int
    line_count: int
    is_ascii: bool
    dialect: Dialect
    is_last: bool
    escaped_break_lines: Array | None = None  # the line index of each escaped line break

    @property
    def is_first(self) -> bool:
        return self.first_line == self.dialect.skipped_line_count + 1

    def get_line_numbers(self, indices: Any) -> Any:
        """Convert line indices within the block (an integer or an array) to file line numbers."""
        if self.escaped_break_lines is None:
            return self.first_line + indices
        return self.first_line + indices + np.searchsorted(self.escaped_break_lines, indices)

    def replace_text(self, text: bytes) -> "Block":
        """Return a block with the same first line number and `text` as its rows."""
        data = np.frombuffer(bytearray(text + bytes(PADDING_BYTES)), np.uint8)
        return self._replace(data=data, size=len(text), line_count=len(find_line_ends(data)))

    def mask_escapes(self) -> "Block":
        """Return the block with placeholders for escaped bytes, except the final line break."""
        data = self.data[: self.size]
        masked_data, escape_offsets = mask_escaped_bytes(data[:-1], self.dialect)
        masked_data = np.append(masked_data, data[-1:])
        line_ends = find_line_ends(masked_data)
        escaped_line_ends = np.setdiff1d(find_line_ends(data), line_ends, assume_unique=True)
        block = self.replace_text(np.delete(masked_data, escape_offsets).tobytes())
        return block._replace(escaped_break_lines=np.searchsorted(line_ends, escaped_line_ends))


class BlockReader:
    def __init__(self, stream: ByteStream, name: str) -> None:
        self.stream, self.name = stream, name
        self.line_number = 1  # of the first byte of `pending`
        self.pending = b""
        self.is_after_cr = False
        self.block_bytes = BLOCK_BYTES

    def read_blocks(
        self, expected_columns: Sequence[str], options: InputOptions
    ) -> Iterator[Block]:
        """Parse the header, then yield blocks of rows: at least one, even if there are no rows."""
        dialect, has_seen_rows = self._read_header(expected_columns, options), False
        buffer = np.frombuffer(bytearray(self.pending + bytes(PADDING_BYTES)), np.uint8)
        size = len(self.pending)
        while True:
            block = self._split_off_block(buffer, size, dialect)
            if not has_seen_rows:
                text = block.data.tobytes()
                if has_seen_rows := bool(text.strip(b"\0 \t\r\n" + dialect.delimiter.encode())):
                    dialect = dialect.detect_trailing_delimiters(text)
            if block.size or not has_seen_rows:
                yield block._replace(dialect=dialect)
                self.line_number += block.line_count
                cell_bytes = max(block.size / max(block.line_count * dialect.field_count, 1), 1)
                self.block_bytes = min(BLOCK_BYTES, int(BLOCK_CELLS * cell_bytes))
            if self.stream.is_at_eof:
                return
            buffer, size = self._read_more(len(self.pending))

    def _split_off_block(self, buffer: Array, size: int, dialect: Dialect) -> Block:
        """Return the complete rows in `buffer[:size]`, and move the other bytes to `pending`."""
        delimiter = ord(dialect.delimiter)
        quote = dialect.quote_byte
        is_last = self.stream.is_at_eof
        stats, block_size = BlockStats.from_bytes(buffer, size, quote), size
        if not is_last:
            text = (
                mask_escaped_bytes(buffer[:size], dialect)[0] if dialect.escape else buffer[:size]
            )
            block_size = find_last_row_end(text, delimiter, quote, stats.last_quote_offset)
        remainder = buffer[block_size:size]
        line_count = stats.line_count - (
            len(find_line_ends(remainder)) if stats.last_quote_offset >= 0 or dialect.escape else 0
        )
        self.pending = remainder.tobytes()
        self.is_after_cr = block_size > 0 and buffer[block_size - 1] == CR
        data = buffer[: block_size + PADDING_BYTES]
        data[block_size:] = 0
        # A short read must not retain the memory of a full block.
        if len(buffer) - block_size > block_size // 8:
            data = data.copy()
        return Block(
            data, block_size, self.line_number, line_count, stats.is_ascii, dialect, is_last
        )

    def _read_header(self, expected_columns: Sequence[str], options: InputOptions) -> Dialect:
        partial_row_bytes = 0
        while True:
            self._read_ahead(partial_row_bytes)
            check_supported_format(self.pending, self.name)
            lines = split_head_lines(self.pending, HEADER_SEARCH_LINE_COUNT)
            partial_row_bytes = len(self.pending) - sum(map(len, lines))
            comment_count = json_keys.count_comment_lines(lines)
            has_line = len(lines) > comment_count or partial_row_bytes > json_keys.KEY_SAMPLE_BYTES
            body = self.pending[sum(map(len, lines[:comment_count])) :]
            if has_line and json_keys.is_json_lines(body, options):
                self.pending, self.line_number = body, comment_count + 1
                return self._read_json_keys(expected_columns, options)
            is_complete = (
                self.stream.is_at_eof
                or len(split_head_lines(self.pending, HEADER_SEARCH_LINE_COUNT + 1)) > len(lines)
                or (len(self.pending) > MAX_ROW_BYTES and bool(lines))
            )
            if dialect := detect_dialect(lines, expected_columns, options, self.name, is_complete):
                skipped_bytes = b"".join(lines[: dialect.skipped_line_count])
                self.pending = self.pending[len(skipped_bytes) :]
                self.line_number = dialect.skipped_line_count + 1
                self.is_after_cr = skipped_bytes.endswith(b"\r")
                return dialect

    def _read_json_keys(self, expected_columns: Sequence[str], options: InputOptions) -> Dialect:
        """Return a Dialect with the keys of the first lines (for a live pipe, until a timeout)."""
        json_keys.check_line_delimited(self.pending, self.name)
        timeout_seconds = 0.5 if json_keys.uses_every_key(expected_columns, options) else 0.005
        while not self.stream.is_at_eof:
            complete_bytes = self.pending.rfind(b"\n") + 1 or self.pending.rfind(b"\r") + 1
            is_sample_full = (
                len(self.pending) >= json_keys.KEY_SAMPLE_BYTES
                or self.pending.count(b"\n") >= json_keys.KEY_SAMPLE_LINE_COUNT
            )
            if complete_bytes and (is_sample_full or not self.stream.is_ready(timeout_seconds)):
                break
            self._read_ahead(len(self.pending) - complete_bytes)
        first_row_bytes = self.pending.find(b"\n") + 1
        text = self.pending[: max(json_keys.KEY_SAMPLE_BYTES, first_row_bytes)]
        keys = json_keys.find_keys(text, self.line_number, expected_columns, options, self.name)
        names = parse_column_names(keys.keys, self.name)
        return Dialect(names, ",", self.line_number - 1, quote="", json_keys=keys)

    def _read_ahead(self, partial_row_bytes: int) -> None:
        buffer, size = self._read_more(partial_row_bytes)
        self.pending = buffer[:size].tobytes().removeprefix(BOM)

    def _read_more(self, partial_row_bytes: int) -> tuple[Array, int]:
        """Return a padded buffer with `pending` and newly read bytes, and their total size.

        `partial_row_bytes` is the length of the incomplete row at the end of `pending`.
        """
        if partial_row_bytes > MAX_ROW_BYTES:
            raise DataError(
                f"{self.name}, line {self.line_number}: the row is longer than the limit of 16 "
                "MB.\n"
                "Look for a quote that is never closed, or pass --quote none."
            )
        start = len(self.pending)
        stop = start + min(
            max(self.block_bytes, partial_row_bytes), MAX_ROW_BYTES + 1 - partial_row_bytes
        )
        buffer = np.empty(stop + 1 + PADDING_BYTES, np.uint8)
        buffer.data[:start] = self.pending
        size = self.stream.fill(buffer, start, stop)
        if self.is_after_cr and size and buffer[0] == LF:  # the second byte of a CRLF
            buffer, size = buffer[1:], size - 1
        self.is_after_cr = False
        if self.stream.is_at_eof and size and buffer[size - 1] not in (CR, LF):
            buffer[size], size = LF, size + 1
        buffer[size : size + PADDING_BYTES] = 0
        return buffer, size
