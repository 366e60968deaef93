"""Convert results to JSON-serializable types."""

import math
from collections.abc import Mapping
from typing import Any


def convert_to_json_types(value: Any) -> Any:
    """Return `value` with numpy scalars and arrays as built-in types, and tuples as lists.

    NaN and infinity become None, since RFC 8259 has no literal for them.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_types(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
