"""For comparisons: whether a request can be built, how long it will take, and the memory that it took."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import ceil

import psutil
import torch

from legonet.engine.cache import Shelf
from legonet.engine.folds import epoch_steps
from legonet.engine.layout import Layout
from legonet.engine.plan import Workload, make_plan
from legonet.engine.plan.auto import AutoRecipe
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.cost import count, time_trial
from legonet.engine.plan.paper import PaperRecipe
from legonet.engine.plan.request import Request
from legonet.engine.tiles import voxels_computed

_WATCH_EVERY_S = 0.05


def require_plannable(request: Request, cohort: Cohort) -> None:
    """Refuse a size or an option's value that training would refuse, without computing anything."""
    recipe = AutoRecipe(request, cohort) if request.recipe == "auto" else PaperRecipe(request, cohort)
    count(next(recipe.designs()).passes[-1], len(cohort.labels))


def computing_seconds(request: Request, cohort: Cohort, load: Workload, shelf: Shelf) -> float:
    """The time of the steps and predictions of a request that has no budget, from a few timed steps."""
    as_long_as_paper = not (request.steps or request.epochs)
    plan = make_plan(replace(request, epochs=1) if as_long_as_paper else request, cohort, load, shelf)
    spec, labels = plan.passes[-1], sorted(cohort.labels)
    example = cohort.examples[0] if labels else replace(cohort.examples[0], mask=None)
    pace = time_trial(spec, example, labels, shelf, plan.precision, request.device)
    slices = [layout.grid.shape[0] for layout in cohort.layouts(spec.grid)]
    epochs = request.epochs or (spec.optimiser.epochs or 0) * len(spec.stages)
    steps = request.steps or epochs * ceil(epoch_steps(spec, slices) * load.training_share)
    first = plan.passes[0]
    voxels = sum(voxels_computed(Layout(grid, first.grid).grid.shape, first) for grid in load.to_predict)
    return steps * pace.step_s * load.folds + voxels * pace.voxel_s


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
