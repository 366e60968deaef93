"""Fuzz the CSV reader, training and the model loader: `fuzz.py SECONDS`.

An input may be rejected with a StreamlearnError. Any other exception or warning is a failure.
"""

import contextlib
import io
import itertools
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

sys.path.extend(str(Path(__file__).parents[2] / directory) for directory in ("tests", "tests/io"))

import helpers
import test_reading

import streamlearn
from streamlearn.io.csv import blocks
from streamlearn.storage.model_file import read_model_file, write_model_file

FuzzTarget = Callable[[int], None]  # takes a seed, and raises if it finds a defect

INSERTED_BYTES = [
    b"", b",", b";", b"\t", b'"', b"\n", b"\r", b" ", b"\0", b"\xff", b"\xef\xbb\xbf", b"1", b"e",
    b"/", b".", b"sep=", b"NA", b"-",
]  # fmt: skip
INVALID_JSON_VALUES = [None, -1, 0, 10**12, 1e300, "", "x", [], [[]], {}, True]
MODEL_OPTIONS = [
    {"model": "linear"},
    {"model": "trees"},
    {"model": "auto"},
    {"model": "linear"},
    {"model": "net"},
    {"model": "counts", "key": "city"},
    {"cross": "*,*", "tokens": "city"},
]


def set_block_bytes(size: int) -> None:
    blocks.BLOCK_BYTES = size


def mutate_csv(data: bytes, rng: random.Random) -> bytes:
    """Return `data` with random short byte ranges replaced, half of them near the header."""
    for _ in range(rng.randint(1, 6)):
        offset = rng.randrange(min(len(data), rng.choice([60, 10**6])) + 1)
        insertion = rng.choice(INSERTED_BYTES) * rng.randint(1, 3)
        data = data[:offset] + insertion + data[offset + rng.randint(0, 4) :]
    return data


def mutate_json(value: Any, rng: random.Random) -> Any:
    """Replace `value`, or one value nested in it, with one of INVALID_JSON_VALUES."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutate_json(value[key], rng)
        return value
    return rng.choice(INVALID_JSON_VALUES)


def truncate_or_flip_bit(data: bytes, rng: random.Random) -> bytes:
    offset = rng.randrange(len(data))
    if rng.random() < 0.3:
        return data[:offset]
    return data[:offset] + bytes([data[offset] ^ 1 << rng.randrange(8)]) + data[offset + 1 :]


def fuzz_block_boundaries(seed: int) -> None:
    test_reading.check_last_row_end(seed)
    test_reading.check_round_trip(seed, set_block_bytes, lambda rng, size: [rng.randrange(1, size)])


def fuzz_parsers(seed: int) -> None:
    """Check that the fast path and Arrow's parser agree on malformed CSV, at any block size."""
    rng, results = random.Random(seed), []
    data = mutate_csv(test_reading.create_random_file(rng)[0], rng)
    options = {"skip_bad_rows": rng.random() < 0.5}
    for uses_kernels, block_bytes in ((True, 1 << 20), (False, rng.randint(1, 200))):
        set_block_bytes(block_bytes)
        try:
            results.append(
                test_reading.read_rows(io.BytesIO(data), uses_kernels=uses_kernels, **options)
            )
        except streamlearn.DataError as error:
            assert "truncated" not in str(error), error
            results.append(None)
    assert results[0] == results[1]


def fuzz_training(seed: int) -> None:
    rng = random.Random(seed)
    set_block_bytes(rng.choice([100, 1 << 20]))
    rows = helpers.generate_bookings(rng.choice([3, 40]), seed)
    data = mutate_csv(helpers.format_csv(rows, delimiter=rng.choice(",;\t")).encode(), rng)
    options = {"skip_bad_rows": rng.random() < 0.7}
    fit_options = {"label": "cancelled", "passes": 1, "bits": 12, **rng.choice(MODEL_OPTIONS)}
    with contextlib.suppress(streamlearn.StreamlearnError):
        model = streamlearn.fit(io.BytesIO(data), **fit_options, **options)
        model.evaluate(io.BytesIO(mutate_csv(data, rng)), **options)
    with contextlib.suppress(streamlearn.StreamlearnError):
        streamlearn.convert(io.BytesIO(data), "out.vw", label="cancelled", **options)
        streamlearn.profile(io.BytesIO(data), label="cancelled", **options)


def fuzz_model_loader(seed: int) -> None:
    """Load a corrupt file, or one with invalid contents and a valid checksum."""
    rng = random.Random(seed)
    model_index = rng.randrange(len(MODEL_OPTIONS))
    if not (path := Path(f"{model_index}.model")).exists():
        rows = helpers.generate_bookings(99)
        streamlearn.fit(rows, path, label="cancelled", bits=12, **MODEL_OPTIONS[model_index])
    if rng.random() < 0.3:
        Path("invalid.model").write_bytes(truncate_or_flip_bit(path.read_bytes(), rng))
    else:
        metadata, tensors = read_model_file(path)
        if rng.random() < 0.7:
            key = rng.choice(["schema", "labels", "settings", "task"])
            metadata[key] = mutate_json(metadata[key], rng)
        else:
            name, tensor = rng.choice(list(tensors.items()))
            tensors[name] = rng.choice([tensor[1:], tensor * 99, tensor.astype("f8")])
        write_model_file("invalid.model", metadata, tensors)
    with (
        contextlib.suppress(streamlearn.StreamlearnError),
        warnings.catch_warnings(action="ignore"),
    ):
        streamlearn.load("invalid.model").evaluate(helpers.generate_bookings(5))


TARGETS = [fuzz_block_boundaries, fuzz_parsers, fuzz_training, fuzz_model_loader]


def find_failures(targets: Sequence[FuzzTarget], seeds: Iterable[int]) -> dict[str, str]:
    """Run each target on each seed, and write its files to the working directory.

    Print and return the first failure for each target and source line.
    """
    failures: dict[str, str] = {}
    for seed in seeds:
        for target in targets:
            try:
                target(seed)
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                location = f"{target.__name__} at {frame.filename}:{frame.lineno}"
                if location not in failures:
                    failures[location] = f"seed {seed}: {error!r:.200}"
                    print(f"{location}, {failures[location]}")
    return failures


def main() -> None:
    deadline, counter = time.monotonic() + float(sys.argv[1]), itertools.count()
    warnings.filterwarnings("error", module="streamlearn")
    warnings.filterwarnings("ignore", category=streamlearn.StreamlearnWarning)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        seeds = itertools.takewhile(lambda _: time.monotonic() < deadline, counter)
        failures = find_failures(TARGETS, seeds)
    print(f"{next(counter) - 1:,} seeds, {len(failures)} distinct failures")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
