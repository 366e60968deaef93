"""Compute a kernel's cache key from exactly the dependencies of its machine code.

numba freezes into the code every function, constant and named tuple that the kernel references by
name. The same names are followed here, without importing numba or reading a file.
"""

import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from streamlearn.runtime.arithmetic import JITABLE_FUNCTIONS

CONSTANT_TYPES = (int, float, str, bytes, np.generic, np.dtype, np.ufunc, type(None))
Namespace = dict[str, object]


def compute_fingerprint(kernel: Callable[..., Any], argument_types: tuple[object, ...]) -> str:
    visited: set[object] = set()
    dependencies = [*_walk_function(kernel, visited), *_walk_value(argument_types, (), visited)]
    return repr([kernel.__annotations__["return"] is None, *dependencies])


def _walk_function(function: Any, visited: set[object]) -> Iterator[object]:
    closure_values = tuple(cell.cell_contents for cell in function.__closure__ or ())
    yield from _walk_value(
        (closure_values, function.__defaults__), function.__code__.co_names, visited
    )
    yield from _walk_code(function.__code__, function.__globals__, visited)


def _walk_code(code: CodeType, namespace: Namespace, visited: set[object]) -> Iterator[object]:
    yield code.co_code, code.co_names, code.co_varnames
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant, namespace, visited)
        else:
            yield constant
    yield from _walk_names(code.co_names, namespace, visited)


def _walk_names(
    names: tuple[str, ...], namespace: Namespace, visited: set[object]
) -> Iterator[object]:
    for name in names:
        if name in namespace:
            yield from _walk_value(namespace[name], names, visited)


def _walk_value(
    value: object, attribute_names: tuple[str, ...], visited: set[object]
) -> Iterator[object]:
    """Yield the parts of `value` that machine code can depend on.

    If `value` is a module, `attribute_names` are the attributes that the code may read.
    """
    if isinstance(value, CONSTANT_TYPES):
        yield value
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, tuple):
        yield len(value)
        for item in (type(value), *value):
            yield from _walk_value(item, attribute_names, visited)
    elif isinstance(value, ModuleType):
        yield value.__name__
        # The attributes of a third-party module can depend on what else has been imported.
        if value.__name__.startswith("streamlearn."):
            yield from _walk_names(attribute_names, vars(value), visited)
    elif isinstance(value, FunctionType | type):
        yield value.__module__, value.__qualname__
        if value not in visited:
            visited.add(value)
            yield from _walk_definition(value, visited)


def _walk_definition(definition: FunctionType | type, visited: set[object]) -> Iterator[object]:
    if definition in JITABLE_FUNCTIONS:
        yield from _walk_function(definition, visited)
    elif hasattr(definition, "_fields"):
        yield definition._fields
        for name, method in inspect.getmembers(definition, inspect.isfunction):
            if method in JITABLE_FUNCTIONS:
                yield from _walk_value((name, method), (), visited)
