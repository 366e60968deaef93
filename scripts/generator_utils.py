"""Utility functions for the sample data generators."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

CHUNK_ROW_COUNT = 500_000


def write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write `tables` as one unquoted CSV file, gzipped if `path` ends in .gz."""
    write_options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with pa.output_stream(path) as file:
        for index, table in enumerate(tables):
            if index == 0:
                file.write(",".join(table.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(table, file, write_options)


def list_chunk_sizes(row_count: int) -> list[int]:
    return [
        min(CHUNK_ROW_COUNT, row_count - start) for start in range(0, row_count, CHUNK_ROW_COUNT)
    ]


def sample_skewed(
    rng: np.random.Generator, value_count: int, size: int, power: float = 3
) -> np.ndarray:
    """Return `size` int64 values below `value_count`. The skew toward 0 grows with `power`."""
    return (rng.random(size) ** power * value_count).astype(np.int64)


def decode_categories(choices: str, codes: np.ndarray) -> pa.Array:
    """Return the item of the comma-separated `choices` for each index in `codes`."""
    return pa.array(choices.split(",")).take(codes)


def run_generator(
    description: str | None, generate_files: Callable[[Path, int], None], row_count: int
) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=row_count)
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    generate_files(arguments.directory, arguments.rows)
