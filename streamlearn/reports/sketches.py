"""Fixed-size HyperLogLog sketches of each column's distinct count (Flajolet et al., 2007)."""

import numpy as np

from streamlearn.runtime.arithmetic import Array, mix64
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

REGISTER_INDEX_BITS = 12
REGISTER_COUNT = 1 << REGISTER_INDEX_BITS  # gives a standard error of 1.6%


class ColumnSketches:
    """Each column's distinct count, missing count, and numeric minimum and maximum."""

    def __init__(self, column_count: int) -> None:
        self.registers = np.zeros((column_count, REGISTER_COUNT), np.uint8)
        self.missing_counts = np.zeros(column_count, np.int64)
        self.extremes = np.array([[np.inf, -np.inf]] * column_count)

    def add(self, value_bits: Array, is_missing: Array) -> None:
        """Add rows, as arrays of shape (row_count, column_count).

        `value_bits` are uint64 identifiers of the values: for a number, the bits of its float64.
        """
        _update_sketches(value_bits, is_missing, self.registers, self.missing_counts, self.extremes)

    def estimate_distinct_counts(self) -> Array:
        """Return int64 of shape (column_count,). Small counts use linear counting."""
        alpha = 0.7213 / (1 + 1.079 / REGISTER_COUNT)
        inverse_sums = np.exp2(-self.registers.astype(np.float32)).sum(axis=1)
        raw_estimates = alpha * REGISTER_COUNT**2 / inverse_sums
        empty_counts = (self.registers == 0).sum(axis=1)
        linear_estimates = REGISTER_COUNT * np.log(REGISTER_COUNT / np.maximum(empty_counts, 1))
        is_small = (raw_estimates < 2.5 * REGISTER_COUNT) & (empty_counts > 0)
        return np.where(is_small, linear_estimates, raw_estimates).round().astype(np.int64)


@kernel
def _update_sketches(
    value_bits: Array, is_missing: Array, registers: Array, missing_counts: Array, extremes: Array
) -> None:
    for row in range(len(value_bits)):
        for column in range(value_bits.shape[1]):
            if is_missing[row, column]:
                missing_counts[column] += 1
                continue
            value_hash = mix64(value_bits[row, column] + np.uint64(1))
            value = np.uint64(value_bits[row, column]).view(np.float64)
            register_index = value_hash >> np.uint64(64 - REGISTER_INDEX_BITS)
            rank = cpu.count_trailing_zeros(np.int64(value_hash)) + 1
            registers[column, register_index] = max(registers[column, register_index], rank)
            if value < extremes[column, 0]:
                extremes[column, 0] = value
            if value > extremes[column, 1]:
                extremes[column, 1] = value
