"""Read a file or a pipe as UTF-8 bytes, whatever its compression and encoding."""

import codecs
import io
import os
import select
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import IO, Any, TypeAlias

from streamlearn.errors import StreamlearnError
from streamlearn.io import compression
from streamlearn.runtime.progress import ReadMonitor
from streamlearn.runtime.temporary_files import discard_file, report_full_disk

MAGIC_BYTES = 6
BULK_READ_BYTES = 16_384  # a writer that has sent more than this at once is not interactive
BULK_TIMEOUT_SECONDS = 0.005  # how long to wait for more from such a writer
CANCELLATION_POLL_SECONDS = 0.1
CAN_POLL = sys.platform != "win32"  # on Windows, `select` accepts only sockets

# A path, "-" for standard input, or an open file.
FileInput: TypeAlias = str | os.PathLike[str] | IO[bytes] | IO[str] | io.IOBase


class ReadInterruptedError(StreamlearnError):
    """Raised when a read is cancelled, or superseded by a later read of the same input."""


def enlarge_pipe(pipe: Any) -> int:
    """Enlarge the buffer of `pipe` if possible. Return a lower bound on its size in bytes."""
    try:
        import fcntl

        return fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
    except (ImportError, AttributeError, OSError):
        return 1 << 14


def _is_seekable(file: IO[bytes]) -> bool:
    try:
        return bool(file.seekable())
    except AttributeError:  # a member of a tar stream raises this too
        return False


class PollableReader(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def is_ready(self, timeout_seconds: float) -> bool:
        """Return whether a read would return within `timeout_seconds`."""
        raise NotImplementedError


class RawStream(PollableReader):
    """The undecoded bytes of `file`. Reads are counted by `monitor`, which can cancel them."""

    def __init__(self, file: Any, monitor: ReadMonitor) -> None:
        self.file, self.monitor, self.read_ahead = file, monitor, b""
        self.is_live = not _is_seekable(file)
        self.is_pipe = self.is_live and isinstance(file, io.FileIO)
        self.is_replay = isinstance(file, PollableReader)
        self.is_mid_line = False

    @classmethod
    def open(cls, file: FileInput, monitor: ReadMonitor, stack: ExitStack) -> "RawStream":
        """Return a RawStream for `file`. If `file` is a path, open it and let `stack` close it."""
        if isinstance(file, str | os.PathLike):
            is_stdin = file == "-"
            path = 0 if is_stdin else file
            file = stack.enter_context(open(path, "rb", buffering=0, closefd=not is_stdin))  # noqa: SIM115
        raw = cls(file, monitor)
        if raw.is_pipe:
            enlarge_pipe(file)
        return raw

    def peek_magic(self) -> bytes:
        """Return up to MAGIC_BYTES without consuming them. Do not wait past a line break."""
        magic = b""
        while len(magic) < MAGIC_BYTES and b"\n" not in magic:
            if not (chunk := self.read(MAGIC_BYTES - len(magic))):
                break
            magic += chunk
        self.read_ahead = magic + self.read_ahead
        return magic

    def is_ready(self, timeout_seconds: float) -> bool:
        if self.is_replay:
            return self.file.is_ready(timeout_seconds)
        if not self.is_pipe:
            return True
        if not CAN_POLL:
            return self.is_mid_line  # a live writer pauses between lines
        return bool(select.select([self.file], [], [], timeout_seconds)[0])

    def readinto(self, buffer: Any) -> int:
        if not self.read_ahead:
            self._wait_until_ready()
            if self.is_replay or isinstance(self.file, io.FileIO):
                byte_count = self.file.readinto(buffer) or 0
                self.monitor.bytes_read += byte_count
                self.is_mid_line = buffer[byte_count - 1 : byte_count] != b"\n"
                return byte_count
            with compression.translate_decoder_errors():  # the caller's file may decompress
                chunk = getattr(self.file, "read1", self.file.read)(len(buffer))
            self.read_ahead = chunk.encode() if isinstance(chunk, str) else chunk
            self.monitor.bytes_read += len(self.read_ahead)
        byte_count = min(len(buffer), len(self.read_ahead))
        buffer[:byte_count] = self.read_ahead[:byte_count]
        self.read_ahead = self.read_ahead[byte_count:]
        return byte_count

    def _wait_until_ready(self) -> None:
        while not self.monitor.cancellation.is_cancelled:
            if not CAN_POLL or self.is_ready(CANCELLATION_POLL_SECONDS):
                break
        if self.monitor.cancellation.is_cancelled:
            raise ReadInterruptedError("interrupted.")

    def open_seekable(self, stack: ExitStack) -> IO[bytes]:
        """Return the file or a seekable temporary copy, to read a zip or Parquet footer."""
        self.monitor.total_bytes = None
        if isinstance(self.file, io.FileIO) and not self.is_pipe:
            self.file.seek(-len(self.read_ahead), os.SEEK_CUR)
            return self.file
        with report_full_disk("buffer the zip or Parquet input"):
            temporary_file = tempfile.TemporaryFile()  # noqa: SIM115
            stack.callback(discard_file, temporary_file)
            shutil.copyfileobj(self, temporary_file)
            temporary_file.flush()
        return temporary_file


class ByteStream:
    """The UTF-8 text of a file. A read that already has some bytes does not block on a pipe."""

    def __init__(self, raw: RawStream, chunks: Iterator[bytes] | None) -> None:
        """Wrap `raw`. `chunks` yields its decoded text, or is None if it needs no decoding."""
        self.raw, self.chunks = raw, chunks
        self.pending = memoryview(b"")
        self.is_at_eof = False

    @classmethod
    def open(
        cls, raw: RawStream, name: str, encoding: str | None, stack: ExitStack
    ) -> "ByteStream":
        magic, chunks = raw.peek_magic(), None
        if create_decompressor := compression.find_decompressor_factory(magic):
            chunks = compression.decompress(raw, create_decompressor)
        elif magic.startswith(compression.ZIP_MAGIC):
            chunks = stack.enter_context(closing(compression.unzip(raw.open_seekable(stack), name)))
        if encoding and codecs.lookup(encoding).name != "utf-8":
            chunks = chunks or iter(lambda: raw.read(compression.READ_BYTES), b"")
            chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
        return cls(raw, chunks)

    def is_ready(self, timeout_seconds: float) -> bool:
        return bool(self.pending) or self.raw.is_ready(timeout_seconds)

    def fill(self, buffer: Any, start: int, stop: int) -> int:
        """Read into the bytes `buffer[start:stop]`, and return the offset after the last byte."""
        offset = start
        with memoryview(buffer) as view:
            while offset < stop and not self.is_at_eof:
                timeout_seconds = BULK_TIMEOUT_SECONDS if offset - start > BULK_READ_BYTES else 0
                if offset > start and not self.is_ready(timeout_seconds):
                    break
                offset += self._read_into(view[offset:stop])
        return offset

    def _read_into(self, view: memoryview) -> int:
        if self.chunks is None:
            byte_count = self.raw.readinto(view)
            self.is_at_eof = byte_count == 0
            return byte_count
        if not self.pending:
            chunk = next(self.chunks, None)
            self.pending, self.is_at_eof = memoryview(chunk or b""), chunk is None
        byte_count = min(len(view), len(self.pending))
        view[:byte_count], self.pending = self.pending[:byte_count], self.pending[byte_count:]
        return byte_count
