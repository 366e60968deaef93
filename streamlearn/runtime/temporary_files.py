"""Report out-of-space errors of temporary files, separately from input and output errors."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from streamlearn.errors import StreamlearnError
from streamlearn.runtime.files import OUT_OF_SPACE_ERRNOS


@contextmanager
def report_full_disk(action: str, directory: str | None = None) -> Iterator[None]:
    """Convert an out-of-space OSError in the block to a StreamlearnError that names `directory`.

    `action` completes "cannot ...". `directory` is the output's, or None for the temporary
    directory. The block must flush what it writes.
    """
    try:
        yield
    except OSError as error:
        try:
            location = directory or tempfile.gettempdir()
        except FileNotFoundError:  # `tempfile` could not write to any candidate directory
            raise StreamlearnError(
                f"cannot {action}: every temporary directory is full or read-only.\n"
                "Set TMPDIR to a writable directory with free space."
            ) from error
        if error.errno not in OUT_OF_SPACE_ERRNOS:
            raise
        alternative = "write the output to" if directory else "set TMPDIR to"
        raise StreamlearnError(
            f"cannot {action} in {location}: {error.strerror}.\n"
            f"Free some space there, or {alternative} another file system."
        ) from error


def discard_file(file: IO[Any]) -> None:
    """Close a temporary file. After a failed write, `close` fails too and would mask that error."""
    with suppress(OSError):
        file.close()
