"""Parse texts as numbers, with either decimal mark and with thousands separators."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.number import currency, durations
from streamlearn.columns.text.aliases import parse_booleans
from streamlearn.columns.text.text import match_regex
from streamlearn.columns.values import (
    INFINITY,
)
from streamlearn.runtime.arithmetic import Array

_EXPONENT = r"([eE][+-]?\d+)?"
_GROUP_SEPARATORS = " '’\u00a0\u202f"
PLAIN_PATTERN = rf"^[+-]?(\d+\.?\d*|\.\d+){_EXPONENT}$"
DECIMAL_POINT_PATTERN = (
    rf"^[+-]?([1-9]\d?\d?([,{_GROUP_SEPARATORS}]\d\d\d)+(\.\d*)?|\d+\.?\d*|\.\d+){_EXPONENT}$"
)
DECIMAL_COMMA_PATTERN = (
    rf"^[+-]?([1-9]\d?\d?([.{_GROUP_SEPARATORS}]\d\d\d)+(,\d*)?|\d+,?\d*|,\d+){_EXPONENT}$"
)
# As Python, R, Java, SQL and old C libraries write it, or a number beyond a float64's range.
INFINITY_PATTERN = (
    r"(?i)^[-+−]?(inf|infinity|∞|1\.#inf0*|[1-9][\d.]*e\+?(30[89]|3[1-9]\d|[4-9]\d\d))$"
)


class NumberSyntax(NamedTuple):
    """The formats that a column accepts in addition to plain decimals."""

    unit: str | None = ""  # see `parse_amounts`
    reads_infinity: bool = False  # as ±INFINITY
    reads_booleans: bool = False  # as 0 and 1


DEFAULT_SYNTAX = NumberSyntax()


def parse_numbers(texts: pa.Array, has_decimal_comma: bool = False) -> tuple[Array, Array]:
    """Parse trimmed `texts` into two float64 arrays of shape (len(texts),), NaN if invalid.

    The first assumes a decimal point and the second a decimal comma, which matters for `1,234`.
    They differ for `1.234` only if `has_decimal_comma` is set.
    """
    try:
        point_values = cast_to_float(pc.if_else(pc.equal(texts, ""), None, texts))
        is_ambiguous = np.zeros(len(texts), bool)
    except pa.ArrowInvalid:
        point_values = cast_to_float(pc.if_else(match_regex(texts, PLAIN_PATTERN), texts, None))
        is_ambiguous = np.isnan(point_values) & match_regex(
            texts, r"^[^a-zA-Z]*\d[^a-zA-Z]*([eE][+-]?\d+)?$"
        )
    if has_decimal_comma:
        is_ambiguous |= match_regex(texts, r"\.\d\d\d$")
    comma_values = point_values.copy()
    if is_ambiguous.any():
        strict_point_values, strict_comma_values = parse_with_each_mark(texts.filter(is_ambiguous))
        point_values[is_ambiguous] = np.where(
            np.isnan(strict_point_values), strict_comma_values, strict_point_values
        )
        comma_values[is_ambiguous] = np.where(
            np.isnan(strict_comma_values), strict_point_values, strict_comma_values
        )
    return point_values, comma_values


def parse_amounts(
    texts: pa.Array, has_decimal_comma: bool = False, unit: str | None = ""
) -> tuple[Array, Array]:
    """Parse `texts` like `parse_numbers`, also accepting brackets, currencies and `unit`.

    If `unit` is None, these additional formats are disabled.
    """
    point_values, comma_values = parse_numbers(texts, has_decimal_comma)
    if (
        unit is not None
        and (is_unparsed := np.isnan(point_values) & (pc.binary_length(texts).to_numpy() > 1)).any()
    ):
        point_values[is_unparsed], comma_values[is_unparsed] = parse_numbers(
            currency.strip_currency_and_unit(texts.filter(is_unparsed), unit), has_decimal_comma
        )
    return point_values, comma_values


def parse_with_syntax(
    texts: pa.Array, has_decimal_comma: bool, syntax: NumberSyntax
) -> tuple[Array, Array]:
    """Parse `texts` like `parse_numbers`, also accepting the formats enabled in `syntax`."""
    if syntax.unit == durations.UNIT:
        point_values, comma_values = parse_numbers(texts, has_decimal_comma)
    else:
        point_values, comma_values = parse_amounts(texts, has_decimal_comma, syntax.unit)
    if not (is_unparsed := np.isnan(point_values) & (pc.binary_length(texts).to_numpy() > 0)).any():
        return point_values, comma_values
    unparsed_texts, values = texts.filter(is_unparsed), point_values[is_unparsed]
    if syntax.unit == durations.UNIT:
        values = durations.parse_seconds(unparsed_texts) / durations.SECONDS_PER_DAY
    elif syntax.reads_booleans:
        values = parse_booleans(unparsed_texts)
    if (
        syntax.reads_infinity
        and (is_infinite := match_regex(unparsed_texts, INFINITY_PATTERN)).any()
    ):
        signs = np.where(match_regex(unparsed_texts, "^[-−]"), -1, 1)
        values = np.where(is_infinite, signs * INFINITY, values)
    point_values[is_unparsed] = comma_values[is_unparsed] = values
    return point_values, comma_values


def cast_to_float(texts: pa.Array) -> Array:
    values = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)


def parse_with_each_mark(texts: pa.Array) -> tuple[Array, Array]:
    """Return `texts` parsed strictly with a decimal point, and strictly with a decimal comma."""
    stripped_texts = pc.replace_substring(texts, "\u2212", "-")
    stripped_texts = pc.replace_substring_regex(
        stripped_texts, rf"^([+-]?)[$€£¥] ?|[{_GROUP_SEPARATORS}]?[$€£¥]$", r"\1"
    )
    stripped_texts = pc.replace_substring_regex(stripped_texts, rf"[{_GROUP_SEPARATORS}]?%$", "e-2")

    def parse_with_mark(pattern: str, thousands_separator: str, mark: str) -> Array:
        matching_texts = pc.if_else(match_regex(stripped_texts, pattern), stripped_texts, None)
        digits = pc.replace_substring_regex(
            matching_texts, f"[{thousands_separator}{_GROUP_SEPARATORS}]", ""
        )
        return cast_to_float(pc.replace_substring(digits, mark, "."))

    return (
        parse_with_mark(DECIMAL_POINT_PATTERN, thousands_separator=",", mark="."),
        parse_with_mark(DECIMAL_COMMA_PATTERN, thousands_separator=".", mark=","),
    )
