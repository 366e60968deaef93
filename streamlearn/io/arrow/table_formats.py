"""Detect table formats whose current data files are defined by a transaction log."""

import os
from fnmatch import fnmatch
from pathlib import Path

from streamlearn.errors import DataError

LOG_DIRECTORIES = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "_spark_metadata": "the output of a Spark streaming sink",
}


def check_unmanaged_file(path: str, is_parquet: bool) -> None:
    """Raise DataError if `path` belongs to a table that keeps obsolete files beside current ones.

    A table's Parquet files can be at any depth. Only Spark writes text files, and only in the
    table's root or its `key=value` directories, so an export kept near a table can be read.
    """
    for absolute_path in dict.fromkeys((os.path.abspath(path), os.path.realpath(path))):
        is_spark_layout = True
        for directory in Path(absolute_path).parents:
            if description := _describe_table(directory, is_parquet, is_spark_layout):
                raise DataError(
                    f"{path}: {directory} is {description}, whose files may hold deleted, "
                    "duplicate or uncommitted rows.\n"
                    "Export the current rows as Parquet to a directory outside it, and pass that."
                )
            is_spark_layout &= "=" in directory.name


def _describe_table(directory: Path, is_parquet: bool, is_spark_layout: bool) -> str | None:
    if directory.name.isdigit() and directory.parent.name == "_temporary":
        return "the staging directory of an unfinished Spark job"
    if not is_parquet:
        is_sink = is_spark_layout and os.path.isdir(directory / "_spark_metadata")
        return LOG_DIRECTORIES["_spark_metadata"] if is_sink else None
    for name, description in LOG_DIRECTORIES.items():
        if os.path.isdir(directory / name):
            return description
    return "an Iceberg table" if _has_iceberg_metadata(directory / "metadata") else None


def _has_iceberg_metadata(directory: Path) -> bool:
    """Return whether `directory` contains an Iceberg metadata file.

    The names are `v1.metadata.json` or `00001-UUID.metadata.json`, optionally gzipped.
    """
    try:
        with os.scandir(directory) as entries:
            return any(fnmatch(entry.name, "[v0-9]*.metadata.json*") for entry in entries)
    except OSError:
        return False
