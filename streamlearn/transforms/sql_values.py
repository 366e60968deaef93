"""Recover the microseconds and leading zeros that feature parsing discards, for SQL expressions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.column import Column
from streamlearn.columns.date.column import DateColumn
from streamlearn.io.arrow.formatting import format_as_text
from streamlearn.io.text.batch import TextBatch, get_string_bytes

FRACTION_PATTERN = r":\d\d:\d\d[.,](?P<digits>\d{1,6})"
PADDED_PATTERN = r"^[0+]\d+$"


@dataclass(frozen=True)
class PaddedText:
    """An integer `column` as VARCHAR, in which a cell such as 01234 or +4420 keeps its prefix."""

    name: str
    column: Column
    is_integer = False

    def to_sql_array(self, batch: TextBatch, na: Sequence[str]) -> pa.Array:
        numbers = self.column.to_sql_array(batch, na)
        texts = pc.utf8_trim_whitespace(batch.get_column(self.column.name))
        is_padded = pc.match_substring_regex(texts, PADDED_PATTERN)
        return pc.if_else(
            numbers.is_valid(), pc.if_else(is_padded, texts, format_as_text(numbers)), None
        )


def add_microseconds(timestamps: pa.Array, batch: TextBatch, column: DateColumn) -> pa.Array:
    """Return the whole-second `timestamps` plus the fractional seconds of `column` in `batch`."""
    timestamps, texts = timestamps.cast(pa.timestamp("us")), batch.get_column(column.name)
    if match := re.search(r"([.,:])%f([^%]*)(%z)?$", column.date_format or ""):
        suffix = re.escape(match[2]) + (r"(?:Z|[+-][\d:]+)" if match[3] else "")
        pattern = rf"{re.escape(match[1])}(?P<digits>\d{{1,6}})\d*{suffix}\s*$"
    elif b"." in (data := get_string_bytes(texts).tobytes()) or b"," in data:
        pattern = FRACTION_PATTERN
    else:
        return timestamps
    digits = pc.struct_field(pc.extract_regex(texts, pattern), "digits").fill_null("0")
    microseconds = pc.ascii_rpad(digits, 6, "0").cast(pa.int64())
    return pc.add(timestamps, microseconds.cast(pa.duration("us")))
