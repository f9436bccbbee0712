"""LegoNet: an encoder whose levels are different kinds of block, under one convolutional decoder."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core import catalog
from legonet.core.builtin.lego import V2, block_list
from legonet.core.errors import InputError
from legonet.nn.blocks.layers import (
    CONV,
    CONV_TRANSPOSE,
    MAX_POOL,
    Level,
    LevelSpec,
    channels_last,
    require_sides,
)
from legonet.nn.blocks.se import SEBlock, SEUnit
from legonet.nn.widths import require_whole


class _UsersLevel(nn.Module):
    """Max-pooling, then a registered block."""

    def __init__(self, name: str, block: nn.Module, spec: LevelSpec) -> None:
        super().__init__()
        if not isinstance(block, nn.Module):
            raise InputError(f"The block {name!r} gave a {type(block).__name__}. Return a torch.nn.Module.")
        self.name, self.out_channels = name, spec.out_channels
        self.pool, self.block = MAX_POOL[spec.dims](2), block

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pool(x)
        result = self.block(pooled)
        expected = (len(x), self.out_channels, *pooled.shape[2:])
        if result.shape != expected:
            raise InputError(
                f"The block {self.name!r} turned {tuple(pooled.shape)} into {tuple(result.shape)}, not "
                f"{expected}. Give it `out_channels` outputs, and pad its convolutions to keep the size."
            )
        return result


def _level(name: str, spec: LevelSpec) -> nn.Module:
    known = catalog.block_names()
    builder: Any = catalog.block(name.lower() if name not in known and name.lower() in known else name)
    if Level in getattr(builder, "__mro__", ()):
        return builder(spec)
    return _UsersLevel(name, builder(spec.in_channels, spec.out_channels, spec.dims), spec)


class _DecoderStep(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, dims: int) -> None:
        super().__init__()
        self.up = CONV_TRANSPOSE[dims](in_channels, out_channels, 3, stride=2, padding=1, output_padding=1)
        self.join = SEUnit(2 * out_channels, out_channels, 3, dims)
        self.refine = SEUnit(out_channels, out_channels, 3, dims)

    def forward(self, x: Tensor, skip: Tensor, side_branches: Sequence[Tensor] = ()) -> Tensor:
        x = self.up(x)
        x = torch.cat([x, skip.to(x.dtype)], 1)
        x = self.join(x)
        for branch in side_branches:
            x += F.interpolate(branch, x.shape[2:], mode="trilinear" if x.ndim == 5 else "bilinear")
        return self.refine(x)


class LegoNet(nn.Module):
    """The defaults are the paper's V2.

    Args:
        blocks: The kind of each level, from the finest down. Each level halves every side.
        width: The stem's channels. They double at each level but the last.
        bottom: How many times wider the last level is than the one above.
        stem_kernel: The side of the first convolution.
        window: The side of the Swin blocks' windows.
        ux_kernel: The side of the UX blocks' depthwise convolution.
    """

    def __init__(
        self,
        in_channels: int,
        classes: int,
        *,
        dims: int = 3,
        blocks: str | Sequence[str] = V2,
        width: int = 24,
        bottom: int = 4,
        stem_kernel: int = 7,
        window: int = 7,
        ux_kernel: int = 7,
    ) -> None:
        super().__init__()
        require_whole("width", width, least=2)
        require_whole("bottom", bottom)
        require_whole("window", window, least=2)
        require_whole("stem_kernel", stem_kernel, odd=True)
        require_whole("ux_kernel", ux_kernel, odd=True)
        names = block_list(blocks)
        widths = [width * 2**level for level in range(len(names))]
        widths.append(bottom * widths[-1])
        self.stem = nn.Sequential(
            SEBlock(in_channels, width, stem_kernel, dims), SEBlock(width, width, 3, dims)
        )
        self.levels = nn.ModuleList(
            _level(
                name, LevelSpec(in_channels=a, out_channels=b, dims=dims, window=window, ux_kernel=ux_kernel)
            )
            for name, (a, b) in zip(names, pairwise(widths), strict=True)
        )
        self.steps = nn.ModuleList(_DecoderStep(a, b, dims) for a, b in pairwise(reversed(widths)))
        # Every step but the last also feeds the last one directly.
        self.side_branches = nn.ModuleList(SEUnit(a, width, 1, dims) for a in reversed(widths[1:-1]))
        self.head = CONV[dims](width, classes, 1)

    def features(self, image: Tensor) -> Tensor:
        require_sides(image.shape[2:], 2 ** len(self.levels), f"LegoNet with {len(self.levels)} blocks")
        maps = [self.stem(channels_last(image))]
        for level in self.levels:
            maps.append(level(maps[-1]))
        x, branches = maps.pop(), []
        for step, side_branch in zip(self.steps, self.side_branches, strict=False):
            x = step(x, maps.pop())
            branches.append(side_branch(x))
        return self.steps[-1](x, maps.pop(), branches)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.features(image))
