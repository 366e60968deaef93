"""8-bit quantisation of float32 matrices, with one power-of-two step for each group of rows.

A predictor rounds its values to the grid before it predicts with them. Storing them is then
lossless, so a saved model predicts exactly as the model in memory does.
"""

from typing import Any

import numpy as np

from streamlearn.learners.tensors import State, validate_array
from streamlearn.runtime.arithmetic import Array, jitable, lengths_to_offsets

MAX_CODE = 127
MIN_STEP = 2.0**-100


@jitable
def compute_step(max_magnitude: Any) -> Any:
    """Return the smallest power-of-two step with `step * MAX_CODE >= max_magnitude`."""
    return np.float32(np.exp2(np.ceil(np.log2(np.float64(max_magnitude) / MAX_CODE + MIN_STEP))))


def quantize(values: Array, group_sizes: Array) -> Array:
    """Round `values`, float32 of shape (sum(group_sizes), width), to each group's grid."""
    steps = np.repeat(_compute_group_steps(values, group_sizes), group_sizes)[:, None]
    return np.rint(values / steps) * steps


def pack(name: str, values: Array, group_sizes: Array) -> State:
    """Return the tensors `name`, int8, and `name_steps`, float32 with one item for each group.

    Values that are off the grid, as those of a migrated model are, stay float32 with steps of 1.
    """
    steps = _compute_group_steps(values, group_sizes)
    scaled_values = values / np.repeat(steps, group_sizes)[:, None]
    with np.errstate(invalid="ignore"):  # NaN is off the grid
        codes = scaled_values.astype(np.int8)
    if np.array_equal(codes, scaled_values):
        return {name: codes, f"{name}_steps": steps}
    return {name: values, f"{name}_steps": np.ones_like(steps)}


def unpack(state: State, name: str, group_sizes: Array, width: int) -> Array:
    """Validate the tensors that `pack` wrote, and return the float32 values."""
    dtype = np.int8 if state[name].dtype == np.int8 else np.float32
    codes = validate_array(state, name, dtype, (int(group_sizes.sum()), width))
    steps = validate_array(state, f"{name}_steps", np.float32, group_sizes.shape)
    return codes * np.repeat(steps, group_sizes)[:, None]


def _compute_group_steps(values: Array, group_sizes: Array) -> Array:
    if not len(group_sizes):
        return np.empty(0, np.float32)
    starts = lengths_to_offsets(group_sizes)[:-1] * values.shape[1]
    magnitudes = np.maximum.reduceat(np.abs(values).ravel(), starts)
    return np.atleast_1d(compute_step(magnitudes))
