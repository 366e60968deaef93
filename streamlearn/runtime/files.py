"""Validate output paths, and write files atomically."""

import errno
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from streamlearn.errors import StreamlearnError, UsageError

FilePath = str | os.PathLike[str]
MAX_SYMLINK_DEPTH = 40
OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: FilePath | None, inputs: Iterable[object] = ()) -> None:
    """Raise an error before processing if `path` is not writable or is one of `inputs`."""
    if path is None:
        return
    descriptor = 1 if path == "-" else _find_descriptor(path)
    if descriptor is None and not _is_device(path):
        _check_directory(path)
    try:
        output_stat = os.stat(path if descriptor is None else descriptor)
    except OSError:
        return
    if not stat.S_ISREG(output_stat.st_mode):  # a terminal can be input and output
        return
    for source in inputs:
        if not isinstance(source, str | os.PathLike):
            continue
        with suppress(OSError):
            if os.path.samestat(output_stat, os.stat(0 if source == "-" else source)):
                output_name = "standard output" if path == "-" else f"the output {path}"
                raise UsageError(f"{output_name} is also an input. Choose another name.")


def _check_directory(path: FilePath) -> None:
    target = Path(path).resolve()
    if target.is_dir():
        raise StreamlearnError(f"cannot write {path}: it is a directory.")
    if not target.parent.is_dir():
        raise StreamlearnError(
            f"cannot write {path}: the directory {target.parent} does not exist."
        )
    if not os.access(target.parent, os.W_OK):
        raise StreamlearnError(f"cannot write {path}: the directory {target.parent} is read-only.")


def write_chunks(path: FilePath | None, chunks: Iterable[Any]) -> None:
    """Write and flush each bytes-like chunk, with gzip compression if `path` ends in .gz."""
    with open_output(path) as file, ExitStack() as stack:
        write = file.write
        if path and os.fspath(path).lower().endswith(".gz"):
            from isal import igzip

            gzip_file = igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
            write = stack.enter_context(gzip_file).write
        for chunk in chunks:
            write(chunk)
            file.flush()


@contextmanager
def open_output(path: FilePath | None) -> Iterator[BinaryIO]:
    """Yield a stream that replaces `path` unless the block raises. None and `-` mean stdout."""
    try:
        if path is None or path == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif (descriptor := _find_descriptor(path)) is not None:
            # Reopening it by path would truncate a file that the shell opened for appending.
            with open(descriptor, "wb", closefd=False) as inherited_file:
                yield inherited_file
        elif _is_device(path):
            with open(path, "wb") as device:
                yield device
        else:
            with _replace_atomically(Path(path).resolve()) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if path in (None, "-") else path
        message = f"cannot write {name}: {error.strerror or error}."
        if error.errno in OUT_OF_SPACE_ERRNOS:
            message += "\nFree some space there, or write the output to another file system."
        raise StreamlearnError(message) from error


def _find_descriptor(path: FilePath) -> int | None:
    """Return N if `path` resolves to /dev/fd/N, as /dev/stdout does, or else None."""
    link = Path(path)
    for _ in range(MAX_SYMLINK_DEPTH):
        link = link.parent.resolve() / link.name
        if match := re.fullmatch(
            rf"(?:/dev|/proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d+)", str(link)
        ):
            return int(match[1])
        if not os.path.islink(link):
            break
        link = link.parent / link.readlink()
    return None


def _is_device(path: FilePath) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextmanager
def _replace_atomically(target: Path) -> Iterator[BinaryIO]:
    temporary_path = target.with_name(f".streamlearn-{os.urandom(6).hex()}.tmp")
    old_mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    mode = 0o666 if old_mode is None else old_mode
    anonymous_descriptor = _open_anonymous_file(target.parent, mode)

    def open_descriptor(path: str, flags: int) -> int:
        return anonymous_descriptor or os.open(path, flags, mode)

    try:
        with open(temporary_path, "xb", opener=open_descriptor) as file:
            yield file
            file.flush()
            _sync_file(file.fileno())
            if anonymous_descriptor:  # only with a src_dir_fd does Python follow the link in /proc
                os.link(
                    f"/proc/self/fd/{anonymous_descriptor}",
                    temporary_path,
                    src_dir_fd=anonymous_descriptor,
                )
        if old_mode is not None:
            with suppress(OSError):  # some network and FUSE mounts have no modes
                temporary_path.chmod(old_mode)
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)
    with suppress(OSError), ExitStack() as stack:  # not every system can sync a directory
        directory_descriptor = os.open(target.parent, os.O_RDONLY)
        stack.callback(os.close, directory_descriptor)
        os.fsync(directory_descriptor)


def _open_anonymous_file(directory: Path, mode: int) -> int | None:
    """Return an O_TMPFILE descriptor, which leaves no file even after SIGKILL, if supported."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(directory, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def _sync_file(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # fsync is unsupported
            raise
