"""Dataclasses to and from JSON, validated against their annotations."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from streamlearn.file_key import FileKey


class SavedField(NamedTuple):
    attribute_name: str
    annotation: Any


@cache
def get_saved_fields(record_type: type) -> dict[str, SavedField]:
    """Return the constructor's fields of the dataclass `record_type`, by their keys in the file."""
    annotations, saved_fields = get_type_hints(record_type, include_extras=True), {}
    for field in fields(record_type):
        if not field.init:
            continue
        match get_args(annotations[field.name]):
            case (annotation, FileKey(key)):
                saved_fields[key] = SavedField(field.name, annotation)
            case _:
                raise NotImplementedError(f"{record_type.__name__}.{field.name} has no FileKey")
    return saved_fields


def to_json(value: Any) -> Any:
    if is_dataclass(value):
        saved_fields = get_saved_fields(value.__class__).items()
        return {key: to_json(getattr(value, field.attribute_name)) for key, field in saved_fields}
    if isinstance(value, tuple) and value and is_dataclass(value[0]):
        return [to_json(item) for item in value]
    return value


def from_json(annotation: Any, value: Any) -> Any:
    """Return `value` as `annotation`. Raise TypeError, KeyError or ValueError on a mismatch."""
    if annotation is type(value) and (annotation is not float or math.isfinite(value)):
        return value
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return None if value is None else from_json(arguments[0], value)
    if origin in (tuple, list) and isinstance(value, list | tuple):
        is_fixed_length = len(arguments) > 1 and arguments[1] is not ...
        item_types = arguments if is_fixed_length else arguments[:1] * len(value)
        return origin(from_json(*pair) for pair in zip(item_types, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {key: from_json(arguments[1], item) for key, item in value.items()}
    if isinstance(annotation, type) and is_dataclass(annotation) and isinstance(value, dict):
        return _create_record(annotation, value)
    if annotation is float and type(value) is int:
        return float(value)
    raise TypeError(f"{value!r:.20} is not a {getattr(annotation, '__name__', annotation)}")


def _create_record(record_type: type, values: dict[str, Any]) -> Any:
    if hasattr(record_type, "get_subclass"):
        record_type = record_type.get_subclass(values)
    saved_fields = get_saved_fields(record_type)
    return record_type(
        **{
            saved_fields[key].attribute_name: from_json(saved_fields[key].annotation, value)
            for key, value in values.items()
        }
    )
