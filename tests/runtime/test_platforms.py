"""Behaviour under simulated cgroups, restricted file systems and other platforms."""

import errno
import os
import stat
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    fit_linear,
    generate_bookings,
    list_current_directory,
    run_command,
    run_python,
    write_file,
)
from packaging.requirements import Requirement

import streamlearn
from streamlearn.runtime import limits
from streamlearn.runtime.files import write_chunks
from streamlearn.runtime.progress import Progress

CGROUP_V2_MOUNT = "30 2 0:3 / {} rw shared:4 - cgroup2 cgroup2 rw"
CGROUP_V1_MOUNT = "30 2 0:3 {root} {{}} rw - cgroup cgroup rw,cpu,memory"
CGROUP_LAYOUTS = {
    "leaf cgroup": ("0::/a/b", CGROUP_V2_MOUNT, {"a/b/memory.max": 5000, "a/b/cpu.max": "250 100"}),
    "parent": (
        "0::/a/b",
        CGROUP_V2_MOUNT,
        {"a/memory.max": 5000, "a/cpu.max": "300 100", "a/b/memory.max": "max"}
        | {"a/b/cpu.max": "max 100", "other/memory.max": 1, "memory.max": 9000},
    ),
    "namespace": ("0::/", CGROUP_V2_MOUNT, {"memory.max": 5000, "cpu.max": "300 100"}),
    "version 1": (
        "3:pids:/other\n2:cpu,memory:/a",
        CGROUP_V1_MOUNT.format(root="/"),
        {"a/memory.limit_in_bytes": 5000, "a/cpu.cfs_quota_us": 300, "a/cpu.cfs_period_us": 100}
        | {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100, "other/memory.limit_in_bytes": 1},
    ),
    "mounted subtree": (
        "2:cpu,memory:/docker/x/a",
        CGROUP_V1_MOUNT.format(root="/docker/x"),
        {"a/memory.limit_in_bytes": 5000, "cpu.cfs_quota_us": 300, "cpu.cfs_period_us": 100},
    ),
}


@pytest.mark.parametrize("layout_name", CGROUP_LAYOUTS)
def test_limits_come_from_the_process_cgroup_and_its_ancestors(layout_name):
    cgroup_text, mount_template, limit_files = CGROUP_LAYOUTS[layout_name]
    files = {
        "proc/self/cgroup": cgroup_text,
        "proc/self/mountinfo": mount_template.format("groups"),
    }
    for path, value in (files | {f"groups/{a}": b for a, b in limit_files.items()}).items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_file(path, f"{value}\n")
    result = run_python(f"""if True:
        import os, pathlib, {limits.__name__} as limits
        limits.PROC_DIRECTORY = pathlib.Path("proc")
        os.sched_getaffinity = lambda _: range(64)
        print(limits.count_cores(), limits.get_available_memory())
    """)
    assert result.stdout == "3 5000\n"


def create_failing_function(error_number):
    def raise_error(*_, **__):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


def test_write_preserves_mode_where_chmod_and_fsync_are_unsupported(monkeypatch):
    os.chmod(write_file("out", "old"), 0o600)
    for name in ("chmod", "fchmod", "fsync"):
        monkeypatch.setattr(os, name, create_failing_function(errno.ENOTSUP))
    write_chunks("out", [b"new"])
    assert Path("out").read_text() == "new" and stat.S_IMODE(os.stat("out").st_mode) == 0o600


@pytest.mark.parametrize("has_o_tmpfile", [True, False])
def test_failed_fsync_keeps_the_old_file(has_o_tmpfile, monkeypatch):
    write_file("out", "old")
    monkeypatch.setattr(os, "fsync", create_failing_function(errno.EIO))
    if not has_o_tmpfile:
        monkeypatch.delattr(os, "O_TMPFILE")
    with pytest.raises(streamlearn.StreamlearnError, match="cannot write out"):
        write_chunks("out", [b"new"])
    assert Path("out").read_text() == "old" and list_current_directory() == ["out"]


@pytest.mark.slow
def test_fit_and_predict_run_without_posix_only_apis(train_path, test_path):
    result = run_python("""if True:
        import ctypes, mmap, os, sys
        import numpy, pyarrow.compute, pyarrow.csv, streamlearn.cli.main as cli
        from streamlearn.runtime.jit import cache, compiler
        cache._get_linker()  # it and `compiler` must see the real platform
        from streamlearn.dataset import spool
        spool.CHUNK_BYTES = 20_000
        for name in "sysconf sched_getaffinity fchmod register_at_fork O_TMPFILE pread".split():
            delattr(os, name)
        del mmap.MAP_PRIVATE, mmap.MAP_ANONYMOUS, mmap.MADV_HUGEPAGE
        def open_file_only(path, flags, mode=0o777, real=os.open):  # and no dir_fd
            if os.path.isdir(path):
                raise PermissionError(path)
            return real(path, flags, mode)
        os.open, sys.platform = open_file_only, "win32"
        cli.main("fit train.csv --label cancelled -o m".split(), standalone_mode=False)
        cli.main("predict m test.csv -o out".split(), standalone_mode=False)
        sys.argv[1:] = "fit train.csv --label cancelled -o m --engine vw".split()
        print(cli._invoke_command())
    """)
    assert result.stdout == "1\n" and "does not run on Windows" in result.stderr
    assert Path("out").read_text() == run_command("predict", "m", test_path).stdout


def test_output_escapes_characters_outside_the_stdout_encoding():
    fit_linear([{"x": "ab"[n % 2], "y": "猫犬"[n % 2]} for n in range(50)], "m", label="y")
    assert (
        "\\u732b"
        in run_command("inspect", "m", env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout
    )


def test_vw_engine_reports_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "vowpalwabbit", None)
    with pytest.raises(streamlearn.StreamlearnError, match="pip install vowpalwabbit"):
        fit_linear(generate_bookings(50), label="cancelled", engine="vw")


@pytest.mark.parametrize(
    ("version", "system", "machine", "is_required"),
    [
        ("3.11", "linux", "x86_64", True),
        ("3.14", "darwin", "arm64", True),
        ("3.15", "linux", "x86_64", False),
        ("3.12", "linux", "ppc64le", False),
    ],
)
def test_vowpalwabbit_is_required_only_where_it_has_a_wheel(version, system, machine, is_required):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (marker,) = (
        requirement.marker
        for requirement in map(Requirement, dependencies)
        if requirement.name == "vowpalwabbit"
    )
    environment = {"python_version": version, "sys_platform": system, "platform_machine": machine}
    assert marker.evaluate(environment) == is_required


def test_progress_bar_creates_no_semaphore():
    result = run_python(f"""if True:
        import sys, {Progress.__module__} as module
        progress = module.Progress()
        progress.is_shown = True
        progress.advance(1)
        print("multiprocessing.synchronize" in sys.modules)
    """)
    assert result.stdout == "False\n"
