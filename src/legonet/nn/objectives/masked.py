"""Masked image modelling, after SimMIM (Xie et al., 2022), for the U-Net and for Swinv2."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.core.errors import InputError
from legonet.nn.nets.unet import CONV, UNet
from legonet.nn.objectives import Batch, Objective
from legonet.nn.objectives.shuffle import random_orders

HIDDEN_SHARE = 0.6
_SWIN_STRIDE = 32


def cell_side(side: int) -> int:
    """The paper's 32 pixels from a side of 256 up. On less, the power of 2 that leaves at least 8 cells."""
    return min(32, max(2, 1 << side.bit_length() >> 4))


def draw_hidden(image: Tensor) -> Tensor:
    """(N, 1, ...): True in 60% of the cells, drawn afresh for each sample."""
    count, _, *sides = image.shape
    cells = [math.ceil(side / cell_side(side)) for side in sides]
    ranks = random_orders(count, math.prod(cells), image.device)
    hidden = (ranks < round(HIDDEN_SHARE * math.prod(cells))).view(count, 1, *cells)
    for axis, side in enumerate(sides, 2):
        hidden = hidden.repeat_interleave(cell_side(side), axis).narrow(axis, 0, side)
    return hidden


class Masked(Objective):
    """A learnt vector takes the place of the hidden cells after the first convolution, before any norm.

    The U-Net keeps its skips and is scored by MSE on the whole image. Swinv2 predicts the pixels from its
    coarsest map, and is scored by L1 on the hidden ones.
    """

    # All of a U-Net but its head, and the encoder of Swinv2 UNETR.
    transfers = ("stem.", "down.", "up.", "backbone.", "merge.")

    def __init__(self, network: Any, channels: int) -> None:
        super().__init__(network, channels)
        self.head: nn.Module
        if isinstance(network, UNet):
            self.head = CONV[network.dims](network.width, channels, 1)
        elif type(network).__name__ == "Swinv2UNETR":  # by name, since importing it needs `transformers`
            pixels = nn.Conv2d(16 * network.width, channels * _SWIN_STRIDE**2, 1)
            self.head = nn.Sequential(pixels, nn.PixelShuffle(_SWIN_STRIDE))
        else:
            raise InputError("The task 'masked' needs the model unet2d, unet3d, unet or swinv2-unetr.")
        self.token = nn.Parameter(torch.zeros(network.width))

    def fill_in(self, network: Any, image: Tensor, hidden: Tensor) -> Tensor:
        # Blanked as well, or the first convolution would carry each hidden cell's rim to its neighbours.
        embedded = network.stem(image.masked_fill(hidden, 0))
        is_unet = isinstance(network, UNet)
        replaced = (hidden if is_unet else hidden[..., ::2, ::2]).to(embedded.dtype).movedim(1, -1)
        embedded = embedded.movedim(1, -1).lerp(self.token.to(embedded.dtype), replaced)
        maps = network.encode(embedded.movedim(-1, 1))
        return self.head(network.decode(maps) if is_unet else maps[-1]).float()

    def forward(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        hidden = draw_hidden(batch.image)
        filled = self.fill_in(network, batch.image, hidden)
        if isinstance(network, UNet):
            return {"masked": F.mse_loss(filled, batch.image)}
        return {"masked": ((filled - batch.image).abs() * hidden).mean() / hidden.float().mean()}

    def preview(self, network: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
        hidden = draw_hidden(image)
        filled = self.fill_in(network, image, hidden)
        # Swinv2 is never scored on the pixels that it can see, and gives noise there.
        return image.masked_fill(hidden, 0), filled if isinstance(network, UNet) else filled.where(
            hidden, image
        )
