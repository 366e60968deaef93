"""Option value parsers. Each raises a ValueError that describes the expected format."""

import math
import os
import shlex
import string
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

MAX_CLASSES = 1000
MAX_QUANTILES = 99
MAX_FOLD_COUNT = 100
SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def parse_boolean(value: object) -> bool:
    """Parse `value` as a bool: True, False, 0, 1, or a string of these, as in a config file."""
    text = str(value).strip().lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError("give True or False")
    return text in ("true", "1")


def parse_string(value: object) -> str:
    """Return the scalar `value` as a string, since a column name or a class may be a number."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise ValueError(f"give one string, not {type(value).__name__}")
    return str(value)


def parse_shell_arguments(value: object) -> str:
    return shlex.join(shlex.split(parse_string(value)))


def parse_strings(value: object) -> tuple[str, ...]:
    """Return a scalar, iterable or mapping `value` as strings. Mapping items become `k=v`."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={','.join(parse_strings(item))}" for name, item in value.items())
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return (parse_string(value),)
    if isinstance(value, set | frozenset):  # set order differs between processes
        value = sorted(value, key=str)
    return tuple(",".join(parse_strings(item)) for item in value)


def parse_comma_list(value: object) -> tuple[str, ...]:
    return (
        tuple(map(str.strip, value.split(","))) if isinstance(value, str) else parse_strings(value)
    )


def parse_classes(value: object) -> tuple[str, ...]:
    """Return the class names in `value`: a list, or an inclusive integer range like `0..99`."""
    first_class, separator, last_class = (
        value.partition("..") if isinstance(value, str) else ("", "", "")
    )
    classes = parse_comma_list(
        range(int(first_class), int(last_class) + 1)[: MAX_CLASSES + 1] if separator else value
    )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"give from 2 to {MAX_CLASSES:,} classes")
    return classes


def parse_loss(value: str) -> str:
    if value in ("squared", "poisson"):
        return value
    name, _, quantile_list = str(value).partition(":")
    if name != "quantile" or not quantile_list:
        raise ValueError("give squared, poisson, or quantiles as in quantile:0.1,0.5,0.9")
    quantiles = sorted(
        set(map(create_number_parser(float, 0.001, 0.999), quantile_list.split(",")))
    )
    if len(quantiles) > MAX_QUANTILES:
        raise ValueError(f"give at most {MAX_QUANTILES} quantiles")
    return f"quantile:{','.join(map(str, quantiles))}"


def create_number_parser(
    number_type: type, min_value: float, max_value: float = math.inf
) -> Callable[[Any], Any]:
    """Return a parser of a finite `number_type` from `min_value` to `max_value`, inclusive."""

    def parse(value: Any) -> Any:
        try:
            number = math.nan if str(value) in ("True", "False") else float(value)
        except (ValueError, TypeError, OverflowError):
            number = math.nan
        is_in_range = min_value <= number <= max_value and math.isfinite(number)
        if not (is_in_range and number_type(number) == number):
            bounds = (
                f"from {min_value} to {max_value}"
                if max_value < math.inf
                else f"of {min_value} or more"
            )
            raise ValueError(f"give a {'whole ' * (number_type is int)}number {bounds}")
        return number_type(number)

    return parse


def parse_fraction(value: object) -> float:
    text = parse_string(value)
    divisor = 100 if text.endswith("%") else 1
    fraction = create_number_parser(float, 0)(text.removesuffix("%")) / divisor
    if not 1e-6 <= fraction <= 1:
        raise ValueError("give a fraction above 0 and up to 1, as in 0.1 or 10%")
    return fraction


class Gap(NamedTuple):
    length: float  # in seconds if `is_duration`, and otherwise in the time column's own unit
    is_duration: bool
    text: str

    def __str__(self) -> str:
        return self.text


def parse_gap(value: object) -> Gap:
    """Parse a duration such as `7d`, a `timedelta`, or a number with no unit."""
    if hasattr(value, "total_seconds"):
        value = f"{value.total_seconds():.15g}s"
    text = parse_string(value).strip()
    unit_seconds = SECONDS_BY_UNIT.get(text[-1:])
    try:
        number = create_number_parser(float, 0)(text[:-1] if unit_seconds else text)
    except ValueError:
        raise ValueError(
            "give a duration as in 90s, 30m, 12h, 7d or 2w, or a number if the time is a number"
        ) from None
    return Gap(number * (unit_seconds or 1), unit_seconds is not None, text)


def parse_names(value: object) -> tuple[str, ...]:
    """Return the distinct, non-empty names in the comma-separated strings of `value`."""
    return tuple(
        dict.fromkeys(
            name for text in parse_strings(value) for name in parse_comma_list(text) if name
        )
    )


def parse_costs(value: object) -> tuple[float, ...]:
    costs = tuple(map(create_number_parser(float, 0), parse_comma_list(value)))
    if len(costs) != 2 or not any(costs):
        raise ValueError("give the costs of a false positive and of a false negative, as in 1,5")
    return costs


def parse_delimiter(value: str) -> str:
    value = parse_string(value)
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n\0':
        raise ValueError('give one ASCII character, "tab" or "space"')
    return value


def parse_punctuation(value: str) -> str:
    if len(value := parse_string(value)) != 1 or value not in string.punctuation:
        raise ValueError("give one punctuation mark")
    return value


def parse_quote_character(value: str) -> str:
    if value not in ("none", '"', "'"):
        raise ValueError("give none, or a double or single quote")
    return value


def parse_encoding(value: str) -> str:
    "".encode(value := parse_string(value))
    return value


def parse_holdout(value: object) -> object:
    """Return `value` as a float fraction, or as a specification or source to resolve later."""
    return (
        float(value)
        if isinstance(value, Real) and not isinstance(value, bool)
        else parse_source(value)
    )


def parse_source(value: object) -> object:
    if isinstance(value, Real):  # `open` would take it for a file descriptor
        raise ValueError(f"give a string or None, not {type(value).__name__}")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


parse_count = create_number_parser(int, 1)
