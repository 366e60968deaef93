"""The model file: one safetensors file, with a JSON description and a checksum."""

import json
import math
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any

import safetensors
from isal.isal_zlib import crc32

from streamlearn.errors import ModelError
from streamlearn.learners.tensors import State, Tensors, copy_tensors
from streamlearn.runtime.arithmetic import Array
from streamlearn.runtime.files import FilePath, open_output
from streamlearn.runtime.tables import RowSelection
from streamlearn.storage import migrations

FORMAT = 3
METADATA_KEY = "streamlearn"


def write_model_file(path: FilePath, description: dict[str, Any], arrays: Tensors) -> None:
    metadata = {"format": FORMAT, "checksum": _compute_checksum(description, arrays), **description}
    # The library's writers need each array whole, which would double the table's memory.
    sorted_arrays = sorted(arrays.items(), key=lambda item: (-item[1].dtype.itemsize, item[0]))
    header: dict[str, Any] = {"__metadata__": {METADATA_KEY: json.dumps(metadata)}}
    end_offset = 0
    for name, array in sorted_arrays:
        dtype_name = f"{array.dtype.kind.upper()}{8 * array.dtype.itemsize}"
        start_offset = end_offset
        end_offset += math.prod(array.shape) * array.dtype.itemsize
        header[name] = {
            "dtype": dtype_name,
            "shape": array.shape,
            "data_offsets": [start_offset, end_offset],
        }
    header_bytes = json.dumps(header).encode()
    header_bytes += b" " * (-len(header_bytes) % 8)
    with open_output(path) as file:
        file.write(len(header_bytes).to_bytes(8, "little") + header_bytes)
        for _, array in sorted_arrays:
            file.writelines(_iter_bytes(array))


def read_model_file(path: FilePath) -> tuple[dict[str, Any], State]:
    try:
        if stat.S_ISFIFO(os.stat(path).st_mode):
            raise ModelError(
                f"cannot read the model {path}: it is a pipe; expected a regular file.\n"
                "Write the model to a file first."
            )
        open(path, "rb").close()
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}.") from None
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            description = json.loads(file.metadata()[METADATA_KEY])
            version, checksum = int(description.pop("format")), description.pop("checksum", None)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except Exception as error:
        raise create_damaged_model_error(path, error) from None
    if version > FORMAT:
        raise ModelError(
            f"{path} has model format {version}, newer than this streamlearn's {FORMAT}.\n"
            "Upgrade streamlearn."
        )
    if version < 1 or checksum != _compute_checksum(description, arrays):
        raise create_damaged_model_error(path, "its checksum does not match")
    try:
        migrations.migrate_to_current_format(version, description, arrays)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise create_damaged_model_error(path, error) from None
    return description, arrays


def create_pickle_state(
    description: dict[str, Any], arrays: Tensors
) -> tuple[dict[str, Any], State]:
    """Return the versioned `description` and a picklable copy of `arrays`."""
    return {"format": FORMAT, **description}, copy_tensors(arrays)


def read_pickle_state(state: tuple[dict[str, Any], State]) -> tuple[dict[str, Any], State]:
    """Return the description and arrays in the current format. Format 2 stored no version."""
    description, arrays = state
    migrations.migrate_to_current_format(description.pop("format", 2), description, arrays)
    return description, arrays


def create_damaged_model_error(path: FilePath, cause: object) -> ModelError:
    return ModelError(
        f"{path} is damaged, truncated or not a streamlearn model ({str(cause)[:100]})."
    )


def _iter_bytes(array: Array | RowSelection) -> Iterator[memoryview]:
    for chunk in array.iter_chunks() if isinstance(array, RowSelection) else [array]:
        yield chunk.reshape(-1).view("u1").data


def _compute_checksum(
    description: dict[str, Any], arrays: Mapping[str, Array | RowSelection]
) -> int:
    checksum = crc32(json.dumps(description).encode())
    for name, array in sorted(arrays.items()):
        checksum = crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        for chunk in _iter_bytes(array):
            checksum = crc32(chunk, checksum)
    return checksum
