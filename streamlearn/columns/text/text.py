"""Normalise texts (trim and Unicode NFC), and hash them with their column's seed."""

from collections.abc import Sequence

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.text.folding import casefold_texts
from streamlearn.columns.text.hash_kernel import hash_plain_texts
from streamlearn.columns.text.numpy_hash import hash_short_texts
from streamlearn.io.text.batch import TextBatch, get_string_buffers
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.engine import are_kernels_enabled

# Patterns that all of a column's training values may match. Scoring reports an error if no value
# does. The keys are saved in the model file.
CHARACTER_CLASS_PATTERNS = {
    "words": r"[^-+.,\deE]",
    "small letters": r"\p{Ll}",
    "capitals": r"\p{Lu}",
}
FIRST_COMBINING_LEAD_BYTE = 0xCC  # of U+0300; NFC changes no character below it
# NFC never changes these either: Cyrillic, punctuation, kana, Han, Hangul and emoji.
NFC_STABLE_RANGES = (
    "\\x00-\u02ff\u0400-\u0482\u2002-\u20bf\u3000-\u3029\u3041-\u3096\u30a0-\u9fff"
    "\uac00-\ud7a3\U0001f000-\U0001faff"
)
MIN_PREFILTER_BYTES = 10_000  # below this, normalising everything is faster than filtering first
NULL_TEXT = pa.scalar(None, pa.string())
CHARACTER_CLASS_ROW_COUNT = 200  # the first rows of an input, whose classes are checked
MAX_SCALAR_CELL_COUNT = 1000  # up to this, hashing one by one is faster than `hash_short_texts`


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Return `texts` with whitespace trimmed, in Unicode NFC."""
    texts = pc.utf8_trim_whitespace(texts)
    data = get_string_buffers(texts)[1]
    if data.max(initial=0) < FIRST_COMBINING_LEAD_BYTE:
        return texts
    if len(data) < MIN_PREFILTER_BYTES:
        return pc.utf8_normalize(texts, "NFC")
    may_change = pc.match_substring_regex(texts, f"[^{NFC_STABLE_RANGES}]").fill_null(False)
    return pc.replace_with_mask(
        texts, may_change, pc.utf8_normalize(texts.filter(may_change), "NFC")
    )


def normalize_distinct(texts: pa.Array) -> tuple[pa.Array, Array]:
    """Return the distinct `texts`, normalised, and each text's int32 index among them."""
    encoded_texts = texts.dictionary_encode()
    return normalize_texts(encoded_texts.dictionary), encoded_texts.indices.to_numpy()


def is_in(texts: pa.Array, values: Sequence[str]) -> Array:
    return as_mask(pc.is_in(texts, normalize_texts(pa.array(values, pa.string()))))


def replace_na_with_empty(texts: pa.Array, na: Sequence[str]) -> pa.Array:
    return pc.if_else(is_in(texts, na), "", texts)


def replace_na_with_null(texts: pa.Array, na: Sequence[str]) -> pa.Array:
    is_missing = is_in(texts, ["", *na]) if na else pc.equal(texts, "")
    return pc.if_else(is_missing, NULL_TEXT, texts)


def as_mask(flags: pa.Array) -> Array:
    return flags.to_numpy(zero_copy_only=False)


def match_regex(texts: pa.Array, pattern: str) -> Array:
    return as_mask(pc.match_substring_regex(texts, pattern))


def hash_distinct(texts: pa.Array, codes: Array, seeds: Array, column_indices: Array) -> Array:
    """Return the uint32 hash of each of `texts[codes]`, seeded with `seeds[column_indices]`.

    Each distinct pair is hashed once. `codes`, `column_indices` and the result have shape
    (cell_count,).
    """
    pairs = pa.array(codes.astype(np.int64) * len(seeds) + column_indices).dictionary_encode()
    pair_codes, pair_columns = np.divmod(pairs.dictionary.to_numpy(), len(seeds))
    values = texts.take(pair_codes).view(pa.binary()).to_numpy(zero_copy_only=False)  # not decoded
    hashes = np.fromiter(
        map(mmh3.hash, values, seeds[pair_columns].tolist()), np.int32, len(pair_codes)
    )
    return hashes.view(np.uint32)[pairs.indices.to_numpy()]


def hash_cells(
    batch: TextBatch, column_indices: Array, seeds: Array, out: Array, folds_case: bool = False
) -> None:
    """Hash columns into the first columns of `out`, uint32 with one row for each row of `batch`.

    `seeds` is uint32 of shape (len(column_indices),).
    """
    if are_kernels_enabled():
        fallback_indices = hash_plain_texts(batch, column_indices, seeds, out, folds_case)
    elif len(batch) * len(column_indices) > MAX_SCALAR_CELL_COUNT:
        fallback_indices = hash_short_texts(batch, column_indices, seeds, out, folds_case)
    else:
        fallback_indices = np.arange(len(batch) * len(column_indices), dtype=np.int32)
    if len(fallback_indices):
        texts, codes = normalize_distinct(batch.take_cells(column_indices, fallback_indices))
        rows, columns = np.divmod(fallback_indices, len(column_indices))
        out[rows, columns] = hash_distinct(
            casefold_texts(texts) if folds_case else texts, codes, seeds, columns
        )
