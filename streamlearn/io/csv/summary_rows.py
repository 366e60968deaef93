"""Reject the units row and the totals row of a spreadsheet export."""

import re

from streamlearn.errors import quote
from streamlearn.io.csv.dialect import NUMBER_PATTERN
from streamlearn.io.text.batch import TextBatch
from streamlearn.io.text.names import fold_name

NA_WORDS = ("", "na", "null", "nan", "n/a", "#n/a")
TOTAL_PATTERN = re.compile(r"(grand |sub-?)?(totals?|sum)( ?\(.*\))?:?")
UNIT_PATTERN = re.compile(r"[^\W\d]|[%$€£°#\[(/]")
DASHES = "-\u2013\u2014="  # for no unit, or as a rule under the header
COMPARED_ROW_COUNT = 30


def reject_units_row(batch: TextBatch) -> None:
    """Reject the first row of `batch` if its numeric columns have only words or dashes."""
    if len(batch) < 4:
        return
    first_row = [text.strip() for text in batch.get_row(0)]
    columns = zip(*map(batch.get_row, range(1, min(len(batch), COMPARED_ROW_COUNT))), strict=True)
    candidates = []  # the first row's cells in numeric columns
    for text, column in zip(first_row, columns, strict=True):
        values = [cell.strip() for cell in column if fold_name(cell) not in NA_WORDS]
        if (
            len(values) > 2
            and all(map(NUMBER_PATTERN.fullmatch, values))
            and fold_name(text) not in NA_WORDS
        ):
            if NUMBER_PATTERN.fullmatch(text):
                return
            candidates.append(text)
    units = [text for text in candidates if UNIT_PATTERN.search(text)]
    is_mostly_blank = 2 * first_row.count("") >= len(first_row) - len(units) > 0
    has_only_dashes = not any(text.strip(DASHES) for text in first_row)
    if len(set(units)) > 1 or (units and is_mostly_blank) or (candidates and has_only_dashes):
        example = quote((units or candidates)[0])
        batch.reject_rows([0], lambda _: f"this looks like a row of units ({example})", "Remove it")


def reject_totals_row(batch: TextBatch) -> None:
    """Reject the last row of `batch` if it starts with a column-unique word like "Total"."""
    if len(batch) < 3:
        return
    last_row = len(batch) - 1
    column_index, text = next(
        ((index, cell) for index, cell in enumerate(batch.get_row(last_row)) if cell.strip()),
        (0, ""),
    )
    if (
        TOTAL_PATTERN.fullmatch(fold_name(text))
        and batch.stack_columns(column_index).index(text).as_py() == last_row
    ):
        batch.reject_rows(
            [last_row], lambda _: f"this looks like a totals row ({quote(text)})", "Remove it"
        )
