"""Work on several cases at once, with threads: decompression, NumPy and torch all release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from legonet.core.limits import usable_cores

T = TypeVar("T")
R = TypeVar("R")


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
