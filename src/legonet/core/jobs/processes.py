"""Workers on this machine. Each has a pipe of its own, so the death of one does not break the others."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from legonet.core.errors import InputError
from legonet.core.jobs.worker import Backend, Call, Outcome, run_call, worker_died
from legonet.core.limits import usable_cores

_SPAWN = multiprocessing.get_context("spawn")
_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_PYTHON_ERROR = 1  # exit status


def worker_environments(workers: int, gpus: int) -> list[dict[str, str]]:
    """An even share of the cores for each worker, and the GPUs in turn."""
    threads = dict.fromkeys(_THREAD_LIMITS, str(max(1, usable_cores() // workers)))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(number) for number in range(gpus)]
    return [threads | ({"CUDA_VISIBLE_DEVICES": names[n % gpus]} if gpus else {}) for n in range(workers)]


def _end_with_parent() -> None:
    """After a kill -9 of the command, no worker may go on writing into a folder that is no longer locked."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _serve(pipe: Any, environment: Mapping[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops us.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(environment)
    if torch := sys.modules.get("torch"):  # The user's script imported it before the limits were set.
        torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    with suppress(EOFError, ConnectionError):
        pipe.send("ready")
        while True:
            pipe.send(run_call(pipe.recv()))


class _Worker:
    """A process that is started by its first job, and again by the first job after its death."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._process: Any = None
        self._pipe: Any = None
        self._lock, self._stopped = threading.Lock(), False

    def _start(self) -> None:
        with self._lock:
            if self._stopped:
                raise CancelledError
            self._pipe, far_end = _SPAWN.Pipe()
            self._process = _SPAWN.Process(target=_serve, args=(far_end, self._environment), daemon=True)
            self._process.start()
            far_end.close()

    def run(self, call: Call) -> Outcome:
        ready = self._process is not None and self._process.is_alive()
        try:
            if not ready:
                self._start()
                ready = bool(self._pipe.recv())
            self._pipe.send(call)
            outcome: Outcome = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            status = self._process.exitcode or 0
            if not ready and status == _PYTHON_ERROR:
                raise InputError(
                    "A worker process could not start. Python runs your script again in each one, so put its "
                    'work under `if __name__ == "__main__":`.'
                ) from None
            raise worker_died(f"killed by signal {-status}" if status < 0 else f"status {status}") from None
        return outcome

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.kill()
                self._process.join()


class ProcessBackend(Backend):
    def __init__(self, workers: int | None, gpus: int) -> None:
        self.workers = workers or 1
        self._all = [_Worker(environment) for environment in worker_environments(self.workers, gpus)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._all:
            self._idle.put(worker)

    def run(self, call: Call) -> Outcome:
        worker = self._idle.get()
        try:
            return worker.run(call)
        finally:
            self._idle.put(worker)

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()
