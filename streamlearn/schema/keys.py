"""Exact cell values as 64 bits each, and the key fingerprints of the counts model."""

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.errors import UsageError
from streamlearn.io.text.batch import TextBatch
from streamlearn.runtime.arithmetic import Array, mix64
from streamlearn.schema.schema import Schema


class ExactValueReader:
    def __init__(self, schema: Schema) -> None:
        self.encoders = schema.layout.encoders

    def read(self, batch: TextBatch) -> tuple[Array, Array]:
        """Return uint64 values and a missing mask, both of shape (row_count, column_count).

        Columns are in schema order. A number or a date is the bit pattern of its float.
        """
        bits, is_missing = zip(
            *(encoder.compute_value_keys(batch) for encoder in self.encoders), strict=True
        )
        return np.hstack(bits), np.hstack(is_missing)


class KeyEncoder:
    """Encodes each key as a 64-bit fingerprint in two hashes: 0 if a key column is missing."""

    def __init__(self, schema: Schema) -> None:
        if len(schema.layout.token_columns):
            raise UsageError("a key matches whole values, so it cannot hold a --tokens column.")
        self.keys, self.value_reader = schema.keys, ExactValueReader(schema)

    def encode(self, batch: TextBatch) -> Features:
        values, is_missing = self.value_reader.read(batch)
        fingerprints = np.empty((len(batch), len(self.keys)), np.uint64)
        for index, key in enumerate(self.keys):
            hash_state = mix64(np.array([index + 1], np.uint64))
            is_incomplete = np.zeros(len(batch), bool)
            for column_index in key:
                hash_state = mix64(hash_state + values[:, column_index])
                is_incomplete |= is_missing[:, column_index]
            fingerprints[:, index] = (hash_state | np.uint64(1)) * ~is_incomplete
        return Features.from_dense(fingerprints.view(np.uint32))
