"""Read a file or a stream as lazy batches. Its first bytes select CSV, JSON Lines or Parquet."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO

import pyarrow as pa

from streamlearn.errors import DataError
from streamlearn.io.arrow import parquet
from streamlearn.io.arrow.table_formats import check_unmanaged_file
from streamlearn.io.batches import LazyBatch, append_constants
from streamlearn.io.compression import CorruptInputError
from streamlearn.io.csv.blocks import Block, BlockReader
from streamlearn.io.csv.empty_rows import drop_trailing_empty_rows
from streamlearn.io.csv.parser import parse_block
from streamlearn.io.json import json_lines
from streamlearn.io.json.json_keys import JsonKeys
from streamlearn.io.partition import Partition
from streamlearn.io.record_reader import convert_header, read_record_batches
from streamlearn.io.request import ConstantResolver, Header, ReadRequest
from streamlearn.io.streams import ByteStream, RawStream
from streamlearn.io.text.batch import InputContext
from streamlearn.io.text.names import ColumnNames, fold_name

HEADER_BLOCK_BYTES = 1 << 18  # the size of each read when only the header is needed


def read_file_header(partition: Partition, request: ReadRequest) -> Header:
    with _open_file(partition, request) as reader:
        if not isinstance(reader, BlockReader):
            empty_batch = pa.RecordBatch.from_pylist([], parquet.read_schema(reader))
            return convert_header(empty_batch, partition, request)
        reader.block_bytes = HEADER_BLOCK_BYTES
        block = next(reader.read_blocks(_list_stored_columns(partition, request), request.options))
        json_keys, source_types = block.dialect.json_keys, {}
        if json_keys and any(list in types for types in json_keys.types):
            source_types = parse_block(block, request.create_context(partition.name)).source_types
        return Header(_get_header_names(block), source_types)


def read_file_batches(
    partition: Partition, request: ReadRequest, get_constants: ConstantResolver
) -> Iterator[LazyBatch]:
    with _open_file(partition, request) as reader:
        if isinstance(reader, BlockReader):
            yield from _read_text_batches(reader, partition, request, get_constants)
        else:
            record_batches = parquet.read_batches(reader)
            yield from read_record_batches(record_batches, partition, request, get_constants)


@contextmanager
def _open_file(partition: Partition, request: ReadRequest) -> Iterator[BlockReader | IO[bytes]]:
    """Yield a seekable file for Parquet, or else a BlockReader. Read errors become DataError."""
    assert partition.file is not None
    name, reader = partition.name, None
    try:
        with ExitStack() as stack:
            raw = RawStream.open(partition.file, request.monitor, stack)
            is_parquet = raw.peek_magic().startswith(parquet.MAGIC)
            if partition.path and not raw.is_live:
                check_unmanaged_file(partition.path, is_parquet or partition.directory is not None)
            if is_parquet:
                yield raw.open_seekable(stack)
            elif partition.directory is not None:
                raise DataError(
                    f"{name} is not Parquet, and only a directory of Parquet files can be read.\n"
                    "Pass the files themselves."
                )
            else:
                stream = ByteStream.open(raw, name, request.options.encoding, stack)
                yield (reader := BlockReader(stream, name))
    except UnicodeError as error:
        raise DataError(f"{name}: {error}.\nCheck --encoding.") from None
    except OSError as error:
        raise DataError(f"cannot read {name}: {error.strerror or error}.") from None
    except CorruptInputError as error:
        location = f"{name}, at or after line {reader.line_number}" if reader else name
        raise DataError(
            f"{location}: the file is truncated or damaged ({error}).\nCopy or export it again."
        ) from error


def _read_text_batches(
    reader: BlockReader, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
) -> Iterator[LazyBatch]:
    context = request.create_context(partition.name)
    stored_columns = _list_stored_columns(partition, request)
    blocks = reader.read_blocks(stored_columns, request.options)
    first_block = next(blocks)
    constants = get_constants(_get_header_names(first_block))
    json_keys = first_block.dialect.json_keys
    if json_keys and constants:
        # A key that another partition has is read if it occurs in later rows, and is optional.
        unseen_keys = _drop_names(json_keys.unseen_keys, ColumnNames(constants))
        json_keys = replace(json_keys, unseen_keys=unseen_keys)
        constant_names = _drop_names(list(constants), ColumnNames(stored_columns))
        constants = {name: constants[name] for name in constant_names}
    blocks = itertools.chain([first_block], blocks)
    for block in _apply_cross_block_steps(blocks, json_keys, context, reader.stream.raw.is_live):
        context.delimiter = block.dialect.delimiter
        batch = LazyBatch.from_parser(partial(parse_block, block, context), context, block.is_first)
        yield from append_constants(batch, block.dialect.field_count, constants)


def _apply_cross_block_steps(
    blocks: Iterator[Block], json_keys: JsonKeys | None, context: InputContext, is_live: bool
) -> Iterator[Block]:
    """Apply the stateful steps to `blocks`. If `is_live`, no step may delay rows."""
    if json_keys:
        blocks = json_lines.check_required_keys(blocks, json_keys, context.name, is_live)
        return json_lines.limit_block_cells(blocks)
    if context.keeps_empty_rows and not is_live:
        return drop_trailing_empty_rows(blocks)
    return blocks


def _get_header_names(block: Block) -> ColumnNames:
    """Return the column names of `block`, excluding its JSON `unseen_keys`."""
    names, json_keys = block.dialect.names, block.dialect.json_keys
    if not json_keys:
        return names
    return ColumnNames(name for name in names if name not in json_keys.unseen_keys)


def _list_stored_columns(partition: Partition, request: ReadRequest) -> list[str]:
    """Return the expected columns that are not Hive keys in the path of `partition`."""
    hive_keys = set(map(fold_name, partition.hive_values))
    return [name for name in request.expected_columns if fold_name(name) not in hive_keys]


def _drop_names(names: Sequence[str], dropped_names: ColumnNames) -> tuple[str, ...]:
    return tuple(name for name in names if dropped_names.get_index(name) < 0)
