"""The bounds-checked kernel back end: its selection, its checks, and its use as the fallback."""

from typing import NamedTuple

import numpy as np
import pytest

from streamlearn.errors import StreamlearnError, UsageError
from streamlearn.runtime.arithmetic import jitable
from streamlearn.runtime.jit import cache, cached_backend, checked_backend, compiler, cpu, selftest
from streamlearn.runtime.jit import kernel as kernel_module
from streamlearn.runtime.jit.cpu import BLOCK_LANES, LANES
from streamlearn.runtime.jit.kernel import kernel


@pytest.fixture(autouse=True)
def select_checked_backend(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_KERNELS", "checked")


class Buffer(NamedTuple):
    items: np.ndarray

    @jitable
    def get_item(self, index):
        return self.items[index]


@jitable
def get_item(array, index):
    return array[index]


def read_directly(array, index) -> int:
    return array[index]


def write_directly(array, index) -> None:
    array[index] = 1


def read_through_function(array, index) -> int:
    return get_item(array, index)


def read_through_method(buffer, index) -> int:
    return buffer.get_item(index)


@pytest.mark.parametrize(
    "function", [read_directly, write_directly, read_through_function, read_through_method]
)
def test_out_of_range_index_raises_index_error(function):
    storage = np.zeros(20, np.int64)
    array = storage[5:15]
    argument = Buffer(array) if function is read_through_method else array
    run_kernel = kernel(function)
    assert run_kernel(argument, 9) == 0
    for index in (10, -11):
        with pytest.raises(IndexError, match=rf"{function.__name__}: index is out of bounds"):
            run_kernel(argument, index)
    assert not storage[:5].any() and not storage[15:].any()


def test_numba_boundscheck_variable_does_not_disable_the_checks(monkeypatch):
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0")
    with pytest.raises(IndexError):
        kernel(read_directly)(np.zeros(8, np.int16)[:4], 4)


def load_word(array, index) -> None:
    cpu.load_word(array, index)


def store_word(array, index) -> None:
    cpu.store_word(array, index, 0)


def match_bytes(array, index) -> None:
    cpu.match_bytes_equal(array, index, 0)


def move_bytes_from(array, index) -> None:
    cpu.move_bytes(array, index, array, 0, 5)


def move_bytes_to(array, index) -> None:
    cpu.move_bytes(array, 0, array, index, 5)


def load_block(array, index) -> None:
    cpu.load_block(array, index)


def store_vector(array, index) -> None:
    cpu.store(array, index, cpu.load(array, 0))


def load_masked(array, index) -> None:
    cpu.load_masked(array, index, 3)


def store_masked(array, index) -> None:
    cpu.store_masked(array, index, cpu.load(array, 0), 100)


def append_sums(array, index) -> None:
    cpu.append_sums(array, 0, 1, 0, -1, array, index)


def gather_pairs(array, index) -> None:
    cpu.gather_pairs(array, array, index)


@pytest.mark.parametrize(
    ("function", "dtype", "accessed_item_count"),
    [
        (load_word, np.uint8, 8),
        (store_word, np.uint32, 2),
        (match_bytes, np.uint8, 64),
        (move_bytes_from, np.uint8, 5),
        (move_bytes_to, np.uint8, 5),
        (load_block, np.float32, BLOCK_LANES),
        (store_vector, np.float32, LANES),
        (load_masked, np.float32, 3),
        (store_masked, np.float32, LANES),
        (append_sums, np.uint32, LANES),
        (gather_pairs, np.uint32, LANES),
    ],
)
def test_intrinsic_checks_its_whole_access(function, dtype, accessed_item_count):
    array, run_kernel = np.zeros((4, 25), dtype), kernel(function)
    last_valid_index = array.size - accessed_item_count
    run_kernel(array, last_valid_index)
    for index in (last_valid_index + 1, -1, 1 << 62):
        with pytest.raises(IndexError, match=r"out of bounds for `\w+` of cpu\."):
            run_kernel(array, index)


def test_gather_checks_each_slot_index():
    @kernel
    def gather(table, slots) -> None:
        cpu.gather_pairs(table, slots, 0)

    table, slots = np.zeros(LANES, np.uint64), np.arange(LANES, dtype=np.uint32)
    gather(table, slots)
    slots[7] = LANES
    with pytest.raises(IndexError, match=r"`table` of cpu\.gather_pairs"):
        gather(table, slots)


def test_flattened_view_spans_rows_and_ends_with_the_array():
    @kernel
    def read_from_second_row(matrix, index) -> int:
        return cpu.flatten(matrix[1:])[index]

    matrix = np.arange(16).reshape(4, 4)[:3]
    assert read_from_second_row(matrix, 7) == 11
    with pytest.raises(IndexError):
        read_from_second_row(matrix, 8)


def test_prefetch_and_empty_masked_load_may_be_out_of_bounds():
    @kernel
    def sum_no_lanes(array, index) -> int:
        cpu.prefetch(array, index)
        return int(cpu.reduce_sum(cpu.load_masked(array, index, 0)))

    assert sum_no_lanes(np.ones(4, np.float32), 1000) == 0


def test_unknown_backend_name_is_rejected(monkeypatch):
    monkeypatch.setenv("STREAMLEARN_KERNELS", "safe")
    with pytest.raises(UsageError, match="KERNELS is 'safe'; expected cached or checked"):
        kernel(read_directly)(np.arange(3), 1)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """Select the default back end, with an empty cache and with neither self-test run yet."""
    monkeypatch.delenv("STREAMLEARN_KERNELS")
    monkeypatch.setattr(cache, "get_cache_directory", lambda: tmp_path / "kernels")
    monkeypatch.setattr(kernel_module, "_has_cached_backend_failed", False)
    for backend in (cached_backend, checked_backend):
        backend._verify_backend.cache_clear()
    return tmp_path / "kernels"


def link_wrong_code(object_code, function, arguments):
    return lambda arguments, words: 0


def raise_link_error(object_code):
    raise RuntimeError("unresolved symbol")


@pytest.mark.parametrize(
    ("module", "name", "value", "expected_cause"),
    [
        (cached_backend, "_link_kernel", link_wrong_code, "wrong result"),
        (cache, "link_object_code", raise_link_error, "unresolved symbol"),
        (compiler, "_optimize_and_emit", None, "not callable"),
    ],
)
def test_failed_self_test_falls_back_to_the_checked_backend(
    module, name, value, expected_cause, cache_directory, monkeypatch, caplog
):
    monkeypatch.setattr(module, name, value)
    run_kernel = kernel(read_through_function)
    assert run_kernel(np.arange(10, 15), 4) == 14
    assert kernel(read_through_method)(Buffer(np.arange(3)), 2) == 2
    with pytest.raises(IndexError):
        run_kernel(np.arange(10)[:5], 5)
    [warning] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "Falling back to bounds-checked kernels" in warning and expected_cause in warning
    assert not cache_directory.exists()


def test_passed_self_test_keeps_the_cached_backend(cache_directory, caplog):
    assert kernel(read_through_function)(np.arange(10)[:5], 5) == 5  # unchecked, within the base
    assert cache_directory.exists() and "Falling back" not in caplog.text


def test_failure_of_both_backends_suggests_the_numpy_engine(cache_directory, monkeypatch):
    def return_wrong_result(function, matrix, out) -> int:
        return matrix.shape[0]

    monkeypatch.setattr(selftest, "transform_last_column", return_wrong_result)
    with pytest.raises(StreamlearnError, match=r"(?s)wrong result.*--engine numpy"):
        kernel(read_directly)(np.arange(3), 1)
    assert not cache_directory.exists()
