"""The CPU and memory limits of this process, including those of its cgroups."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC_DIRECTORY = Path("/proc")


def count_cores() -> int:
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return math.ceil(min(core_count or 1, _get_cpu_quota()))


def get_available_memory() -> float:
    """Return the smallest known memory limit in bytes, or infinity if there is none."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(IndexError):
        limits.append(
            1024 * int(_read_text(PROC_DIRECTORY / "meminfo").split("MemAvailable:")[1].split()[0])
        )
    for group in _list_cgroup_directories("memory"):
        limit = _read_text(group / "memory.max") or _read_text(group / "memory.limit_in_bytes")
        if limit.isdigit():
            limits.append(int(limit))
    return min(limits)


@functools.cache
def _get_cpu_quota() -> float:
    quotas = [math.inf]
    for group in _list_cgroup_directories("cpu"):
        quota, _, period = _read_text(group / "cpu.max").partition(" ")
        if not quota:
            quota = _read_text(group / "cpu.cfs_quota_us")
            period = _read_text(group / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():  # no limit is "max", or -1
            quotas.append(int(quota) / int(period))
    return min(quotas)


@functools.cache
def _list_cgroup_directories(controller: str) -> list[Path]:
    """List the directories of this process's cgroup and its ancestors: any may set a limit."""
    directories = []
    for line in _read_text(PROC_DIRECTORY / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):  # version 2 lists none
            continue
        for root, mount_point in _list_cgroup_mounts(controller if controllers else None):
            # A container may have only a subtree of the hierarchy mounted.
            is_in_mount = Path(group).is_relative_to(root)
            relative_path = Path(group).relative_to(root) if is_in_mount else Path()
            directories += [mount_point / path for path in (relative_path, *relative_path.parents)]
    return directories


def _list_cgroup_mounts(controller: str | None) -> Iterator[tuple[str, Path]]:
    """Yield the root cgroup and mount point of each v1 mount of `controller`, or v2 if None."""
    for line in _read_text(PROC_DIRECTORY / "self/mountinfo").splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem_type, *_, options = filesystem_fields.split(" ")
        is_version_1 = filesystem_type == "cgroup" and controller in options.split(",")
        if is_version_1 or (filesystem_type == "cgroup2" and controller is None):
            root, mount_point = mount_fields.split(" ")[3:5]
            yield root, Path(mount_point)


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
