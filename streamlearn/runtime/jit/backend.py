"""The types and functions that both back ends share. This module does not import numba."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import numpy as np

from streamlearn.errors import StreamlearnError

Arguments = tuple[object, ...]
# One specialization of a kernel. It takes the arguments, and their words from `flatten_arguments`.
CompiledKernel = Callable[[Arguments, list[object]], int]


class BackendError(Exception):
    """A back end does not work with the installed numba, llvmlite and numpy."""

    def __init__(self, cause: object) -> None:
        versions = import_numba_module("frontend").VERSIONS
        super().__init__(f"the code made by {versions} does not work ({str(cause)[:200]}).")


def flatten_arguments(
    arguments: Arguments, argument_types: list[object], words: list[object]
) -> None:
    """Append the type of each argument to `argument_types`, and its 64-bit value to `words`.

    Tuples are flattened recursively. The word of an array is the address of its Python object.
    """
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            argument_types.append((argument.dtype, argument.ndim, argument.flags.c_contiguous))
            words.append(id(argument))
        elif isinstance(argument, tuple):
            argument_types.append((type(argument), len(argument)))
            flatten_arguments(argument, argument_types, words)
        else:
            argument_types.append(type(argument))
            words.append(argument)


def import_numba_module(name: str) -> ModuleType:
    """Import the module `name` of this package, which imports numba."""
    try:
        return import_module(f"streamlearn.runtime.jit.{name}")
    except (ImportError, OSError, AttributeError) as error:
        raise StreamlearnError(
            f"numba cannot be imported ({error}).\nReinstall streamlearn, or pass --engine numpy."
        ) from None
