"""One training on several processes, as `torchrun` starts them. Alone, each function here does nothing.

Every rank reads the data and draws its own batches; gradients are averaged. The first rank makes the plan,
keeps the time and writes the results.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")
_PATIENCE = timedelta(hours=6)  # the others wait while the first scores


def count() -> int:
    # Slurm and others set WORLD_SIZE too, for processes that are not meant to train together.
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def own() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if count() == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    nccl = device.type == "cuda" and distributed.is_nccl_available()
    distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def of_first(value: T) -> T:
    """The first rank's value. Ranks that decided anything by their own clocks would stop apart, and hang."""
    if count() == 1:
        return value
    box = [value]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def wait_for_all() -> None:
    if count() > 1:
        distributed.all_reduce(torch.zeros(1))


def average(tensors: Sequence[Tensor]) -> None:
    if count() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat.div_(count()))
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
