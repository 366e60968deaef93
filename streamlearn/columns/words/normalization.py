"""Normalise free text for splitting: case-fold it, and replace punctuation with spaces."""

import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.columns.text.folding import casefold_texts
from streamlearn.columns.text.text import as_mask
from streamlearn.io.text.batch import get_string_buffers

UNSPACED_SCRIPT_PATTERN = "[\u3041-\u30ff\u3400-\u9fff]"  # kana and Han
ASCII_TRANSLATION = bytes(
    byte if byte > 127 else ord(chr(byte).lower()) if chr(byte).isalnum() else ord(" ")
    for byte in range(256)
)


def normalize_free_text(texts: pa.Array) -> pa.Array:
    """Keep the letters and digits of `texts`. Each Chinese or Japanese character is one word."""
    if not (is_ascii := as_mask(pc.string_is_ascii(texts))).all():
        # The regexes are slow, so they are applied once to each distinct space-separated chunk.
        chunks = pc.split_pattern(texts.filter(~is_ascii), " ")
        encoded_chunks = chunks.flatten().dictionary_encode()
        normalized_chunks = pc.replace_substring_regex(
            casefold_texts(encoded_chunks.dictionary), r"[^\pL\pN\pM]+", " "
        )
        normalized_chunks = pc.replace_substring_regex(
            normalized_chunks, rf"({UNSPACED_SCRIPT_PATTERN})", r" \1 "
        ).take(encoded_chunks.indices)
        non_ascii_texts = pc.binary_join(
            pa.ListArray.from_arrays(chunks.offsets, normalized_chunks), " "
        )
        texts = pc.replace_with_mask(texts, ~is_ascii, non_ascii_texts)
    offsets, data = get_string_buffers(texts)
    translated_data = pa.py_buffer(data.tobytes().translate(ASCII_TRANSLATION))
    return pc.ascii_trim(
        pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), translated_data), " "
    )
