"""Probabilities of a whole working image from overlapping tiles, one slab of slices at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from legonet.core import catalog
from legonet.core.specs import Pass
from legonet.engine.sampler import copy_window

_OVERLAP = 0.25  # at least
# An axis up to this much longer than the patch is taken whole, which spares a second tile. Only a local
# network can stand much more: norms over a whole tile are thrown by one unlike the training patches.
_STRETCH, _LOCAL_STRETCH = 1.25, {2: 4, 3: 1.6}
_YIELDED_VALUES = 1 << 24
_BATCH_VOXELS = {"cpu": 200_000, "cuda": 4_000_000, "mps": 1_000_000}


def tile_shape(shape: Sequence[int], spec: Pass) -> tuple[int, ...]:
    method = catalog.method(spec.network)
    divisor = method.divisor_for(spec.options)
    stretch = 1 if method.fixed_size else _LOCAL_STRETCH[spec.dims] if method.local else _STRETCH
    whole = [ceil(size / divisor) * divisor for size in shape]
    tile = [
        side if patch < side <= stretch * patch else patch
        for side, patch in zip(whole, spec.patch, strict=True)
    ]
    if spec.dims == 2:  # It sees each slice alone, so any depth will do.
        tile[0] = min(shape[0], max(1, _BATCH_VOXELS["cpu"] // prod(shape[1:])))
    return tuple(tile)


def tile_starts(shape: Sequence[int], tile: Sequence[int], dims: int) -> list[list[int]]:
    """Along each axis, evenly spread. A tile longer than the image is centred on it."""
    starts = []
    for axis, (size, side) in enumerate(zip(shape, tile, strict=True)):
        if dims == 2 and axis == 0:
            starts.append(list(range(0, size, side)))
        elif size <= side:
            starts.append([(size - side) // 2])
        else:
            count = 1 + ceil((size - side) / (side * (1 - _OVERLAP)))
            starts.append([round(place) for place in np.linspace(0, size - side, count)])
    return starts


def voxels_computed(shape: Sequence[int], spec: Pass) -> int:
    tile = tile_shape(shape, spec)
    return prod(tile) * prod(map(len, tile_starts(shape, tile, spec.dims))) * 2 ** len(spec.mirror)


def _blend(
    starts: Sequence[int], side: int, size: int, device: torch.device
) -> dict[int, tuple[slice, slice, Tensor]]:
    """For each tile along one axis: its place in the image, its part inside the image, and its weights.

    A tile counts for most in its middle, where it has context. The weights add up to 1 at every voxel.
    """
    bell, total = np.exp(-8 * np.linspace(-1, 1, side) ** 2), np.zeros(size)
    places = {start: slice(max(start, 0), min(start + side, size)) for start in starts}
    parts = {start: slice(place.start - start, place.stop - start) for start, place in places.items()}
    for start in starts:
        total[places[start]] += bell[parts[start]]
    return {
        start: (
            place,
            parts[start],
            torch.tensor(bell[parts[start]] / total[place], dtype=torch.float32).to(device),
        )
        for start, place in places.items()
    }


def tiled_slabs(
    image: NDArray[np.float32],
    fill: Sequence[float],
    spec: Pass,
    probabilities: Callable[[Tensor], Tensor],
    device: torch.device,
) -> Iterator[Tensor]:
    """Yield (classes, some D, H, W) in order of depth, as soon as no later tile can add to those slices."""
    shape = image.shape[1:]
    tile = tile_shape(shape, spec)
    starts = tile_starts(shape, tile, spec.dims)
    depths, rows, columns = (_blend(*axis, device) for axis in zip(starts, tile, shape, strict=True))
    in_plane = list(itertools.product(rows, columns))
    together = max(1, _BATCH_VOXELS[device.type] // prod(tile))
    unfinished = None
    for depth, following in itertools.zip_longest(starts[0], starts[0][1:], fillvalue=shape[0]):
        place_d, part_d, weight_d = depths[depth]
        # Slices beyond the scan would only be thrown away, where the network does not look across slices.
        deep = part_d.stop if spec.dims == 2 else tile[0]
        slab = None
        for first in range(0, len(in_plane), together):
            corners = in_plane[first : first + together]
            tiles = np.empty((len(corners), len(image), deep, *tile[1:]), np.float32)
            tiles[:] = np.reshape(fill, (-1, 1, 1, 1))
            for corner, target in zip(corners, tiles, strict=True):
                copy_window(image, (depth, *corner), target)
            results = probabilities(torch.from_numpy(tiles).to(device))
            if slab is None:
                slab = results.new_zeros(results.shape[1], place_d.stop - place_d.start, *shape[1:])
            for (row, column), result in zip(corners, results, strict=True):
                (place_h, part_h, weight_h), (place_w, part_w, weight_w) = rows[row], columns[column]
                weight = weight_d[:, None, None] * (weight_h[:, None] * weight_w)
                slab[:, :, place_h, place_w].addcmul_(result[:, part_d, part_h, part_w], weight)
        assert slab is not None
        if unfinished is not None:
            slab[:, : unfinished.shape[1]] += unfinished
        unfinished = slab[:, following - place_d.start :].clone()
        finished = slab[:, : following - place_d.start]
        # Copies of a few slices, so that nobody holds on to this slab while the next is filled.
        yield from (
            part.clone() for part in finished.split(max(1, _YIELDED_VALUES // slab[:, 0].numel()), dim=1)
        )
        del finished
