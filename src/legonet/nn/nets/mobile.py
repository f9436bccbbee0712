"""The inverted residual block of MobileNetV2 and V3, which MRU-Net and DeepLabv3 are made of."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from legonet.nn.convs import DepthwiseConv2d

Activation = Callable[[], nn.Module]


def normed(conv: nn.Conv2d, activation: Activation = nn.Identity) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), activation())


def conv_norm(
    before: int, after: int, activation: Activation = nn.Identity, *, kernel: int = 1, stride: int = 1
) -> nn.Sequential:
    return normed(nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False), activation)


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, squeezed)
        self.excite = nn.Linear(squeezed, channels)

    def forward(self, x: Tensor) -> Tensor:
        gate = F.hardsigmoid(self.excite(self.squeeze(x.mean((2, 3))).relu()))
        return x * gate[..., None, None]


class InvertedResidual(nn.Module):
    """Expand, filter each channel, perhaps gate, project; and add the input if the shape is unchanged."""

    def __init__(
        self,
        before: int,
        expanded: int,
        after: int,
        activation: Activation,
        *,
        kernel: int = 3,
        stride: int = 1,
        dilation: int = 1,
        squeezed: int = 0,
    ) -> None:
        super().__init__()
        self.adds_input = stride == 1 and before == after
        self.layers = nn.Sequential(
            conv_norm(before, expanded, activation) if expanded != before else nn.Identity(),
            normed(DepthwiseConv2d(expanded, kernel, stride, dilation), activation),
            SqueezeExcite(expanded, squeezed) if squeezed else nn.Identity(),
            conv_norm(expanded, after),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.adds_input else self.layers(x)
