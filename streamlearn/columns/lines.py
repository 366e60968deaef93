"""Utilities for writing Vowpal Wabbit text.

The format has no escape syntax, so its reserved bytes are percent-encoded.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.io.text.batch import TextBatch, get_string_buffers, get_string_bytes
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

# A prefix, and each row's start and end in a `BytePool` (int32). A start of -1 omits the field.
VwField = tuple[str, Array, Array]
RESERVED_PATTERN = r"[\x00-\x20%:|\x7f]"
SPACE, TILDE, RESERVED_PUNCTUATION = ord(" "), ord("~"), tuple(b"%:|")
IS_UNSAFE_BYTE = np.array(
    [not SPACE < byte <= TILDE or byte in RESERVED_PUNCTUATION for byte in range(256)]
)
CARDINALITY_SAMPLE_SIZE = 2000


def _encode_percent(match: re.Match[str]) -> str:
    return f"%{ord(match[0]):02X}"


def escape_texts(texts: pa.Array) -> pa.Array:
    reserved_bytes = np.flatnonzero(
        np.bincount(np.asarray(get_string_bytes(texts)), minlength=128)[:128] * IS_UNSAFE_BYTE[:128]
    )
    for byte in sorted(reserved_bytes, key=lambda byte: byte != ord("%")):
        texts = pc.replace_substring(texts, chr(byte), f"%{byte:02X}")
    return texts


def escape_name(name: str) -> str:
    """Percent-encode the reserved characters in the column name `name`.

    The first digit of an all-digit `name` is encoded too, because Vowpal Wabbit would parse the
    name as a hash index (`007` as `7`).
    """
    return re.sub(rf"{RESERVED_PATTERN}|[=@]|^[0-9](?=[0-9]*$)", _encode_percent, name)


@kernel
def find_unsafe_spans(data: Array, starts: Array, ends: Array, out: Array) -> int:
    """Write the indices of the spans with an unsafe byte to `out`, and return their count.

    `data` (uint8) must be padded, and `out` (int32) must have len(starts) + 1 items.
    """
    unsafe_count = 0
    for span in range(len(starts)):
        offset, is_unsafe = np.int64(starts[span]), False
        while not is_unsafe and offset < ends[span]:
            unsafe_mask = ~cpu.match_bytes_greater(data, offset, SPACE)
            unsafe_mask |= cpu.match_bytes_greater(data, offset, TILDE)
            for byte in RESERVED_PUNCTUATION:
                unsafe_mask |= cpu.match_bytes_equal(data, offset, byte)
            is_unsafe = cpu.count_trailing_zeros(unsafe_mask) < min(ends[span] - offset, 64)
            offset += 64
        out[unsafe_count] = span
        unsafe_count += is_unsafe
    return unsafe_count


class BytePool:
    """The source buffer for output lines: the bytes of `batch`, followed by appended texts."""

    def __init__(self, batch: TextBatch) -> None:
        self.chunks, self.byte_count = [batch.data], len(batch.data)

    def add_texts(self, texts: pa.Array, codes: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Append `texts`, and return the int32 start and end of `texts[code]` for each code."""
        offsets = get_string_buffers(texts)[0]
        bounds = (offsets - offsets[0] + self.byte_count).astype(np.int32)
        self.chunks.append(np.asarray(get_string_bytes(texts)))
        self.byte_count += len(self.chunks[-1])
        return bounds[:-1][codes], bounds[1:][codes]


def deduplicate_values(values: Array) -> tuple[Array, Array]:
    """Dictionary-encode `values` as (dictionary, codes), so that fewer numbers are formatted.

    If `values` are nearly all distinct, the dictionary is `values` itself.
    """
    if values.dtype.kind == "i" and len(values) and np.ptp(values) < len(values):
        return np.arange(min_value := values.min(), values.max() + 1), values - min_value
    sample = values[:: len(values) // CARDINALITY_SAMPLE_SIZE + 1]
    is_large_sample = 2 * len(sample) > CARDINALITY_SAMPLE_SIZE
    if is_large_sample and len(pa.array(sample).unique()) > 0.95 * len(sample):
        return values, np.arange(len(values))
    dictionary_array = pa.array(values).dictionary_encode()
    return dictionary_array.dictionary.to_numpy(), dictionary_array.indices.to_numpy()
