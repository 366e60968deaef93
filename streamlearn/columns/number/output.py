"""The output buffers of the numeric feature kernels."""

from typing import NamedTuple

import numpy as np

from streamlearn.columns.features import Features
from streamlearn.columns.kernel_types import Elementwise
from streamlearn.columns.number.scales import NumberFeatures
from streamlearn.runtime.arithmetic import Array, jitable


class NumberOutput(NamedTuple):
    """The arrays of `Features`. A row of `values` has the secondary values, then the ranks."""

    hashes: Array
    values: Array
    primary_offset: int  # in a row of `hashes`
    secondary_offset: int  # in a row of `hashes`; the rank hashes follow the secondary ones
    column_count: int

    @classmethod
    def from_features(
        cls, features: Features, primary_offset: int, column_count: int
    ) -> "NumberOutput":

        hashes, values = features.hashes, features.values
        return cls(hashes, values, primary_offset, hashes.shape[1] - values.shape[1], column_count)

    @jitable
    def write_features(
        self,
        row: Elementwise,
        column: Elementwise,
        rank_hash: Elementwise,
        features: NumberFeatures,
    ) -> None:
        (primary_hash, secondary_hash, secondary_value, rank), row = features, np.uint64(row)
        self.hashes[row, np.uint64(self.primary_offset + column)] = primary_hash
        self.hashes[row, np.uint64(self.secondary_offset + column)] = secondary_hash
        self.hashes[row, np.uint64(self.secondary_offset + self.column_count + column)] = rank_hash
        self.values[row, np.uint64(column)] = secondary_value
        self.values[row, np.uint64(self.column_count + column)] = rank
