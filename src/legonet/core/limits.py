"""The cores and memory that this process may use, within the limits of a container or a cluster's job."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from math import ceil
from pathlib import Path, PurePosixPath

_OWN_GROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of Linux's control groups around this process."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.is_file() else ():
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inner = PurePosixPath(own.lstrip("/"))
            yield from (_CGROUPS / controllers / group for group in (inner, *inner.parents))


def _words(group: Path, *names: str) -> list[str]:
    """Versions 1 and 2 name their files differently, so a group has only some of these."""
    return [word for name in names if (group / name).is_file() for word in (group / name).read_text().split()]


def _limits(controller: str, *names: str) -> Iterator[tuple[Path, list[int]]]:
    for group in _groups(controller):
        words = _words(group, *names)
        if words and all(word.isdecimal() for word in words):  # "max" and -1 mean no limit
            yield group, [int(word) for word in words]


def _held_bytes(group: Path) -> int:
    """By all its processes. Mapped files, such as cached scans, are given up when room is needed."""
    pairs = pairwise(_words(group, "memory.stat"))
    return sum(int(value) for name, value in pairs if name in ("anon", "total_rss"))


@cache
def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(ceil(quota / period) for _, (quota, period) in quotas)])


def free_memory_bytes() -> int:
    import psutil

    caps = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return int(
        min([psutil.virtual_memory().available, *(cap - _held_bytes(group) for group, (cap,) in caps)])
    )
