"""The LegoNet paper's pretraining: restore an image whose tiles were shuffled and partly hidden."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from legonet.nn.objectives import Batch, Objective

TILES_PER_SIDE = 3
HIDDEN_SHARE = 0.4
# A cell is 16 voxels wide. A side under 96 gets smaller cells, so that it still has at least 6 of them.
CELL_SIDE, FEWEST_CELLS = 16, 6


def random_orders(samples: int, count: int, device: torch.device) -> Tensor:
    """A permutation of `range(count)` for each sample."""
    return torch.rand(samples, count, device=device).argsort(1)


def shuffle_tiles(image: Tensor, orders: Tensor) -> Tensor:
    """Put tile `orders[n, i]` in place i of a 3 × 3 grid over the last two axes.

    Tiles run through all slices and channels. Rows and columns left over at the far end stay where they are.
    """
    height, width = (side // TILES_PER_SIDE for side in image.shape[-2:])
    covered = (..., slice(TILES_PER_SIDE * height), slice(TILES_PER_SIDE * width))
    layers = math.prod(image.shape[1:-2])
    grid = image[covered].reshape(len(image), layers, TILES_PER_SIDE, height, TILES_PER_SIDE, width)
    tiles = grid.permute(0, 2, 4, 1, 3, 5)
    samples = torch.arange(len(image), device=image.device)[:, None]
    moved = tiles[samples, orders // TILES_PER_SIDE, orders % TILES_PER_SIDE].view(tiles.shape)
    result = image.clone()
    result[covered] = moved.permute(0, 3, 1, 4, 2, 5).reshape(result[covered].shape)
    return result


def hide_cells(image: Tensor) -> Tensor:
    """Set 40% of each sample's cells to 0, in all channels."""
    shape = image.shape[2:]
    sides = [min(CELL_SIDE, max(1, length // FEWEST_CELLS)) for length in shape]
    counts = [math.ceil(length / side) for length, side in zip(shape, sides, strict=True)]
    cells = math.prod(counts)
    hidden = (random_orders(len(image), cells, image.device) < round(HIDDEN_SHARE * cells)).view(
        -1, 1, *counts
    )
    for axis, (length, side) in enumerate(zip(shape, sides, strict=True), start=2):
        hidden = hidden.index_select(axis, torch.arange(length, device=image.device) // side)
    return torch.where(hidden, 0, image)


class ShuffleInpaint(Objective):
    """Shuffle, then hide; the loss is the mean squared error against the whole original image."""

    shuffles = hides = True

    def corrupt(self, image: Tensor) -> Tensor:
        corrupted = image
        if self.shuffles:
            corrupted = shuffle_tiles(image, random_orders(len(image), TILES_PER_SIDE**2, image.device))
        if self.hides:
            corrupted = hide_cells(corrupted)
        return torch.empty_like(image).copy_(corrupted)  # in the image's memory layout

    def forward(self, network: nn.Module, batch: Batch) -> dict[str, Tensor]:
        return {"mse": F.mse_loss(network(self.corrupt(batch.image)).float(), batch.image)}

    @torch.no_grad()
    def preview(self, network: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return a corrupted copy of the images, and what the network makes of it."""
        corrupted = self.corrupt(image)
        return corrupted, network(corrupted).float()


class Shuffle(ShuffleInpaint):
    hides = False


class MaskInpaint(ShuffleInpaint):
    shuffles = False
