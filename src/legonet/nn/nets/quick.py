"""The default network: a residual U-Net shaped for Dice per second.

Skips are added, the way up is a 1 × 1 convolution and nearest-voxel upsampling, and full resolution gets only
one 3 × 3 convolution beside the stem. Batch norm is quick on the CPU, keeps the network local, and folds into
the convolutions for prediction.
"""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from legonet.core.errors import InputError
from legonet.nn.widths import require_whole

_CONV = {2: nn.Conv2d, 3: nn.Conv3d}
_NORM = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
_WIDEST = 8  # times the first width; wider kernels cost the optimiser more than they give
_MOST_LEVELS = 7


def _unit(dims: int, inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    conv = _CONV[dims](inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, _NORM[dims](outputs), nn.ReLU(inplace=True))


class QuickUNet(nn.Module):
    def __init__(self, in_channels: int, classes: int, *, dims: int, width: int, levels: int) -> None:
        super().__init__()
        require_whole("width", width)
        if levels not in range(2, _MOST_LEVELS + 1):
            raise InputError(f"The option levels must be from 2 to {_MOST_LEVELS}, not {levels!r}.")
        pairs = list(pairwise(width * min(2**level, _WIDEST) for level in range(levels)))
        self.stem = _unit(dims, in_channels, width)
        self.down = nn.ModuleList(_unit(dims, fine, coarse, stride=2) for fine, coarse in pairs)
        self.encode = nn.ModuleList(_unit(dims, coarse, coarse) for _, coarse in pairs)
        self.narrow = nn.ModuleList(_CONV[dims](coarse, fine, 1) for fine, coarse in pairs)
        self.decode = nn.ModuleList(_unit(dims, fine, fine) for fine, _ in pairs)
        self.head = _CONV[dims](width, classes, 1)

    def features(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        for down, encode in zip(self.down, self.encode, strict=True):
            skips.append(x)
            x = down(x)
            x = x + encode(x)
        for level in reversed(range(len(skips))):
            x = functional.interpolate(self.narrow[level](x), scale_factor=2.0).add_(skips.pop())
            x = x + self.decode[level](x)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))
