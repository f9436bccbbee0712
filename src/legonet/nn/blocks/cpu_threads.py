"""Running a Numba kernel on as many threads as torch uses.

Numba's own thread pools are left alone: they can clash with torch's OpenMP.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

import torch


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="legonet-kernel")


def in_shares(kernel: Callable[..., Any], count: int, *arguments: Any, least: int = 1) -> list[Any]:
    """Call `kernel(start, stop, *arguments)` on shares of `range(count)`, none shorter than `least`."""
    shares = max(1, min(torch.get_num_threads(), count // max(1, least)))
    own, *others = pairwise(count * share // shares for share in range(shares + 1))
    pending = [_pool().submit(kernel, *bounds, *arguments) for bounds in others]
    return [kernel(*own, *arguments), *(future.result() for future in pending)]
