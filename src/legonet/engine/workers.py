"""Opening an executor with this machine's GPUs."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch

from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.core.jobs import Executor, Jobs, open_executor


def open_workers(
    executor: str | Executor,
    *,
    device: str,
    folder: OutputFolder | None,
    most_jobs: int | None = None,
    plugins: Sequence[str | Path] = (),
) -> AbstractContextManager[Jobs]:
    """Open the executor of a command. A job is given the same `device` string, and chooses for itself."""
    if folder is None and Executor.of(executor).name == "slurm":
        raise InputError("Slurm needs an output folder that its nodes can see. Give `out`.")
    # "cuda:1" names one GPU, which every worker then shares.
    gpus = torch.cuda.device_count() if device.lower() in ("auto", "cuda") else 0
    logs = folder.state / "jobs" if folder else Path()
    return open_executor(executor, device=device, gpus=gpus, most_jobs=most_jobs, plugins=plugins, logs=logs)
