"""Aliases: alternative formats of a boolean (`t`, `1`) or an integer (`3.0`).

A column saves the format of its training data, and aliases are rewritten to that format.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.text.text import match_regex
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

BOOLEAN_PAIRS = (
    ("false", "true"),
    ("f", "t"),
    ("no", "yes"),
    ("n", "y"),
    ("off", "on"),
    ("0", "1"),
    ("0.0", "1.0"),
)
_BOOLEAN_TEXTS = pa.array([word for pair in BOOLEAN_PAIRS for word in pair])
INTEGER_PATTERN = r"^(-?\d+)(?:\.0+)?$"
FRACTIONAL_PATTERN = r"^-?\d+\.\d*[1-9]"
MIN_INTEGER_FRACTION = 0.05  # of the rows; hexadecimal identifiers have fewer by chance
PERIOD, ZERO, SPACE = b".0 "


def parse_booleans(texts: pa.Array) -> Array:
    """Return 0 or 1 for each trimmed text, or NaN where it is not a boolean."""
    return pc.index_in(pc.ascii_lower(texts), _BOOLEAN_TEXTS).to_numpy(zero_copy_only=False) % 2


def infer_boolean_pair(texts: pa.Array, folds_case: bool) -> tuple[str, str] | None:
    """Return the (false, true) pair that contains all the distinct `texts`, or None."""
    if len(texts) > 8:
        return None
    values = {value.lower() if folds_case else value for value in texts.to_pylist()}
    for pair in BOOLEAN_PAIRS:
        for change_case in (str.lower, str.title, str.upper):
            false_text, true_text = map(change_case, pair)
            # A column that has only `f` or only `1` is no evidence of a boolean.
            is_word = len(true_text) > 1 and true_text.isalpha()
            if values <= {false_text, true_text} and len(values) >= (1 if is_word else 2):
                return false_text, true_text
    return None


def infer_integer_suffix(texts: pa.Array, counts: Array) -> str | None:
    """Return the most frequent suffix of the integers in `texts`, such as "" or ".0".

    Return None if at most MIN_INTEGER_FRACTION of the rows are integers, or if the suffix is
    significant, as in `250`, `250.0` and `250.01`.
    """
    is_integer = match_regex(texts, INTEGER_PATTERN)
    if counts[is_integer].sum() <= MIN_INTEGER_FRACTION * counts.sum():
        return None
    suffixes = pc.ascii_ltrim(texts.filter(is_integer), "-0123456789").dictionary_encode()
    if len(suffixes.dictionary) > 1 and match_regex(texts, FRACTIONAL_PATTERN).any():
        return None
    row_counts = np.bincount(suffixes.indices.to_numpy(), counts[is_integer])
    return suffixes.dictionary[row_counts.argmax()].as_py()


def rewrite_booleans(texts: pa.Array, pair: tuple[str, str]) -> pa.Array:
    values = parse_booleans(texts)
    return pc.if_else(np.isnan(values), texts, pc.if_else(values == 1, pair[1], pair[0]))


def rewrite_integers(texts: pa.Array, suffix: str) -> pa.Array:
    return pc.replace_substring_regex(texts, INTEGER_PATTERN, rf"\1{suffix}")


def find_integer_aliases(
    batch: TextBatch, column_indices: Array, suffix: str
) -> list[tuple[int, Array]]:
    """Return (index in `column_indices`, rows) for cells that `rewrite_integers` may change."""
    batch, column_indices = batch.select_columns(column_indices)
    if not suffix and are_kernels_enabled() and not _contains_zero_decimal(batch.data):
        return []
    starts, ends = batch.starts.T[column_indices], batch.ends.T[column_indices]
    last_bytes, previous_bytes = (batch.data.take(ends - offset, mode="clip") for offset in (1, 2))
    if suffix:
        has_suffix = batch.data.take(ends - len(suffix), mode="clip") == PERIOD
        is_candidate = ~has_suffix | (ends - starts <= len(suffix))
    else:
        is_candidate = (last_bytes == ZERO) & (
            (previous_bytes == PERIOD) | (previous_bytes == ZERO)
        )
    is_candidate |= (last_bytes <= SPACE) | (last_bytes > 127)  # possible trailing whitespace
    return list_rows_by_column(is_candidate & (ends > starts))


def list_rows_by_column(mask: Array) -> list[tuple[int, Array]]:
    """Return (column index, row indices) of the true cells of `mask` (column_count, row_count)."""
    indices = np.flatnonzero(mask.any(axis=1)).tolist()
    return [(index, np.flatnonzero(mask[index])) for index in indices]


@kernel
def _contains_zero_decimal(data: Array) -> int:
    """Return 1 if `data` contains `.0`, else 0. The padding must exceed one 64-byte load."""
    for offset in range(0, len(data) - 68, 64):
        period_mask = cpu.match_bytes_equal(data, offset, PERIOD)
        if period_mask & cpu.match_bytes_equal(data, offset + 1, ZERO):
            return 1
    return 0
