"""UNesT: transformers inside blocks of tokens that merge from level to level, under UNETR's decoder."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core.errors import InputError
from legonet.nn.blocks.layers import require_sides
from legonet.nn.blocks.tokens import ChannelNorm, mlp
from legonet.nn.blocks.unetr import Residual, Up
from legonet.nn.norms import InstanceNorm
from legonet.nn.widths import require_whole

_EPS = 1e-6
_LAYERS = (2, 2, 8)
_LAST_DROP_RATE = 0.5


class _TransformerLayer(nn.Module):
    """On (N, blocks, tokens, C). In training, a sample skips each branch with probability `drop_rate`."""

    def __init__(self, channels: int, heads: int, drop_rate: float) -> None:
        super().__init__()
        self.heads, self.drop_rate = heads, drop_rate
        self.qkv = nn.Sequential(nn.LayerNorm(channels, eps=_EPS), nn.Linear(channels, 3 * channels))
        self.project = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(nn.LayerNorm(channels, eps=_EPS), mlp(channels))

    def _dropped(self, branch: Tensor) -> Tensor:
        if not self.training:
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1, 1), self.drop_rate)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x).flatten(0, 1).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*qkv).transpose(1, 2).reshape(x.shape)
        x = x + self._dropped(self.project(attended))
        return x + self._dropped(self.mlp(x))


class _NestLevel(nn.Module):
    """Cuts the maps into `cuts`³ blocks of `block` tokens, and attends inside each."""

    def __init__(
        self, channels: int, heads: int, cuts: int, block: Sequence[int], drop_rates: Sequence[float]
    ) -> None:
        super().__init__()
        self.cuts, self.block = cuts, tuple(block)
        self.positions = nn.Parameter(torch.empty(cuts**3, math.prod(block), channels))
        nn.init.trunc_normal_(self.positions, std=0.02)
        self.layers = nn.Sequential(*(_TransformerLayer(channels, heads, rate) for rate in drop_rates))

    def forward(self, x: Tensor) -> Tensor:
        maps = x.movedim(1, -1)
        (depth, height, width), cuts = self.block, self.cuts
        blocks = maps.reshape(len(x), cuts, depth, cuts, height, cuts, width, -1).permute(
            0, 1, 3, 5, 2, 4, 6, 7
        )
        tokens = self.layers(blocks.reshape(len(x), *self.positions.shape) + self.positions)
        return tokens.view(blocks.shape).permute(0, 1, 4, 2, 5, 3, 6, 7).reshape(maps.shape).movedim(-1, 1)


def _merge(in_channels: int, out_channels: int) -> nn.Module:
    conv = nn.Conv3d(in_channels, out_channels, 3, padding=1)
    return nn.Sequential(conv, ChannelNorm(out_channels, eps=_EPS), nn.MaxPool3d(3, stride=2, padding=1))


class UNesT(nn.Module):
    """`width` is that of the finest decoder step and of one head. Levels have 4, 8, 16 heads."""

    def __init__(
        self, in_channels: int, classes: int, *, patch: Sequence[int] = (96, 96, 96), width: int = 32
    ) -> None:
        super().__init__()
        require_whole("width", width)
        require_sides(patch, 32, "UNesT")
        self.patch = tuple(patch)
        fine, middle, coarse = widths = (4 * width, 8 * width, 16 * width)
        rates = (_LAST_DROP_RATE * layer / (sum(_LAYERS) - 1) for layer in range(sum(_LAYERS)))
        block = [side // 16 for side in patch]
        self.embed = nn.Conv3d(in_channels, fine, 4, stride=4)
        self.merges = nn.ModuleList([nn.Identity(), *(_merge(a, b) for a, b in pairwise(widths))])
        self.levels = nn.ModuleList(
            _NestLevel(channels, channels // width, cuts, block, [next(rates) for _ in range(layers)])
            for channels, cuts, layers in zip(widths, (4, 2, 1), _LAYERS, strict=True)
        )
        self.bottom = nn.Sequential(
            ChannelNorm(coarse, eps=_EPS),
            nn.Conv3d(coarse, 2 * coarse, 3, stride=2, padding=1),
            nn.PReLU(),
            InstanceNorm(2 * coarse),
        )
        embedding_skip = nn.Sequential(
            nn.ConvTranspose3d(fine, 2 * width, 2, stride=2, bias=False),
            nn.Conv3d(2 * width, 2 * width, 1, bias=False),
        )
        self.skips = nn.ModuleList(
            [
                Residual(in_channels, width),
                embedding_skip,
                Residual(fine, fine),
                Residual(middle, middle),
                nn.Identity(),
            ]
        )
        self.ups = nn.ModuleList(Up(2 * factor * width, factor * width) for factor in (16, 8, 4, 2, 1))
        self.head = nn.Conv3d(width, classes, 1)

    def features(self, image: Tensor) -> Tensor:
        if image.shape[2:] != self.patch:
            raise InputError(f"This UNesT takes inputs of {self.patch} only, not {tuple(image.shape[2:])}.")
        maps = [image, self.embed(image)]
        for merge, level in zip(self.merges, self.levels, strict=True):
            maps.append(level(merge(maps[-1])))
        x = self.bottom(maps[-1])
        for up, skip in zip(self.ups, list(self.skips)[::-1], strict=True):
            x = up(x, skip(maps.pop()))
        return x

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.features(image))
