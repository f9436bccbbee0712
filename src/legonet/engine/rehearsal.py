"""For comparisons: whether a request can be built, and the memory that it took."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil
import torch

from legonet.engine.plan import recipe_for
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.cost import count
from legonet.engine.plan.request import Request

_WATCH_EVERY_S = 0.05


def require_plannable(request: Request, cohort: Cohort) -> None:
    """Refuse a size or an option's value that training would refuse, without computing anything."""
    count(next(recipe_for(request, cohort).designs()).passes[-1], len(cohort.labels))


@contextmanager
def watching_memory() -> Iterator[Callable[[], dict[str, int]]]:
    """Yield a function that gives the peaks so far, in bytes: of the process, and of tensors on a GPU."""
    process, stop = psutil.Process(), threading.Event()
    peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        with suppress(psutil.Error):
            while not stop.wait(_WATCH_EVERY_S):
                peak = max(peak, process.memory_info().rss)

    def gpus() -> range:
        return range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)

    for gpu in gpus():
        torch.cuda.reset_peak_memory_stats(gpu)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield lambda: {"process": peak, "gpu": max(map(torch.cuda.max_memory_allocated, gpus()), default=0)}
    finally:
        stop.set()
        watcher.join()
