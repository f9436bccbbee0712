"""What the blocks share: layers chosen by the number of dimensions, and the form of an encoder level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from legonet.core.errors import InputError
from legonet.nn.convs import ConvTranspose2d, ConvTranspose3d
from legonet.nn.norms import is_eager_cpu

CONV: dict[int, Any] = {2: nn.Conv2d, 3: nn.Conv3d}
CONV_TRANSPOSE: dict[int, Any] = {2: ConvTranspose2d, 3: ConvTranspose3d}
MAX_POOL: dict[int, Any] = {2: nn.MaxPool2d, 3: nn.MaxPool3d}


@dataclass(frozen=True, kw_only=True)
class LevelSpec:
    in_channels: int
    out_channels: int
    dims: int
    window: int = 7  # the side of a Swin block's windows
    ux_kernel: int = 7  # the side of a UX block's depthwise kernel


class Level(nn.Sequential):
    """One level of LegoNet's encoder, built from a `LevelSpec`. It halves every side, in its own way."""


def channels_last(maps: Tensor) -> Tensor:
    return maps.to(memory_format=torch.channels_last_3d if maps.ndim == 5 else torch.channels_last)


def runs_on_cpu(tensor: Tensor) -> bool:
    """Whether the paths written for the CPU apply. Other devices, and tracers, get plain PyTorch."""
    return is_eager_cpu(tensor) and tensor.dtype in (torch.float32, torch.bfloat16)


def new_buffer(like: Tensor, *shape: int) -> Tensor:
    """As `like.new_empty`. NumPy asks for huge pages, which spare a large buffer most page faults."""
    if like.is_cpu and like.dtype == torch.float32 and math.prod(shape) >= 2**23:
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape)


def require_sides(sides: Sequence[int], divisor: int, network: str) -> None:
    """Refuse a size that cannot be halved often enough, or that leaves instance norm a single voxel."""
    if any(side % divisor for side in sides) or max(sides) <= divisor:
        working = (max(2, -(-side // divisor)) * divisor for side in sides)
        raise InputError(
            f"{network} cannot take an input of {' x '.join(map(str, sides))}: its sides must be "
            f"multiples of {divisor}, and not all {divisor}. Use {' x '.join(map(str, working))}."
        )
