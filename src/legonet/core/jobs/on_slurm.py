"""Jobs through Slurm, by way of submitit."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError
from legonet.core.extras import import_extra
from legonet.core.jobs.settings import Executor
from legonet.core.jobs.worker import Backend, Call, Outcome, run_call, worker_died

_DEFAULT_MINUTES, _DEFAULT_CORES = 240, 4
_QUEUE_PAUSE_S = 10.0  # between calls of squeue, for all jobs together: the controller serves everyone
_DISK_LAG_S = 15.0  # how long a result may take to show on a network disk


def _run_on_node(call: Call) -> Outcome:
    # submitit ignores scancel's signal and requeues on its own; our commands resume from their folders.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    return run_call(call)


def sbatch_options(stated: dict[str, str], device: str) -> dict[str, Any]:
    """The user's options over our defaults. Slurm's own are one core and no GPU."""
    options: dict[str, Any] = {name.replace("-", "_"): value or True for name, value in stated.items()}
    if not any(name.startswith("cpus") for name in options):
        options["cpus_per_task"] = _DEFAULT_CORES
    if device.startswith("cuda") and not any(name.startswith(("gpus", "gres")) for name in options):
        options["gres"] = "gpu:1"
    return options


class _Queue:
    """Asks squeue. submitit asks sacct, and waits for a dead job for ever where accounting is off."""

    def __init__(self) -> None:
        self._lock, self._asked_s = threading.Lock(), float("-inf")
        self._listed: set[str] | None = None

    def has_left(self, job_id: str, submitted_s: float) -> bool:
        with self._lock:
            if time.monotonic() - self._asked_s > _QUEUE_PAUSE_S:
                self._asked_s = time.monotonic()
                command = ["squeue", "--me", "--all", "--noheader", "--format=%i"]
                answer = subprocess.run(command, capture_output=True, text=True, check=False)
                self._listed = None if answer.returncode else set(answer.stdout.split())
            return self._listed is not None and self._asked_s > submitted_s and job_id not in self._listed


class SlurmBackend(Backend):
    def __init__(self, executor: Executor, device: str, logs: Path) -> None:
        submitit = import_extra("submitit", "slurm")
        if not shutil.which("sbatch"):
            raise InputError("--executor slurm needs `sbatch`. Run the command on the cluster's login node.")
        self.workers = executor.workers or 1
        self._stopping, self._submitting, self._queue = threading.Event(), threading.Lock(), _Queue()
        self._refused, self._slurm = (
            submitit.core.utils.FailedJobError,
            submitit.SlurmExecutor(logs.resolve()),
        )
        options = sbatch_options(dict(executor.slurm), device)
        self._slurm.update_parameters(
            job_name="legonet", time=_DEFAULT_MINUTES, additional_parameters=options
        )

    def _submit(self, call: Call) -> Any:
        with self._submitting:
            if self._stopping.is_set():
                raise CancelledError
            try:
                return self._slurm.submit(_run_on_node, call)
            except self._refused as error:
                for unsent in self._slurm.folder.glob("[0-9a-f]" * 32 + ".pkl"):
                    unsent.unlink()
                raise InputError(
                    f"Slurm refused the job: {error}\nSet its needs with --slurm NAME=VALUE, "
                    f"as in --slurm partition=gpu. A job asks for {_DEFAULT_CORES} cores and "
                    f"{_DEFAULT_MINUTES} minutes unless you set cpus-per-task and time."
                ) from None

    def _wait(self, job: Any) -> None:
        submitted_s, give_up_s = time.monotonic(), float("inf")
        # Listing a folder, unlike asking after one file, gets past NFS's cache.
        while job.paths.result_pickle.name not in os.listdir(job.paths.folder):  # noqa: PTH208
            if self._stopping.wait(0.5):
                job.cancel(check=False)
                raise CancelledError
            if self._queue.has_left(job.job_id, submitted_s):
                give_up_s = min(give_up_s, time.monotonic() + _DISK_LAG_S)
            if time.monotonic() > give_up_s:
                raise _died(job)

    def run(self, call: Call) -> Outcome:
        job = self._submit(call)
        try:
            self._wait(job)
            outcome: Outcome = job.result()
        except self._refused:
            raise _died(job) from None
        finally:
            # These may hold patients' ids. The logs stay.
            job.paths.submitted_pickle.unlink(missing_ok=True)
            job.paths.result_pickle.unlink(missing_ok=True)
        return outcome

    def stop(self) -> None:
        self._stopping.set()


def _died(job: Any) -> Exception:
    return worker_died(f"Slurm job {job.job_id}; {job.paths.stderr} says if it reached its time limit")
