"""The airway paper's crop method: a second U-Net segments a box around the first one's prediction."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from legonet.core.errors import InputError
from legonet.nn.nets.unet import CONV, UNet

# The paper's crop over its input, along each axis.
_PROPORTIONS = {2: (160 / 320, 160 / 288), 3: (16 / 32, 256 / 320, 256 / 288)}
_DIVISOR = 16
_OUTSIDE = -20.0  # the logit of every label outside the box

Span = tuple[Tensor, Tensor]  # a box along one axis: its start and its end (excluded), each (N, 1)


def crop_sides(patch: Sequence[int], stated: Any) -> tuple[int, ...]:
    """The second network's input: as stated (a number is the side in plane), or in the paper's proportion."""
    least = (_DIVISOR, 2 * _DIVISOR, 2 * _DIVISOR)[-len(patch) :]
    usual = tuple(
        max(smallest, _DIVISOR * round(side * share / _DIVISOR))
        for side, share, smallest in zip(patch, _PROPORTIONS[len(patch)], least, strict=True)
    )
    if stated is None:
        return usual
    sides = tuple(stated) if isinstance(stated, list | tuple) else (*usual[:-2], stated, stated)
    if len(sides) != len(patch) or not all(
        isinstance(side, int) and side >= smallest and side % _DIVISOR == 0
        for side, smallest in zip(sides, least, strict=True)
    ):
        raise InputError(
            f"crop_size must be one side or {len(patch)} sides, in multiples of {_DIVISOR} and at least "
            f"{2 * _DIVISOR} in plane, not {stated!r}. Try crop_size={usual[-1]}."
        )
    return sides


def find_box(found: Tensor, margin: float) -> list[Span]:
    """The box around each sample of `found` (N, ...), enlarged about its centre. An empty one gets it all."""
    spans = []
    for axis, side in enumerate(found.shape[1:], 1):
        others = [other for other in range(1, found.ndim) if other != axis]
        occupied = found.float().amax(others)
        # Without any maximum above 0, both ends stay at the image's edges.
        start = occupied.argmax(1, keepdim=True)
        end = side - occupied.flip(1).argmax(1, keepdim=True)
        # The small term keeps a rounding error in a whole number from adding a voxel.
        extra = ((end - start) * (margin / 2) - 1e-4).ceil()
        spans.append(((start - extra).clamp(min=0), (end + extra).clamp(max=side)))
    return spans


def _interpolation(positions: Tensor, side: int) -> Tensor:
    """(N, outputs, side): the weights that read a line of `side` voxels linearly at `positions`."""
    return (1 - (positions[..., None] - torch.arange(side, device=positions.device)).abs()).relu()


def _along_axes(x: Tensor, matrices: list[Tensor]) -> Tensor:
    # Each product turns the first spatial axis into the last, so the axes end in their own order.
    for matrix in matrices:
        moved = x.flatten(3).transpose(2, 3) @ matrix.transpose(1, 2)[:, None]
        x = moved.reshape(*x.shape[:2], *x.shape[3:], -1)
    return x


def cut(x: Tensor, box: list[Span], sides: Sequence[int]) -> Tensor:
    """Resize each sample's box to `sides`. As matrix products, this needs no loop over the samples."""
    matrices = []
    for (start, end), side, whole in zip(box, sides, x.shape[2:], strict=True):
        positions = start + (torch.arange(side, device=x.device) + 0.5) * (end - start) / side - 0.5
        matrices.append(_interpolation(positions.clamp(start, end - 1), whole))
    return _along_axes(x, matrices)


def paste(logits: Tensor, box: list[Span], sides: Sequence[int]) -> Tensor:
    """Undo `cut`, into an image of `sides` that is background elsewhere."""
    matrices = []
    for (start, end), side, whole in zip(box, logits.shape[2:], sides, strict=True):
        voxels = torch.arange(whole, device=logits.device)
        positions = (voxels - start + 0.5) * side / (end - start) - 0.5
        inside = (voxels >= start) & (voxels < end)
        matrices.append(_interpolation(positions.clamp(0, side - 1), side) * inside[..., None])
    classes = logits.shape[1]
    is_label = torch.arange(classes, device=logits.device) >= (classes > 1)
    outside = (is_label * _OUTSIDE).view(-1, *[1] * len(sides))
    return _along_axes(logits - outside, matrices) + outside


class Crop(nn.Module):
    """The box is that of all labels together: for each slice in 2D, and for the volume in 3D."""

    def __init__(
        self,
        in_channels: int,
        classes: int,
        *,
        patch: Sequence[int],
        margin: float,
        crop_size: int | Sequence[int] | None = None,
        **unet_options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(margin, int | float) or not 0 <= margin < math.inf:
            raise InputError(f"margin must be a number from 0 up, not {margin!r}. Try margin=0.25.")
        dims = len(patch)
        self.margin, self.sides = margin, crop_sides(patch, crop_size)
        self.first = UNet(in_channels, classes, dims=dims, **unet_options)
        is_shallow = dims == 3 and self.sides[0] == _DIVISOR
        self.second = UNet(in_channels, None, dims=dims, pool_depth_first=not is_shallow, **unet_options)
        self.head = CONV[dims](self.second.width, classes, 1)

    @torch.no_grad()
    def _locate(self, x: Tensor) -> list[Span]:
        logits = self.first(x).contiguous()
        found = logits[:, 0] > 0 if logits.shape[1] == 1 else logits[:, 1:].amax(1) > logits[:, 0]
        return find_box(found, self.margin)

    def forward(self, x: Tensor) -> Tensor:
        box = self._locate(x)
        # Autocast knows no meta device, on which networks are counted.
        in_float32 = torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False)
        with in_float32:
            crop = cut(x.float(), box, self.sides)
        logits = self.head(self.second(crop))
        with in_float32:
            return paste(logits.float().contiguous(), box, x.shape[2:])
