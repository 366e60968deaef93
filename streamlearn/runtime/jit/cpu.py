"""The namespace of the intrinsics that kernels call, as `cpu.NAME`, and the vector widths.

The modules that define the intrinsics import numba, so they are loaded on first attribute access,
which happens while a kernel is being compiled.
"""

from importlib import import_module
from typing import Any

LANES = 16  # 32-bit lanes in the widest register
BLOCK_LANES = 64  # lanes in a block of several registers, which saves a loop
PADDING_ITEMS = 128  # items past the end of a list that an append intrinsic may overwrite

_INTRINSIC_MODULES = ("intrinsics", "lanes", "append_intrinsics", "tree_intrinsics")


def __getattr__(name: str) -> Any:
    if not name.startswith("_"):
        for module_name in _INTRINSIC_MODULES:
            module = import_module(f"streamlearn.runtime.jit.{module_name}")
            if intrinsic := getattr(module, name, None):
                return intrinsic
    raise AttributeError(name)
