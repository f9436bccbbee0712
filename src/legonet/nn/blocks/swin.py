"""The Swin block: attention inside windows, which every second block shifts."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.nn.blocks.attention import attend
from legonet.nn.blocks.layers import Level, LevelSpec, runs_on_cpu
from legonet.nn.blocks.tokens import mlp, per_token, to_maps, to_tokens
from legonet.nn.blocks.windows import HEAD, lay_out


class SwinBlock(nn.Module):
    def __init__(self, channels: int, dims: int, *, window: int = 7, shifted: bool = False) -> None:
        super().__init__()
        self.window, self.shifted = window, shifted
        head_width = max(width for width in range(1, HEAD + 1) if channels % width == 0)
        self.positions = nn.Parameter(torch.empty((2 * window - 1) ** dims, channels // head_width))
        nn.init.trunc_normal_(self.positions, std=0.02)
        self.qkv = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, 3 * channels))
        self.project = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(nn.LayerNorm(channels), mlp(channels))

    def _start(self, tokens: Tensor) -> Tensor:
        qkv = self.qkv(tokens)
        return qkv.float() if runs_on_cpu(qkv) else qkv  # as the CPU's kernel wants it

    def _finish(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = tokens + self.project(attended)
        return tokens + self.mlp(tokens)

    def forward(self, x: Tensor) -> Tensor:
        windows = lay_out(len(x), tuple(x.shape[2:]), self.window, self.shifted)
        tokens = to_tokens(x)
        # Padding is zero after the norm, so its queries, keys and values are the layer's bias.
        padding = self.qkv.get_parameter("1.bias")
        attended = attend(
            per_token(self._start, self.qkv.parameters(), tokens), padding, self.positions, windows
        )
        weights = [*self.project.parameters(), *self.mlp.parameters()]
        return to_maps(per_token(self._finish, weights, tokens, attended), x)


class _PlainNorm(nn.Module):
    """Layer norm with no weights. From here to the level's end, the shortcuts carry at least float32."""

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
        return F.layer_norm(tokens, tokens.shape[-1:]).movedim(-1, 1)


class PatchMerging(nn.Module):
    """Halves every side by joining the channels of each cell of 2² or 2³ voxels."""

    def __init__(self, in_channels: int, out_channels: int, dims: int) -> None:
        super().__init__()
        joined = 2**dims * in_channels
        self.reduce = nn.Sequential(nn.LayerNorm(joined), nn.Linear(joined, out_channels, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        halves = [side // 2 for side in x.shape[2:]]
        cells = x.movedim(1, -1).reshape(len(x), *(n for half in halves for n in (half, 2)), -1)
        last = cells.ndim - 1
        cells = cells.permute(0, *range(1, last, 2), *range(2, last, 2), last)
        merged = per_token(self.reduce, self.reduce.parameters(), cells.flatten(x.ndim - 1).flatten(0, -2))
        return merged.view(len(x), *halves, -1).movedim(-1, 1)


class SwinLevel(Level):
    """It attends before it downsamples, so at the first level every voxel is a token."""

    def __init__(self, spec: LevelSpec) -> None:
        super().__init__(
            _PlainNorm(),
            *(SwinBlock(spec.in_channels, spec.dims, window=spec.window, shifted=s) for s in (False, True)),
            PatchMerging(spec.in_channels, spec.out_channels, spec.dims),
        )
