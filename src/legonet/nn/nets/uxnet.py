"""3D UX-Net: an encoder of large depthwise kernels under UNETR's decoder."""

from itertools import pairwise

from torch import Tensor, nn

from legonet.nn.blocks.layers import require_sides
from legonet.nn.blocks.tokens import ChannelNorm
from legonet.nn.blocks.unetr import Residual, Up
from legonet.nn.blocks.ux import EPS, UXBlock
from legonet.nn.widths import require_whole


class UXNet(nn.Module):
    """Four stages that start at `width` and double, then a bottom that is `bottom` times wider again."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 48, bottom: int = 2) -> None:
        super().__init__()
        require_whole("width", width, least=2)
        require_whole("bottom", bottom)
        widths = [width * 2**stage for stage in range(4)]
        entries = [(nn.Conv3d(in_channels, width, 7, stride=2, padding=3), ChannelNorm(width, eps=EPS))]
        downs = [(ChannelNorm(a, eps=EPS), nn.Conv3d(a, b, 2, stride=2)) for a, b in pairwise(widths)]
        self.stages = nn.ModuleList(
            nn.Sequential(*entry, UXBlock(channels, 3), UXBlock(channels, 3))
            for entry, channels in zip([*entries, *downs], widths, strict=True)
        )
        decoder_widths = [*widths, bottom * widths[-1]]
        self.input_skip = Residual(in_channels, width)
        self.skips = nn.ModuleList(
            nn.Sequential(ChannelNorm(a, eps=EPS), Residual(a, b)) for a, b in pairwise(decoder_widths)
        )
        self.ups = nn.ModuleList(Up(a, b) for a, b in pairwise(reversed(decoder_widths)))
        self.refine = Residual(width, width)
        self.head = nn.Conv3d(width, classes, 1)

    def features(self, image: Tensor) -> Tensor:
        require_sides(image.shape[2:], 16, "UX-Net")
        x, maps = image, [self.input_skip(image)]
        for stage, skip in zip(self.stages, self.skips, strict=True):
            x = stage(x)
            maps.append(skip(x))
        x = maps.pop()
        for up in self.ups:
            x = up(x, maps.pop())
        return self.refine(x)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.features(image))
