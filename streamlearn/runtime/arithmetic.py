"""Array utilities, and arithmetic that runs both on numpy arrays and inside kernels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

JITABLE_FUNCTIONS: list[Callable[..., Any]] = []


def jitable(function: Function) -> Function:
    """Register `function`, or a named tuple's method, for kernels, and return it unchanged."""
    JITABLE_FUNCTIONS.append(function)
    return function


# Inside kernels, these three are overloaded for scalars or SIMD vectors: hence `Any`.


def select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition, if_true, if_false)


def sqrt(x: Any) -> Any:
    return np.sqrt(x)


def clip(x: Any, low: Any, high: Any) -> Any:
    return x.clip(low, high)


def allocate_aligned(item_count: int, dtype: "DTypeLike") -> Array:
    """Return `item_count` zeros aligned to a cache line, so no vector load crosses a line."""
    buffer = np.zeros(item_count + 64, dtype)
    return buffer[-buffer.ctypes.data % 64 // buffer.itemsize :][:item_count]


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return `range(start, start + length)` for each pair, concatenated into one int64 array."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


def take_rows(array: Array, rows: Array | slice) -> Array:
    """Return `array[rows]`. For an index array, use `take`, which is faster than indexing."""
    if not isinstance(rows, np.ndarray) or rows.dtype == bool:
        return array[rows]
    if array.shape[1:] == (0,):  # `take` would still visit every row
        return np.empty((len(rows), 0), array.dtype)
    return array.take(rows, axis=0)


def find_unique_sorted(values: Array) -> Array:
    """Return `np.unique(values)` by sorting, which is faster than numpy's hash-based path."""
    sorted_values = np.sort(values, axis=None)
    is_first = np.append(True, sorted_values[1:] != sorted_values[:-1])
    return sorted_values[is_first[: len(sorted_values)]]


def pad_array(array: Array, size: int) -> Array:
    """Append zeros to the 1-D `array` until it has at least `size` items."""
    return np.pad(array, (0, size - len(array))) if size > len(array) else array


def lengths_to_offsets(lengths: Array) -> Array:
    """Return the int64 prefix sums of `lengths`, from 0, with shape (len(lengths) + 1,)."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@jitable
def compute_power_of_ten(exponent: Any) -> Any:
    """Return 10**`exponent`, exact from 0 to 22. Unlike a table lookup, LLVM can vectorise it."""
    power = 1.0
    for bit, factor in ((1, 1e1), (2, 1e2), (4, 1e4), (8, 1e8), (16, 1e16)):
        power *= select(exponent & bit != 0, factor, 1.0)
    return power


@jitable
def mix64(x: Any) -> Any:
    """Hash the uint64 `x` with the finaliser of SplitMix64, which is a bijection."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def hash_to_uniform(keys: Array, seed: int) -> Array:
    """Map each integer of `keys` to a pseudorandom float64 in [0, 1), seeded with `seed`."""
    salt = mix64(np.array([seed + 1], np.uint64))
    return (mix64(keys.astype(np.uint64) + salt) >> np.uint64(11)) / 2.0**53
