"""3D MRU-Net: 2D MobileNetV2s on the orthogonal views, and a 3D decoder without skips.

The airway paper gives its outline and size. The layers are our choice, fitted to that size.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core.errors import InputError
from legonet.nn.activations import GELU
from legonet.nn.nets.mobile import InvertedResidual, conv_norm
from legonet.nn.norms import group_norm
from legonet.nn.widths import scaling

_STRIDE = 16
_NARROWEST = 12  # in the decoder: with 4 channels at its end, labels went unlearnt
# Width, repeats, stride of the first block, expansion.
_STAGES = (
    (16, 1, 1, 1),
    (24, 2, 2, 6),
    (32, 3, 2, 6),
    (64, 3, 2, 6),
    (96, 2, 1, 6),
    (160, 1, 1, 6),
    (320, 1, 1, 6),
)


class _View(nn.Module):
    """Runs a backbone on every slice across one axis, and averages runs of 16 slices."""

    def __init__(self, in_channels: int, scaled: Callable[[int], int], axis: int) -> None:
        super().__init__()
        self.axis = axis
        before = scaled(32)
        self.layers = nn.Sequential(conv_norm(in_channels, before, GELU, kernel=3, stride=2))
        for width, repeats, stride, expansion in _STAGES:
            for _ in range(repeats):
                block = InvertedResidual(before, before * expansion, scaled(width), GELU, stride=stride)
                self.layers.append(block)
                before, stride = scaled(width), 1

    def forward(self, x: Tensor) -> Tensor:
        """(N, C, D, H, W) to (N, D/16, H/16, W/16, width)."""
        slices = x.movedim(1, -1).movedim(1 + self.axis, 1).flatten(0, 1).contiguous()
        maps = self.layers(slices.movedim(-1, 1)).movedim(1, -1)
        return maps.unflatten(0, (x.shape[0], -1, _STRIDE)).mean(2).movedim(1, 1 + self.axis)


class _Up(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.narrow = nn.Conv3d(before, after, 1)
        self.norm = group_norm(after)
        self.activate = GELU()
        self.residual = nn.Sequential(
            nn.Conv3d(after, after, 3, padding=1), GELU(), nn.Conv3d(after, after, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        # Narrowing commutes with interpolation, and costs an eighth as much before it.
        x = self.norm(F.interpolate(self.narrow(x), scale_factor=2, mode="trilinear"))
        return self.activate(x + self.residual(x))


class MRUNet(nn.Module):
    """`width` is that of the stems. One backbone reads the acquired slices only."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 32, backbones: int = 3) -> None:
        super().__init__()
        if backbones not in (1, 3):
            raise InputError(f"mrunet has 3 backbones or 1, not {backbones!r}. Try backbones=3.")
        scaled = scaling(width, published=32)
        self.views = nn.ModuleList(_View(in_channels, scaled, axis) for axis in range(backbones))
        widths = [backbones * scaled(320), *(max(scaled(up), _NARROWEST) for up in (160, 80, 40, 20))]
        self.decoder = nn.Sequential(*map(_Up, widths, widths[1:]))
        self.head = nn.Conv3d(widths[-1], classes, 1)

    def features(self, x: Tensor) -> Tensor:
        return self.decoder(torch.cat([view(x) for view in self.views], -1).movedim(-1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
