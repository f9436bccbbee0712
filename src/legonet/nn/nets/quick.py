"""The default network: a residual U-Net shaped for Dice per second."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_CONV = {2: nn.Conv2d, 3: nn.Conv3d}
_NORM = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


def _unit(dims: int, inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    conv = _CONV[dims](inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, _NORM[dims](outputs), nn.ReLU(inplace=True))


class QuickUNet(nn.Module):
    def __init__(
        self, in_channels: int, classes: int, *, dims: int, width: int, levels: int, variant: str
    ) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(levels)]
        pairs = list(zip(widths, widths[1:]))
        self.variant = variant
        self.dims = dims
        self.stem = _unit(dims, in_channels, width)
        self.down = nn.ModuleList(_unit(dims, fine, coarse, 2) for fine, coarse in pairs)
        self.encode = nn.ModuleList(_unit(dims, coarse, coarse) for _, coarse in pairs)
        self.narrow = nn.ModuleList(_CONV[dims](coarse, fine, 1) for fine, coarse in pairs)
        self.decode = nn.ModuleList(_unit(dims, fine, fine) for fine, _ in pairs)
        self.head = _CONV[dims](width, classes, 1)
        if "s" in variant:
            self.stem = nn.Identity()
            self.down[0] = _unit(dims, in_channels * 2**dims, widths[1])
            self.narrow[0] = self.decode[0] = nn.Identity()
            self.head = _CONV[dims](widths[1], classes * 2**dims, 1)
        if "d" in variant:
            self.encode2 = nn.ModuleList(_unit(dims, coarse, coarse) for _, coarse in pairs)
        nn.init.constant_(self.head.bias, 0)

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.stem(x), []
        d = self.dims
        if "s" in self.variant:
            n, c, *size = x.shape
            x = x.reshape(n, c, *(v for s in size for v in (s // 2, 2)))
            x = (
                x.permute(0, *range(2, 2 + 2 * d, 2), 1, *range(3, 3 + 2 * d, 2))
                .flatten(d + 1)
                .movedim(-1, 1)
            )
        for i, (down, encode) in enumerate(zip(self.down, self.encode)):
            skips.append(x)
            x = down(x)
            x = x + encode(x)
            if "d" in self.variant:
                x = x + self.encode2[i](x)
        for i in reversed(range(int("s" in self.variant), len(skips))):
            x = functional.interpolate(self.narrow[i](x), scale_factor=2.0) + skips[i]
            x = x + self.decode[i](x)
        x = self.head(x)
        if "s" in self.variant:
            x = x.unflatten(1, (-1, *[2] * d))
            x = x.permute(0, 1, *(v for a in range(d) for v in (2 + d + a, 2 + a))).reshape(n, -1, *size)
        return x
