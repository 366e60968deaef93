"""User-facing exception and warning classes, and helpers that format their messages."""

import json
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class StreamlearnError(Exception):
    """An error whose message gives the location, the cause and the next step."""


class DataError(StreamlearnError, ValueError):
    """The input cannot be read, or cannot be trained on."""


class UsageError(StreamlearnError, ValueError):
    """An option is invalid."""


class ModelError(StreamlearnError, ValueError):
    """A model file cannot be opened."""


class StreamlearnWarning(UserWarning):
    """A warning that a model or its predictions may be unreliable, e.g. due to label leakage."""


class DriftWarning(StreamlearnWarning):
    """The scored rows differ significantly from the training rows."""


def quote(text: str) -> str:
    """Return `text` in double quotes, on one line and truncated to 60 characters."""
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)


def format_list(texts: Iterable[str], max_count: int = 6) -> str:
    """Quote the first `max_count` of `texts`, and append the count of the remainder."""
    quoted_texts = [quote(text) for text in texts]
    suffix = f" and {len(quoted_texts) - max_count:,} more" if len(quoted_texts) > max_count else ""
    return ", ".join(quoted_texts[:max_count]) + suffix


def suggest_column(name: str, names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `names` to `name`, or else lists them."""
    from difflib import get_close_matches

    name_by_folded_name = {candidate.casefold(): candidate for candidate in names}
    if close_matches := get_close_matches(name.casefold(), name_by_folded_name, n=1, cutoff=0.5):
        return f"Did you mean {quote(name_by_folded_name[close_matches[0]])}?"
    return f"The columns are {format_list(name_by_folded_name.values())}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an error that says how to install the optional `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise StreamlearnError(
            f"this needs the {extra} extra ({error}).\n"
            f'In a clone of streamlearn, run: pip install ".[{extra}]"'
        ) from None
