"""The options that spread a command's work over processes or machines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from legonet.core.errors import InputError

if TYPE_CHECKING:
    from legonet.core.jobs import Executor

ExecutorOption = Annotated[
    str,
    typer.Option(
        "--executor",
        metavar="auto|local|processes|ray|slurm",
        help="Where the work runs. auto takes a process for each GPU if there are several, else this one.",
    ),
]
WorkersOption = Annotated[int | None, typer.Option("--workers", help="How many jobs run at once.")]
SlurmOption = Annotated[
    list[str] | None,
    typer.Option(
        "--slurm",
        metavar="NAME=VALUE",
        help="An option for sbatch, such as partition=gpu or mem=16G. Repeatable.",
    ),
]
RayAddressOption = Annotated[
    str | None, typer.Option("--ray-address", metavar="HOST:PORT", help="The head of the Ray cluster.")
]


def executor_of(name: str, workers: int | None, slurm: list[str] | None, ray_address: str | None) -> Executor:
    from legonet.core.jobs import Executor

    options = {}
    for text in slurm or ():
        key, _, value = text.partition("=")
        if len(key.split()) != 1:
            raise InputError(f"--slurm takes NAME=VALUE, such as partition=gpu, not {text!r}.")
        options[key.strip().lstrip("-")] = value.strip()
    return Executor(name.lower(), workers, options, ray_address)
