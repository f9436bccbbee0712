"""The airway paper's hybrid: a 2D U-Net's features feed a 3D U-Net, and a last layer fuses the two."""

from typing import Any

import torch
from torch import Tensor, nn

from legonet.nn.nets.unet import UNet


class SliceUNet(UNet):
    """A 2D U-Net that takes volumes, and reads each slice by itself."""

    def features(self, x: Tensor, *, skips: bool = True) -> Tensor:
        """(N, C, D, H, W) to (N·D, width, H, W)."""
        return super().features(x.movedim(1, -1).flatten(0, 1).movedim(-1, 1), skips=skips)

    def forward(self, x: Tensor) -> Tensor:
        return _stacked(super().forward(x), x).movedim(-1, 1)


def _stacked(slices: Tensor, like: Tensor) -> Tensor:
    """(N·D, C, H, W) to (N, D, H, W, C), which copies nothing from channels-last."""
    return slices.movedim(1, -1).unflatten(0, (like.shape[0], like.shape[2]))


class Hybrid(nn.Module):
    def __init__(self, in_channels: int, classes: int, **unet_options: Any) -> None:
        super().__init__()
        self.first = SliceUNet(in_channels, classes, dims=2, **unet_options)
        self.second = UNet(in_channels + self.first.width, None, dims=3, **unet_options)
        self.head = nn.Conv3d(2 * self.first.width, classes, 1)

    def features(self, x: Tensor) -> Tensor:
        flat = _stacked(self.first.features(x), x)
        deep = self.second(torch.cat([x.movedim(1, -1).to(flat.dtype), flat], -1).movedim(-1, 1))
        return torch.cat([flat, deep.movedim(1, -1)], -1).movedim(-1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
