"""Group and instance norm that are right, quick and channels-last on a CPU.

PyTorch's own kernel for that layout has two faults. Its backward pass costs several times as much as the
convolution beside it, and its running float32 sums lose the variance of a volume of millions of voxels.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

# Voxels are laid abreast in rows of about this length: a loop over 8 or 16 channels fills no vector register.
_ROW_LENGTH = 512


def is_eager_cpu(x: Tensor) -> bool:
    """Whether our CPU shortcuts apply. A compiler or an exporter is better served by the stock layers."""
    return x.device.type == "cpu" and not torch.compiler.is_compiling() and not torch.jit.is_tracing()


class Rows:
    """Sums and products for each channel of a map (N, C, ...), done on long rows of channels-last memory."""

    def __init__(self, shape: torch.Size, groups: int = 1) -> None:
        self.count, self.channels, *self.sides = shape
        self.groups = groups
        self.voxels = math.prod(self.sides)
        self.abreast = math.gcd(self.voxels, 1 << (_ROW_LENGTH // self.channels).bit_length())

    def of(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).reshape(self.count, -1, self.abreast * self.channels).contiguous()

    def as_map(self, rows: Tensor) -> Tensor:
        return rows.view(self.count, *self.sides, self.channels).movedim(-1, 1)

    def total(self, rows: Tensor) -> Tensor:
        """Sum over the voxels, to (N, groups, channels of a group), in float32 at least."""
        partial = rows.sum(1).view(self.count, self.abreast, self.groups, -1)
        return partial.sum(1, dtype=torch.promote_types(rows.dtype, torch.float32))

    def group_mean(self, totals: Tensor) -> Tensor:
        return totals.mean(2, keepdim=True) / self.voxels

    def spread(self, factor: Tensor, dtype: torch.dtype) -> Tensor:
        """Lay out a factor, of a shape that broadcasts to that of `total`, as one row for each sample."""
        shape = (self.count, self.abreast, self.groups, self.channels // self.groups)
        return factor.to(dtype).unsqueeze(-3).expand(shape).reshape(self.count, 1, -1)


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        rows = ctx.rows = Rows(x.shape, groups)
        values = rows.of(x)
        centred = values - rows.spread(rows.group_mean(rows.total(values)), x.dtype)
        # The result's memory holds the squares first. It is no view, so that an activation may overwrite it.
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        y = torch.empty_like(x, memory_format=layout)
        scratch = torch.mul(centred, centred, out=rows.of(y))
        rstd = (rows.group_mean(rows.total(scratch)) + eps).rsqrt()
        gain = weight.view(groups, -1) * rstd
        shift = rows.spread(bias.view(groups, -1), x.dtype)
        torch.addcmul(shift, centred, rows.spread(gain, x.dtype), out=scratch)
        ctx.save_for_backward(centred, gain, rstd)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        centred, gain, rstd = ctx.saved_tensors
        rows = ctx.rows
        grad = rows.of(grad)
        scratch = grad * centred
        grad_bias, grad_weight = rows.total(grad), rows.total(scratch) * rstd
        # The gradient of x is gain·grad + slope·centred + offset.
        slope = rows.spread(-rows.group_mean(gain * grad_weight) * rstd, grad.dtype)
        offset = rows.spread(-rows.group_mean(gain * grad_bias), grad.dtype)
        torch.addcmul(offset, centred, slope, out=scratch).addcmul_(grad, rows.spread(gain, grad.dtype))
        return rows.as_map(scratch), grad_weight.sum(0).flatten(), grad_bias.sum(0).flatten(), None, None


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` for (N, C, H, W) or (N, C, D, H, W)."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_cpu(x):
            return super().forward(x)
        weight = self.weight if self.affine else torch.ones(self.num_channels)
        bias = self.bias if self.affine else torch.zeros(self.num_channels)
        return _GroupNorm.apply(x, weight, bias, self.num_groups, self.eps)


class InstanceNorm(GroupNorm):
    """A group for each channel. Like PyTorch's own, it has no parameters unless `affine`."""

    def __init__(self, channels: int, *, affine: bool = False, eps: float = 1e-5) -> None:
        super().__init__(channels, channels, eps=eps, affine=affine)


def group_norm(channels: int) -> GroupNorm:
    """The airway paper's 16 groups, or the most that divide both 16 and the width."""
    return GroupNorm(math.gcd(16, channels), channels)


class TokenGroupNorm(nn.Module):
    """`group_norm` for a transformer's tokens, (N, tokens, C)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = group_norm(channels)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens.transpose(1, 2).unsqueeze(2)).squeeze(2).transpose(1, 2)


def replace_layer_norms(network: nn.Module) -> None:
    """Put a `TokenGroupNorm` in the place of every layer norm, as the airway paper does."""
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.LayerNorm):
            network.set_submodule(name, TokenGroupNorm(module.normalized_shape[0]))
