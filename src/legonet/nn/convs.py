"""Convolutions that go round PyTorch's slow CPU kernels. Each has the stock layer's weights and results."""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from legonet.nn.norms import Rows, is_eager_cpu

_SMALL_MAP = 64  # voxels


class _AddBias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        if not x.movedim(1, -1).is_contiguous():
            return x.add_(bias.view(-1, *[1] * (x.ndim - 2)))
        rows = Rows(x.shape)
        rows.of(x).add_(rows.spread(bias[None], x.dtype))
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        rows = Rows(grad.shape)
        return grad, rows.total(rows.of(grad)).sum(0).flatten()


def _transposed(layer: nn.ConvTranspose2d | nn.ConvTranspose3d, x: Tensor) -> Tensor:
    # The stock kernel spends five times as long on the gradient of the bias as on the other two together.
    apart = layer.bias is not None and torch.is_grad_enabled() and is_eager_cpu(x)
    convolve = F.conv_transpose2d if x.ndim == 4 else F.conv_transpose3d
    geometry: Any = (layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation)
    y = convolve(x, layer.weight, None if apart else layer.bias, *geometry)
    return _AddBias.apply(y, layer.bias) if apart else y


class ConvTranspose2d(nn.ConvTranspose2d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _transposed(self, x)


class ConvTranspose3d(nn.ConvTranspose3d):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return _transposed(self, x)


class CubeConv3d(nn.Conv3d):
    """3 × 3 × 3, padded to keep the size. On a small map the stock kernel spends most of its time reordering
    the weights, so there we gather each voxel's neighbours and take one matrix product."""

    sound_on_short_maps = True

    def __init__(self, in_channels: int, out_channels: int, *, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        sides = x.shape[2:]
        if not is_eager_cpu(x) or not (
            sides.numel() <= _SMALL_MAP or (min(sides) < 3 and torch.is_grad_enabled())
        ):
            return super().forward(x)
        padded = F.pad(x.movedim(1, -1), (0, 0, 1, 1, 1, 1, 1, 1))
        places = torch.arange(padded.shape[1:4].numel()).view(padded.shape[1:4])
        neighbours = places.unfold(0, 3, 1).unfold(1, 3, 1).unfold(2, 3, 1).flatten()
        gathered = padded.flatten(1, 3).index_select(1, neighbours).view(len(x), *sides, -1)
        return F.linear(gathered, self.weight.movedim(1, -1).flatten(1), self.bias).movedim(-1, 1)


def _spaced_out(grad: Tensor, like: Tensor, stride: int) -> Tensor:
    """The gradient that a convolution of stride 1 would have, if only every `stride`th output were used."""
    if stride == 1:
        return grad
    spaced = torch.zeros_like(like)
    spaced[..., ::stride, ::stride] = grad
    return spaced


def _depthwise_weight_gradient(x: Tensor, grad: Tensor, kernel: int, stride: int) -> Tensor:
    """Only kernels of 3 have a quick routine, so a larger kernel's gradient is pieced together from those."""
    channels = x.shape[1]
    if kernel == 3 and min(x.shape[2:]) >= 3:  # a smaller map is quick only once it is padded
        return conv2d_weight(x, (channels, 1, 3, 3), grad, stride, 1, groups=channels)
    padded = F.pad(x, [kernel // 2] * 4)
    height, width = (side + 2 for side in x.shape[2:])
    result = x.new_empty(channels, 1, kernel, kernel)
    for i, j in product(range(0, kernel - 2, 2), repeat=2):
        window = padded[..., i : i + height, j : j + width].contiguous(memory_format=torch.channels_last)
        piece = conv2d_weight(window, (channels, 1, 3, 3), grad, stride, groups=channels)
        result[..., i : i + 3, j : j + 3] = piece
    return result


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        kernel = weight.shape[-1]
        grad = grad.contiguous(memory_format=torch.channels_last)
        spaced = _spaced_out(grad, x, ctx.stride)
        grad_x = F.conv2d(spaced, weight.flip(2, 3), padding=kernel // 2, groups=len(weight))
        return grad_x, _depthwise_weight_gradient(x, grad, kernel, ctx.stride), None


class DepthwiseConv2d(nn.Conv2d):
    """Without bias, and padded to keep the size. It may have a stride or a dilation, but not both."""

    sound_on_short_maps = True

    def __init__(self, channels: int, kernel: int, stride: int = 1, dilation: int = 1) -> None:
        padding = kernel // 2 * dilation
        super().__init__(channels, channels, kernel, stride, padding, dilation, groups=channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gap = self.dilation[0]
        if not (is_eager_cpu(x) and torch.is_grad_enabled()):
            return super().forward(x)
        if torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))
        weight = self.weight.to(x.dtype)
        if gap == 1:
            return _Depthwise.apply(x, weight, self.stride[0])
        # A dilated convolution is a plain one on each of the interleaved grids.
        height, width = x.shape[2:]
        pixels = F.pad(x.movedim(1, -1), (0, 0, 0, -width % gap, 0, -height % gap))
        grids = pixels.unflatten(2, (-1, gap)).unflatten(1, (-1, gap))
        grids = grids.permute(0, 2, 4, 1, 3, 5)
        y = _Depthwise.apply(grids.flatten(0, 2).movedim(-1, 1), weight, 1).movedim(1, -1)
        y = y.reshape(grids.shape).permute(0, 3, 1, 4, 2, 5)
        return y.reshape(pixels.shape)[:, :height, :width].movedim(-1, 1)


class AtrousConv2d(nn.Conv2d):
    """A bias-free 3 × 3 convolution, dilated so far that most of its products would be with padding."""

    sound_on_short_maps = True

    def __init__(self, in_channels: int, out_channels: int, dilation: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=dilation, dilation=dilation, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_cpu(x):
            return super().forward(x)
        gap, (height, width) = self.dilation[0], x.shape[2:]
        pixels = x.movedim(1, -1)
        if gap >= max(height, width):
            return F.linear(pixels, self.weight[..., 1, 1].contiguous()).movedim(-1, 1)
        taps = self.weight.permute(2, 3, 0, 1).flatten(0, 1).contiguous().unbind()
        parts = []
        for tap, (i, j) in zip(taps, product((-gap, 0, gap), repeat=2), strict=True):
            if abs(i) < height and abs(j) < width:
                seen = pixels[:, max(i, 0) : height + min(i, 0), max(j, 0) : width + min(j, 0)]
                parts.append(F.pad(F.linear(seen, tap), (0, 0, max(-j, 0), max(j, 0), max(-i, 0), max(i, 0))))
        return torch.stack(parts).sum(0).movedim(-1, 1)
