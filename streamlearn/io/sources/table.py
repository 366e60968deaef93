"""The data source for data frames, Arrow tables and other Arrow stream objects."""

from collections.abc import Iterator

import pyarrow as pa

from streamlearn.io.arrow import tables
from streamlearn.io.sources.base import RecordBatchSource


class TableSource(RecordBatchSource):
    name = "the table"

    def __init__(self, table: tables.ArrowStream) -> None:
        self.table = table

    @classmethod
    def can_read(cls, value: object) -> bool:
        return hasattr(value, "__arrow_c_stream__")

    @property
    def is_replayable(self) -> bool:
        return tables.is_materialized(self.table)

    def iter_record_batches(self) -> Iterator[pa.RecordBatch]:
        return tables.iter_record_batches(self.table)
