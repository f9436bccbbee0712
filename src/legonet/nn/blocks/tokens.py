"""Layers that treat each voxel on its own. A token is one voxel's channels."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from legonet.nn.blocks.layers import runs_on_cpu

# Values in a piece of the input. Its hidden layers, four times as wide, should still fit the processor's cache.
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
    """Return `function(*tokens)`, keeping none of its hidden layers: the backward pass computes them again.

    On the CPU it goes piece by piece, which keeps those layers in the cache and is quicker than storing them.
    `weights` are all the parameters that the function uses.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return function(*tokens)
    return _PerToken.apply(function, len(tokens), *tokens, *weights)


def _pieces(tokens: Tensor) -> list[slice]:
    count, width = tokens.shape
    step = max(256, PIECE_VALUES // width) if runs_on_cpu(tokens) else count
    return [slice(start, start + step) for start in range(0, count, step)]


class _PerToken(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], inputs: int, *tensors: Tensor) -> Tensor:
        tokens, device = tensors[:inputs], tensors[0].device.type
        ctx.function, ctx.weights = function, tensors[inputs:]
        ctx.save_for_backward(*tokens)
        if device != "meta":
            ctx.autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        first, *others = _pieces(tokens[0])
        start = function(*(t[first] for t in tokens))
        if not others:
            return start
        result = start.new_empty(len(tokens[0]), start.shape[1])
        result[first] = start
        for piece in others:
            result[piece] = function(*(t[piece] for t in tokens))
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tokens = ctx.saved_tensors
        token_grads = [torch.empty_like(t) for t in tokens]
        learning = {w: torch.zeros_like(w) for w in ctx.weights if w.requires_grad}
        for piece in _pieces(tokens[0]):
            inputs = [t[piece].detach().requires_grad_() for t in tokens]
            with torch.enable_grad(), torch.autocast(*ctx.autocast, cache_enabled=False):
                output = ctx.function(*inputs)
            grads = torch.autograd.grad(output, [*inputs, *learning], grad[piece])
            for whole, part in zip(token_grads, grads, strict=False):
                whole[piece] = part
            for total, part in zip(learning.values(), grads[len(inputs) :], strict=True):
                total += part
        return None, None, *token_grads, *(learning.get(w) for w in ctx.weights)
