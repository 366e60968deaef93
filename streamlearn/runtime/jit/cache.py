"""Store and link the object code of kernels. A corrupt or unwritable cache forces recompiles."""

import functools
import hashlib
import itertools
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import numpy as np

from streamlearn import __version__
from streamlearn.errors import StreamlearnError
from streamlearn.runtime.files import open_output

ENTRY_SYMBOL = "entry"  # the one symbol that each kernel's code exports
EXPIRY_SECONDS = 30 * 24 * 3600
DIGEST_BYTES = 16
# Variables that cannot change a kernel's code. joblib sets NUMBA_NUM_THREADS in its workers.
IGNORED_VARIABLE_PATTERN = re.compile(r"NUMBA_(.*NUM_THREADS|THREADING_LAYER.*|CACHE_.*|.*CUDA.*)")
_linked_libraries: list[object] = []  # code is unloaded when its library is dropped
_library_ids = itertools.count()
_has_logged_write_error = False


@functools.cache
def load_llvm() -> ModuleType:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def get_host_cpu() -> dict[str, str]:
    return {
        "cpu": load_llvm().get_host_cpu_name(),
        "features": load_llvm().get_host_cpu_features().flatten(),
    }


@functools.cache
def get_cache_directory() -> Path:
    """Return the kernel cache's path, named by a digest of the compiler, settings and CPU."""
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and not IGNORED_VARIABLE_PATTERN.fullmatch(name)
    )
    versions = [__version__, load_llvm().llvm_version_info, np.__version__, sys.version]
    dependencies = [f"{get_host_cpu()} {versions} {settings}".encode()]
    dependencies += [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    digest = _compute_digest(b"".join(dependencies))
    cache_root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    directory = Path(os.path.expanduser(cache_root), "streamlearn", f"kernels-{digest.hex()}")
    with suppress(OSError):
        os.utime(directory)
    return directory


def read_entry(key: str) -> bytes | None:
    """Return the bytes stored under `key`, or None if they are missing or corrupt."""
    with suppress(OSError):
        content = _get_entry_path(key).read_bytes()
        if content[:DIGEST_BYTES] == _compute_digest(code := content[DIGEST_BYTES:]):
            return code
    return None


def write_entry(key: str, code: bytes) -> None:
    """Store `code` under `key`, and delete the cache directories that have expired."""
    try:
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        with open_output(_get_entry_path(key)) as file:
            file.write(_compute_digest(code) + code)
    except (OSError, StreamlearnError) as error:
        _log_write_error(error.__cause__ or error)
    with suppress(OSError):
        for directory in get_cache_directory().parent.glob("kernels-*"):
            if directory.stat().st_mtime < time.time() - EXPIRY_SECONDS:
                shutil.rmtree(directory)


@functools.cache
def log_compilation() -> None:
    """Log, once for each process, that kernels are being compiled and whether they are cached."""
    try:
        # The cache directory is not created here: its existence shows that the compiler works.
        directory = next(
            path
            for path in (get_cache_directory(), *get_cache_directory().parents)
            if os.path.lexists(path)
        )
        with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        _log_write_error(error)
    else:
        logging.getLogger("streamlearn").info("Compiling for this machine; later runs skip this.")


def _log_write_error(error: BaseException) -> None:
    global _has_logged_write_error
    if not _has_logged_write_error:
        _has_logged_write_error = True
        logging.getLogger("streamlearn").info(
            "Compiling on every run, because the kernel cache %s cannot be written: %s. "
            "Set NUMBA_CACHE_DIR to a writable directory with free space.",
            get_cache_directory().parent,
            getattr(error, "strerror", None) or error,
        )


def link_object_code(code: bytes) -> int:
    """Link `code` and return ENTRY_SYMBOL's address. An unresolved symbol raises RuntimeError."""
    builder = load_llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol(ENTRY_SYMBOL).link(
        _get_linker(), f"kernel {next(_library_ids)}"
    )
    _linked_libraries.append(library)
    return library[ENTRY_SYMBOL]


@functools.cache
def _get_linker() -> object:
    # LLVM's older linker can put sections further apart than ARM can address, and then aborts.
    return load_llvm().create_lljit_compiler(use_jit_link=sys.platform == "linux")


def _get_entry_path(key: str) -> Path:
    return get_cache_directory() / _compute_digest(key.encode()).hex()


def _compute_digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]
