"""Read Parquet files, and list the data files of a Parquet directory."""

import os
import re
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from streamlearn.errors import DataError
from streamlearn.io.arrow.tables import BATCH_BYTES, compute_batch_row_count
from streamlearn.io.compression import translate_decoder_errors

if TYPE_CHECKING:
    from pyarrow.parquet import ColumnChunkMetaData

MAGIC = b"PAR1\x15"
MAX_DICTIONARY_BYTES = 2 << 20  # writers fall back to plain encoding at half of this


def read_schema(file: IO[bytes]) -> pa.Schema:
    from pyarrow.parquet import ParquetFile

    with translate_decoder_errors():
        return ParquetFile(file).schema_arrow


def read_batches(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Yield the record batches of the Parquet `file`: at least one, even if it has no rows."""
    batches = _read_row_groups(file)
    while True:
        with translate_decoder_errors():
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _read_row_groups(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    from pyarrow.parquet import ParquetFile

    parquet_file = ParquetFile(file)
    if not parquet_file.metadata.num_rows:
        yield pa.RecordBatch.from_pylist([], parquet_file.schema_arrow)
    for group_index in range(parquet_file.num_row_groups):
        group = parquet_file.metadata.row_group(group_index)
        chunks = [group.column(index) for index in range(group.num_columns)]
        reader = ParquetFile(
            file,
            metadata=parquet_file.metadata,
            read_dictionary=[
                chunk.path_in_schema for chunk in chunks if _is_dictionary_encoded_text(chunk)
            ],
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's years past 2262 wrap
        )
        max_row_count = BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        batch_size = max(min(compute_batch_row_count(len(chunks)), max_row_count), 1)
        yield from reader.iter_batches(batch_size, [group_index], use_threads=False)


def _is_dictionary_encoded_text(chunk: "ColumnChunkMetaData") -> bool:
    """Return whether `chunk` is dictionary-encoded text, whose decoded size is unbounded."""
    return (
        chunk.physical_type == "BYTE_ARRAY"
        and any("DICTIONARY" in encoding for encoding in chunk.encodings)
        and chunk.total_uncompressed_size < MAX_DICTIONARY_BYTES + 3 * chunk.num_values
    )


def list_data_files(directory: str) -> list[str]:
    """Return the paths of the data files below `directory`, in natural order: `2` before `10`."""

    def raise_data_error(error: OSError) -> None:
        raise DataError(f"cannot read {error.filename}: {error.strerror}.")

    paths = []
    for parent, subdirectories, files in os.walk(
        directory, onerror=raise_data_error, followlinks=True
    ):
        subdirectories[:] = [
            name for name in subdirectories if "=" in name or not _is_metadata_name(name)
        ]
        paths += [os.path.join(parent, name) for name in files if not _is_metadata_name(name)]
    if not paths:
        raise DataError(f"{directory} is a directory with no Parquet file in it.")
    return sorted(paths, key=_get_natural_sort_key)


def _is_metadata_name(name: str) -> bool:
    return name.startswith((".", "_"))


def _get_natural_sort_key(path: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path
