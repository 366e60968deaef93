"""The compiled fast path of `normalize_free_text`, for characters that need no context.

The reference implementation's result is cached for each non-ASCII character. A text with a
context-dependent character, such as a combining accent, falls back to it entirely.
"""

import sys
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

from streamlearn.columns.kernel_types import Integer
from streamlearn.columns.text.fold_kernel import JAMO, NEEDS_FALLBACK, NOT_CACHED
from streamlearn.columns.text.folding import casefold_text
from streamlearn.columns.tiles import SPACE, ZERO, trim_spaces
from streamlearn.columns.words.normalization import normalize_free_text
from streamlearn.io.text.batch import PADDING_BYTES, TextBatch, concat_with_padding
from streamlearn.runtime.arithmetic import Array, jitable, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

LOWERCASE_A, FALLBACK_END = ord("a"), -1
MAX_GROWTH_FACTOR = 2  # of a character's length in bytes
# By code point, filled on demand: NOT_CACHED, NEEDS_FALLBACK, or the replacement's bytes with their
# count in the top byte.
_REPLACEMENT_CACHE = np.zeros(sys.maxunicode + 1, np.int64)


def normalize_free_text_column(batch: TextBatch, name: str) -> tuple[Array, Array, Array]:
    """Return the normalised, padded bytes of the column `name`, and each text's start and end."""
    selected_batch, column_index = batch.select_columns(batch.get_column_indices([name])[0])
    spans = np.stack([selected_batch.starts[:, column_index], selected_batch.ends[:, column_index]])
    starts, ends = out_spans = np.empty_like(spans)
    if (capacity := MAX_GROWTH_FACTOR * int((spans[1] - spans[0]).sum()) + PADDING_BYTES) >= 2**31:
        raise MemoryError
    data, has_cache_miss = np.empty(capacity, np.uint8), np.zeros(1, bool)
    size = _normalize_spans(
        selected_batch.data, spans, _REPLACEMENT_CACHE, data, out_spans, has_cache_miss
    )
    if len(fallback_indices := np.flatnonzero(ends == FALLBACK_END)):
        texts = selected_batch.gather_spans(*spans[:, fallback_indices])
        if has_cache_miss[0]:
            _cache_characters(texts)
        offsets, fallback_data = concat_with_padding(normalize_free_text(texts))
        starts[fallback_indices], ends[fallback_indices] = size + offsets[:-1], size + offsets[1:]
        data = np.concatenate([data[:size], fallback_data])
    return data, starts, ends


def _cache_characters(texts: pa.Array) -> None:
    characters = set("".join(texts.to_pylist()))
    uncached_characters = [
        symbol
        for symbol in characters
        if not symbol.isascii() and _REPLACEMENT_CACHE[ord(symbol)] == NOT_CACHED
    ]
    normalized_texts = normalize_free_text(
        pa.array([f"0{symbol}0" for symbol in uncached_characters], pa.string())
    )
    for character, text in zip(uncached_characters, normalized_texts.to_pylist(), strict=True):
        _REPLACEMENT_CACHE[ord(character)] = _compute_cache_entry(character, text[1:-1].encode())


def _compute_cache_entry(character: str, replacement: bytes) -> int:
    needs_context = any(
        unicodedata.category(symbol)[0] == "M" or ord(symbol) in JAMO
        for symbol in character + casefold_text(f"0{character}0")
    )
    # Some letters outside the BMP combine too, so only symbols such as emoji are supported.
    needs_context |= ord(character) > 0xFFFF and replacement != b" "
    max_byte_count = min(MAX_GROWTH_FACTOR * len(character.encode()), 7)
    if needs_context or not 0 < len(replacement) <= max_byte_count:
        return NEEDS_FALLBACK
    return len(replacement) << 56 | int.from_bytes(replacement, "little")


@jitable
def _decode_character(data: Array, offset: Integer) -> tuple[Integer, Integer]:
    """Return the code point and the size of the multi-byte UTF-8 character at `data[offset]`."""
    lead_byte = np.int64(data[offset])
    size = 2 + (lead_byte >= 0xE0) + (lead_byte >= 0xF0)
    code_point: Any = lead_byte & 0x7F >> size
    for i in range(1, size):
        code_point = code_point << 6 | data[offset + i] & 63
    return min(code_point, sys.maxunicode), size


@jitable
def _normalize_ascii(data: Array) -> None:
    for offset in range(len(data)):
        byte, lowercase = data[offset], np.uint8(data[offset] | 32)
        is_unchanged = (byte > 127) | (np.uint8(byte - ZERO) < 10)
        replacement = select(np.uint8(lowercase - LOWERCASE_A) < 26, lowercase, np.uint8(SPACE))
        data[offset] = select(is_unchanged, byte, replacement)


@kernel
def _normalize_spans(
    data: Array, spans: Array, cache: Array, out: Array, out_spans: Array, has_cache_miss: Array
) -> int:
    """Write the normalised texts to `out`, and return the number of bytes written.

    `spans` and `out_spans`, of shape (2, text_count), are the starts and ends in `data` and `out`.
    A text that needs the reference implementation gets the end FALLBACK_END.
    """
    out_offset: Any = 0  # numba infers int64
    for text_index in range(spans.shape[1]):
        offset = np.int64(spans[0, text_index])
        end = np.int64(spans[1, text_index])
        out_start = out_offset
        while offset < end:
            ascii_size = min(
                cpu.count_trailing_zeros(cpu.match_bytes_greater(data, offset, 127)), end - offset
            )
            cpu.store(out, out_offset, cpu.load(data, offset))
            offset, out_offset = offset + ascii_size, out_offset + ascii_size
            while offset < end and data[offset] > 127:
                code_point, size = _decode_character(data, offset)
                entry = cache[code_point]
                if entry <= NEEDS_FALLBACK or offset + size > end:
                    has_cache_miss[0] |= entry == NOT_CACHED
                    offset, out_offset = end, FALLBACK_END
                    break
                cpu.store_word(out, out_offset, entry)
                offset, out_offset = offset + size, out_offset + (entry >> 56)
        out_spans[0, text_index] = out_start
        out_spans[1, text_index] = out_offset
        out_offset = max(out_offset, out_start)
    _normalize_ascii(out[:out_offset])
    for text_index in range(spans.shape[1]):
        out_spans[0, text_index], out_spans[1, text_index] = trim_spaces(
            out, out_spans[0, text_index], out_spans[1, text_index]
        )
    return out_offset
