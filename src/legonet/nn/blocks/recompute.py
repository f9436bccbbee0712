"""Gradient checkpointing, piece by piece. PyTorch's own would import its compiler, which takes a second."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from legonet.nn.blocks.layers import new_buffer


def recomputed(
    function: Callable[..., Tensor],
    weights: Iterable[Tensor],
    *inputs: Tensor,
    rows_at_once: int | None = None,
) -> Tensor:
    """Return `function(*inputs)` and keep only the inputs: the backward pass calls the function again.

    Args:
        weights: Every parameter that the function uses. It must draw no random numbers.
        rows_at_once: For a function that treats the rows of its inputs separately, how many to give it.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return function(*inputs)
    pieces = [slice(None)]
    if rows_at_once:
        pieces = [slice(start, start + rows_at_once) for start in range(0, len(inputs[0]), rows_at_once)]
    return _Recomputed.apply(function, pieces, len(inputs), *inputs, *weights)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, function: Callable[..., Tensor], pieces: list[slice], count: int, *tensors: Tensor
    ) -> Tensor:
        inputs, device = tensors[:count], tensors[0].device.type
        ctx.function, ctx.pieces, ctx.weights = function, pieces, tensors[count:]
        ctx.save_for_backward(*inputs)
        if device != "meta":  # The last argument turns off the cache of cast weights.
            ctx.autocast = (
                device,
                torch.get_autocast_dtype(device),
                torch.is_autocast_enabled(device),
                False,
            )
        first = function(*(tensor[pieces[0]] for tensor in inputs))
        if len(pieces) == 1:
            return first
        result = new_buffer(first, len(inputs[0]), *first.shape[1:])
        result[pieces[0]] = first
        for piece in pieces[1:]:
            result[piece] = function(*(tensor[piece] for tensor in inputs))
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        by_inputs = [new_buffer(tensor, *tensor.shape) for tensor in inputs]
        by_weights = {weight: torch.zeros_like(weight) for weight in ctx.weights if weight.requires_grad}
        for piece in ctx.pieces:
            rows = [tensor[piece].detach().requires_grad_() for tensor in inputs]
            with torch.enable_grad(), torch.autocast(*ctx.autocast):
                output = ctx.function(*rows)
            parts = torch.autograd.grad(output, [*rows, *by_weights], grad[piece])
            for whole, part in zip(by_inputs, parts, strict=False):
                whole[piece] = part
            for total, part in zip(by_weights.values(), parts[len(rows) :], strict=True):
                total += part
        return None, None, None, *by_inputs, *map(by_weights.get, ctx.weights)
