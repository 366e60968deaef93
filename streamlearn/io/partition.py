"""The partitions of a source: each file or in-memory table, with its Hive partition values."""

import os
from dataclasses import dataclass, field

from streamlearn.io.streams import FileInput

HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Partition:
    name: str  # for messages
    file: FileInput | None = None  # its bytes, unless its source gives typed values
    path: str | None = None  # None for standard input, and for an object without a path
    directory: str | None = None  # the input directory that contains it, if any
    is_replayable: bool = False  # so its header can be read in advance
    hive_values: dict[str, str] = field(init=False)  # every `key=value` of its absolute path

    def __post_init__(self) -> None:
        self.hive_values = parse_hive_values(os.path.abspath(self.path)) if self.path else {}

    def list_inner_keys(self) -> list[str]:
        """Return the Hive keys that are below `directory`."""
        if not (self.directory and self.path):
            return []
        return list(parse_hive_values(os.path.relpath(self.path, self.directory)))


def parse_hive_values(path: str) -> dict[str, str]:
    """Return the `key=value` directories of a file's `path`. A null value is the empty string."""
    if "=" not in path:
        return {}
    from urllib.parse import unquote

    segments = (segment.partition("=") for segment in os.path.dirname(path).split(os.sep))
    return {
        unquote(key): "" if value == HIVE_NULL_VALUE else unquote(value)
        for key, separator, value in segments
        if key and separator
    }
