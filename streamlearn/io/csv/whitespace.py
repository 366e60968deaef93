"""Remove the alignment spaces from space-delimited tables."""

import numpy as np

from streamlearn.io.csv.blocks import Block
from streamlearn.io.csv.quotes import CR, LF, SPACE, find_line_ends, find_quoted_fields


def collapse_alignment_spaces(block: Block) -> Block:
    """Collapse the runs of spaces in each row that has more spaces than delimiters need.

    In any other row, two spaces enclose a missing value, as two commas would.
    """
    data, dialect = block.data[: block.size], block.dialect
    quotes, is_space = find_quoted_fields(data, SPACE, dialect.quote_byte), data == SPACE
    edges = np.flatnonzero(np.diff(is_space, prepend=False))
    # The bounds of each run of spaces. The final line break ends the last run.
    starts, stops = edges[::2], edges[1::2]
    is_unquoted = quotes.is_unquoted(starts)
    starts, stops = starts[is_unquoted], stops[is_unquoted]
    line_ends = find_line_ends(data)
    row_indices = np.searchsorted(line_ends[quotes.is_unquoted(line_ends)], starts)
    is_aligned = (np.bincount(row_indices, stops - starts) >= dialect.field_count)[row_indices]
    starts, stops = starts[is_aligned], stops[is_aligned]
    if not len(starts):
        return block
    is_margin = np.isin(data[starts - 1], [CR, LF]) | np.isin(data[stops], [CR, LF])
    starts = np.where(is_margin, starts, starts + 1)
    deletion_deltas = np.zeros(len(data), np.int8)
    deletion_deltas[starts] += 1
    deletion_deltas[stops] -= 1
    return block.replace_text(data[np.cumsum(deletion_deltas, dtype=np.int8) == 0].tobytes())
