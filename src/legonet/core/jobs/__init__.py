"""Running jobs in this process, in local processes, on a Ray cluster or through Slurm.

    with open_executor("processes") as jobs:
        handles = [jobs.submit(train_fold, fold) for fold in folds]
        models = [handle.result() for handle in handles]

A job is a top-level function with arguments that pickle. Its handle is a `concurrent.futures.Future`, whose
`result()` raises what the job raised, or `WorkerError` if its worker died. The other jobs go on either way.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from legonet.core.jobs.settings import EXECUTORS, Executor
from legonet.core.jobs.worker import Backend, Call, WorkerError

__all__ = ["EXECUTORS", "Executor", "Jobs", "WorkerError", "open_executor"]

R = TypeVar("R")


class Jobs:
    """An open executor. This one is the local kind, which runs each job within `submit`."""

    name = "local"
    workers = 1  # jobs that run at once

    def submit(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        handle: Future[R] = Future()
        try:
            handle.set_result(function(*arguments))
        except Exception as error:
            handle.set_exception(error)
        return handle


class _Elsewhere(Jobs):
    """A thread waits on each worker, which gives every backend the same queue and the same handles."""

    def __init__(self, name: str, backend: Backend, plugins: Sequence[str | Path]) -> None:
        self.name, self.workers = name, backend.workers
        self._backend, self._plugins = backend, tuple(plugins)
        self._threads = ThreadPoolExecutor(self.workers)

    def submit(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        call = Call(pickle.dumps((function, arguments)), Path.cwd(), self._plugins)
        return self._threads.submit(lambda: self._backend.run(call).unwrap())

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._backend.stop()
        self._threads.shutdown()
        self._backend.close()


def _backend(executor: Executor, gpus: int, device: str, logs: Path) -> Backend:
    if executor.name == "ray":
        from legonet.core.jobs.on_ray import RayBackend

        return RayBackend(executor, device)
    if executor.name == "slurm":
        from legonet.core.jobs.on_slurm import SlurmBackend

        return SlurmBackend(executor, device, logs)
    from legonet.core.jobs.processes import ProcessBackend

    return ProcessBackend(executor.workers, gpus)


@contextmanager
def open_executor(
    executor: str | Executor = "local",
    *,
    device: str = "auto",
    gpus: int = 0,
    most_jobs: int | None = None,
    plugins: Sequence[str | Path] = (),
    logs: Path = Path("legonet-jobs"),
) -> Iterator[Jobs]:
    """Open an executor. Leaving the block, by Ctrl-C too, stops every job that is still running.

    Args:
        device: What the user asked for. Pass it on to the jobs as it is: each worker sees one GPU at most.
        gpus: How many local GPUs to share out. `engine.workers.open_workers` counts them.
        most_jobs: How many jobs there are, if known, so that no cores are kept for idle workers.
        plugins: Loaded in each worker before its job.
        logs: A folder that Slurm's nodes can see, for the jobs' scripts and logs.
    """
    chosen = Executor.of(executor).settled(gpus, most_jobs)
    if chosen.name == "local":
        yield Jobs()
        return
    jobs = _Elsewhere(chosen.name, _backend(chosen, gpus, device.lower(), logs), plugins)
    try:
        yield jobs
    finally:
        jobs.close()
