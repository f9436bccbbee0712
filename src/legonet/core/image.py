"""Scans, masks and where their voxels lie in the patient."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError

MAX_VOXELS = 4_000_000_000
# Headers round their numbers. Grids whose corners agree to this share of a voxel are one grid.
SAME_GRID_VOXELS = 0.02
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # and back: DICOM, NRRD and ITK point x and y the other way

Shape = tuple[int, int, int]
Box = tuple[slice, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """Where the voxels of a scan lie in the patient. It may be oblique, mirrored or sheared."""

    shape: Shape  # voxels along the array axes (i, j, k)
    affine: NDArray[np.float64]  # 4x4: centre of voxel (i, j, k) to RAS+ millimetres

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        object.__setattr__(self, "affine", np.array(self.affine, dtype=np.float64))
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"A grid needs three axes of at least one voxel, not the shape {self.shape}.")
        if self.affine.shape != (4, 4) or not np.isfinite(self.affine).all() or self.voxel_mm3 == 0:
            raise InputError("A grid needs a finite 4x4 affine whose voxels have a volume.")

    @cached_property
    def spacing_mm(self) -> NDArray[np.float64]:
        """Distance between neighbouring voxel centres along each array axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def voxel_mm3(self) -> float:
        # On a sheared grid the product of the spacings is too large; the determinant is exact.
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @cached_property
    def world_axes(self) -> Shape:
        """The patient axis nearest to each array axis: 0 left-right, 1 back-front, 2 foot-head."""
        cosines = np.abs(self.affine[:3, :3]) / self.spacing_mm
        i, j, k = max(itertools.permutations(range(3)), key=lambda axes: cosines[axes, range(3)].sum())
        return i, j, k

    @cached_property
    def slice_axis(self) -> int | None:
        """The array axis along which slices were stacked, or None where nothing sets one apart."""
        if self.shape.count(1) == 1:
            return self.shape.index(1)
        for axis in range(3):
            own, (first, second) = self.spacing_mm[axis], np.delete(self.spacing_mm, axis)
            square_pixels = abs(first / second - 1) < 0.01
            if own > 1.5 * max(first, second) or (square_pixels and abs(own / first - 1) > 0.02):
                return axis
        shortest, middle, _ = np.argsort(self.shape)
        return int(shortest) if 3 * self.shape[shortest] < self.shape[middle] else None

    def to_world(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        """Map voxel indices, of shape (..., 3), to RAS+ millimetres."""
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_indices(self, points_mm: NDArray[Any]) -> NDArray[np.float64]:
        """Map RAS+ millimetres, of shape (..., 3), to fractional voxel indices."""
        inverse = np.linalg.inv(self.affine)
        return points_mm @ inverse[:3, :3].T + inverse[:3, 3]

    def same_as(self, other: Grid) -> bool:
        """Whether the two differ by no more than a header's rounding."""
        if self.shape != other.shape:
            return False
        corners = np.array(list(itertools.product(*((-0.5, n - 0.5) for n in self.shape))))
        return bool(np.abs(other.to_indices(self.to_world(corners)) - corners).max() <= SAME_GRID_VOXELS)

    def cropped(self, box: Box) -> Grid:
        starts, stops, _ = np.array([part.indices(n) for part, n in zip(box, self.shape, strict=True)]).T
        affine = self.affine.copy()
        affine[:3, 3] = self.to_world(starts)
        return Grid(shape=tuple(stops - starts), affine=affine)

    def resized(self, shape: Sequence[int]) -> Grid:
        """The grid with that many voxels over the same field of view."""
        step = np.divide(self.shape, shape)
        affine = self.affine @ np.diag([*step, 1.0])
        affine[:3, 3] = self.to_world((step - 1) / 2)
        return Grid(shape=(shape[0], shape[1], shape[2]), affine=affine)

    def orientation_to(self, world_axes: Sequence[int] = (0, 1, 2)) -> Orientation:
        """The axis swaps and flips after which array axis n runs towards +`world_axes[n]` (R, A or S)."""
        order = tuple(self.world_axes.index(axis) for axis in world_axes)
        flipped = tuple(n for n, axis in enumerate(order) if self.affine[world_axes[n], axis] < 0)
        return Orientation(order=order, flipped=flipped)


@dataclass(frozen=True, kw_only=True)
class Orientation:
    """A lossless change of axis order and direction. It acts on an array's last three axes, as a view."""

    order: tuple[int, ...]  # the old axis that becomes each new one
    flipped: tuple[int, ...]  # new axes that are then reversed

    def apply(self, array: NDArray[Any]) -> NDArray[Any]:
        moved = np.moveaxis(array, [axis - 3 for axis in self.order], (-3, -2, -1))
        return np.flip(moved, tuple(axis - 3 for axis in self.flipped))

    def undo(self, array: NDArray[Any]) -> NDArray[Any]:
        unflipped = np.flip(array, tuple(axis - 3 for axis in self.flipped))
        return np.moveaxis(unflipped, (-3, -2, -1), [axis - 3 for axis in self.order])

    def of_grid(self, grid: Grid) -> Grid:
        i, j, k = shape = [grid.shape[axis] for axis in self.order]
        affine = grid.affine[:, [*self.order, 3]]
        for axis in self.flipped:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Grid(shape=(i, j, k), affine=affine)


@dataclass(frozen=True, kw_only=True, eq=False)
class Volume:
    """A scan. `data` is (channels, i, j, k) in physical units; a 3D array is taken as one channel."""

    data: NDArray[Any]
    grid: Grid
    modality: str | None = None  # "CT", "MR" or "PET", where the file says so
    source: Any = field(default=None, repr=False)  # the format's own header, for writing masks back
    details: Mapping[str, str | float] = field(default_factory=dict)  # scanner, kvp, field_strength_t
    notes: tuple[str, ...] = ()  # what the reader had to decide or repair

    def __post_init__(self) -> None:
        if self.data.ndim == 3:
            object.__setattr__(self, "data", self.data[None])
        if self.data.shape[1:] != self.grid.shape:
            raise InputError(f"A scan of shape {self.data.shape} does not fit a grid of {self.grid.shape}.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask:
    """A label map. `data` is (i, j, k) integers, with 0 for the background."""

    data: NDArray[Any]
    grid: Grid
    labels: Mapping[int, str] = field(default_factory=dict)  # names by value, where they are known
    undrawn: frozenset[int] = frozenset()  # labels that nobody drew here, which is not the same as absent
    source: Any = field(default=None, repr=False)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.data.dtype == bool:
            object.__setattr__(self, "data", self.data.astype(np.uint8))
        if self.data.shape != self.grid.shape:
            raise InputError(f"A mask of shape {self.data.shape} does not fit a grid of {self.grid.shape}.")
        if self.data.dtype.kind not in "iu":
            raise InputError(f"A mask holds integers, not {self.data.dtype}. Round it and change its type.")

    @cached_property
    def values(self) -> tuple[int, ...]:
        """The labels that have voxels, in rising order."""
        box = bounding_box(self.data)
        inside = self.data[box].ravel(order="K") if box else np.zeros(1, int)
        run_starts = np.append(inside[1:][inside[1:] != inside[:-1]], inside[0])
        return tuple(int(value) for value in np.unique(run_starts) if value)


def bounding_box(array: NDArray[Any], margin: int | Sequence[int] = 0) -> Box | None:
    """The tightest box around the non-zero voxels, grown by `margin` inside the array; None if empty."""
    box = [slice(0, n) for n in array.shape]
    # `any` first converts every value to a boolean, which takes ten times as long as a maximum.
    whole_numbers = array.dtype.kind in "iu"
    array = array.view(f"u{array.itemsize}") if whole_numbers else array
    # Start along the axis that is slowest in memory: it is the quickest to scan, and shrinks the rest.
    for axis in np.argsort(np.abs(array.strides))[::-1]:
        others = tuple(other for other in range(array.ndim) if other != axis)
        rest = array[tuple(box)]
        found = np.flatnonzero(rest.max(others, initial=0) if whole_numbers else rest.any(others))
        if not found.size:
            return None
        box[axis] = slice(int(found[0]), int(found[-1]) + 1)
    margins = np.broadcast_to(margin, array.ndim)
    return tuple(
        slice(max(part.start - int(extra), 0), min(part.stop + int(extra), n))
        for part, extra, n in zip(box, margins, array.shape, strict=True)
    )


def dice(first: NDArray[Any], second: NDArray[Any]) -> float:
    """The overlap of two binary arrays, of which at least one is not empty."""
    return float(2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second)))


def label_dtype(values: Sequence[int]) -> np.dtype[Any]:
    """The smallest integer type that holds these labels and that imaging tools read."""
    low, high = min(values, default=0), max(values, default=0)
    kinds: list[Any] = [np.uint8, np.uint16, np.int16, np.int32, np.int64]
    return next(np.dtype(kind) for kind in kinds if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)


def resample(data: NDArray[Any], source: Grid, target: Grid, *, order: int, fill: float = 0) -> NDArray[Any]:
    """Place a 3D array on another grid by world coordinates.

    Args:
        order: 0 for the nearest voxel, which keeps the type; 1 for linear or 3 for cubic, in float32.
        fill: The value beyond the outer faces of the source's voxels.
    """
    from scipy import ndimage

    to_source = np.linalg.inv(source.affine) @ target.affine

    def sample(array: NDArray[Any], **how: Any) -> NDArray[Any]:
        return ndimage.affine_transform(array, to_source, output_shape=target.shape, **how)

    if order == 0:
        return sample(data, order=0, mode="grid-constant", cval=fill)
    result = sample(data, order=order, mode="nearest", output=np.float32)
    result[sample(np.ones(data.shape, np.uint8), order=0, mode="grid-constant") == 0] = fill
    return result
