"""The output directory of `predict --cluster`. Only outputs of earlier runs are overwritten.

Content cannot identify an earlier output, since a file of true labels has the same header. So
each output stores a signature (its size and modification time), which any later edit invalidates.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from streamlearn.errors import StreamlearnError, UsageError, format_list
from streamlearn.runtime.files import check_output

SIGNATURE_ATTRIBUTE = "user.streamlearn.output"
STAGING_PREFIX = ".streamlearn-staging-"


@dataclass(frozen=True)
class OutputDirectory:
    """Stages the output files `file_names`, then moves them into the directory `path`.

    The methods run on workers. Each is idempotent, so it can be retried on another worker.
    """

    path: str
    file_names: tuple[str, ...]
    input_paths: tuple[str, ...]
    staging_name: str = field(default_factory=lambda: STAGING_PREFIX + os.urandom(6).hex())

    def list_output_paths(self) -> list[str]:
        return [os.path.join(self.path, name) for name in self.file_names]

    def list_staged_paths(self) -> list[str]:
        return [os.path.join(self.path, self.staging_name, name) for name in self.file_names]

    def prepare(self) -> None:
        """Validate `path`, and replace any staging directories of killed runs with a new one."""
        with self._report_write_errors():
            os.makedirs(self.path, exist_ok=True)
            self._check_existing_files()
            for directory in Path(self.path).glob(f"{STAGING_PREFIX}*"):
                shutil.rmtree(directory, ignore_errors=True)
            os.makedirs(os.path.join(self.path, self.staging_name), exist_ok=True)

    def commit(self) -> None:
        """Move the staged files into the directory, once every shard has been scored."""
        with self._report_write_errors():
            self._check_existing_files()
            pairs = zip(self.list_staged_paths(), self.list_output_paths(), strict=True)
            for staged_path, output_path in pairs:
                if os.path.exists(staged_path) or not os.path.exists(output_path):
                    _publish_file(Path(staged_path), Path(output_path))
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(os.path.join(self.path, self.staging_name), ignore_errors=True)

    def _check_existing_files(self) -> None:
        for path in filter(os.path.lexists, self.list_output_paths()):
            check_output(path, self.input_paths)
            if not _is_unchanged_output(Path(path)):
                raise UsageError(
                    f"the predictions would replace {path}, which is not an unchanged output of "
                    "predict --cluster.\nRemove it, or give -o another directory."
                )
        other_names = sorted(set(os.listdir(self.path)) - set(self.file_names))
        stale_names = [name for name in other_names if _is_unchanged_output(Path(self.path, name))]
        if stale_names:
            raise UsageError(
                f"{self.path} has outputs of an earlier run that this run would not replace: "
                f"{format_list(stale_names)}.\nRemove them, or give -o another directory."
            )

    @contextmanager
    def _report_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamlearnError(f"cannot write {self.path}: {error.strerror}.") from None


def _publish_file(staged_path: Path, output_path: Path) -> None:
    signature = _compute_signature(staged_path)
    try:
        os.setxattr(staged_path, SIGNATURE_ATTRIBUTE, signature)
    except (AttributeError, OSError):  # the system or the file system has no extended attributes
        _get_signature_path(output_path).write_bytes(signature)
    with suppress(OSError):  # there is no earlier output, or the mount has no modes
        shutil.copymode(output_path, staged_path)
    os.replace(staged_path, output_path)


def _is_unchanged_output(path: Path) -> bool:
    try:
        is_regular_file = stat.S_ISREG(path.lstat().st_mode)
        return is_regular_file and _read_signature(path) == _compute_signature(path)
    except OSError:
        return False


def _compute_signature(path: Path) -> bytes:
    file_stat = path.stat()
    return f"{file_stat.st_size} {file_stat.st_mtime_ns}".encode()


def _read_signature(path: Path) -> bytes:
    try:
        return os.getxattr(path, SIGNATURE_ATTRIBUTE)
    except (AttributeError, OSError):
        return _get_signature_path(path).read_bytes()


def _get_signature_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.streamlearn")
