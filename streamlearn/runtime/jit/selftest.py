"""A small kernel that verifies a back end against the installed numba and numpy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamlearn.runtime.arithmetic import Array, jitable
from streamlearn.runtime.jit import cpu
from streamlearn.runtime.jit.backend import (
    Arguments,
    BackendError,
    CompiledKernel,
    flatten_arguments,
)


class LinearFunction(NamedTuple):
    slope: np.float32
    intercept: float

    @jitable
    def evaluate(self, x: Array) -> Array:
        return self.slope * x + self.intercept


def transform_last_column(function: LinearFunction, matrix: Array, out: Array) -> int:
    for row in range(matrix.shape[0]):
        out[row] = function.evaluate(matrix[row, matrix.shape[1] - 1])
    return -int(cpu.reduce_sum(cpu.load(out, 0)))


def run_self_test(
    compile_kernel: Callable[[Callable[..., Any], Arguments], CompiledKernel],
) -> None:
    """Raise BackendError unless the code from `compile_kernel` gives the same result as numpy."""
    strided_matrix = np.arange(8 * cpu.LANES).reshape(-1, 4)[::2, 1:]
    function = LinearFunction(slope=np.float32(2), intercept=3.0)
    expected = function.evaluate(strided_matrix[:, -1])
    out = np.zeros(cpu.LANES, np.float32)
    arguments = function, strided_matrix, out
    words: list[object] = []
    flatten_arguments(arguments, argument_types=[], words=words)
    try:
        result = compile_kernel(transform_last_column, arguments)(arguments, words)
    except Exception as error:
        raise BackendError(error) from error
    if result != -expected.sum() or not np.array_equal(out, expected):
        raise BackendError("its self-test gave a wrong result")
