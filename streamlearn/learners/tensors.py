"""Selection and validation of the named arrays in a model file or a learner's state."""

import numpy as np
from numpy.typing import DTypeLike

from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.tables import RowSelection

State = dict[str, Array]
Tensors = dict[str, Array | RowSelection]  # views, which can be written to a file without a copy


def copy_tensors(tensors: Tensors) -> State:
    return {
        name: array.table.take(array.row_indices, axis=0)
        if isinstance(array, RowSelection)
        else array.copy()
        for name, array in tensors.items()
    }


def select_prefix(state: State, prefix: str) -> State:
    """Return the arrays of `state` whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}


def validate_array(
    state: State,
    name: str,
    dtype: DTypeLike,
    shape: tuple[int | None, ...],
    below: float | None = None,
) -> Array:
    """Return `state[name]`, validated because it may be from a file and kernels skip bounds checks.

    Raises:
        ValueError: Unless it has this `dtype` and `shape`, in which None is any length, and its
            values are finite and less than `below`.
    """
    array = state[name]
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not has_shape:
        raise ValueError(
            f"{name} is {array.dtype} of shape {array.shape}; expected {np.dtype(dtype)} {shape}"
        )
    limit = below or np.inf
    if array.size and not (np.isfinite(array.min()) and array.max() < limit):
        raise ValueError(f"{name} is out of range; expected finite values below {limit}")
    return array
