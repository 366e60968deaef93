"""Test the detection of bytes that must be escaped in Vowpal Wabbit text."""

import re

import numpy as np

from streamlearn.columns.lines import RESERVED_PATTERN, find_unsafe_spans
from streamlearn.io.text.batch import PADDING_BYTES


def test_every_unsafe_byte_is_found_at_any_offset_in_a_span():
    spans = [(start, end) for start in (0, 3, 130, 131) for end in range(start, 201)]
    starts, ends = np.array(spans, np.int32).T.copy()
    for byte in range(256):
        data = np.frombuffer(bytearray(b"a" * 200 + bytes(PADDING_BYTES)), np.uint8)
        data[130] = byte
        indices = np.empty(len(spans) + 1, np.int32)
        is_unsafe = byte > 127 or re.match(RESERVED_PATTERN, chr(byte))
        expected = [i for i, (start, end) in enumerate(spans) if is_unsafe and start <= 130 < end]
        assert indices[: find_unsafe_spans(data, starts, ends, indices)].tolist() == expected
