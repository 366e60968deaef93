"""A lookup table of the features of small integers, which is faster than computing them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamlearn.columns.kernel_types import Integer
from streamlearn.columns.number.output import NumberOutput
from streamlearn.columns.number.scales import MAX_KNOT_COUNT, Scales
from streamlearn.columns.tiles import TILE_CELLS
from streamlearn.runtime.arithmetic import Array, jitable, lengths_to_offsets, select
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.cpu import LANES

MAX_ENTRY_COUNT = 1 << 16  # over all columns
PREFETCH_DISTANCE = 512  # in array items


class IntegerFeatureTable(NamedTuple):
    """The features of the lowest integers in each column's range, then of its missing value.

    Entry 0 represents every value that is not in the table, and has a rank of NaN.
    """

    hashes: Array  # uint64 (entry_count, 1): the primary and secondary hashes, packed
    values: Array  # uint64 (entry_count, 1): the secondary value and the rank, as two float32
    rank_hashes: Array  # uint32 (column_count,)
    # One item for each column, repeated for each row of a band so that a flat loop covers them.
    min_values: Array
    entry_counts: Array  # 0 if the table would cover under half of the column's knots
    first_entries: Array

    @classmethod
    def from_scales(cls, is_integral: Sequence[bool], scales: Scales) -> "IntegerFeatureTable":
        low = np.floor(scales.parameters.low)  # a knot may lie between two integers
        spans = scales.parameters.high - low
        max_entry_count = max(MAX_ENTRY_COUNT // len(is_integral), 64)
        lower_half_spans = scales.knots[:, MAX_KNOT_COUNT // 2] - low
        has_entries = (np.minimum(spans, lower_half_spans) < max_entry_count) & is_integral
        counts = np.where(has_entries, np.minimum(spans + 1, max_entry_count), 0).astype(np.int32)
        offsets = lengths_to_offsets(column_entry_counts := counts + has_entries)
        entry_columns = np.repeat(np.arange(len(is_integral)), column_entry_counts)
        inputs = low[entry_columns] + (np.arange(offsets[-1]) - offsets[entry_columns])
        inputs[offsets[1:][has_entries] - 1] = np.nan
        primary_hash, secondary_hash, secondary_value, rank = scales.compute_features(
            entry_columns, inputs
        )
        hashes = np.zeros((len(entry_columns) + 1, 2), np.uint32)
        values = np.full(hashes.shape, np.nan, np.float32)
        hashes[1:, 0] = primary_hash
        hashes[1:, 1] = secondary_hash
        values[1:, 0] = secondary_value
        values[1:, 1] = rank
        first_entries = np.where(has_entries, offsets[:-1] + 1, 0).astype(np.int32)
        band_arrays = (
            np.tile(array, TILE_CELLS // len(is_integral) or 1)
            for array in (low, counts, first_entries)
        )
        return cls._make(
            (hashes.view("u8"), values.view("u8"), scales.parameters.rank_hash, *band_arrays)
        )

    def allocate_scratch(self) -> tuple[Array, Array]:
        """Return arrays for each cell's entry, and each column's rank sum (NaN after a miss)."""
        entries = np.zeros(len(self.min_values) + LANES, np.uint32)
        return entries, np.empty(len(self.rank_hashes) + LANES, np.float32)

    @jitable
    def fill_rows(
        self,
        inputs: Array,
        first_row: int,
        row_count: int,
        scratch: tuple[Array, Array],
        out: NumberOutput,
    ) -> None:
        entries, rank_sums = scratch
        column_count = inputs.shape[1]
        is_empty = len(self.hashes) == 1
        for column in range(column_count):
            rank_sums[column] = np.nan if is_empty else 0
        band_row_count = len(self.min_values) // column_count
        for band_start in range(
            first_row, first_row if is_empty else first_row + row_count, band_row_count
        ):
            current_row_count = min(band_row_count, first_row + row_count - band_start)
            self.find_entries(
                cpu.flatten(inputs[band_start:]), current_row_count * column_count, entries
            )
            for i in range(current_row_count):
                cpu.prefetch_range(inputs[band_start + i], PREFETCH_DISTANCE, column_count)
                self.write_row(
                    entries[i * column_count :], rank_sums, np.uint64(band_start + i), out
                )

    @jitable
    def find_entries(self, inputs: Array, cell_count: int, entries: Array) -> None:
        for i in range(cell_count):
            x, low, entry_count = inputs[i], self.min_values[i], self.entry_counts[i]
            offset = np.int32(select((x >= low) & (x - low < entry_count), x - low, 0.0))
            default_entry = select(
                np.isnan(x), np.int32(self.first_entries[i] + entry_count), np.int32(0)
            )
            entries[i] = select(
                low + offset == x, np.int32(self.first_entries[i] + offset), default_entry
            )

    @jitable
    def write_row(self, entries: Array, rank_sums: Array, row: Integer, out: NumberOutput) -> None:
        hashes, values, column_count = out.hashes[row], out.values[row], out.column_count
        cpu.prefetch_range(
            hashes, out.primary_offset + PREFETCH_DISTANCE, len(hashes) - out.primary_offset
        )
        cpu.prefetch_range(values, PREFETCH_DISTANCE, len(values))
        for column in range(0, column_count, LANES):
            primary_hash, secondary_hash = cpu.gather_pairs(self.hashes, entries, column)
            secondary_value, rank = cpu.gather_pairs(self.values, entries, column)
            remaining_count = column_count - column
            cpu.store_masked(hashes, out.primary_offset + column, primary_hash, remaining_count)
            cpu.store_masked(hashes, out.secondary_offset + column, secondary_hash, remaining_count)
            cpu.copy_masked(
                self.rank_hashes,
                column,
                hashes,
                out.secondary_offset + column_count + column,
                remaining_count,
            )
            cpu.store_masked(values, column, secondary_value, remaining_count)
            cpu.store_masked(values, column_count + column, rank, remaining_count)
            cpu.store(rank_sums, column, cpu.load(rank_sums, column) + rank)
