"""Probabilities of a whole working image from overlapping tiles, one slab of slices at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from legonet.core import catalog
from legonet.core.specs import Pass
from legonet.engine.sampler import copy_window, smaller

_ALL = slice(None)
_OVERLAP = 0.25  # at least
# An axis up to this much longer than the patch is taken whole, which spares a second tile. Only a local
# network can stand much more: norms over a whole tile are thrown by one unlike the training patches.
_STRETCH, _LOCAL_STRETCH = 1.25, {2: 4, 3: 1.6}
_YIELDED_VALUES = 1 << 24
_SLAB_BYTES = 1 << 30
_LEAST_ROOM = 1 / 64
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
    return prod(tile) * prod(map(len, tile_starts(shape, tile, spec.dims))) * spec.views


@dataclass(frozen=True)
class Tiling:
    """A pass, and the share of the usual memory that its batches and slabs may take."""

    spec: Pass
    room: float = 1

    def leaner(self) -> "Tiling | None":
        """Less room changes no result, so it comes before smaller tiles."""
        if self.room > _LEAST_ROOM:
            return replace(self, room=self.room / 4)
        spec = smaller(replace(self.spec, batch=1))
        return replace(self, spec=spec) if spec else None

    def band_count(self, shape: Sequence[int], classes: int) -> int:
        """Into how many bands of rows to cut an image, so that slabs of many classes fit in memory."""
        tile = tile_shape(shape, self.spec)
        slab_bytes = 4 * classes * min(tile[0], shape[0]) * prod(shape[1:])
        return min(ceil(slab_bytes / (_SLAB_BYTES * self.room)), ceil(shape[1] / tile[1]))


def _blend(
    starts: Sequence[int], side: int, size: int, wanted: slice, device: torch.device
) -> dict[int, tuple[slice, slice, Tensor]]:
    """For each tile along one axis: its place in the `wanted` range, its part in that, and its weights.

    A tile counts for most in its middle, where it has context. The weights add up to 1 at every voxel.
    """
    first, last, _ = wanted.indices(size)
    bell, total = np.exp(-8 * np.linspace(-1, 1, side) ** 2), np.zeros(last - first)
    spans = {start: (max(start, first), min(start + side, last)) for start in starts}
    tiles = {
        start: (slice(low - first, high - first), slice(low - start, high - start))
        for start, (low, high) in spans.items()
        if high > low
    }
    for place, part in tiles.values():
        total[place] += bell[part]
    return {
        start: (place, part, torch.tensor(bell[part] / total[place], dtype=torch.float32).to(device))
        for start, (place, part) in tiles.items()
    }


def tiled_slabs(
    image: NDArray[np.float32],
    fill: Sequence[float],
    tiling: Tiling,
    probabilities: Callable[[Tensor], Tensor],
    device: torch.device,
    band: slice = _ALL,
) -> Iterator[Tensor]:
    """Yield (classes, some D, the `band` of H, W) in order of depth, once no later tile can add to them."""
    spec, shape = tiling.spec, image.shape[1:]
    tile, plane = tile_shape(shape, spec), image[0, 0, band].shape
    starts = tile_starts(shape, tile, spec.dims)
    axes = zip(starts, tile, shape, (_ALL, band, _ALL), strict=True)
    depths, rows, columns = (_blend(*axis, device) for axis in axes)
    in_plane = list(itertools.product(rows, columns))
    together = max(1, int(_BATCH_VOXELS[device.type] * tiling.room) // prod(tile))
    slab = None  # One serves every depth, since fresh memory of this size is slow.
    for depth, following in itertools.zip_longest(starts[0], starts[0][1:], fillvalue=shape[0]):
        place_d, part_d, weight_d = depths[depth]
        # Slices beyond the scan would only be thrown away, where the network does not look across slices.
        deep = part_d.stop if spec.dims == 2 else tile[0]
        for first in range(0, len(in_plane), together):
            corners = in_plane[first : first + together]
            tiles = np.empty((len(corners), len(image), deep, *tile[1:]), np.float32)
            tiles[:] = np.reshape(fill, (-1, 1, 1, 1))
            for corner, target in zip(corners, tiles, strict=True):
                copy_window(image, (depth, *corner), target)
            results = probabilities(torch.from_numpy(tiles).to(device))
            if slab is None:
                slab = results.new_zeros(results.shape[1], min(tile[0], shape[0]), *plane)
            for (row, column), result in zip(corners, results, strict=True):
                (place_h, part_h, weight_h), (place_w, part_w, weight_w) = rows[row], columns[column]
                weight = weight_d[:, None, None] * (weight_h[:, None] * weight_w)
                slab[:, : len(weight_d), place_h, place_w].addcmul_(result[:, part_d, part_h, part_w], weight)
        assert slab is not None
        finished = following - place_d.start
        parts = slab[:, :finished].split(max(1, _YIELDED_VALUES // slab[:, 0].numel()), dim=1)
        yield from (part.clone() for part in parts)
        if following < shape[0]:
            _advance(slab, finished)


def _advance(slab: Tensor, slices: int) -> None:
    """Drop the first slices, and make as many empty ones at the end."""
    for target, source in itertools.pairwise(slab.split(slices, dim=1)):
        target[:, : source.shape[1]] = source
    slab[:, -slices:] = 0
