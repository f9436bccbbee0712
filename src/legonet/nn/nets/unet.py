"""The U-Net of both papers, in 2D and 3D."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from legonet.core.errors import require_choice
from legonet.nn.activations import GELU
from legonet.nn.convs import ConvTranspose2d, ConvTranspose3d, CubeConv3d
from legonet.nn.norms import GroupNorm, InstanceNorm, group_norm
from legonet.nn.widths import require_whole

CONV = {2: nn.Conv2d, 3: nn.Conv3d}
_SAME_SIZE_CONV: dict[int, Callable[..., nn.Module]] = {
    2: partial(nn.Conv2d, kernel_size=3, padding=1),
    3: CubeConv3d,
}
_CONV_TRANSPOSE = {2: ConvTranspose2d, 3: ConvTranspose3d}
_MAX_POOL = {2: nn.MaxPool2d, 3: nn.MaxPool3d}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"gelu": GELU, "relu": lambda: nn.ReLU(inplace=True)}


def _norm_named(name: str, dims: int) -> Callable[[int], nn.Module]:
    norms: dict[str, Callable[[int], nn.Module]] = {
        "group": group_norm,
        "batch": nn.BatchNorm2d if dims == 2 else nn.BatchNorm3d,
        "layer": lambda channels: GroupNorm(1, channels),
        "instance": lambda channels: InstanceNorm(channels, affine=True),
    }
    return norms[require_choice("norm", str(name), norms)]


class _Up(nn.Module):
    def __init__(self, enlarge: nn.Module, convs: nn.Module, adds: bool) -> None:
        super().__init__()
        self.enlarge, self.convs, self.adds = enlarge, convs, adds

    def forward(self, x: Tensor, skip: Tensor | None) -> Tensor:
        x = self.enlarge(x)
        if skip is not None:
            x = x + skip if self.adds else torch.cat([skip, x], 1)
        return self.convs(x)


class UNet(nn.Module):
    """Twice (convolution, norm, activation) at each level, max-pools down and transposed convolutions up.

    Args:
        classes: Logits to give. With None there is no head, and the network gives its last feature map.
        skips: "add" (the airway paper's "residual") or "concat" (its "skip").
        bias: Whether the convolutions before a norm have one.
        up_kernel: Of the transposed convolutions, 2 or 3.
        pool_depth_first: With False, a 3D network keeps its depth at the first pooling.
    """

    def __init__(
        self,
        in_channels: int,
        classes: int | None,
        *,
        dims: int,
        width: int = 16,
        activation: str = "gelu",
        norm: str = "group",
        skips: str = "add",
        levels: int = 5,
        bias: bool = True,
        up_kernel: int = 2,
        pool_depth_first: bool = True,
    ) -> None:
        super().__init__()
        self.dims, self.width = dims, require_whole("width", width)
        self.adds_skips = require_choice("kind of skips", str(skips), ("add", "concat")) == "add"
        make_norm = _norm_named(norm, dims)
        activate = _ACTIVATIONS[require_choice("activation", str(activation), _ACTIVATIONS)]

        def double_conv(before: int, after: int) -> list[nn.Module]:
            first, second = (_SAME_SIZE_CONV[dims](inputs, after, bias=bias) for inputs in (before, after))
            return [first, make_norm(after), activate(), second, make_norm(after), activate()]

        # The first convolution stands apart, since masked modelling steps in right after it.
        self.stem, *top = double_conv(in_channels, width)
        self.down = nn.ModuleList([nn.Sequential(*top)])
        self.up = nn.ModuleList()
        for level in range(levels - 1):
            narrow, wide = width << level, width << (level + 1)
            stride: Any = 2 if level or pool_depth_first else (1, 2, 2)
            geometry = (stride, stride) if up_kernel == 2 else (3, 2, 1, 1)
            self.down.append(nn.Sequential(_MAX_POOL[dims](stride), *double_conv(narrow, wide)))
            convs = nn.Sequential(*double_conv(narrow if self.adds_skips else wide, narrow))
            self.up.insert(0, _Up(_CONV_TRANSPOSE[dims](wide, narrow, *geometry), convs, self.adds_skips))
        self.head = nn.Identity() if classes is None else CONV[dims](width, classes, 1)

    def encode(self, x: Tensor) -> list[Tensor]:
        """Every level's map, from the top down, given the output of `stem`."""
        return [x := level(x) for level in self.down]

    def decode(self, maps: Sequence[Tensor], *, skips: bool = True) -> Tensor:
        x = maps[-1]
        for up, skip in zip(self.up, maps[-2::-1], strict=True):
            x = up(x, skip if skips else None)
        return x

    def features(self, x: Tensor, *, skips: bool = True) -> Tensor:
        return self.decode(self.encode(self.stem(x)), skips=skips)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def unet2d(in_channels: int, classes: int, **options: Any) -> UNet:
    return UNet(in_channels, classes, dims=2, **options)


def unet3d(in_channels: int, classes: int, **options: Any) -> UNet:
    return UNet(in_channels, classes, dims=3, **options)


def legonet_baseline(in_channels: int, classes: int, **options: Any) -> UNet:
    return UNet(in_channels, classes, dims=3, levels=4, bias=False, up_kernel=3, **options)
