"""DeepLabv3 (Chen et al., 2017) on MobileNetV3-Large (Howard et al., 2019)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core.errors import InputError
from legonet.nn.activations import Dropout
from legonet.nn.convs import AtrousConv2d
from legonet.nn.nets.mobile import InvertedResidual, conv_norm, normed
from legonet.nn.widths import scaling

_RELU = partial(nn.ReLU, inplace=True)
# Kernel, output width, stride of the first block, activation, and each block's expanded and squeezed widths.
_STAGES = (
    (3, 16, 1, _RELU, ((16, 0),)),
    (3, 24, 2, _RELU, ((64, 0), (72, 0))),
    (5, 40, 2, _RELU, ((72, 24), (120, 32), (120, 32))),
    (3, 80, 2, nn.Hardswish, ((240, 0), (200, 0), (184, 0), (184, 0))),
    (3, 112, 1, nn.Hardswish, ((480, 120), (672, 168))),
    (5, 160, 2, nn.Hardswish, ((672, 168), (960, 240), (960, 240))),
)
_PYRAMID_RATES = (12, 24, 36)


def _backbone(in_channels: int, scaled: Callable[[int], int], output_stride: int) -> nn.Sequential:
    before, reached, dilation = scaled(16), 2, 1
    layers: list[nn.Module] = [conv_norm(in_channels, before, nn.Hardswish, kernel=3, stride=2)]
    for kernel, after, stride, activation, blocks in _STAGES:
        if reached * stride > output_stride:  # dilate instead, which keeps the field of view
            stride, dilation = 1, dilation * stride
        reached *= stride
        for expanded, squeezed in blocks:
            widths = before, scaled(expanded), scaled(after)
            shape = {"kernel": kernel, "stride": stride, "dilation": dilation}
            layers.append(
                InvertedResidual(*widths, activation, **shape, squeezed=squeezed and scaled(squeezed))
            )
            before, stride = scaled(after), 1
    return nn.Sequential(*layers, conv_norm(before, scaled(960), nn.Hardswish))


class _Pyramid(nn.Module):
    """Atrous spatial pyramid pooling."""

    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        atrous = [AtrousConv2d(before, width, rate) for rate in _PYRAMID_RATES]
        # On small patches the outer taps see only padding and never learn. Left random, they would
        # garble the prediction of any larger image.
        with torch.no_grad():
            for conv in atrous:
                conv.weight[..., ::2, :] = conv.weight[..., ::2] = 0
        self.branches = nn.ModuleList([conv_norm(before, width, _RELU), *(normed(c, _RELU) for c in atrous)])
        self.pooled = conv_norm(before, width, _RELU)
        self.project = conv_norm(5 * width, width, _RELU)

    def forward(self, x: Tensor) -> Tensor:
        maps = [branch(x) for branch in self.branches]
        pooled = torch.empty_like(maps[0]).copy_(self.pooled(x.mean((2, 3), keepdim=True)))
        return self.project(torch.cat([*maps, pooled], 1))


class DeepLabV3(nn.Module):
    """`width` is that of the stem; the logits are found at 1/`stride` of the input's size."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 16, stride: int = 16) -> None:
        super().__init__()
        if stride not in (8, 16):
            raise InputError(f"The stride of deeplabv3 is 8 or 16, not {stride!r}. Try stride=16.")
        scaled = scaling(width, published=16)
        self.backbone = _backbone(in_channels, scaled, stride)
        self.pyramid = _Pyramid(scaled(960), scaled(256))
        self.refine = nn.Sequential(Dropout(0.5), conv_norm(scaled(256), scaled(256), _RELU, kernel=3))
        self.head = nn.Conv2d(scaled(256), classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.head(self.refine(self.pyramid(self.backbone(x))))
        return F.interpolate(logits.float().contiguous(), x.shape[2:], mode="bilinear")
