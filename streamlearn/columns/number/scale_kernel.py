"""The kernel that computes numeric column features, one block of rows at a time."""

import numpy as np

from streamlearn.columns.number.integer_table import IntegerFeatureTable
from streamlearn.columns.number.output import NumberOutput
from streamlearn.columns.number.scales import (
    Scales,
    Segment,
    compute_number_features,
    round_to_float32,
)
from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.kernel import kernel

BLOCK_ROW_COUNT = 64


def fill_number_features(
    inputs: Array, scales: Scales, table: IntegerFeatureTable, out: NumberOutput
) -> None:
    """Write the features of `inputs`, float64 of shape (row_count, column_count), to `out`."""
    inputs = np.ascontiguousarray(inputs)
    block_buffers = (
        np.empty((length, BLOCK_ROW_COUNT), dtype)
        for length, dtype in ((5, "f8"), (2, "u4"), (2, "f4"))
    )
    _fill_rows(inputs, scales, table, table.allocate_scratch(), tuple(block_buffers), out)


@kernel
def _fill_rows(
    inputs: Array,
    scales: Scales,
    table: IntegerFeatureTable,
    scratch: tuple[Array, Array],
    block_buffers: tuple[Array, ...],
    out: NumberOutput,
) -> None:
    for first_row in range(0, len(inputs), BLOCK_ROW_COUNT):
        row_count = min(BLOCK_ROW_COUNT, len(inputs) - first_row)
        table.fill_rows(inputs, first_row, row_count, scratch, out)
        for column in range(out.column_count):
            if np.isnan(scratch[1][column]):
                _compute_column_block(
                    inputs[first_row : first_row + row_count],
                    first_row,
                    column,
                    scales,
                    block_buffers,
                    out,
                )


@jitable
def _compute_column_block(
    inputs: Array,
    first_row: int,
    column: int,
    scales: Scales,
    block_buffers: tuple[Array, ...],
    out: NumberOutput,
) -> None:
    """Write the features of `inputs[:, column]` to `out`, after an integer table miss."""
    (lookups, hashes, values), scale = block_buffers, scales.get_scale(column)
    for i in range(len(inputs)):
        lookups[0, i] = x = round_to_float32(inputs[i, column], scale.float32_threshold)
        segment = scales.get_segment(column, cpu.count_less_equal(scales.knots[column], 0, x))
        lookups[1, i], lookups[2, i], lookups[3, i], lookups[4, i] = segment
    for i in range(len(inputs)):  # a loop without lookups or strided stores, so it vectorises
        segment = Segment(np.int32(lookups[1, i]), lookups[2, i], lookups[3, i], lookups[4, i])
        features = compute_number_features(lookups[0, i], segment, scale)
        hashes[0, i], hashes[1, i], values[0, i], values[1, i] = features
    for i in range(len(inputs)):
        features = hashes[0, i], hashes[1, i], values[0, i], values[1, i]
        out.write_features(first_row + i, column, scale.rank_hash, features)
