"""Format numeric columns as Vowpal Wabbit fields."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamlearn.columns.lines import (
    BytePool,
    VwField,
    deduplicate_values,
    escape_name,
    escape_texts,
)
from streamlearn.columns.values import INFINITY, ParsedValues
from streamlearn.io.arrow.formatting import format_as_text


def build_number_fields(
    parsed_values: ParsedValues,
    names: Sequence[str],
    omits_tokens: list[bool],
    pool: BytePool,
    raw_numbers: bool,
) -> list[list[VwField]]:
    """Return each column's numeric field and token field (integer, unparsed or missing).

    `names` and `omits_tokens` have one item for each column. Unless `raw_numbers` is set, a value
    is written as its signed logarithm. Infinities in `parsed_values` are overwritten with NaN.
    """
    # Vowpal Wabbit scales a feature by its largest value, so infinity is a token there.
    infinite_cells = (
        np.nonzero(np.abs(parsed_values.values) == INFINITY) if parsed_values.has_infinity else None
    )
    if infinite_cells:
        is_negative = parsed_values.values[infinite_cells] < 0
        parsed_values.values[infinite_cells] = np.nan
    values, codes = deduplicate_values(np.nan_to_num(parsed_values.values.T).ravel() + 0.0)
    signed_logs = (np.sign(values) * np.log1p(np.abs(values))).astype(np.float32)
    texts = format_as_text(pa.array(values if raw_numbers else signed_logs))
    is_integer = values == np.trunc(values)
    token_spans = np.full((2, len(values)), -1, np.int32)
    token_spans[:, is_integer] = pool.add_texts(format_as_text(pa.array(values[is_integer])))
    numeric_spans, tokens = (
        np.take(spans, codes, axis=1).reshape(2, len(names), len(parsed_values.values))
        for spans in (pool.add_texts(texts), token_spans)
    )
    tokens[:, omits_tokens] = -1
    is_nan = np.isnan(parsed_values.values.T)
    np.copyto(numeric_spans, -1, where=is_nan)
    np.copyto(tokens, 0, where=is_nan)
    tokens[:, parsed_values.unparsed_columns, parsed_values.unparsed_rows] = pool.add_texts(
        escape_texts(parsed_values.texts), parsed_values.unparsed_codes
    )
    if infinite_cells:
        spans = pool.add_texts(pa.array(["inf", "-inf"]), is_negative.astype(np.int32))
        tokens[:, infinite_cells[1], infinite_cells[0]] = spans
    return [
        [
            (f" {name}:", numeric_spans[0, index], numeric_spans[1, index]),
            (f" {name}=", tokens[0, index], tokens[1, index]),
        ]
        for index, name in enumerate(map(escape_name, names))
    ]
