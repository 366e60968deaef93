"""Features for a column that is empty or constant in the inference sample, so has no scale.

The leading bits of a float32 define logarithmic bins at any magnitude. Three bin widths replace a
fitted scale: coarse bins converge quickly, and fine bins separate close values.
"""

import numpy as np

from streamlearn.columns.kernel_types import Elementwise
from streamlearn.columns.murmur import hash_feature, hash_number
from streamlearn.columns.number.output import NumberOutput
from streamlearn.runtime.arithmetic import Array, jitable, select
from streamlearn.runtime.engine import are_kernels_enabled
from streamlearn.runtime.jit.kernel import kernel

# The low bits of a float32 that each feature drops, for 2, 16 and 256 bins per power of two.
DROPPED_BITS = {"coarse bin": 22, "bin": 19, "fine bin": 15}
COARSE_SHIFT, MIDDLE_SHIFT, FINE_SHIFT = map(np.uint32, DROPPED_BITS.values())
FIRST_FEATURE_ID = 8  # for `hash_feature`
FINE_FEATURE_VALUE = 0.5


@jitable
def _to_float32_bits(values: Elementwise) -> Elementwise:
    return np.float32(np.minimum(np.maximum(values + 0.0, -3e38), 3e38)).view(np.uint32)


@jitable
def _differs_from_constant(values: Elementwise, constants: Elementwise) -> Elementwise:
    """Whether each of `values` is neither NaN nor the constant of the inference sample."""
    return ~np.isnan(values) & (values != constants)


@jitable
def _write_features(
    values: Elementwise,
    seeds: Elementwise,
    rows: Elementwise,
    columns: Elementwise,
    out: NumberOutput,
) -> None:
    """Write three features for each of `values` to `out`.

    An integer may be a category, so its primary feature is its token instead of its coarse bin.
    """
    bits, is_integer = _to_float32_bits(values), values == np.floor(values)
    coarse_hash = hash_feature(bits >> COARSE_SHIFT, FIRST_FEATURE_ID, seeds)
    middle_hash = hash_feature(bits >> MIDDLE_SHIFT, FIRST_FEATURE_ID + 1, seeds)
    fine_hash = hash_feature(bits >> FINE_SHIFT, FIRST_FEATURE_ID + 2, seeds)
    primary_hash = select(is_integer, hash_number(values, seeds), coarse_hash)
    out.write_features(
        rows,
        columns,
        select(is_integer, coarse_hash, fine_hash),
        (primary_hash, middle_hash, 1.0, FINE_FEATURE_VALUE),
    )


@kernel
def _fill_rows(
    inputs: Array, columns: Array, constants: Array, seeds: Array, out: NumberOutput
) -> None:
    for row in range(len(inputs)):
        for i, column in enumerate(columns):
            if _differs_from_constant(inputs[row, column], constants[i]):
                _write_features(inputs[row, column], seeds[column], row, column, out)


def fill_features(
    inputs: Array, column_indices: Array, constants: Array, seeds: Array, out: NumberOutput
) -> None:
    """Overwrite the features of the cells of `column_indices` that differ from `constants`.

    `inputs` is float64 of shape (row_count, column_count), and `seeds` has shape (column_count,).
    """
    if are_kernels_enabled():
        _fill_rows(inputs, column_indices, constants, seeds, out)
    else:
        row_indices, indices = np.nonzero(
            _differs_from_constant(inputs[:, column_indices], constants)
        )
        cell_columns = column_indices[indices]
        _write_features(
            inputs[row_indices, cell_columns], seeds[cell_columns], row_indices, cell_columns, out
        )


def compute_bin_edges(feature_name: str, value: float) -> list[float]:
    """Return the two edges of the bin of `value`, or [] if `feature_name` is its token."""
    if value % 1 == 0 and feature_name != "bin":
        if feature_name == "coarse bin":
            return []
        feature_name = "coarse bin"
    dropped_bit_count = DROPPED_BITS[feature_name]
    bits = (
        (_to_float32_bits(np.array([value])) >> dropped_bit_count) + np.arange(2, dtype=np.uint32)
    ) << dropped_bit_count
    return sorted(bits.view(np.float32).tolist())
