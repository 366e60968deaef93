"""The data source for a local file or a directory of Parquet files."""

import os
from typing import TypeGuard

from streamlearn.errors import DataError
from streamlearn.io.arrow.parquet import list_data_files
from streamlearn.io.partition import Partition
from streamlearn.io.sources.base import ByteSource


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


class FileSource(ByteSource):
    runs_caller_code = False

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self.name = path, os.fspath(path)

    @classmethod
    def can_read(cls, value: object) -> bool:
        """Return whether `value` is the path of a regular file or a directory.

        A nonexistent path is also accepted, so that `list_partitions` reports it.
        """
        if not is_path(value) or value == "-":
            return False
        return os.path.isfile(value) or os.path.isdir(value) or not os.path.exists(value)

    @property
    def is_replayable(self) -> bool:
        return True

    @property
    def size_bytes(self) -> int | None:
        return os.path.getsize(self.path) if os.path.isfile(self.path) else None

    def list_partitions(self) -> list[Partition]:
        if not os.path.exists(self.path):
            raise DataError(f"cannot read {self.name}: there is no such file.")
        if not os.path.isdir(self.path):
            return [Partition(self.name, file=self.path, path=self.name, is_replayable=True)]
        return [
            Partition(path, file=path, path=path, directory=self.name, is_replayable=True)
            for path in list_data_files(self.name)
        ]
