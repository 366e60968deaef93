"""Case folding, which also normalises whitespace, NFKC forms and a trailing period."""

from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.runtime.arithmetic import Array

MIN_CATEGORY_ROW_COUNT = 20  # for a value to be a category of its own
MIXED_CASE_PATTERN = r"^\S*([a-z][A-Z]|[A-Z][A-Z][a-z])\S*$"  # as in `xK` or `XKa`


def casefold_text(text: str) -> str:
    if not text.isascii():
        text = normalize("NFKC", normalize("NFKC", text).casefold())
    text = " ".join(text.lower().split())
    return text.removesuffix(".").rstrip() or text


def casefold_texts(texts: pa.Array) -> pa.Array:
    return pa.array(list(map(casefold_text, texts.to_pylist())), pa.string())


def is_case_significant(texts: pa.Array, counts: Array) -> bool:
    """Whether letter case is significant in the distinct `texts` with frequencies `counts`."""
    lowercase_codes = pc.utf8_lower(texts).dictionary_encode().indices.to_numpy()
    has_case_variant = np.bincount(lowercase_codes)[lowercase_codes] > 1
    if not has_case_variant.any() and len(texts) <= 50:
        return False
    # Identifiers in mixed case, such as base 64.
    if pc.mean(pc.match_substring_regex(texts[:2000], MIXED_CASE_PATTERN)).as_py() > 0.2:
        return True
    if not has_case_variant.any():
        return False
    # Short codes, such as `m` and `M`, where each variant is frequent.
    is_short = pc.match_substring_regex(texts.filter(has_case_variant), r"^(\PL*\pL){1,2}\PL*$")
    is_frequent_code = is_short.to_numpy(zero_copy_only=False) & (
        counts[has_case_variant] >= MIN_CATEGORY_ROW_COUNT
    )
    return bool(np.bincount(lowercase_codes[has_case_variant][is_frequent_code]).max(initial=0) > 1)
