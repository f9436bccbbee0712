"""One label of a mask, cut out and stored in patient order, so that a file's axis order changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.metrics import label_boxes
from legonet.core.image import Box, Grid, Mask, bounding_box, resample
from legonet.io.levels import Levels
from legonet.io.placement import corner_indices

LEVEL_TOLERANCE_MM = 0.01  # Headers and typed levels are rounded.


@dataclass(frozen=True, kw_only=True, eq=False)
class Structure:
    """A piece of a grid whose axes run roughly to the patient's right, front and head."""

    inside: NDArray[np.bool_]
    grid: Grid
    whole: Grid  # the scan's grid, in the same axis order

    @property
    def volume_ml(self) -> float:
        return int(np.count_nonzero(self.inside)) * self.grid.voxel_mm3 / 1000

    def cropped(self, box: Box) -> Structure:
        return replace(self, inside=self.inside[box].copy(), grid=self.grid.cropped(box))

    def keeping(self, inside: NDArray[np.bool_]) -> Structure | None:
        """Only these voxels, in their tightest box; None if there are none."""
        box = bounding_box(inside)
        return replace(self, inside=inside).cropped(box) if box else None

    def padded(self, voxels: NDArray[Any]) -> Structure:
        """With a margin of that many voxels along each axis, which may reach beyond the scan."""
        inside = np.pad(self.inside, np.transpose([voxels, voxels]))
        affine = self.grid.affine.copy()
        affine[:3, 3] = self.grid.to_world(-voxels)
        return replace(self, inside=inside, grid=Grid(shape=inside.shape, affine=affine))

    def between(self, levels: Levels) -> Structure | None:
        """The voxels whose centres lie between two levels, both included."""
        if levels.upper_mm is None and levels.lower_mm is None:
            return self
        indices = np.ogrid[tuple(slice(n) for n in self.grid.shape)]
        *steps, origin = self.grid.affine[2]
        z = origin + sum(step * index for step, index in zip(steps, indices, strict=True) if step)
        upper = np.inf if levels.upper_mm is None else levels.upper_mm + LEVEL_TOLERANCE_MM
        lower = -np.inf if levels.lower_mm is None else levels.lower_mm - LEVEL_TOLERANCE_MM
        return self.keeping(self.inside & (lower <= z) & (z <= upper))

    def outer_points_mm(self) -> NDArray[np.float64]:
        """The first and last voxel of each column. Whatever the direction, the farthest is among them."""
        i, j = np.nonzero(self.inside.any(axis=2))
        columns = self.inside[i, j]
        ends = columns.argmax(axis=1), columns.shape[1] - 1 - columns[:, ::-1].argmax(axis=1)
        return self.grid.to_world(np.concatenate([np.column_stack([i, j, k]) for k in ends]))

    def touches_edge(self) -> bool:
        """Whether it reaches the scan's outermost voxels. The two faces of a single slice do not count."""
        last = np.array(self.whole.shape) - 1

        def at_edge(points_mm: NDArray[np.float64]) -> bool:
            indices = np.rint(self.whole.to_indices(points_mm))
            return bool((((indices <= 0) | (indices >= last)) & (last > 0)).any())

        return at_edge(_corners_mm(self.grid, 0)) and at_edge(self.outer_points_mm())

    def sample(self, image: NDArray[Any]) -> NDArray[np.float64]:
        """The nearest values of an image on `whole` at all voxels of this piece; NaN beyond the scan."""
        box = covering_box(self.grid, self.whole)
        source = self.whole.cropped(box)
        if not np.array_equal(source.affine[:3, :3], self.grid.affine[:3, :3]):
            return resample(image[box].astype(np.float64), source, self.grid, order=0, fill=np.nan)
        values = np.full(self.grid.shape, np.nan)
        values[covering_box(source, self.grid)] = image[box]
        return values

    def upright(self) -> Structure | None:
        """On axes that are exactly the patient's, so that the last one counts axial planes.

        An oblique or sheared grid is resampled to the nearest voxel at its own spacing, on a lattice through
        the scan's middle voxel: where the planes fall does not depend on the mask.
        """
        affine = np.diag([*self.whole.spacing_mm, 1.0])
        affine[:3, 3] = self.whole.to_world(np.array(self.whole.shape) // 2)
        corners = (_corners_mm(self.grid, 0.49) - affine[:3, 3]) / self.whole.spacing_mm
        first, last = np.rint(corners.min(axis=0)), np.rint(corners.max(axis=0))
        affine[:3, 3] += first * self.whole.spacing_mm
        grid = Grid(shape=tuple(last - first + 1), affine=affine)
        if grid.same_as(self.grid):
            return self
        inside = resample(self.inside.astype(np.uint8), self.grid, grid, order=0).astype(bool)
        return replace(self, grid=grid).keeping(inside)

    def draw(self, labels: NDArray[Any], value: int) -> None:
        """Write a value at these voxels into an array on `whole`."""
        box = covering_box(self.grid, self.whole)
        inside = resample(self.inside.astype(np.uint8), self.grid, self.whole.cropped(box), order=0)
        labels[box][inside == 1] = value


def _corners_mm(grid: Grid, beyond: float) -> NDArray[np.float64]:
    return grid.to_world(corner_indices(grid.shape, beyond))


def covering_box(piece: Grid, whole: Grid) -> Box:
    """The voxels of `whole` that a piece overlaps."""
    corners = (
        np.rint(whole.to_indices(_corners_mm(piece, 0.49))).clip(0, np.array(whole.shape) - 1).astype(int)
    )
    return tuple(map(slice, corners.min(axis=0), corners.max(axis=0) + 1))


def pieces(inside: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Number the pieces whose voxels meet at a face, edge or corner from 1, and count their voxels."""
    numbered, _ = ndimage.label(inside, np.ones((3, 3, 3)))
    return numbered, np.bincount(numbered[inside])[1:]


def structures(mask: Mask) -> Iterator[tuple[int, Structure]]:
    """Each label that has voxels."""
    orientation = mask.grid.orientation_to()
    whole, data = orientation.of_grid(mask.grid), orientation.apply(mask.data)
    if outer := bounding_box(data):
        data, grid = data[outer], whole.cropped(outer)
        for value, box in sorted(label_boxes([data], mask.values).items()):
            yield (
                value,
                Structure(inside=np.equal(data[box], value, order="C"), grid=grid.cropped(box), whole=whole),
            )
