"""Turning a draw into a batch, on the training device."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from legonet.core.specs import Augment, Pass
from legonet.engine.device import channels_last
from legonet.engine.intensity import normalise
from legonet.nn.network import to_slices
from legonet.nn.objectives import Batch

_VOXELS = (2, 3, 4)


def _sampling_grid(matrix: Tensor, elastic: Tensor | None, shape: Sequence[int]) -> Tensor:
    """Where each voxel of a 2D or 3D patch is read from: one resampling serves both kinds of warp."""
    dims = len(shape)
    theta = functional.pad(matrix[:, :dims, :dims], (0, 1))
    grid = functional.affine_grid(theta, [len(matrix), 1, *shape], align_corners=False)
    if elastic is not None:
        moves = functional.interpolate(elastic, shape[-2:], mode="bicubic", align_corners=True).movedim(1, -1)
        grid[..., :2] += moves[:, None] if dims == 3 else moves
    return grid


def _read(blocks: Tensor, grid: Tensor, mode: str) -> Tensor:
    if grid.ndim == 5:
        return functional.grid_sample(blocks, grid, mode, "border", align_corners=False)
    # A warp within the slice takes the quicker 2D kernel, with the slices as channels.
    slices = functional.grid_sample(blocks.flatten(1, 2), grid, mode, "border", align_corners=False)
    return slices.unflatten(1, blocks.shape[1:3])


def _middle(blocks: Tensor, patch: Sequence[int]) -> Tensor:
    sizes = zip(blocks.shape[-3:], patch, strict=True)
    depth, height, width = (slice((have - want) // 2, (have + want) // 2) for have, want in sizes)
    return blocks[..., depth, height, width]


def _retone(image: Tensor, tone: Tensor, augment: Augment) -> Tensor:
    gamma, contrast, brightness, noise = tone[..., None, None, None].unbind(2)
    if augment.gamma:
        # The curve runs from the darkest value to 3 SDs up, so that no hot spot sets its shape.
        low = image.amin(_VOXELS, keepdim=True)
        span = (3 - low).clamp_min(1)
        image = ((image - low) / span + 1e-6).log_().mul_(gamma).exp_().mul_(span).add_(low)
    if augment.contrast:
        image = image.mul_(contrast).add_(brightness)
    return image.addcmul_(torch.randn_like(image), noise) if augment.noise else image


def make_batch(
    draw: Mapping[str, Tensor],
    warped: Sequence[int] | None,
    spec: Pass,
    augment: Augment,
    device: torch.device,
) -> Batch:
    """Warp the samples in `warped`, normalise, and vary the intensities.

    With `warped` None every sample is resampled, the sharp ones at their own voxel centres. That is the same
    work at every step, as a CUDA graph needs.
    """
    blocks, classes, elastic = draw["image"], draw.get("classes"), draw.get("elastic")
    image = _middle(blocks, spec.patch).clone(memory_format=torch.contiguous_format)
    target = None if classes is None else _middle(classes, spec.patch).long()
    if augment.warp_chance and (warped is None or warped):
        rows = slice(None) if warped is None else list(warped)
        shape = spec.patch if augment.tilt_deg else spec.patch[1:]
        grid = _sampling_grid(draw["matrix"][rows], None if elastic is None else elastic[rows], shape)
        image[rows] = _read(blocks[rows], grid, "bilinear")
        if target is not None and classes is not None:
            target[rows] = _read(classes[rows][:, None].float(), grid, "nearest")[:, 0].long()
    image = _retone(
        normalise(image, draw["windows"], logarithm="pet" in spec.normalise), draw["tone"], augment
    )
    drawn = draw.get("drawn")
    if spec.dims == 2:
        image = to_slices(image)
        target = None if target is None else target.flatten(0, 1)
        drawn = None if drawn is None else drawn.repeat_interleave(spec.patch[0], dim=0)
    target, drawn = (None if part is None else part.to(device) for part in (target, drawn))
    return Batch(image=channels_last(image.to(device)), target=target, drawn=drawn)
