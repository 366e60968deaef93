"""Type aliases for functions that kernels call. numba ignores them and infers its own types."""

from typing import Any, TypeAlias

import numpy as np

# A scalar when a kernel calls the function, and an array or a scalar when numpy code does. The
# stubs of numpy cannot express that a cast such as `np.uint32(x)` preserves the shape of `x`.
Elementwise: TypeAlias = Any
Integer: TypeAlias = int | np.integer[Any]
