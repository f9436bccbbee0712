"""The residual and upsampling blocks of UNETR's decoder, which UX-Net and UNesT borrow."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.nn.norms import InstanceNorm


def _normed_conv(in_channels: int, out_channels: int, kernel: int) -> nn.Module:
    conv = nn.Conv3d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, InstanceNorm(out_channels))


class Residual(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.first = _normed_conv(in_channels, out_channels, 3)
        self.second = _normed_conv(out_channels, out_channels, 3)
        same = in_channels == out_channels
        self.shortcut = nn.Identity() if same else _normed_conv(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(self.second(F.leaky_relu(self.first(x))) + self.shortcut(x))


class Up(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose3d(in_channels, out_channels, 2, stride=2, bias=False)
        self.join = Residual(2 * out_channels, out_channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.join(torch.cat([self.up(x), skip], 1))
