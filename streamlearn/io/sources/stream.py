"""The data source for non-replayable bytes: standard input, a named pipe or an open file."""

import os

from streamlearn.io.partition import Partition
from streamlearn.io.sources.base import ByteSource
from streamlearn.io.sources.files import is_path
from streamlearn.io.streams import FileInput


class StreamSource(ByteSource):
    def __init__(self, file: FileInput) -> None:
        self.file = file
        self.path = os.fspath(file) if is_path(file) and file != "-" else None
        self.runs_caller_code = not is_path(file)
        if file == "-":
            self.name = "standard input"
        else:
            self.name = self.path or str(getattr(file, "name", "the open file"))

    @classmethod
    def can_read(cls, value: object) -> bool:
        return is_path(value) or hasattr(value, "read")

    def list_partitions(self) -> list[Partition]:
        return [Partition(self.name, file=self.file, path=self.path)]
