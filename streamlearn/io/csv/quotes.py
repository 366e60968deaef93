"""Find the bytes of a block that are inside quoted fields, without a loop over the bytes.

Consider each run of consecutive quotes. A run of even length does not change the state. An odd run
at the start of a field toggles between outside and inside. Any other odd run resets the state to
outside: it either closes a field or is plain text, as in `5" disk`. So the state at any offset
follows from the number of toggles since the last reset.
"""

from typing import NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array

SPACE, TAB, LF, CR = b" \t\n\r"
MAX_LEADING_SPACES = 256  # before an opening quote
SEARCH_WINDOW_BYTES = 4096  # the first window of a backward search


class QuotedFields(NamedTuple):
    open_offsets: Array  # the first quote of each quoted field that is not empty
    close_offsets: Array  # its last quote, or the block's length if there is none
    leading_spaces: tuple[Array, Array]  # the start and length of spaces in front of opening quotes
    sync_offset: int  # from this offset, the state does not depend on earlier bytes

    def is_unquoted(self, offsets: Array) -> Array:
        """Return a mask of the `offsets` that are outside all quoted fields."""
        open_counts = np.searchsorted(self.open_offsets, offsets)
        return open_counts == np.searchsorted(self.close_offsets, offsets)


def find_quoted_fields(data: Array, delimiter: int, quote: int) -> QuotedFields:
    """Return the offsets of the quoted fields in uint8 `data`, which begins at a line start."""
    quote_offsets = np.flatnonzero(data == quote)
    run_starts = quote_offsets[np.diff(quote_offsets, prepend=-2) > 1]
    run_ends = quote_offsets[np.diff(quote_offsets, append=len(data) + 1) > 1]
    prior_offsets = run_starts - 1
    active_runs = np.arange(len(run_starts) if delimiter != SPACE else 0)
    for _ in range(MAX_LEADING_SPACES):
        active_offsets = prior_offsets[active_runs]
        active_runs = active_runs[(active_offsets >= 0) & (data[active_offsets] == SPACE)]
        if not len(active_runs):
            break
        prior_offsets[active_runs] -= 1
    prior_bytes = data[prior_offsets]
    starts_field = (
        (prior_offsets < 0) | (prior_bytes == delimiter) | (prior_bytes == LF) | (prior_bytes == CR)
    )
    is_odd = (run_ends - run_starts) % 2 == 0
    is_reset = is_odd & ~starts_field
    toggle_counts = np.cumsum(is_odd & starts_field)
    is_inside = (toggle_counts - np.maximum.accumulate(toggle_counts * is_reset)) % 2 == 1
    was_inside = np.concatenate([[False], is_inside])
    close_offsets = np.append(run_ends, len(data))[was_inside & ~np.append(is_inside, False)]
    has_spaces = starts_field & ~was_inside[:-1] & (prior_offsets < run_starts - 1)
    return QuotedFields(
        open_offsets=run_starts[is_inside & ~was_inside[:-1]],
        close_offsets=close_offsets,
        leading_spaces=(
            prior_offsets[has_spaces] + 1,
            (run_starts - prior_offsets - 1)[has_spaces],
        ),
        sync_offset=int(run_starts[is_reset.argmax()]) if is_reset.any() else len(data),
    )


def find_line_ends(data: Array) -> Array:
    """Return the offset of each LF, and of each CR that no LF follows."""
    is_cr_end = data == CR
    if not is_cr_end.any():
        return np.flatnonzero(data == LF)
    is_lf = data == LF
    is_cr_end[:-1] &= ~is_lf[1:]
    return np.flatnonzero(is_cr_end | is_lf)


def find_last_row_end(data: Array, delimiter: int, quote: int, last_quote_offset: int) -> int:
    """Return the offset after the last complete row. `last_quote_offset` is -1 without quotes."""
    if last_quote_offset < 0:
        return _find_line_start(data, len(data))
    window_bytes = SEARCH_WINDOW_BYTES
    while True:
        start = _find_line_start(data, last_quote_offset - window_bytes)
        quotes = find_quoted_fields(data[start:], delimiter, quote)
        ends = find_line_ends(data[start:])
        ends = ends[quotes.is_unquoted(ends) & ((ends > quotes.sync_offset) | (start == 0))]
        if len(ends) or start == 0:
            return start + int(ends[-1]) + 1 if len(ends) else 0
        window_bytes *= 32


def _find_line_start(data: Array, stop: int) -> int:
    for end in range(stop, 0, -SEARCH_WINDOW_BYTES):
        text = data[max(end - SEARCH_WINDOW_BYTES, 0) : end].tobytes()
        if (break_offset := max(text.rfind(LF), text.rfind(CR))) >= 0:
            return end - len(text) + break_offset + 1
    return 0
