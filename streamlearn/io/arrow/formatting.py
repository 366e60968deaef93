"""Format typed values as the text that a CSV of the same table would hold.

`format_as_text` is the reference. Python values are converted to Arrow first, so a dict agrees with
its data frame. Saved models have hashed these texts, so changing one changes predictions.
`legacy=True` gives the texts of model formats 1 and 2, in which a decimal or a timestamp kept its
trailing zeros, and a nested object its key order.
"""

import datetime
import itertools
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The sets of Python types that Arrow converts without changing their text.
PLAIN_TYPES = [
    {int, float},
    *(
        {value_type}
        for value_type in (str, int, float, bool, Decimal, np.int64, np.float64, np.float32)
    ),
]
JSON_SCALAR_TYPES = frozenset([str, int, float, bool, type(None)])
LIST_TYPES = frozenset([list, tuple, np.ndarray])
FRACTIONAL_TYPES = (float, Decimal, np.floating, datetime.timedelta, np.timedelta64)
# A column of Python values that have no Arrow type in common. NUL avoids field name clashes.
MIXED_TYPE = pa.struct(
    [("\0text", pa.string()), ("\0legacy_text", pa.string()), ("\0is_number", pa.bool_())]
)
CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def format_as_text(column: pa.Array, legacy: bool = False) -> pa.Array:
    """Return `column` as a string array without nulls. A missing value is the empty string."""
    try:
        texts = column if column.type == pa.string() else _format_by_type(column, legacy)
        return texts.fill_null("") if texts.null_count else texts
    except pa.ArrowException:  # a type that Arrow has no text for
        return _format_objects(column, legacy)


def _format_by_type(column: pa.Array, legacy: bool) -> pa.Array:
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        if len(column.dictionary) > len(column):
            return format_as_text(column.dictionary_decode(), legacy)
        return format_as_text(column.dictionary, legacy).take(column.indices)
    if pa.types.is_floating(data_type):
        return _format_floats(column)
    if pa.types.is_duration(data_type):
        units_per_day = pa.scalar(datetime.timedelta(days=1), data_type).value
        return format_as_text(
            pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), units_per_day)
        )
    if data_type == MIXED_TYPE:
        return column.field(1 if legacy else 0)
    if not legacy:
        if pa.types.is_struct(data_type) or pa.types.is_map(data_type):
            return _format_objects(column, legacy)
        if pa.types.is_decimal(data_type):
            return _format_decimals(column)
        if pa.types.is_timestamp(data_type) or pa.types.is_time(data_type):
            return _format_times(column)
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        offsets = np.append(0, np.cumsum(pc.list_value_length(column).fill_null(0)))
        elements = format_as_text(column.flatten(), legacy)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, elements), " ")
    if isinstance(data_type, pa.UuidType):
        return _format_objects(column, legacy)
    return column.cast(pa.string())


def _format_objects(column: pa.Array, legacy: bool) -> pa.Array:
    values = column.to_pylist(maps_as_pydicts=None if legacy else "lossy")
    return pa.array([_format_object(value, legacy) for value in values], pa.string())


def _strip_fraction_zeros(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"(?:(\.\d*[1-9])|\.)0*($|[Z+-])", r"\1\2")


def _format_decimals(column: pa.Array) -> pa.Array:
    """Return the decimals in `column` as strings that do not depend on its scale."""
    texts = _strip_fraction_zeros(column.cast(pa.string()))
    has_exponent = pc.match_substring(texts, "E").fill_null(False)  # such as 0E-10
    if not has_exponent.true_count:
        return texts
    floats = texts.filter(has_exponent).cast(pa.float64())
    return pc.replace_with_mask(texts, has_exponent, _format_floats(floats))


def _format_times(column: pa.Array) -> pa.Array:
    """Return the timestamps or times in `column` as strings that do not depend on its unit."""
    if pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):  # whole seconds need no regular expression
            return column.cast(pa.timestamp("s", column.type.tz)).cast(pa.string())
    return _strip_fraction_zeros(column.cast(pa.string()))


def _format_floats(column: pa.Array) -> pa.Array:
    """Return the floats in `column` as strings, with no decimal point in integral values.

    Integer columns with nulls are often converted to floats, and must keep the same text.
    """
    if len(column) > 1000 and len(column[:100].unique()) < 50:
        dictionary_array = column.dictionary_encode(null_encoding="encode")  # formatting is slow
        if len(dictionary_array.dictionary) < len(column):
            return format_as_text(dictionary_array)
    values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_integral = (values == np.trunc(values)) & (np.abs(values) < 2**53)
    texts = pa.array(values, mask=~is_integral).cast(pa.int64()).cast(pa.string())
    if is_integral.all():
        return texts
    return pc.if_else(
        is_integral, texts, pc.if_else(np.isnan(values), "", column.cast(pa.string()))
    )


def has_decimal_point(data_type: pa.DataType) -> bool:
    """Return whether a point in the text of `data_type` is always a decimal point."""
    data_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return (
        pa.types.is_floating(data_type)
        or pa.types.is_decimal(data_type)
        or pa.types.is_duration(data_type)
    )


def format_python_values(values: Sequence[object], legacy: bool = False) -> list[str]:
    """Format `values`. Each type is converted separately, so no value affects another's text."""
    texts: list[Any] = [_format_common_scalar(value) for value in values]
    indices_by_type = defaultdict(list)
    for index, text in enumerate(texts):
        if text is None:
            time_zone = getattr(values[index], "tzinfo", None)
            indices_by_type[type(values[index]), id(time_zone)].append(index)
    for indices in indices_by_type.values():
        group_texts = _format_same_type_values([values[index] for index in indices], legacy)
        for index, text in zip(indices, group_texts, strict=True):
            texts[index] = text
    return texts


def _format_same_type_values(values: list[object], legacy: bool) -> list[str]:
    if isinstance(values[0], Mapping | list | tuple | set | frozenset | np.ndarray):
        return [_format_object(value, legacy) for value in values]
    try:
        if type(values[0]).__name__ in ("Period", "Interval"):  # Arrow takes only arrays of these
            column = pa.array(sys.modules["pandas"].array(values))
        else:
            column = pa.array(values, from_pandas=True)
    except (*CONVERSION_ERRORS, KeyError):
        return [_format_object(value, legacy) for value in values]
    return format_as_text(column, legacy).to_pylist()


def _format_common_scalar(value: Any) -> str | None:
    """Return the text of `value` if Python formats it as Arrow does (fast path), else None."""
    value_type = type(value)
    if value_type is str:
        return value
    if value_type is int:
        return str(value)
    if value_type is bool:
        return "true" if value else "false"
    if value is None:
        return ""
    if value_type is float or value_type is np.float64:
        if value != value:
            return ""
        if abs(value) < 1e9 and value % 1 == 0:
            return str(int(value))
        if 1e-4 < abs(value) < 1e9:
            return str(value)
    return None


def _format_object(value: object, legacy: bool) -> str:
    """Format a `value` that Arrow cannot represent or cannot cast to a string."""
    if value is None:
        return ""
    if not legacy and _is_mapping(value):
        json_value = _normalize_nested(value)
        return json.dumps(json_value, ensure_ascii=False, sort_keys=True) if json_value else ""
    if isinstance(value, Mapping):
        return str(_convert_numpy_values(value))
    if isinstance(value, set | frozenset):
        return " ".join(sorted(format_python_values(list(value), legacy)))
    if _is_sequence(value):
        return " ".join(format_python_values(list(value), legacy))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _is_sequence(value: object) -> TypeGuard[Iterable[object]]:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_mapping(value: object) -> bool:
    """Return whether `value` is a Mapping, or a map as pandas and Arrow list it: (key, value)."""
    if isinstance(value, list) and value:
        are_pairs = all(type(item) is tuple and len(item) == 2 for item in value)
        return are_pairs and len({key for key, _ in value if type(key) is str}) == len(value)
    return isinstance(value, Mapping)


def _normalize_nested(value: Any) -> object:
    """Convert `value` to JSON types, with equal results for a dict, a struct and a map.

    A struct has null for an absent key, and a float for an integer if another row has a float.
    """
    if value is None or type(value) in (str, int, bool):
        return value
    if _is_mapping(value):
        items = dict(value)
        pairs = zip(
            format_python_values(list(items)), map(_normalize_nested, items.values()), strict=True
        )
        return {key: item for key, item in pairs if item is not None} or None
    if _is_sequence(value):
        return list(map(_normalize_nested, value)) or None
    if isinstance(value, np.bool_ | np.integer):
        return value.item()
    (text,) = format_python_values([value])
    if text and isinstance(value, float | Decimal | np.floating):
        return int(text) if text.removeprefix("-").isdigit() else float(text)
    return text or None


def _convert_numpy_values(value: object) -> object:
    """Return `value` in the Python types that a round trip through Arrow would give."""
    if isinstance(value, Mapping):
        return {key: _convert_numpy_values(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return list(map(_convert_numpy_values, value)) if isinstance(value, list | tuple) else value


def convert_to_arrow(values: Any) -> pa.Array:
    """Convert `values` (list, ndarray or Series) to Arrow, with MIXED_TYPE as the fallback."""
    has_objects = isinstance(values, list) or values.dtype == object
    types = set(map(type, values)) - {type(None)} if has_objects else set()
    if not has_objects or types in PLAIN_TYPES or _are_float_lists(values, types):
        with suppress(*CONVERSION_ERRORS):
            column = pa.array(values, from_pandas=True)
            return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = list(values)
    texts = legacy_texts = pa.array(format_python_values(values), pa.string())
    if not (has_objects and types <= JSON_SCALAR_TYPES):
        legacy_texts = pa.array(format_python_values(values, legacy=True), pa.string())
    is_number = pa.array([isinstance(value, FRACTIONAL_TYPES) for value in values], pa.bool_())
    is_number = pc.and_(is_number, pc.not_equal(texts, ""))
    if not is_number.true_count and texts.equals(legacy_texts):
        return texts
    return pa.StructArray.from_arrays([texts, legacy_texts, is_number], fields=list(MIXED_TYPE))


def _are_float_lists(values: Iterable[Any], types: set[type]) -> bool:
    """Return whether the lists in `values` hold one float type, or floats and integers."""
    if not types & LIST_TYPES:
        return False
    lists = [value for value in values if type(value) in LIST_TYPES]
    if any(isinstance(value, np.ndarray) and value.ndim != 1 for value in lists):
        return False
    element_types = set(map(type, itertools.chain.from_iterable(lists))) - {type(None)}
    return element_types == {np.float32} or (
        element_types <= {float, np.float64, int} and bool(element_types - {int})
    )
