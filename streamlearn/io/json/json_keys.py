"""Detect JSON Lines by its first bytes, and infer the keys that serve as its header."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from streamlearn.errors import DataError
from streamlearn.io.text.names import MAX_COLUMNS, find_case_sensitive_names, get_name_key
from streamlearn.options import ColumnOptions, InputOptions

KEY_SAMPLE_LINE_COUNT = 5000
KEY_SAMPLE_BYTES = 4 << 20
COMMENT_PREFIXES = (b"#", b"//", b"```")
MAX_DEPTH = 32  # of objects and arrays, with the row's own object


@dataclass(frozen=True)
class JsonKeys:
    keys: tuple[str, ...]  # one for each column
    encoded_keys: tuple[bytes, ...]  # as the file escapes them, with their quotes
    types: tuple[frozenset[type], ...]  # of the values in the first lines, except null
    unseen_keys: tuple[str, ...]  # expected, but absent from the first lines
    ignores_unknown_keys: bool


def count_comment_lines(lines: list[bytes]) -> int:
    """Count the leading `lines` that are blank, comments or a Markdown code fence."""
    is_comment = (
        raw_line.startswith(COMMENT_PREFIXES) or not raw_line.strip() for raw_line in lines
    )
    return sum(takewhile(bool, is_comment))


def is_json_lines(head: bytes, options: InputOptions) -> bool:
    """Return whether a file that starts with `head` is to be read as JSON.

    `head` must hold the file's first line, or at least KEY_SAMPLE_BYTES of it.
    """
    head = head[:KEY_SAMPLE_BYTES].lstrip()
    if options.delimiter or head[:1] not in (b"{", b"["):
        return False
    if options.columns and not head.partition(b"\n")[0].rstrip().endswith(b"}"):
        return False  # a table without a header, whose first column holds JSON
    return bool(re.match(rb'\{\s*["}]|\[\s*\{', head))


def check_line_delimited(head: bytes, name: str) -> None:
    if re.match(rb"\s*(\[|\{[ \t]*[\r\n])", head):
        raise DataError(
            f"{name} is JSON, but does not have one object on each line.\n"
            "Convert it: jq -c '.[]' for an array of rows, or jq -c . for indented rows."
        )


def uses_every_key(expected_columns: Sequence[str], options: InputOptions) -> bool:
    """Whether all JSON keys are read (training), or only `expected_columns` (scoring)."""
    return isinstance(options, ColumnOptions) or not expected_columns


def load_row(raw_line: bytes) -> dict[str, Any]:
    """Parse `raw_line` as a JSON object, or raise a ValueError that describes the defect."""
    row = load_json(raw_line, "the row")
    if not isinstance(row, dict):
        raise ValueError("the line is not a JSON object")
    return row


def load_json(text: bytes, name: str) -> Any:
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _is_too_deep(text):
        raise ValueError(f"{name} is nested deeper than the limit of {MAX_DEPTH}")
    try:
        value = json.loads(text.decode(), strict=False)
        if b"\\ud" in text or b"\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON ({error.msg}: character {error.pos + 1})") from None
    except UnicodeError:
        raise ValueError(f"{name} has a broken Unicode character") from None
    except ValueError:
        raise ValueError(f"{name} has a number of thousands of digits") from None
    return value


def _is_too_deep(raw_line: bytes) -> bool:
    depth = 0
    for token in re.finditer(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', raw_line):
        if token[1]:
            depth += 1
        elif token[2]:
            depth -= 1
        if depth > MAX_DEPTH:
            return True
    return False


def find_keys(
    text: bytes, first_line: int, expected_columns: Sequence[str], options: InputOptions, name: str
) -> JsonKeys:
    """Return the JsonKeys inferred from the first lines of `text`.

    A new key is inserted after the key that precedes it in its row.
    """
    keys = list(options.columns or ())
    rows_by_shape: dict[tuple[object, ...], dict[str, Any]] = {}
    first_error = ""
    for line_number, raw_line in enumerate(text.splitlines()[:KEY_SAMPLE_LINE_COUNT], first_line):
        if not raw_line.strip():
            continue
        try:
            row = load_row(raw_line)
        except ValueError as error:  # it is reported when its block is parsed
            first_error = first_error or f"{name}, line {line_number}: {error}."
            continue
        rows_by_shape.setdefault((*row, *map(type, row.values())), row)
    # "b" and "B" are two columns only if they occur together; otherwise they are one.
    case_sensitive_names = frozenset[str]().union(
        *map(find_case_sensitive_names, (expected_columns, keys, *rows_by_shape.values()))
    )
    get_key = partial(get_name_key, case_sensitive_names=case_sensitive_names)
    types: dict[str, set[type]] = {get_key(key): set() for key in keys}
    for row in rows_by_shape.values():
        _add_keys(row, keys, types, get_key)
        if len(keys) > MAX_COLUMNS:
            break
    unseen_keys = _list_unseen_keys(expected_columns, keys, get_key)
    keys += unseen_keys
    if not keys:
        raise DataError(first_error or f"{name}: the first rows have no keys.")
    return JsonKeys(
        tuple(keys),
        tuple(_detect_key_encoding(key, text) for key in keys),
        tuple(frozenset(types.get(get_key(key), ())) - {type(None)} for key in keys),
        tuple(unseen_keys),
        ignores_unknown_keys=not uses_every_key(expected_columns, options),
    )


def _add_keys(
    row: dict[str, object],
    keys: list[str],
    types: dict[str, set[type]],
    get_key: Callable[[str], str],
) -> None:
    if any(get_key(key) not in types for key in row):
        new_keys_by_predecessor: dict[str, list[str]] = {}
        previous_key = "\0"  # a sentinel for the start of the row
        for key in row:
            if get_key(key) in types:
                previous_key = get_key(key)
            else:
                new_keys_by_predecessor.setdefault(previous_key, []).append(key)
        merged_keys = new_keys_by_predecessor.pop("\0", [])
        for key in keys:
            merged_keys += [key, *new_keys_by_predecessor.get(get_key(key), ())]
        keys[:] = merged_keys
    for key, value in row.items():
        types.setdefault(get_key(key), set()).add(type(value))


def _list_unseen_keys(
    expected_columns: Sequence[str], keys: list[str], get_key: Callable[[str], str]
) -> list[str]:
    """Return the `expected_columns` that are absent from `keys`.

    If all are absent, assume a name typo and return [], so the missing-column error is raised.
    """
    present_keys = set(map(get_key, keys))
    expected_by_key = {get_key(name): name for name in expected_columns}
    unseen_keys = [
        name for folded_name, name in expected_by_key.items() if folded_name not in present_keys
    ]
    if keys and len(unseen_keys) == len(expected_by_key):
        return []
    return unseen_keys


def list_key_encodings(key: str) -> list[bytes]:
    """Return the distinct ways in which JSON writers escape `key`."""
    utf8_key, ascii_key = json.dumps(key, ensure_ascii=False).encode(), json.dumps(key).encode()
    return list(dict.fromkeys([utf8_key, ascii_key, ascii_key.replace(b"/", b"\\/")]))


def _detect_key_encoding(key: str, text: bytes) -> bytes:
    utf8_key, *alternatives = list_key_encodings(key)
    return next((encoded_key for encoded_key in alternatives if encoded_key in text), utf8_key)
