"""The `@kernel` decorator, and the choice of the back end that compiles a kernel."""

import functools
import logging
import os
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from streamlearn.errors import StreamlearnError, UsageError
from streamlearn.runtime.arithmetic import Function
from streamlearn.runtime.jit import cache, cached_backend
from streamlearn.runtime.jit.backend import (
    Arguments,
    BackendError,
    CompiledKernel,
    flatten_arguments,
    import_numba_module,
)

BACKEND_VARIABLE = "STREAMLEARN_KERNELS"
BACKEND_NAMES = ("cached", "checked")
_compilation_lock = threading.Lock()
_has_cached_backend_failed = False


def kernel(function: Function) -> Function:
    """Run `function` as machine code, without the GIL.

    Its arguments are arrays, numbers and tuples of those, and it returns an integer or None. It is
    compiled once for each combination of argument types, and must not allocate arrays.
    """
    specializations: dict[Arguments, CompiledKernel] = {}

    @functools.wraps(function)
    def run_kernel(*arguments: object) -> int:
        argument_types: list[object] = []
        words: list[object] = []
        flatten_arguments(arguments, argument_types, words)
        if (key := tuple(argument_types)) not in specializations:
            with _compilation_lock:
                if key not in specializations:
                    specializations[key] = _load_kernel(function, arguments)
        return specializations[key](arguments, words)

    return run_kernel  # type: ignore[return-value]


def is_available() -> bool:
    """Whether this process can run kernels. numba is not imported if a kernel cache exists."""
    try:
        if find_spec("numba") is None:
            return False
        return cache.get_cache_directory().exists() or bool(import_numba_module("frontend"))
    except (ImportError, OSError, StreamlearnError):
        return False


def _get_backend_name() -> str:
    name = os.environ.get(BACKEND_VARIABLE) or "cached"
    if name not in BACKEND_NAMES:
        raise UsageError(f"{BACKEND_VARIABLE} is {name!r}; expected {' or '.join(BACKEND_NAMES)}.")
    return "checked" if _has_cached_backend_failed else name


def _load_kernel(function: Callable[..., Any], arguments: Arguments) -> CompiledKernel:
    global _has_cached_backend_failed
    if _get_backend_name() == "cached":
        if is_available() and (cached_kernel := cached_backend.load_kernel(function, arguments)):
            return cached_kernel
        try:
            return cached_backend.compile_kernel(function, arguments)
        except BackendError as error:
            _has_cached_backend_failed = True
            logging.getLogger("streamlearn").warning(
                "Falling back to bounds-checked kernels, which are slower and are compiled on "
                "every run: %s",
                error,
            )
    try:
        return import_numba_module("checked_backend").compile_kernel(function, arguments)
    except BackendError as error:
        raise StreamlearnError(
            f"{error}\nUnset any NUMBA_ variables and reinstall streamlearn, which brings the "
            "versions that it was tested with; or pass --engine numpy."
        ) from error
