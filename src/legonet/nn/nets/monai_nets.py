"""The LegoNet paper's baselines that MONAI maintains."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from monai.networks import nets
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from legonet.nn.blocks.layers import require_sides
from legonet.nn.norms import GroupNorm, InstanceNorm
from legonet.nn.widths import require_whole


class _WithHead(nn.Module):
    """A MONAI network with its last convolution moved to `head`, where `--init` looks for it."""

    def __init__(self, body: nn.Module, last_layer: str, width: int, classes: int) -> None:
        super().__init__()
        body.set_submodule(last_layer, nn.Identity())
        for name, module in list(body.named_modules()):  # The stock norms are slow or wrong in channels-last.
            if isinstance(module, nn.GroupNorm):
                body.set_submodule(name, GroupNorm(module.num_groups, module.num_channels, module.eps))
            elif isinstance(module, nn.InstanceNorm3d):
                body.set_submodule(name, InstanceNorm(module.num_features, affine=module.affine))
        self.body = body
        self.head = nn.Conv3d(width, classes, 1)

    def features(self, image: Tensor) -> Tensor:
        return self.body(image)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.features(image))


def segresnet(in_channels: int, classes: int, *, width: int = 16) -> nn.Module:
    require_whole("width", width)
    norm = ("group", {"num_groups": math.gcd(width, 8)})
    body = nets.SegResNet(init_filters=width, in_channels=in_channels, out_channels=classes, norm=norm)
    return _WithHead(body, "conv_final.2", width, classes)


def unetr(
    in_channels: int, classes: int, *, patch: Sequence[int] = (96, 96, 96), width: int = 16
) -> nn.Module:
    """`width` is the feature size. The transformer grows with it, to 768 at 16."""
    require_whole("width", width)
    require_sides(patch, 16, "UNETR")
    body = nets.UNETR(
        in_channels, classes, tuple(patch), feature_size=width, hidden_size=48 * width, mlp_dim=192 * width
    )
    return _WithHead(body, "out", width, classes)


class _RatesOnCpu(TorchFunctionMode):
    """Swin UNETR reads its drop rates from a `linspace`, which on the meta device has no values."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}) | ({"device": "cpu"} if func is torch.linspace else {}))


def swin_unetr(in_channels: int, classes: int, *, width: int = 48) -> nn.Module:
    require_whole("width", width, multiple_of=12)
    with _RatesOnCpu():
        body = nets.SwinUNETR(in_channels, classes, feature_size=width)
    return _WithHead(body, "out", width, classes)
