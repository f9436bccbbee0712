"""Layers that treat each voxel on its own. A token is one voxel's channels."""

from collections.abc import Callable, Iterable

from torch import Tensor, nn

from legonet.nn.blocks.layers import runs_on_cpu
from legonet.nn.blocks.recompute import recomputed

# Values in a piece of the input. Its hidden layers, four times as wide, should still fit the cache.
PIECE_VALUES = 2**17


class ChannelNorm(nn.LayerNorm):
    """Layer norm over the channels of (N, C, ...) maps."""

    def forward(self, input: Tensor) -> Tensor:
        # On the CPU, float32 is several times quicker here than bf16.
        return super().forward(input.movedim(1, -1).to(self.weight.dtype)).movedim(-1, 1)


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def to_tokens(maps: Tensor) -> Tensor:
    """(N, C, ...) to (voxels, C). It copies nothing if the maps are channels-last."""
    return maps.movedim(1, -1).reshape(-1, maps.shape[1])


def to_maps(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.view(like.shape[0], *like.shape[2:], -1).movedim(-1, 1)


def per_token(function: Callable[..., Tensor], weights: Iterable[Tensor], *tokens: Tensor) -> Tensor:
    """Return `function(*tokens)`, keeping none of its hidden layers for the backward pass.

    On the CPU it goes piece by piece, so that those layers stay in the cache.
    """
    count, width = tokens[0].shape
    step = max(256, PIECE_VALUES // width) if runs_on_cpu(tokens[0]) else count
    return recomputed(function, weights, *tokens, rows_at_once=step)
