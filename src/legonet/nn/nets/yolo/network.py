"""The layers of YOLOv8n-seg."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.nn.convs import ConvTranspose2d
from legonet.nn.nets.yolo.detections import BINS, Detections, paint
from legonet.nn.widths import require_whole, scaling

STRIDES = (8, 16, 32)
PROTOTYPE_STRIDE = 4


def _conv(before: int, after: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(after, eps=1e-3, momentum=0.03),
        nn.SiLU(),
    )


class _Split(nn.Module):
    """C2f: half the channels go through a chain of bottlenecks, and every link is kept."""

    def __init__(self, before: int, after: int, links: int = 1, *, adds: bool = False) -> None:
        super().__init__()
        half, self.adds = after // 2, adds
        self.enter = _conv(before, after)
        self.chain = nn.ModuleList(_conv(half, half, 3) + _conv(half, half, 3) for _ in range(links))
        self.leave = _conv((links + 2) * half, after)

    def forward(self, x: Tensor) -> Tensor:
        pieces = [self.enter(x)]
        x = pieces[0].chunk(2, 1)[1]
        for link in self.chain:
            x = x + link(x) if self.adds else link(x)
            pieces.append(x)
        return self.leave(torch.cat(pieces, 1))


class _Pools(nn.Module):
    """SPPF: a map beside three ever wider maxima of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = _conv(width, width // 2), _conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.enter(x)]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, 1, 2))
        return self.leave(torch.cat(maps, 1))


def _down(before: int, after: int, links: int) -> nn.Sequential:
    return nn.Sequential(_conv(before, after, 3, 2), _Split(after, after, links, adds=True))


class _Neck(nn.Module):
    """Carries the three maps down to the finest and back up, mixing them on the way."""

    def __init__(self, fine: int, middle: int, coarse: int) -> None:
        super().__init__()
        self.into_middle, self.into_fine = _Split(coarse + middle, middle), _Split(middle + fine, fine)
        self.from_fine, self.from_middle = _conv(fine, fine, 3, 2), _conv(middle, middle, 3, 2)
        self.out_middle, self.out_coarse = _Split(fine + middle, middle), _Split(middle + coarse, coarse)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        middle = self.into_middle(torch.cat([F.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.into_fine(torch.cat([F.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.out_middle(torch.cat([self.from_fine(fine), middle], 1))
        return [fine, middle, self.out_coarse(torch.cat([self.from_middle(middle), coarse], 1))]


def _branches(inputs: tuple[int, ...], width: int, outputs: int | None) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(
            _conv(before, width, 3),
            _conv(width, width, 3),
            nn.Identity() if outputs is None else nn.Conv2d(width, outputs, 1),
        )
        for before in inputs
    )


def _run(branches: nn.ModuleList, maps: list[Tensor]) -> list[Tensor]:
    return [branch(x) for branch, x in zip(branches, maps, strict=True)]


def _by_anchor(maps: list[Tensor]) -> Tensor:
    return torch.cat([x.flatten(2).transpose(1, 2) for x in maps], 1).float()


def _anchors(maps: list[Tensor]) -> tuple[Tensor, Tensor]:
    centres, strides = [], []
    for level, stride in zip(maps, STRIDES, strict=True):
        y, x = (torch.arange(side, device=level.device) + 0.5 for side in level.shape[2:])
        centres.append(torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1) * stride)
        strides.append(torch.full_like(centres[-1][:, :1], stride))
    return torch.cat(centres), torch.cat(strides)


class YoloSeg(nn.Module):
    """`width` is that of the stem (16 is "nano"); `instances` is the most that are kept in a slice."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 16, instances: int = 100) -> None:
        super().__init__()
        self.instances = require_whole("instances", instances)
        self.has_background = classes > 1
        scaled = scaling(width, published=16)
        stem, quarter, fine, middle, coarse = map(scaled, (16, 32, 64, 128, 256))
        self.backbone = nn.ModuleList(
            [
                nn.Sequential(
                    _conv(in_channels, stem, 3, 2), _down(stem, quarter, 1), _down(quarter, fine, 2)
                ),
                _down(fine, middle, 2),
                nn.Sequential(_down(middle, coarse, 1), _Pools(coarse)),
            ]
        )
        widths, prototypes = (fine, middle, coarse), scaled(32)
        self.neck = _Neck(*widths)
        self.sides = _branches(widths, fine, 4 * BINS)
        self.labels = _branches(widths, fine, None)
        self.coefficients = _branches(widths, prototypes, prototypes)
        self.prototypes = nn.Sequential(
            _conv(fine, fine, 3),
            ConvTranspose2d(fine, fine, 2, 2),
            _conv(fine, fine, 3),
            _conv(fine, prototypes),
        )
        self.head = nn.ModuleList()
        for stride in STRIDES:
            self.head.append(conv := nn.Conv2d(fine, classes - self.has_background, 1))
            # At first it expects five objects in an image of 640 × 640.
            conv.bias = nn.Parameter(torch.full((conv.out_channels,), math.log(5 / (640 / stride) ** 2)))

    def detect(self, x: Tensor) -> Detections:
        maps = self.neck(*[x := stage(x) for stage in self.backbone])
        centres, strides = _anchors(maps)
        return Detections(
            centres=centres,
            strides=strides,
            sides=_by_anchor(_run(self.sides, maps)).unflatten(2, (4, BINS)),
            labels=_by_anchor(_run(self.head, _run(self.labels, maps))),
            coefficients=_by_anchor(_run(self.coefficients, maps)),
            prototypes=self.prototypes(maps[0]).float(),
        )

    def forward(self, x: Tensor) -> Tensor:
        """The kept instances as logits. Where two labels overlap, the surer mask wins."""
        logits = paint(self.detect(x), x.shape[2], x.shape[3], self.instances)
        return F.pad(logits, (0, 0, 0, 0, 1, 0)) if self.has_background else logits
