"""Window attention on the CPU, through kernels of our own.

Heads are only 8 wide, which matrix libraries handle badly, and PyTorch's fused kernel gives no gradient for
the position bias.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from legonet.nn.blocks import attention_kernels as kernels
from legonet.nn.blocks.attention_kernels import LOG2_E
from legonet.nn.blocks.cpu_threads import in_shares
from legonet.nn.blocks.lanes import LANES
from legonet.nn.blocks.layers import new_buffer
from legonet.nn.blocks.windows import HEAD, Windows

_PAIRS_PER_THREAD = 2**22  # of a query and a key


def _full_heads(heads: Tensor) -> NDArray:
    """Narrower heads are filled up with zeros, which change no product."""
    missing = HEAD - heads.shape[-1]
    return (F.pad(heads, (0, missing)) if missing else heads).detach().contiguous().numpy()


def _run(kernel: Any, qkv: Tensor, padding: Tensor, bias: Tensor, windows: Windows, *others: Any) -> list:
    heads, size, _ = bias.shape
    grouped = F.pad(bias.detach() * float(LOG2_E), (0, 0, 0, -size % LANES)).view(heads, -1, LANES, size)
    scale = np.float32(qkv.shape[-1] ** -0.5)
    inputs = (_full_heads(qkv), _full_heads(padding), grouped.mT.contiguous().numpy(), scale)
    layout = (windows.slots, windows.kinds, windows.regions)
    return in_shares(
        kernel, len(windows.slots), inputs + layout, *others, least=_PAIRS_PER_THREAD // bias.numel()
    )


class FusedAttention(torch.autograd.Function):
    """From float32 qkv (tokens, 3, heads, c), padding (3, heads, c) and bias (heads, queries, keys)."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, padding: Tensor, bias: Tensor, windows: Windows) -> Tensor:
        tokens, _, heads, head_width = qkv.shape
        out, log_sums = new_buffer(qkv, tokens, heads, HEAD), qkv.new_empty(tokens, heads)
        _run(kernels.forward, qkv, padding, bias, windows, out.numpy(), log_sums.numpy())
        ctx.save_for_backward(qkv, padding, bias, out, log_sums)
        ctx.windows = windows
        return out[..., :head_width]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        qkv, padding, bias, out, log_sums = ctx.saved_tensors
        by_qkv = new_buffer(qkv, *qkv.shape[:-1], HEAD)
        results = out.numpy(), log_sums.numpy(), _full_heads(grad)
        shares = _run(kernels.backward, qkv, padding, bias, ctx.windows, results, by_qkv.numpy())
        by_padding, by_bias = (torch.from_numpy(sum(parts)) for parts in zip(*shares, strict=True))
        used = (..., slice(qkv.shape[-1]))
        return by_qkv[used], by_padding[used], by_bias.mT.flatten(1, 2)[:, : bias.shape[1]], None
