"""Which executor to use, as the user states it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from legonet.core.errors import InputError, require_choice
from legonet.core.limits import usable_cores

EXECUTORS = ("auto", "local", "processes", "ray", "slurm")
_CORES_EACH = 4  # by default; small convolutions gain little from more
_SLURM_JOBS = 8


@dataclass(frozen=True)
class Executor:
    """Where jobs run. "auto" is "processes" given several local GPUs or `workers`, and otherwise "local"."""

    name: str = "local"
    workers: int | None = None  # jobs that run at once
    slurm: Mapping[str, str] = field(default_factory=dict)  # sbatch's long options, without the dashes
    ray_address: str | None = None

    def __post_init__(self) -> None:
        require_choice("executor", self.name, EXECUTORS)
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers must be 1 or more, not {self.workers}.")
        if self.name == "local" and (self.workers or 1) > 1:
            raise InputError("--executor local has one worker. For more, use --executor processes.")
        if self.slurm and self.name != "slurm":
            raise InputError("--slurm has no effect without --executor slurm. Add that, or leave it out.")
        if self.ray_address and self.name != "ray":
            raise InputError("--ray-address has no effect without --executor ray. Add that, or leave it out.")

    @staticmethod
    def of(executor: str | Executor) -> Executor:
        return Executor(executor.lower()) if isinstance(executor, str) else executor

    @property
    def on_cluster(self) -> bool:
        return self.name in ("ray", "slurm")

    def device_here(self, device: str) -> str:
        """For the command's own share of the work. A login node need not have the GPU of the jobs."""
        return "auto" if self.on_cluster and device.lower().startswith("cuda") else device

    def settled(self, gpus: int, most_jobs: int | None) -> Executor:
        """With "auto" and the number of workers decided. Only Ray's number waits, for its cluster."""
        usual = {
            "processes": gpus or max(2, usable_cores() // _CORES_EACH),
            "slurm": _SLURM_JOBS,
            "auto": gpus,
        }
        workers = self.workers or usual.get(self.name)
        if workers and most_jobs:
            workers = min(workers, most_jobs)
        if self.name == "auto":
            return Executor("processes", workers) if workers and workers > 1 else Executor()
        return replace(self, workers=workers)
