"""Generate files with the Avazu schema: train, unlabelled test, and later labelled rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from generator_utils import run_generator, write_csv
from make_clicks import generate_chunks


def shift_hours(table: pa.Table) -> pa.Table:
    """Move the `hour` of `table` from October 21 to 30 into the ten days that follow."""
    hours = table["hour"].to_numpy()
    later_hours = np.where(hours < 14102200, hours + 1000, hours - 14102200 + 14110100)
    return table.set_column(table.column_names.index("hour"), "hour", pa.array(later_hours))


def generate_files(directory: Path, row_count: int) -> None:
    write_csv(
        directory / "train.csv.gz",
        (table for table, _ in generate_chunks(row_count, seed=0, parameter_seed=0)),
    )
    later_tables = [
        shift_hours(table)
        for table, _ in generate_chunks(min(row_count // 5, 1_000_000), seed=1, parameter_seed=0)
    ]
    write_csv(directory / "later.csv.gz", later_tables)
    write_csv(directory / "test.csv.gz", (table.drop_columns("click") for table in later_tables))


if __name__ == "__main__":
    run_generator(__doc__, generate_files, 200_000)
