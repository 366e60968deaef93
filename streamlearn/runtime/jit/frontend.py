"""Register `@jitable` functions and methods, and the kernels' argument types, with numba."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import models, overload, overload_method, register_model

from streamlearn.runtime.arithmetic import JITABLE_FUNCTIONS, select
from streamlearn.runtime.jit import append_intrinsics, lanes  # noqa: F401 (they register types)

VERSIONS = f"numba {numba.__version__} and llvmlite {llvmlite.__version__}"
# Kernels allocate nothing, so they need no reference counts, which cost more than their arithmetic.
COMMON_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# The user's values would disable compilation, override `boundscheck`, or emit calls into numba.
CONFIG_OVERRIDES = {"BOUNDSCHECK": None, "DISABLE_JIT": 0, "DEBUG_JIT": 0, "DEBUGINFO_DEFAULT": 0}


class Frontend:
    """The numba overloads of one back end, which are compiled with its `options`.

    numba's registry of overloads is global. They therefore match only inside `activate`, so that
    both back ends can compile the same function in one process.
    """

    def __init__(self, **options: bool) -> None:
        self.options = COMMON_OPTIONS | options
        self._is_active = False
        self._registered_functions: set[Callable[..., Any]] = set()
        self._tuple_types: dict[type, type] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Hold numba's compiler lock, with CONFIG_OVERRIDES and the overloads in effect."""
        with global_compiler_lock:
            numba.config.reload_config()
            user_config = {name: getattr(numba.config, name) for name in CONFIG_OVERRIDES}
            vars(numba.config).update(CONFIG_OVERRIDES)
            self._is_active = True
            try:
                self.register_function(select, implementation=_select_scalar)
                for function in JITABLE_FUNCTIONS:
                    self.register_function(function, implementation=function)
                yield
            finally:
                self._is_active = False
                vars(numba.config).update(user_config)

    def register_function(
        self, function: Callable[..., Any], implementation: Callable[..., Any]
    ) -> None:
        """Compile calls of `function` as calls of `implementation`."""
        if function in self._registered_functions:
            return
        self._registered_functions.add(function)

        @overload(function, jit_options=self.options, strict=False)
        def get_implementation(*args: types.Type, **kwargs: types.Type) -> object:
            return implementation if self._is_active else None

    def infer_type(self, value: object) -> types.Type:
        """Return the numba type of a kernel's argument. Every array counts as writable."""
        if isinstance(value, np.ndarray):
            layout = "C" if value.flags.c_contiguous else "A"
            return types.Array(numba.from_dtype(value.dtype), value.ndim, layout)
        if not isinstance(value, tuple):
            return numba.typeof(value)
        item_types, tuple_class = [self.infer_type(item) for item in value], type(value)
        if tuple_class is tuple:
            return types.Tuple(item_types)
        if tuple_class not in self._tuple_types:
            self._tuple_types[tuple_class] = self._create_tuple_type(tuple_class)
        return self._tuple_types[tuple_class](item_types, tuple_class)

    def _create_tuple_type(self, tuple_class: type) -> type:
        """Return a new numba type for `tuple_class`, with its `@jitable` methods.

        Each class has its own type, so that its methods shadow no other named tuple's fields.
        """
        tuple_type = type(tuple_class.__name__, (types.NamedTuple,), {})
        register_model(tuple_type)(models.TupleModel)
        for name, method in inspect.getmembers(tuple_class, JITABLE_FUNCTIONS.__contains__):
            get_method = functools.wraps(method)(lambda *_, method=method: method)
            overload_method(tuple_type, name, jit_options=self.options, strict=False)(get_method)
        return tuple_type


def _select_scalar(condition: bool, if_true: float, if_false: float) -> float:
    return if_true if condition else if_false
