"""The data source for an iterable of dicts, one for each row."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from streamlearn.errors import DataError, UsageError, quote
from streamlearn.io.arrow import tables
from streamlearn.io.batches import LazyBatch, append_constants
from streamlearn.io.partition import Partition
from streamlearn.io.request import ConstantResolver, Header, ReadRequest
from streamlearn.io.sources.base import RecordBatchSource
from streamlearn.io.text.names import parse_column_names

OBJECT_MEMORY_FACTOR = 2.4  # a Python value's memory, relative to an Arrow value's
ASSUMED_COLUMN_COUNT = 50  # sets the size of the first batch, before any key is known


class RowSource(RecordBatchSource):
    name = "the rows"

    def __init__(self, rows: Iterable[tables.Row]) -> None:
        self.rows = rows

    @classmethod
    def can_read(cls, value: object) -> bool:
        """Return True, as the fallback source. Reading a non-iterable `value` raises UsageError."""
        return True

    @property
    def is_replayable(self) -> bool:
        return isinstance(self.rows, list | tuple) or tables.is_materialized(self.rows)

    @property
    def requires_caller_thread(self) -> bool:
        return not isinstance(self.rows, Sequence)

    def iter_record_batches(self) -> Iterator[pa.RecordBatch]:
        return itertools.starmap(tables.convert_dicts_to_arrow, self._iter_row_lists())

    def read_header(self, partition: Partition, request: ReadRequest) -> Header:
        rows, keys = next(self._iter_row_lists())
        batch = tables.convert_dicts(rows, keys, 1, request.create_context(self.name))
        return Header(batch.names, batch.source_types)

    def open_partition(
        self, partition: Partition, request: ReadRequest, get_constants: ConstantResolver
    ) -> Iterator[LazyBatch]:
        """Yield lazy batches whose dicts are converted by the thread that parses them."""
        context = request.create_context(self.name, location_unit="row")
        first_row, constants = 1, None
        for rows, keys in self._iter_row_lists():
            if constants is None:
                constants = get_constants(parse_column_names(keys, self.name))
            parse = partial(tables.convert_dicts, rows, keys, first_row, context)
            batch = LazyBatch.from_parser(parse, context, is_first_batch=first_row == 1)
            yield from append_constants(batch, len(keys), constants)
            first_row += len(rows)

    def _iter_row_lists(self) -> Iterator[tuple[list[tables.Row], list[object]]]:
        """Yield each batch's rows, and the keys of the first batch, which are the columns."""
        if isinstance(self.rows, Mapping) or not hasattr(self.rows, "__iter__"):
            raise UsageError(
                f"cannot read a {type(self.rows).__name__}. "
                "Give a path, an open file, a data frame, an Arrow stream or an iterable of dicts."
            )
        keys: dict[object, None] = {}
        iterator, row_count = iter(self.rows), 0
        while rows := list(itertools.islice(iterator, _compute_batch_size(len(keys)))):
            for row_number, row in enumerate(rows, row_count + 1):
                if not isinstance(row, Mapping):
                    raise DataError(
                        f"{self.name}, row {row_number}: a {type(row).__name__} is not a dict."
                    )
                if row.keys() <= keys.keys():
                    continue
                if row_count:
                    new_key = quote(str(next(key for key in row if key not in keys)))
                    raise DataError(
                        f"{self.name}, row {row_number}: the key {new_key} is new.\n"
                        "Give the first row every key, with None for a missing value."
                    )
                keys |= dict.fromkeys(row)
            row_count += len(rows)
            yield rows, list(keys)
        if not row_count:
            raise DataError(f"{self.name} is empty.")


def _compute_batch_size(key_count: int) -> int:
    return tables.compute_batch_row_count(
        OBJECT_MEMORY_FACTOR * (key_count or ASSUMED_COLUMN_COUNT)
    )
