"""Drop the rows that hold no data: blank rows, and repeats of the header."""

import string
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.csv.blocks import BLOCK_CELLS, Block
from streamlearn.io.csv.quotes import SEARCH_WINDOW_BYTES
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.runtime.jit.kernel import kernel

PREFIX_TABLE_SHAPE = (4, 256, 256)  # a cell's length (at most 3), first byte and second byte


def drop_trailing_empty_rows(blocks: Iterator[Block]) -> Iterator[Block]:
    """Drop the rows of only delimiters at the end of the input.

    Such rows are deferred, as a count, and emitted if a row with a value follows.
    """
    deferred_count = 0
    for block in blocks:
        dialect = block.dialect
        block, empty_row_count = _strip_empty_rows(block)
        while deferred_count and block.size:
            row_count = min(deferred_count, max(BLOCK_CELLS // dialect.field_count, 1))
            empty_block = block.replace_text(
                f"{dialect.delimiter * (dialect.field_count - 1)}\n".encode() * row_count
            )
            yield empty_block._replace(first_line=block.first_line - deferred_count, is_last=False)
            deferred_count -= row_count
        yield block
        deferred_count += empty_row_count


def _strip_empty_rows(block: Block) -> tuple[Block, int]:
    """Return `block` without its trailing empty rows, and their count."""
    dialect, data = block.dialect, block.data[: block.size]
    blank_bytes = f"{dialect.delimiter} \t\r\n".encode()
    tail = data[-SEARCH_WINDOW_BYTES:].tobytes()
    if not tail.strip(blank_bytes):
        tail = data.tobytes()
    if not (end := len(tail.rstrip(blank_bytes))):
        lines = tail.splitlines(keepends=True)
    else:
        last_line, *lines = tail[end - 1 :].splitlines(keepends=True)
        while (
            lines and dialect.escape and last_line.rstrip(b"\r\n").endswith(dialect.escape.encode())
        ):
            last_line = lines.pop(0)  # the previous line ends in an escaped line break
    field_counts = [raw_line.count(dialect.delimiter.encode()) + 1 for raw_line in lines]
    # A line with fewer fields is a blank line, not an empty row.
    min_field_count = max(len(dialect.names), min(dialect.field_count, 2))
    empty_row_count = sum(
        min_field_count <= field_count <= dialect.field_count for field_count in field_counts
    )
    if empty_row_count or not end:
        block = block.replace_text(data[: len(data) - sum(map(len, lines))].tobytes())
    return block, empty_row_count


def drop_empty_rows_and_headers(batch: TextBatch) -> TextBatch:
    if not len(candidate_rows := _find_candidate_rows(batch)):
        return batch
    get_key = batch.names.get_key
    names, is_kept = list(map(get_key, batch.names)), np.ones(len(batch), bool)
    keeps_empty_rows = batch.input.keeps_empty_rows
    if not batch.skipped_lines:
        is_empty = (batch.starts[candidate_rows] == batch.ends[candidate_rows]).all(axis=1)
        is_kept[candidate_rows[is_empty]], candidate_rows = (
            keeps_empty_rows,
            candidate_rows[~is_empty],
        )
    for row in candidate_rows:
        texts = [get_key(text.lstrip("\ufeff").strip('"')) for text in batch.get_row(row)]
        header_names = [
            text or f"column_{column_number}" for column_number, text in enumerate(texts, 1)
        ]
        if not any(texts) and keeps_empty_rows:
            continue
        if header_names == names or not any(texts):
            is_kept[row] = int(batch.line_numbers[row]) in batch.skipped_lines
        elif sorted(header_names) == sorted(names):
            raise DataError(
                f"{batch.format_location(row)}: the header comes again, with the columns in "
                "another order.\n"
                "Pass the files as separate inputs."
            )
    return batch if is_kept.all() else batch.take(is_kept)


def _find_candidate_rows(batch: TextBatch) -> Array:
    """Return the rows in which every cell has the prefix of a blank or of a column name.

    Checking the leading cells first excludes most rows early.
    """
    prefix_table = _build_prefix_table(batch.names)
    if are_kernels_enabled():
        rows = np.empty(len(batch), np.intp)
        return rows[: _list_candidates(prefix_table, batch.data, batch.starts, batch.ends, rows)]
    rows = np.arange(len(batch))
    for starts, ends in zip(batch.starts.T, batch.ends.T, strict=True):
        rows = rows[prefix_table[_compute_prefix_index(batch.data, starts[rows], ends[rows])]]
        if not len(rows):
            break
    return rows


@lru_cache(maxsize=8)
def _build_prefix_table(names: tuple[str, ...]) -> Array:
    """Return a bool table by `_compute_prefix_index`: True for prefixes of blanks or `names`."""
    prefix_table = np.zeros(PREFIX_TABLE_SHAPE, bool)
    prefix_table[0] = prefix_table[:, [*string.whitespace.encode(), *range(128, 256)]] = True
    for name in {fold_name(name)[:2] for name in names}:
        first_bytes, second_variants = (
            list({*character.encode(), *character.upper().encode()})
            for character in (name[0], name[1:])
        )
        second_bytes = second_variants if name.isascii() and second_variants else range(256)
        prefix_table[np.ix_(range(4), first_bytes, second_bytes)] = True
    return prefix_table.ravel()


@jitable
def _compute_prefix_index(data: Array, start: Any, end: Any) -> Any:
    prefix_length, offset = np.int64(np.minimum(end - start, 3)), np.uint32(start)
    first_byte = np.int64(data[offset]) * (prefix_length > 0)
    second_byte = np.int64(data[np.uint32(offset + 1)]) * (prefix_length > 1)
    return np.uint32(prefix_length << 16 | first_byte << 8 | second_byte)


@kernel
def _list_candidates(
    prefix_table: Array, data: Array, starts: Array, ends: Array, rows: Array
) -> int:
    selected_count = 0
    for row in range(len(rows)):
        for column in range(starts.shape[1]):
            prefix_index = _compute_prefix_index(data, starts[row, column], ends[row, column])
            if not prefix_table[prefix_index]:
                break
        else:
            rows[selected_count] = row
            selected_count += 1
    return selected_count
