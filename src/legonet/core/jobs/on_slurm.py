"""Jobs through Slurm, by way of submitit."""

from __future__ import annotations

import shutil
import threading
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError
from legonet.core.jobs.settings import Executor
from legonet.core.jobs.worker import Backend, Call, Outcome, import_extra, run_call, worker_died


class SlurmBackend(Backend):
    def __init__(self, executor: Executor, device: str, logs: Path) -> None:
        submitit = import_extra("submitit", "slurm")
        if not shutil.which("sbatch"):
            raise InputError("--executor slurm needs `sbatch`. Run the command on the cluster's login node.")
        self.workers = executor.workers or 1
        self._closing = threading.Event()
        self._slurm = submitit.SlurmExecutor(logs.resolve())
        self._slurm.update_parameters(
            job_name="legonet", time=240, additional_parameters=dict(executor.slurm)
        )

    def run(self, call: Call) -> Outcome:
        job: Any = self._slurm.submit(run_call, call)
        while not job.done():
            if self._closing.wait(1):
                job.cancel(check=False)
                raise CancelledError
        try:
            outcome: Outcome = job.result()
        except RuntimeError as error:
            raise worker_died(f"Slurm job {job.job_id}, see {job.paths.stderr}") from error
        return outcome

    def stop(self) -> None:
        self._closing.set()
