"""Infer units, and strip accounting brackets, currency symbols and units from numbers."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.runtime.arithmetic import Array

_OPTIONAL_SPACE = "[ \u00a0\u202f]?"
_CURRENCY_SYMBOL = r"[A-Z]{0,2}\p{Sc}"  # `₹`, `R$`, `US$`
# Any other prefix of letters indicates an identifier, as in `SKU 123`.
_CURRENCY_CODE_PATTERN = (
    "AED|ARS|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|MXN|NGN|NOK|NZD|PLN|"
    r"RON|RUB|SEK|SGD|THB|TRY|USD|ZAR|(?:[Kk]r|Rs|Fr|Rp)\.?"
)
_NUMBER_PATTERN = r"[-+−]?\d[\d.,'’ \x{a0}\x{202f}]*?"
_NUMBER_WITH_UNIT_PATTERN = (
    rf"^[-(]?(?:(?P<before>{_CURRENCY_CODE_PATTERN}){_OPTIONAL_SPACE}{_NUMBER_PATTERN}"
    rf"|{_NUMBER_PATTERN}{_OPTIONAL_SPACE}(?P<after>[\pL°][\pL°/²³. ]{{0,15}}?[23]?)s?)\)?$"
)
# A prefilter, which compiles faster than `_NUMBER_WITH_UNIT_PATTERN`.
UNIT_LIKE_PATTERN = r"^[-+−(]?\d[\d.,'’ ]*[^\d.,]\D*[23]?$|^\D{2,5}\d[\d.,'’ ]*\)?$"


def infer_unit(texts: pa.Array, counts: Array) -> str:
    """Return the unit of over 20% of the rows and over 99% of those with a unit, or "".

    `texts` are distinct, and `counts` is the number of rows with each.
    """
    fields = pc.extract_regex(texts, _NUMBER_WITH_UNIT_PATTERN)
    units = pc.binary_join_element_wise(fields.field("before"), fields.field("after"), "")
    encoded_units = units.dictionary_encode()
    row_counts = np.bincount(encoded_units.indices.to_numpy(), counts)
    row_counts[pc.equal(encoded_units.dictionary, "").to_numpy(zero_copy_only=False)] = 0
    is_dominant = (
        row_counts.max() > 0.99 * row_counts.sum() and row_counts.max() > 0.2 * counts.sum()
    )
    return encoded_units.dictionary[row_counts.argmax()].as_py() if is_dominant else ""


def strip_currency_and_unit(texts: pa.Array, unit: str = "") -> pa.Array:
    """Remove currency symbols and `unit`, and rewrite `(5)` as `-5`. Other text may be altered."""
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        has_full_width_digit = pc.match_substring_regex(texts, "[\uff10-\uff19]")
        texts = pc.if_else(has_full_width_digit, pc.utf8_normalize(texts, "NFKC"), texts)
    affix_pattern = rf"{_CURRENCY_SYMBOL}|{re.escape(unit)}s?" if unit else _CURRENCY_SYMBOL
    texts = pc.replace_substring_regex(
        texts,
        rf"^([-+(]?)(?:{affix_pattern}){_OPTIONAL_SPACE}|{_OPTIONAL_SPACE}(?:{affix_pattern})(\)?)$",
        r"\1\2",
    )
    return pc.replace_substring_regex(texts, r"^\( ?([\d.,].*?) ?\)$", r"-\1")
