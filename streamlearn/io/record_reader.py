"""Read Arrow record batches, from a table or a Parquet file, as lazy batches."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from streamlearn.io.arrow import tables
from streamlearn.io.batches import LazyBatch
from streamlearn.io.column_union import append_to_record_batch
from streamlearn.io.partition import Partition
from streamlearn.io.request import ConstantResolver, Header, ReadRequest
from streamlearn.io.text.names import parse_column_names


def convert_header(
    record_batch: pa.RecordBatch, partition: Partition, request: ReadRequest
) -> Header:
    record_batch = tables.drop_pandas_index(record_batch, request.expected_columns)
    batch = tables.convert_record_batch(record_batch, 1, request.create_context(partition.name))
    return Header(batch.names, batch.source_types)


def read_record_batches(
    record_batches: Iterator[pa.RecordBatch],
    partition: Partition,
    request: ReadRequest,
    get_constants: ConstantResolver,
) -> Iterator[LazyBatch]:
    context = request.create_context(partition.name, location_unit="row")
    first_row, constants = 1, None
    for stored_batch in record_batches:
        stored_batch = tables.drop_pandas_index(stored_batch, request.expected_columns)
        if constants is None:
            constants = get_constants(parse_column_names(stored_batch.schema.names, context.name))
        for extended_batch in append_to_record_batch(stored_batch, constants):
            for batch in tables.split_by_text_size(extended_batch):
                parse = partial(tables.convert_record_batch, batch, first_row, context)
                yield LazyBatch.from_parser(parse, context, is_first_batch=first_row == 1)
                first_row += len(batch)
