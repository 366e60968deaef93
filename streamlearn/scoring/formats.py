"""Vectorized formatting of numeric and string columns as CSV or JSON Lines."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.errors import UsageError, quote
from streamlearn.io.text.batch import get_string_bytes
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.scoring.float32_format import format_float32
from streamlearn.tasks.output import join_strings

MIN_KERNEL_VALUE_COUNT = 1000  # fewer values do not repay loading the kernel
# The backslash comes first, as the other escape sequences contain one.
JSON_ESCAPED_BYTES = b'\\"' + bytes(range(32))


class ColumnGroup(NamedTuple):
    """Adjacent output columns of one type. `values` is in row-major order, and may have nulls."""

    names: Sequence[str]
    values: pa.Array


class CsvFormatter:
    extension = "csv"

    def format_header(self, names: Sequence[str]) -> bytes:
        return ",".join(_format_csv_fields(pa.array(names)).to_pylist()).encode() + b"\n"

    def format_lines(self, groups: Sequence[ColumnGroup]) -> memoryview:
        is_single_column = len(groups) == len(groups[0].names) == 1  # parsers skip an empty line
        fragments = []
        for names, values in groups:
            texts = _format_csv_fields(values)
            if texts.null_count:
                texts = texts.fill_null('""' if is_single_column else "")
            fragments += [join_strings(texts, len(names), ","), ","]
        return get_string_bytes(pc.binary_join_element_wise(*fragments[:-1], "\n", ""))


class JsonLinesFormatter:
    extension = "jsonl"

    def format_header(self, names: Sequence[str]) -> bytes:
        name, occurrence_count = Counter(names).most_common(1)[0]
        if occurrence_count > 1:
            raise UsageError(
                f"two keys of the JSON would be {quote(name)}. Rename the prediction with --as."
            )
        return b""

    def format_lines(self, groups: Sequence[ColumnGroup]) -> memoryview:
        fragments, separator = [], "{"
        for names, values in groups:
            texts = _format_json_values(values)
            if len(names) == 1:
                fragments += [separator + _format_json_key(names[0]), texts]
            else:
                keys = pa.array(map(_format_json_key, names)).take(
                    np.arange(len(texts)) % len(names)
                )
                pairs = pc.binary_join_element_wise(keys, texts, "")
                fragments += [separator, join_strings(pairs, len(names), ",")]
            separator = ","
        return get_string_bytes(pc.binary_join_element_wise(*fragments, "}\n", ""))


def _format_numbers(values: pa.Array) -> pa.Array:
    is_kernel_faster = len(values) > MIN_KERNEL_VALUE_COUNT and are_kernels_enabled()
    if is_kernel_faster and values.type == pa.float32() and not values.null_count:
        return format_float32(values)
    return values.cast(pa.string())


def _format_csv_fields(values: pa.Array) -> pa.Array:
    """Return `values` as CSV fields, quoting only those with a comma, quote or line break.

    Arrow's CSV writer would quote every string.
    """
    if values.type != pa.string():
        return _format_numbers(values)
    text_bytes = bytes(get_string_bytes(values))
    if not any(character in text_bytes for character in b',"\r\n'):
        return values
    quoted_values = pc.binary_join_element_wise(
        '"', pc.replace_substring(values, '"', '""'), '"', ""
    )
    return pc.if_else(pc.match_substring_regex(values, '[,"\r\n]'), quoted_values, values)


def _format_json_key(name: str) -> str:
    return json.dumps(name, ensure_ascii=False) + ":"


def _format_json_values(values: pa.Array) -> pa.Array:
    if values.type == pa.string():
        text_bytes = bytes(get_string_bytes(values))
        for character in map(chr, filter(text_bytes.__contains__, JSON_ESCAPED_BYTES)):
            values = pc.replace_substring(values, character, json.dumps(character)[1:-1])
        texts = pc.binary_join_element_wise('"', values, '"', "")
    else:
        texts = _format_numbers(values)
        if b"n" in bytes(get_string_bytes(texts)):  # JSON has neither nan nor inf
            texts = pc.if_else(pc.is_finite(values), texts, None)
    return texts.fill_null("null") if texts.null_count else texts
