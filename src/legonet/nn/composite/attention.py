"""Two U-Nets joined by a stand-in for the airway paper's attention module, which we could not identify."""

from typing import Any

import torch
from torch import Tensor, nn

from legonet.nn.activations import GELU
from legonet.nn.nets.unet import CONV, UNet
from legonet.nn.norms import group_norm

_GATE_WIDTH = 16


class StandInAttention(nn.Module):
    """The image and the first network's probabilities give a map A. The second reads image × (1 + A)."""

    def __init__(self, in_channels: int, classes: int, *, dims: int, **unet_options: Any) -> None:
        super().__init__()
        self.first = UNet(in_channels, classes, dims=dims, **unet_options)
        self.gate = nn.Sequential(
            CONV[dims](in_channels + classes, _GATE_WIDTH, 3, padding=1),
            group_norm(_GATE_WIDTH),
            GELU(),
            CONV[dims](_GATE_WIDTH, 1, 3, padding=1),
            nn.Sigmoid(),
        )
        self.second = UNet(in_channels, None, dims=dims, **unet_options)
        self.head = CONV[dims](self.second.width, classes, 1)

    def training_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        first = self.first(x)
        # With the labels outermost, the softmax runs along whole rows of the image.
        logits = first.float().contiguous()
        probabilities = logits.sigmoid() if first.shape[1] == 1 else logits.softmax(1)
        attention = self.gate(torch.cat([x, probabilities], 1))
        return first, self.head(self.second(x * (1 + attention.float())))

    def forward(self, x: Tensor) -> Tensor:
        return self.training_logits(x)[1]


def attention2d(in_channels: int, classes: int, **options: Any) -> StandInAttention:
    return StandInAttention(in_channels, classes, dims=2, **options)


def attention3d(in_channels: int, classes: int, **options: Any) -> StandInAttention:
    return StandInAttention(in_channels, classes, dims=3, **options)
