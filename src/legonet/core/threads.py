"""Work on several cases at once, with threads: decompression, NumPy and torch all release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from math import ceil
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


@cache
def usable_cores() -> int:
    """The cores that this process may use, within its affinity and a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if _CPU_QUOTA.is_file():
        quota, period = _CPU_QUOTA.read_text().split()
        if quota != "max":
            cores = min(cores, ceil(int(quota) / int(period)))
    return cores


def in_threads(function: Callable[[T], R], items: Iterable[T], *, workers: int = 4) -> Iterator[R]:
    """Like `map`, in order, but working ahead on at most `workers` items, so that memory stays bounded."""
    workers = min(workers, usable_cores())
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
