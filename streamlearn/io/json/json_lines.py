"""Parse a block of JSON Lines into the same text batch as the equivalent dicts.

Arrow parses a block in which each key has a single scalar type. Python's parser is the fallback,
and identifies a bad line.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlearn.errors import DataError, quote, suggest_column
from streamlearn.io.arrow.formatting import convert_to_arrow
from streamlearn.io.arrow.typed_batch import create_typed_batch
from streamlearn.io.csv.blocks import BLOCK_CELLS, Block
from streamlearn.io.csv.quotes import find_line_ends
from streamlearn.io.json.json_keys import (
    KEY_SAMPLE_LINE_COUNT,
    JsonKeys,
    list_key_encodings,
    load_row,
)
from streamlearn.io.text.batch import InputContext, TextBatch
from streamlearn.io.text.names import ColumnNames
from streamlearn.runtime.arithmetic import Array

MISSING_KEY_GRACE_LINE_COUNT = 1000
UINT64_SAMPLE_BYTES = 16_000
UINT64_VALUE_PATTERN = re.compile(rb'("[^"]{1,100}"): ?1\d{19}')
ARROW_TYPES = {
    frozenset[type](): pa.string(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def limit_block_cells(blocks: Iterator[Block]) -> Iterator[Block]:
    """Split `blocks` to at most 2 * BLOCK_CELLS cells. An omitted key counts as a cell."""
    for block in blocks:
        max_line_count = max(2 * BLOCK_CELLS // block.dialect.field_count, 1)
        if block.line_count <= max_line_count:
            yield block
            continue
        bounds = np.append(0, find_line_ends(block.data) + 1)
        for start in range(0, block.line_count, max_line_count):
            stop = min(start + max_line_count, block.line_count)
            sub_block = block.replace_text(block.data[bounds[start] : bounds[stop]].tobytes())
            is_last = block.is_last and stop == block.line_count
            yield sub_block._replace(first_line=block.first_line + start, is_last=is_last)


def check_required_keys(
    blocks: Iterator[Block], keys: JsonKeys, name: str, is_live: bool
) -> Iterator[Block]:
    """Yield `blocks`, and raise DataError if one of `keys.unseen_keys` occurs in no row.

    A live pipe that ends within MISSING_KEY_GRACE_LINE_COUNT lines is exempt.
    """
    unseen_keys, nested_keys, line_count = list(keys.unseen_keys), set[str](), 0
    names = ColumnNames(keys.keys)
    for block in blocks:
        for key in list(unseen_keys):
            for row in _load_rows_containing(block, key):
                if names.get_key(key) in map(names.get_key, row):
                    unseen_keys.remove(key)
                    nested_keys.discard(key)
                    break
                if _has_nested_key(row, key, names):
                    nested_keys.add(key)
        if unseen_keys and block.is_last and (nested_keys or not is_live):
            break
        line_count += block.line_count
        yield block
    if nested_keys:
        raise DataError(
            f"{name}: the key {quote(min(nested_keys))} occurs only inside a nested object, "
            "and only top-level keys are columns.\nFlatten the rows, for example with jq."
        )
    if unseen_keys and (not is_live or line_count > MISSING_KEY_GRACE_LINE_COUNT):
        hint = suggest_column(
            unseen_keys[0], [key for key in keys.keys if key not in keys.unseen_keys]
        )
        raise DataError(f"{name}: no row has the key {quote(unseen_keys[0])}. {hint}")


def _load_rows_containing(block: Block, key: str) -> Iterator[dict[str, object]]:
    """Yield the parsed rows of `block` whose text contains `key`, in any case or escaping."""
    key_texts = [encoded_key.decode().casefold() for encoded_key in list_key_encodings(key)]

    def has_key_text(text: bytes) -> bool:
        folded_text = text.decode(errors="replace").casefold()
        return any(encoded_key in folded_text for encoded_key in key_texts)

    if has_key_text(text := block.data[: block.size].tobytes()):
        for raw_line in filter(has_key_text, text.splitlines()):
            with suppress(ValueError):  # a bad line is reported when its block is parsed
                yield load_row(raw_line)


def _has_nested_key(value: object, key: str, names: ColumnNames) -> bool:
    if isinstance(value, dict):
        if names.get_key(key) in map(names.get_key, value):
            return True
        value = list(value.values())
    return isinstance(value, list) and any(_has_nested_key(item, key, names) for item in value)


def parse_json_block(block: Block, keys: JsonKeys, context: InputContext) -> TextBatch:
    batch = _parse_with_arrow(block, keys, context)
    return _parse_with_python(block, keys, context) if batch is None else batch


def _parse_with_arrow(block: Block, keys: JsonKeys, context: InputContext) -> TextBatch | None:
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    if not all(types in ARROW_TYPES for types in keys.types):
        return None
    # Integers beyond int64 are common as identifiers.
    unsigned_keys = set(UINT64_VALUE_PATTERN.findall(block.data[:UINT64_SAMPLE_BYTES].tobytes()))
    schema = pa.schema(
        (
            key,
            pa.uint64() if types == {int} and encoded_key in unsigned_keys else ARROW_TYPES[types],
        )
        for key, encoded_key, types in zip(keys.keys, keys.encoded_keys, keys.types, strict=True)
    )
    try:
        table = read_json(
            pa.py_buffer(block.data[: block.size]),
            ReadOptions(use_threads=False, block_size=block.size + 1),
            ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)  # of UTF-8
    except pa.ArrowInvalid:
        return None
    if len(table) != block.line_count:  # Arrow does not report line numbers
        return None
    columns = [column.combine_chunks() for column in table.columns]
    if any(map(_may_have_rounded_integers, columns)):
        return None
    line_numbers = block.get_line_numbers(np.arange(block.line_count))
    return _create_batch(block, columns, line_numbers, context)


def _may_have_rounded_integers(column: pa.Array) -> bool:
    return column.type == pa.float64() and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _create_batch(
    block: Block, columns: list[pa.Array], line_numbers: Array, context: InputContext
) -> TextBatch:
    names = block.dialect.names
    return create_typed_batch(names, pa.record_batch(columns, list(names)), line_numbers, context)


def _parse_with_python(block: Block, keys: JsonKeys, context: InputContext) -> TextBatch:
    names = ColumnNames(keys.keys)
    known_keys = set(keys.keys)
    rows: list[dict[str, object]] = []
    line_numbers, errors = [], {}
    text = block.data[: block.size].tobytes()
    for line_number, raw_line in enumerate(text.splitlines(), block.first_line):
        if not raw_line.strip():
            continue
        try:
            row = load_row(raw_line)
        except ValueError as error:
            row, errors[len(rows)] = {}, str(error)
        if not row.keys() <= known_keys:
            row = {_resolve_key(key, row, names): value for key, value in row.items()}
            if not keys.ignores_unknown_keys:
                _check_known_keys(row, known_keys, f"{context.name}, line {line_number}")
        rows.append(row)
        line_numbers.append(line_number)
    columns = [convert_to_arrow([row.get(key) for row in rows]) for key in keys.keys]
    batch = _create_batch(block, columns, np.array(line_numbers, np.int64), context)
    batch.reject_rows(errors, errors.__getitem__)
    return batch


def _resolve_key(key: str, row: dict[str, object], names: ColumnNames) -> str:
    """Return the entry of `names` that matches `key`, or `key` if none does or `row` has it."""
    index = names.get_index(key)
    return key if index < 0 or names[index] in row else names[index]


def _check_known_keys(row: dict[str, object], known_keys: set[str], location: str) -> None:
    for key in row:
        if key not in known_keys:
            raise DataError(
                f"{location}: the key {quote(key)} is new. The columns are the keys of the first "
                f"{KEY_SAMPLE_LINE_COUNT:,} lines.\nName the keys that start later with --columns "
                "a,b."
            )
