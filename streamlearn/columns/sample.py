"""`ColumnSample`, one column of the inference sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.number.syntax import parse_amounts
from streamlearn.columns.text import text
from streamlearn.columns.values import replace_na_words_with_empty
from streamlearn.errors import DataError, quote
from streamlearn.io.text.batch import TextBatch, get_string_bytes
from streamlearn.runtime.arithmetic import Array

NON_LETTER_BYTES = bytes(byte for byte in range(128) if not chr(byte).isalpha()) + b"e"
PROBE_VALUE_COUNT = 200  # distinct values, which suffice to rule out a column type


@dataclass
class ColumnSample:
    batch: TextBatch
    name: str
    na: Sequence[str]
    first_rows: TextBatch | None = None  # the input's first rows, if `batch` may lack them
    # Infer a plain column, which reads each value literally: no case folding, splitting, unit, time
    # of day or epoch. Expressions, keys and Vowpal Wabbit text require that.
    is_plain: bool = False
    is_crossed: bool = False
    plain_numbers: Array | None = None  # float64 (row_count,), from `numbers.parse_plain_columns`

    @cached_property
    def value_counts(self) -> tuple[pa.Array, Array]:
        """The distinct non-missing texts, and the number of rows with each."""
        texts, codes = text.normalize_distinct(self.batch.get_column(self.name))
        counts = np.bincount(codes, minlength=len(texts))
        texts = replace_na_words_with_empty(texts, self.na)
        is_present = text.as_mask(pc.not_equal(texts, ""))
        return texts.filter(is_present), counts[is_present]

    @cached_property
    def probe_texts(self) -> pa.Array:
        return self.value_counts[0][:PROBE_VALUE_COUNT]

    @cached_property
    def has_letters(self) -> bool:
        """Whether any text has a letter other than `e`; a prefilter for per-column regexes."""
        data = get_string_bytes(self.value_counts[0])
        return any(
            chunk.tobytes().translate(None, NON_LETTER_BYTES)
            for chunk in (data[:PROBE_VALUE_COUNT], data)
        )

    @cached_property
    def has_numbers(self) -> bool:
        """Whether over 10% of `probe_texts` are numbers, or `probe_texts` is empty."""
        return (
            not len(self.probe_texts) or np.isnan(parse_amounts(self.probe_texts)[0]).mean() < 0.9
        )

    def create_type_error(self, option_name: str, advice: str = "") -> DataError:
        texts, counts = self.value_counts
        return DataError(
            f"{self.batch.input.name}: column {quote(self.name)} is given to --{option_name}, but "
            f"has values like {quote(texts[counts.argmax()].as_py())}.{advice}"
        )
