"""The back end on plain `numba.njit`, where an index that is out of bounds raises IndexError.

numba unboxes the arguments and links the code, so nothing here depends on the layout of numpy's
objects or on the kernel cache. Every process compiles its kernels again.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba

from streamlearn.runtime.jit.backend import Arguments, CompiledKernel
from streamlearn.runtime.jit.frontend import Frontend
from streamlearn.runtime.jit.selftest import run_self_test

FRONTEND = Frontend(boundscheck=True)


def compile_kernel(function: Callable[..., Any], arguments: Arguments) -> CompiledKernel:
    """Compile `function` for the types of `arguments`."""
    _verify_backend()
    return _compile_unverified(function, arguments)


@functools.cache
def _verify_backend() -> None:
    run_self_test(_compile_unverified)


def _compile_unverified(function: Callable[..., Any], arguments: Arguments) -> CompiledKernel:
    with FRONTEND.activate():
        # The dispatcher's own type inference would lose the methods of named tuples.
        signature = tuple(FRONTEND.infer_type(argument) for argument in arguments)
        entry_point = _get_dispatcher(function).compile(signature)

    def call_entry_point(arguments: Arguments, _: list[object]) -> int:
        try:
            return int(entry_point(*arguments) or 0)
        except IndexError as error:
            raise IndexError(f"kernel {function.__module__}.{function.__name__}: {error}") from None

    return call_entry_point


@functools.cache  # the dispatcher owns the machine code, so it must stay alive
def _get_dispatcher(function: Callable[..., Any]) -> numba.core.dispatcher.Dispatcher:
    return numba.njit(nogil=True, **FRONTEND.options)(function)
