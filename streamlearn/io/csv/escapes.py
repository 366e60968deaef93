"""`--escape`: replace each escaped byte by one that is invalid in UTF-8, during splitting.

Only the delimiter, the quote, a line break and the escape character can be escaped. Before any
other byte the escape character is text, as in `\\N` and `C:\\temp`.
"""

import numpy as np

from streamlearn.io.csv.dialect import Dialect
from streamlearn.runtime.arithmetic import Array

FIRST_PLACEHOLDER = 0xF8


def mask_escaped_bytes(data: Array, dialect: Dialect) -> tuple[Array, Array]:
    """Return a copy of `data` with placeholders for escaped bytes, and their escapes' offsets."""
    escape_offsets = np.flatnonzero(data[:-1] == ord(dialect.escape))
    run_starts = np.maximum.accumulate(
        np.where(np.diff(escape_offsets, prepend=-2) > 1, escape_offsets, 0)
    )
    escape_offsets = escape_offsets[(escape_offsets - run_starts) % 2 == 0]
    placeholders = np.zeros(256, np.uint8)
    for placeholder, byte in enumerate(_get_escapable_bytes(dialect), FIRST_PLACEHOLDER):
        placeholders[byte] = placeholder
    escape_offsets = escape_offsets[placeholders[data[escape_offsets + 1]] > 0]
    masked_data = data.copy()
    masked_data[escape_offsets + 1] = placeholders[data[escape_offsets + 1]]
    return masked_data, escape_offsets


def restore_escaped_bytes(data: Array, dialect: Dialect) -> Array:
    original_bytes = np.frombuffer(_get_escapable_bytes(dialect), np.uint8)
    restored_data, masked_offsets = data.copy(), np.flatnonzero(data >= FIRST_PLACEHOLDER)
    restored_data[masked_offsets] = original_bytes[data[masked_offsets] - FIRST_PLACEHOLDER]
    return restored_data


def _get_escapable_bytes(dialect: Dialect) -> bytes:
    return f"\r\n{dialect.delimiter}{dialect.quote}{dialect.escape}".encode()
