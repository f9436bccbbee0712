"""The large-kernel block of 3D UX-Net."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from legonet.nn.blocks.layers import CONV, Level, LevelSpec, channels_last, runs_on_cpu
from legonet.nn.blocks.tokens import ChannelNorm, per_token, to_maps, to_tokens

EPS = 1e-6
_EXPANSION = 4


def _depthwise(x: Tensor, kernels: Tensor, padding: int, bias: Tensor | None = None) -> Tensor:
    convolve = F.conv3d if x.ndim == 5 else F.conv2d
    return convolve(x, kernels, bias, padding=padding, groups=x.shape[1])


class _Depthwise(torch.autograd.Function):
    """Writes both gradients as forward convolutions: on the CPU only those have a quick depthwise kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        result = _depthwise(channels_last(x), weight, weight.shape[-1] // 2, bias)
        ctx.save_for_backward(x.to(result.dtype), weight.to(result.dtype))
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        space, padding = tuple(range(2, x.ndim)), weight.shape[-1] // 2
        by_x = _depthwise(channels_last(grad), weight.flip(space), padding)
        # Each sample's gradient is itself the kernel, slid over that sample.
        padded = channels_last(F.pad(x, (padding,) * 2 * len(space)))
        by_sample = [
            _depthwise(sample, kernels.transpose(0, 1).contiguous(), 0).float()
            for sample, kernels in zip(padded.split(1), grad.split(1), strict=True)
        ]
        by_weight = torch.cat(by_sample).sum(0).unsqueeze(1)
        return by_x, by_weight, to_tokens(grad).sum(0, dtype=torch.float32)


class ChannelMLP(nn.Module):
    """Layer norm, then a 1 → 4 → 1 perceptron for each channel, added to the shortcut with a learnt scale.

    The perceptrons are the paper's two grouped 1×1 convolutions, which are quicker as plain products.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels, eps=EPS)

        def initial(*shape: int, inputs: int) -> nn.Parameter:  # as PyTorch starts a convolution
            return nn.Parameter(torch.empty(*shape, channels).uniform_(-(inputs**-0.5), inputs**-0.5))

        self.expand, self.expand_bias = initial(_EXPANSION, inputs=1), initial(_EXPANSION, inputs=1)
        self.reduce, self.reduce_bias = initial(_EXPANSION, inputs=_EXPANSION), initial(inputs=_EXPANSION)
        self.scale = nn.Parameter(torch.full((channels,), 1e-6))

    def forward(self, tokens: Tensor, shortcut: Tensor) -> Tensor:
        normed = self.norm(tokens.to(self.scale.dtype))
        hidden = F.gelu(torch.addcmul(self.expand_bias[:, None], self.expand[:, None], normed))
        return shortcut + self.scale * ((hidden * self.reduce[:, None]).sum(0) + self.reduce_bias)


class UXBlock(nn.Module):
    def __init__(self, channels: int, dims: int, kernel: int = 7) -> None:
        super().__init__()
        self.depthwise = CONV[dims](channels, channels, kernel, padding=kernel // 2, groups=channels)
        self.mlp = ChannelMLP(channels)

    def forward(self, x: Tensor) -> Tensor:
        conv = self.depthwise
        mixed = _Depthwise.apply(x, conv.weight, conv.bias) if runs_on_cpu(x) else conv(x)
        return to_maps(per_token(self.mlp, self.mlp.parameters(), to_tokens(mixed), to_tokens(x)), x)


class UXLevel(Level):
    def __init__(self, spec: LevelSpec) -> None:
        super().__init__(
            ChannelNorm(spec.in_channels, eps=EPS),
            CONV[spec.dims](spec.in_channels, spec.out_channels, 2, stride=2),
            *(UXBlock(spec.out_channels, spec.dims, spec.ux_kernel) for _ in range(2)),
            ChannelNorm(spec.out_channels, eps=EPS),
        )
