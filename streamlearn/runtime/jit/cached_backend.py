"""The default back end: object code from the kernel cache, called through ctypes.

A cache hit does not import numba, whose import time exceeds a small job's run time. The code has no
bounds checks, and depends on the memory layout of numpy's array object, which a self-test verifies.
"""

import ctypes
import functools
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from streamlearn.runtime.jit import cache
from streamlearn.runtime.jit.backend import (
    Arguments,
    BackendError,
    CompiledKernel,
    flatten_arguments,
    import_numba_module,
)
from streamlearn.runtime.jit.fingerprint import compute_fingerprint

# numba's calling convention: status = entry_point(&result, &exception, packed_arguments).
EntryPoint = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
OutputWord = ctypes.c_int64 * 1


def load_kernel(function: Callable[..., Any], arguments: Arguments) -> CompiledKernel | None:
    """Return the cached code for the types of `arguments`, or None if there is none that links."""
    if object_code := cache.read_entry(_compute_cache_key(function, arguments)):
        with suppress(RuntimeError):
            return _link_kernel(object_code, function, arguments)
    return None


def compile_kernel(function: Callable[..., Any], arguments: Arguments) -> CompiledKernel:
    """Compile `function` for the types of `arguments`, and store its code in the cache."""
    _verify_backend()
    object_code = import_numba_module("compiler").compile_object_code(function, arguments)
    try:
        compiled_kernel = _link_kernel(object_code, function, arguments)
    except RuntimeError as error:
        raise BackendError(error) from error
    cache.write_entry(_compute_cache_key(function, arguments), object_code)
    return compiled_kernel


def _compute_cache_key(function: Callable[..., Any], arguments: Arguments) -> str:
    argument_types: list[object] = []
    flatten_arguments(arguments, argument_types, words=[])
    return compute_fingerprint(function, tuple(argument_types))


def _link_kernel(
    object_code: bytes, function: Callable[..., Any], arguments: Arguments
) -> CompiledKernel:
    entry_point = EntryPoint(cache.link_object_code(object_code))
    sample_words: list[object] = []
    flatten_arguments(arguments, argument_types=[], words=sample_words)
    format_codes = ("d" if isinstance(word, float | np.floating) else "q" for word in sample_words)
    pack_words = struct.Struct("".join(format_codes)).pack

    def call_entry_point(_: Arguments, words: list[object]) -> int:
        result = OutputWord()
        if entry_point(result, OutputWord(), pack_words(*words)):
            raise RuntimeError(f"the kernel {function.__name__} failed")
        return result[0]

    return call_entry_point


@functools.cache
def _verify_backend() -> None:
    """Run the self-test, once for each version of numba, before any of its code is cached."""
    key = f"checked with {import_numba_module('frontend').VERSIONS}"
    if not cache.read_entry(key):
        import_numba_module("selftest").run_self_test(_compile_uncached)
        cache.write_entry(key, b"passed")


def _compile_uncached(function: Callable[..., Any], arguments: Arguments) -> CompiledKernel:
    object_code = import_numba_module("compiler").compile_object_code(function, arguments)
    return _link_kernel(object_code, function, arguments)
