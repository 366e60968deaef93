"""Decompress gzip, bzip2, xz, zstd and zip. Truncated or corrupt data raises an error."""

import io
import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, TYPE_CHECKING, Protocol

from streamlearn.errors import DataError, StreamlearnError, format_list

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

READ_BYTES = 1 << 17
CHUNK_BYTES = 1 << 20
BZIP2_MAGIC = tuple(
    b"BZh%d%b" % (level, block_magic) for level in range(1, 10) for block_magic in (b"1A", b"\x17r")
)
ZSTD_MAGIC = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
ZIP_METHODS = (0, 8, 12, 14)  # stored, Deflate, bzip2 and LZMA
DEFLATE64 = 9


class Decompressor(Protocol):
    """The incremental interface of `bz2.BZ2Decompressor`, which the other decoders share."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class CorruptInputError(Exception):
    """Raised when a file's bytes cannot be decoded."""


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert a decoder's errors to CorruptInputError.

    Wrap a single library call, so that a bug in the calling code is not reported as corruption.
    """
    try:
        yield
    except (StreamlearnError, MemoryError, UnicodeError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:  # an operating system error
            raise
        raise CorruptInputError(error) from error


def find_decompressor_factory(magic: bytes) -> Callable[[], Decompressor] | None:
    """Return the decompressor constructor for a file that starts with `magic`, or None."""
    if magic.startswith(b"\x1f\x8b"):
        from isal import igzip_lib

        return lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP)
    if magic.startswith(BZIP2_MAGIC):
        return import_module("bz2").BZ2Decompressor
    if magic.startswith(b"\xfd7zXZ\0"):
        return import_module("lzma").LZMADecompressor
    if magic.startswith(ZSTD_MAGIC):
        return import_module(ZSTD_MODULE).ZstdDecompressor
    return None


def decompress(
    file: io.RawIOBase, create_decompressor: Callable[[], Decompressor]
) -> Iterator[bytes]:
    """Yield the contents of all streams in `file`, with at most one read for each chunk.

    A chunk may be empty. The standard library's `open` is not used, because it treats padding, or
    corruption at the start of a later stream, as the end of the file.
    """
    data = b""
    while data or (data := file.read(READ_BYTES)):
        if not (data := data.lstrip(b"\0")):  # padding between streams
            continue
        decompressor = create_decompressor()
        while True:
            with translate_decoder_errors():
                chunk = decompressor.decompress(data, CHUNK_BYTES)
            yield chunk
            if decompressor.eof:
                break
            data = b""
            if decompressor.needs_input and not (data := file.read(READ_BYTES)):
                raise CorruptInputError("it ends in the middle of a stream")
        data = decompressor.unused_data


def unzip(file: IO[bytes], name: str) -> Generator[bytes, None, None]:
    """Yield the contents of the only table in the zip archive `file`."""
    import zipfile

    with translate_decoder_errors():
        archive = zipfile.ZipFile(file)
    with archive:
        member = _get_single_member(archive, name)
        with translate_decoder_errors():
            member_file = archive.open(member)
        with member_file:
            while True:
                with translate_decoder_errors():
                    chunk = member_file.read(CHUNK_BYTES)
                if not chunk:
                    return
                yield chunk


def _get_single_member(archive: "ZipFile", name: str) -> "ZipInfo":
    paths = archive.namelist()
    if "[Content_Types].xml" in paths or "META-INF/manifest.xml" in paths:
        raise DataError(f"{name} is a workbook or another office document.\nSave the sheet as CSV.")
    table_paths = [path for path in paths if os.path.basename(path)[:1] not in ("", ".")]
    if len(table_paths) != 1:
        raise DataError(
            f"{name}: a zip file must hold one CSV table, and this holds "
            f"{format_list(table_paths) or 'nothing'}.\nUnpack it, and pass the tables."
        )
    member = archive.getinfo(table_paths[0])
    if member.flag_bits & 1:
        cause = "is encrypted"
    elif member.compress_type == DEFLATE64:
        cause = "is compressed with Deflate64"
    elif member.compress_type not in ZIP_METHODS:
        cause = f"is compressed with method {member.compress_type}"
    else:
        return member
    raise DataError(f"{name}: this zip file {cause}.\nUnpack it with unzip or 7-Zip first.")
