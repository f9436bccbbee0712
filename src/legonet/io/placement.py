"""Puts a mask on its scan's grid by world coordinates, or says why it does not belong there."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import SAME_GRID_VOXELS, Box, Grid, bounding_box, resample

RESAMPLED = "the mask is on another grid than its scan, and was resampled to the nearest voxel"
_REMEDY = "Pair it with the scan that it was drawn on, or export it again with that scan's geometry."


def reoriented(data: NDArray[Any], source: Grid, target: Grid) -> NDArray[Any] | None:
    """A view of the array on `target`, if the grids differ only by rounding, axis order and direction."""
    if source.same_as(target):
        return data
    ours, theirs = source.orientation_to(), target.orientation_to()
    return theirs.undo(ours.apply(data)) if ours.of_grid(source).same_as(theirs.of_grid(target)) else None


def place(data: NDArray[Any], source: Grid, target: Grid) -> tuple[NDArray[Any], tuple[str, ...]]:
    """A whole mask on `target`, and a note if that took resampling."""
    if (same := reoriented(data, source, target)) is not None:
        return same, ()
    require_same_place(source, target)
    placed = np.zeros(target.shape, data.dtype, order="F")
    if part := place_part(data, source, target):
        placed[part[0]] = part[1]
    return placed, () if shares_voxels(source, target) else (RESAMPLED,)


def require_same_place(source: Grid, target: Grid) -> None:
    """Refuse a mask that has its scan's shape, and so was made for it, but lies elsewhere."""
    if source.shape == target.shape and reoriented(np.broadcast_to(0, source.shape), source, target) is None:
        corners = corner_indices(source.shape)
        offset_mm = np.linalg.norm(source.to_world(corners) - target.to_world(corners), axis=1).max()
        raise InputError(
            f"the mask has its scan's shape, but lies up to {offset_mm:.3g} mm away from it. It may have "
            f"been saved without geometry, or drawn on another scan. {_REMEDY}"
        )


def shares_voxels(source: Grid, target: Grid) -> bool:
    """Whether the source's voxels are voxels of the target, as in a cropped mask."""
    steps = (np.linalg.inv(target.affine) @ source.affine)[:3, :3]
    corners = target.to_indices(source.to_world(corner_indices(source.shape)))
    one_to_one = np.allclose(np.abs(steps).sum(axis=0), 1, atol=SAME_GRID_VOXELS)
    return bool(one_to_one and np.abs(corners - np.rint(corners)).max() <= SAME_GRID_VOXELS)


def place_part(data: NDArray[Any], source: Grid, target: Grid) -> tuple[Box, NDArray[Any]] | None:
    """The box of `target` that the foreground falls in, and its content. None if there is no foreground."""
    box = bounding_box(data)
    if box is None:
        return None
    data, source = data[box], source.cropped(box)
    _require_inside(data, source, target)
    lossless = shares_voxels(source, target)
    corners = corner_indices(source.shape, margin=0 if lossless else 0.5)
    reach = np.rint(target.to_indices(source.to_world(corners)))
    first, last = np.clip([reach.min(axis=0), reach.max(axis=0)], 0, np.subtract(target.shape, 1)).astype(int)
    into = tuple(map(slice, first.tolist(), (last + 1).tolist()))
    same = reoriented(data, source, target.cropped(into))
    return into, resample(data, source, target.cropped(into), order=0) if same is None else same


def corner_indices(shape: tuple[int, ...], margin: float = 0) -> NDArray[np.float64]:
    """The centres of the eight corner voxels, moved outwards by `margin` voxels."""
    return np.array(list(itertools.product(*((-margin, n - 1 + margin) for n in shape))), dtype=float)


def _require_inside(data: NDArray[Any], source: Grid, target: Grid) -> None:
    def count_outside(indices: NDArray[Any]) -> int:
        from_centre = target.to_indices(source.to_world(indices)) - np.subtract(target.shape, 1) / 2
        return int((np.abs(from_centre) > np.divide(target.shape, 2) + SAME_GRID_VOXELS).any(axis=1).sum())

    if not count_outside(corner_indices(source.shape)):
        return
    planes = (np.argwhere(data[:, :, k : k + 1]) + np.array([0, 0, k]) for k in range(data.shape[2]))
    if outside := sum(map(count_outside, planes)):
        raise InputError(
            f"{outside} of the mask's {np.count_nonzero(data)} voxels lie outside its scan. {_REMEDY}"
        )
