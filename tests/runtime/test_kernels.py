"""Test kernel invocation, caching and portability."""

import ast
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import ROOT, fit_linear, predict_all, run_python, write_file

from streamlearn.runtime.arithmetic import jitable
from streamlearn.runtime.jit.fingerprint import compute_fingerprint
from streamlearn.runtime.jit.kernel import kernel

COUNT_ROWS_PROGRAM = """if True:
    import logging, sys
    from streamlearn.io.source import open_batches
    from streamlearn.options import InputOptions
    from streamlearn.runtime.engine import select_engine
    select_engine("numba")
    logging.basicConfig(level="INFO")
    print(sum(len(batch.parse()) for batch in open_batches("t.csv", InputOptions())))
    print("numba" in sys.modules)
"""


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.delenv("STREAMLEARN_KERNELS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_file("t.csv", "a,b\nx,y\n")
    return tmp_path / "cache"


class AffineParameters(NamedTuple):
    rate: np.float32
    offsets: np.ndarray


def test_kernel_accepts_scalars_tuples_and_strided_arrays(monkeypatch):
    monkeypatch.setattr("streamlearn.runtime.jit.cache.write_entry", lambda key, cache_path: None)

    @kernel
    def apply_affine(parameters, x, shape, out) -> int:
        for row in range(shape[0]):
            for column in range(shape[1]):
                out[row, column] = parameters.rate * x[row, column] + parameters.offsets[column]
        return -x.size

    matrix = np.arange(48).reshape(6, 8)
    parameters = AffineParameters(np.float32(0.5), np.arange(8.0))
    for x in (matrix, matrix[::2, 1::3], matrix.T, matrix.astype(np.uint8), matrix[:0]):
        out = np.empty(x.shape)
        assert apply_affine(parameters, x, x.shape, out) == -x.size
        np.testing.assert_array_equal(out, 0.5 * x + np.arange(x.shape[1]))


@pytest.mark.slow
def test_cache_hit_skips_numba_import_and_corrupt_cache_is_rebuilt(empty_cache):
    assert "Compiling" in run_python(COUNT_ROWS_PROGRAM).stderr
    result = run_python(COUNT_ROWS_PROGRAM)
    assert (result.stdout, result.stderr) == ("1\nFalse\n", "")
    for cache_path in empty_cache.glob("streamlearn/kernels-*/*"):
        cache_path.write_bytes(cache_path.read_bytes()[:-100] + bytes([255]) * 100)
    result = run_python(COUNT_ROWS_PROGRAM)
    assert result.stdout == "1\nTrue\n" and "Compiling" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("variable_name", ["BOUNDSCHECK", "DISABLE_JIT", "DEBUGINFO"])
def test_numba_variables_are_overridden_and_use_a_separate_cache(
    variable_name, empty_cache, monkeypatch
):
    monkeypatch.setenv(f"NUMBA_{variable_name}", "1")
    assert run_python(COUNT_ROWS_PROGRAM).stdout == "1\nTrue\n"
    assert run_python(COUNT_ROWS_PROGRAM).stdout == "1\nFalse\n"
    program = (
        "from streamlearn.runtime.jit import cache; print(cache.get_cache_directory().exists())"
    )
    monkeypatch.delenv(f"NUMBA_{variable_name}")
    assert run_python(program).stdout == "False\n"


@pytest.mark.slow
def test_thread_settings_and_cache_location_do_not_invalidate_the_cache(empty_cache, monkeypatch):
    run_python(COUNT_ROWS_PROGRAM)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(empty_cache.rename("moved_cache")))
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    monkeypatch.setenv("NUMBA_THREADING_LAYER", "workqueue")
    result = run_python(COUNT_ROWS_PROGRAM)
    assert (result.stdout, result.stderr) == ("1\nFalse\n", "")


@pytest.mark.slow
def test_unwritable_cache_is_reported_once_with_its_cause(empty_cache):
    empty_cache.write_text("a file blocks the cache directory")
    result = run_python(COUNT_ROWS_PROGRAM)
    assert result.stdout == "1\nTrue\n"
    [message] = result.stderr.splitlines()
    assert str(empty_cache) in message and "Not a directory" in message
    assert "NUMBA_CACHE_DIR" in message and "later runs" not in message


PROGRAM = """
LIMIT, TABLE, UNUSED = 5, np.array([1, 2]), 7
class Pair(NamedTuple):
    low: int
    high: int
    @jitable
    def gap(self): return self.high - self.low
@jitable
def inner(x, by=3): return min(x, LIMIT) + TABLE[0] * by
@jitable
def outer(x): return inner(x) * 2
@jitable
def other(x): return x + 11
def top(pair) -> int: return outer(pair.gap())
"""


@pytest.mark.parametrize(
    ("old_text", "new_text", "is_key_changed"),
    [
        ("= 5,", "= 6,", True),
        ("[1, 2]", "[4, 2]", True),
        ("by=3", "by=4", True),
        ("min(", "max(", True),
        ("* 2", "* 2.0", True),
        ("high - self", "high + self", True),
        ("low: int\n    high: int", "high: int\n    low: int", True),
        (", 7", ", 8", False),
        ("+ 11", "+ 12", False),
        ("def top", "# a comment\ndef top", False),
    ],
)
def test_fingerprint_changes_only_with_the_kernel_dependencies(old_text, new_text, is_key_changed):
    def compute_key(program):
        names = {"np": np, "NamedTuple": NamedTuple, "jitable": jitable, "__name__": "program"}
        exec(program, names)
        return compute_fingerprint(names["top"], ((names["Pair"], 2), int, int))

    assert old_text in PROGRAM
    assert (
        compute_key(PROGRAM) != compute_key(PROGRAM.replace(old_text, new_text))
    ) == is_key_changed


def test_only_the_jit_package_imports_numba_and_llvmlite():
    jit_directory = Path(kernel.__code__.co_filename).parent
    private_modules = {path.stem for path in jit_directory.glob("*.py")} - {"cpu", "kernel"}
    for path in set((ROOT / "streamlearn").rglob("*.py")) - set(jit_directory.glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    assert parts[0] not in ("numba", "llvmlite"), path
                    assert not private_modules & {
                        b for a, b in pairwise(parts) if a == jit_directory.name
                    }, path


@pytest.mark.slow
def test_kernels_run_with_an_unwritable_cache(empty_cache):
    write_file(empty_cache, "a file blocks the cache directory")
    assert run_python(COUNT_ROWS_PROGRAM).stdout == "1\nTrue\n"


@pytest.mark.slow
def test_cpu_without_simd_extensions_gives_identical_predictions(empty_cache):
    rows = str(ROOT / "tests/models/rows.csv")
    options = {"label": "cancelled", "tokens": "note", "passes": 1, "model": "linear"}
    result = run_python(f"""if True:
        import streamlearn, streamlearn.runtime.jit.cache as cache
        cache.get_host_cpu = lambda: dict(cpu="", features="")
        print(next(streamlearn.fit({rows!r}, **{options!r}).predict({rows!r})).tolist())
    """)
    assert result.stdout.strip() == str(predict_all(fit_linear(rows, **options), rows).tolist())


@pytest.mark.slow
def test_overloads_do_not_affect_user_numba_code(empty_cache):
    result = run_python("""if True:
        import collections, numba, streamlearn
        rows = [dict(x="ab"[n % 2], y=n % 2) for n in range(9)]
        streamlearn.fit(rows, label="y", model="linear", passes=1)
        Loan = collections.namedtuple("Loan", "rate weight")
        print(numba.njit(lambda loan: loan.rate * loan.weight)(Loan(2, 3.5)))
    """)
    assert result.stdout == "7.0\n"
