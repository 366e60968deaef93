"""Case-fold a batch's bytes without changing their offsets.

A character that needs the reference implementation is replaced with FALLBACK_BYTE.
"""

import unicodedata

import numpy as np

from streamlearn.columns.text.folding import casefold_text
from streamlearn.columns.tiles import SPACE
from streamlearn.runtime.arithmetic import Array, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

FALLBACK_BYTE = 0xC0  # never occurs in valid UTF-8
HAN_LEAD_START, HAN_LEAD_END = 0xE4, 0xEA  # lead bytes of characters that case folding keeps
CAPITAL_A, PERIOD = b"A."
JAMO = range(0x1100, 0x1200)  # Hangul letters that combine with the preceding one
HAS_PERIOD, HAS_NON_ASCII = 1, 2
NOT_CACHED, NEEDS_FALLBACK = 0, 1
# By code point, filled on demand: the folded UTF-8 bytes, NOT_CACHED or NEEDS_FALLBACK.
_FOLD_CACHE = np.zeros(1 << 16, np.uint32)


def casefold_bytes(data: Array, ends: Array, column_indices: Array) -> Array:
    """Return a folded copy of `data` (uint8), for the cells in `ends[:, column_indices]`."""
    flags = _casefold_ascii(data, out := np.empty(len(data), np.uint8))
    if flags & HAS_NON_ASCII:
        cache_misses = np.zeros(1 << 16, bool)
        if _casefold_non_ascii(data, _FOLD_CACHE, out, cache_misses):
            for code_point in np.flatnonzero(cache_misses).tolist():
                _FOLD_CACHE[code_point] = _compute_cache_entry(chr(code_point))
            _casefold_non_ascii(data, _FOLD_CACHE, out, cache_misses)
    if flags & HAS_PERIOD:
        _mark_trailing_periods(ends, column_indices, out)
    return out


def _compute_cache_entry(character: str) -> int:
    """Return the folded UTF-8 bytes of `character` packed into an integer.

    Return NEEDS_FALLBACK if folding changes the byte length or depends on adjacent characters.
    """
    if unicodedata.category(character)[0] not in "LNPS":
        return NEEDS_FALLBACK
    folded_text = casefold_text(f"0{character}0")[1:-1]
    is_context_free = all(
        unicodedata.category(folded_character)[0] in "LNPS"
        and ord(folded_character) not in JAMO
        and folded_character != "."
        for folded_character in folded_text
    )
    if is_context_free and len(folded_text.encode()) == len(character.encode()):
        return int.from_bytes(folded_text.encode(), "little")
    return NEEDS_FALLBACK


@kernel
def _casefold_ascii(data: Array, out: Array) -> int:
    has_period = has_non_ascii = False
    for offset in range(len(data) - 1):  # the last byte is padding
        byte, next_byte = data[offset], data[offset + 1]
        is_non_han_lead = (byte >= 0xC0) & (
            np.uint8(byte - HAN_LEAD_START) >= HAN_LEAD_END - HAN_LEAD_START
        )
        needs_fallback = (byte < SPACE) | ((byte == SPACE) & (next_byte == SPACE)) | is_non_han_lead
        lowercase_byte = select(np.uint8(byte - CAPITAL_A) < 26, np.uint8(byte | 32), byte)
        out[offset] = select(needs_fallback, np.uint8(FALLBACK_BYTE), lowercase_byte)
        has_period |= byte == PERIOD
        has_non_ascii |= is_non_han_lead
    return has_period * HAS_PERIOD + has_non_ascii * HAS_NON_ASCII


@kernel
def _casefold_non_ascii(data: Array, cache: Array, out: Array, cache_misses: Array) -> int:
    """Fold 2- and 3-byte characters into `out`. Set `cache_misses`, and return their count."""
    miss_count = 0
    for block_start in range(0, len(data) - 68, 64):  # the padding exceeds 68 bytes
        lead_mask = cpu.match_bytes_equal(out, block_start, FALLBACK_BYTE)
        lead_mask &= cpu.match_bytes_greater(data, block_start, 0xC1)
        lead_mask &= ~cpu.match_bytes_greater(data, block_start, 0xEF)
        while lead_mask:
            offset = block_start + cpu.count_trailing_zeros(lead_mask)
            lead_mask &= lead_mask - 1
            word, has_three_bytes = np.int64(cpu.load_word(data, offset)), data[offset] >= 0xE0
            head = (word & 31) << 6 | word >> 8 & 63
            code_point = select(has_three_bytes, head << 6 | word >> 16 & 63, head)
            entry = np.int64(cache[code_point])
            if entry > NEEDS_FALLBACK:
                out[offset] = entry
                out[offset + 1] = entry >> 8
                if has_three_bytes:
                    out[offset + 2] = entry >> 16
            elif entry == NOT_CACHED:
                cache_misses[code_point] = True
                miss_count += 1
    return miss_count


@kernel
def _mark_trailing_periods(ends: Array, column_indices: Array, data: Array) -> None:
    for row in range(len(ends)):
        for column_index in column_indices:
            last_offset = np.uint32(max(ends[row, column_index] - 1, 0))
            if data[last_offset] == SPACE and last_offset > 0:  # a double space is marked already
                last_offset = np.uint32(last_offset - 1)
            if data[last_offset] == PERIOD:
                data[last_offset] = FALLBACK_BYTE
