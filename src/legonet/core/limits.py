"""The cores and memory that this process may use, within the limits of a container or a cluster's job."""

import os
from collections.abc import Iterator
from functools import cache
from math import ceil
from pathlib import Path, PurePosixPath

_OWN_GROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _limits(controller: str, version_2: str, *version_1: str) -> Iterator[list[int]]:
    """The numbers in these files, for each of Linux's control groups around this process that sets them."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else ():
        _, controllers, own = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        inner = PurePosixPath(own.lstrip("/"))
        for group in (inner, *inner.parents):
            files = [
                _CGROUPS / controllers / group / name for name in (version_1 if controllers else [version_2])
            ]
            words = [word for file in files if file.is_file() for word in file.read_text().split()]
            if words and all(word.isdecimal() for word in words):  # "max" and -1 mean no limit
                yield [int(word) for word in words]


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(ceil(quota / period) for quota, period in quotas)])


def free_memory_bytes() -> int:
    """Other processes under the same limit are not counted against it."""
    import psutil

    held = psutil.Process().memory_info()
    # Pages of mapped files, such as libraries and cached scans, are given up when room is needed.
    own = held.rss - getattr(held, "shared", 0)
    caps = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return int(min([psutil.virtual_memory().available, *(cap - own for (cap,) in caps)]))
