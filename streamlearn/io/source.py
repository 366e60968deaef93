"""The entry point of the package: read the partitions of all inputs as one table."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from streamlearn.errors import UsageError
from streamlearn.io.batches import LazyBatch, map_batches
from streamlearn.io.column_union import ColumnAligner, ColumnUnion
from streamlearn.io.json.json_keys import uses_every_key
from streamlearn.io.partition import Partition
from streamlearn.io.request import ReadRequest
from streamlearn.io.sources.base import DataSource
from streamlearn.io.sources.files import is_path
from streamlearn.io.sources.registry import SourceLike, create_source, list_inputs
from streamlearn.options import ColumnOptions, InputOptions
from streamlearn.runtime.progress import ReadMonitor

__all__ = [
    "LazyBatch",
    "Shard",
    "SourceLike",
    "is_path",
    "list_inputs",
    "list_shard_paths",
    "map_batches",
    "open_batches",
    "resolve_shards",
]


@dataclass(frozen=True)
class Shard(os.PathLike[str]):
    """The input of one cluster task, with the column union of all inputs."""

    path: str
    union: ColumnUnion

    def __fspath__(self) -> str:
        return self.path


def list_shard_paths(source: SourceLike) -> list[str]:
    inputs = list_inputs(source)
    paths = [os.path.abspath(value) for value in inputs if is_path(value) and value != "-"]
    if len(paths) < len(inputs):
        raise UsageError("--cluster needs files that the workers can read, not a pipe or a table.")
    return paths


def resolve_shards(
    paths: Sequence[str], options: InputOptions, expected_columns: Sequence[str]
) -> list[Shard]:
    """Return a Shard with the column union for each of `paths`, which must be readable locally."""
    partitions = _list_partitions([create_source(path) for path in paths])
    union = _scan_columns(partitions, options, expected_columns, ReadMonitor())
    return [Shard(path, union) for path in paths]


def open_batches(
    source: SourceLike,
    options: InputOptions,
    expected_columns: Sequence[str] = (),
    monitor: ReadMonitor | None = None,
    required_columns: Sequence[str] = (),
) -> Iterator[LazyBatch]:
    """Yield the batches of all inputs in order, each with the union of the inputs' columns.

    `expected_columns` identify the header line. A column that only some inputs have is missing
    in the others, unless it is in `required_columns`, which makes that an error.
    """
    monitor, inputs = monitor or ReadMonitor(), list_inputs(source)
    sources = [create_source(value) for value in inputs]
    partitions = _list_partitions(sources)
    sizes = [size for data_source in sources if (size := data_source.size_bytes) is not None]
    if len(sizes) == len(sources):
        monitor.total_bytes = monitor.bytes_read + sum(sizes)
    if isinstance(inputs[0], Shard):
        union = replace(inputs[0].union, headers=dict(inputs[0].union.headers))
    elif len(partitions) > 1:
        scan_monitor = ReadMonitor(monitor.cancellation)
        union = _scan_columns(partitions, options, expected_columns, scan_monitor)
    else:
        union = ColumnUnion.from_partitions([partition for _, partition in partitions])
    request = ReadRequest(
        options,
        expected_columns,
        monitor,
        skip_bad_rows=options.skip_bad_rows,
        has_only_paths=not any(data_source.runs_caller_code for data_source in sources),
        requires_caller_thread=any(data_source.requires_caller_thread for data_source in sources),
    )
    has_fixed_columns = any(getattr(options, name, None) for name in ("only", "from_model"))
    aligner = ColumnAligner(
        union,
        expected_columns,
        required_columns,
        is_training=isinstance(options, ColumnOptions),
        uses_every_column=uses_every_key(expected_columns, options) and not has_fixed_columns,
    )
    for data_source, partition in partitions:
        get_constants = partial(aligner.get_constants, partition)
        batches = data_source.open_partition(partition, request, get_constants)
        if union.source_types:
            batches = (batch.map(union.apply_source_types) for batch in batches)
        yield from batches


def _list_partitions(sources: Sequence[DataSource]) -> list[tuple[DataSource, Partition]]:
    return [(source, partition) for source in sources for partition in source.list_partitions()]


def _scan_columns(
    partitions: Sequence[tuple[DataSource, Partition]],
    options: InputOptions,
    expected_columns: Sequence[str],
    monitor: ReadMonitor,
) -> ColumnUnion:
    """Return the column union of the replayable `partitions`.

    Streams are skipped, because their writers may block on each other.
    """
    union = ColumnUnion.from_partitions([partition for _, partition in partitions])
    # A bad row is reported when its batch is read.
    request = ReadRequest(options, expected_columns, monitor, skip_bad_rows=True)
    for source, partition in partitions:
        if partition.is_replayable:
            header = source.read_header(partition, request)
            union.add_header(header.names, partition.name)
            union.source_types |= header.source_types
    return union
