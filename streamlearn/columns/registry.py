"""The registry of column types."""

from streamlearn.columns.column import Column
from streamlearn.columns.date.column import DateColumn
from streamlearn.columns.number.column import NumberColumn
from streamlearn.columns.text.column import BooleanColumn, TextColumn
from streamlearn.columns.time.column import TimeColumn
from streamlearn.columns.words.column import WordsColumn

# Inference tries them in this order. `TextColumn` accepts any sample.
COLUMN_TYPES: tuple[type[Column], ...] = (
    DateColumn,
    NumberColumn,
    BooleanColumn,
    TimeColumn,
    WordsColumn,
    TextColumn,
)
DISPLAY_NAME_BY_KIND = {column_type.kind: column_type.display_name for column_type in COLUMN_TYPES}


def get_sort_order(column: Column) -> int:
    return column.sort_order
