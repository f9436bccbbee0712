"""Painting solids into a grid, with the partial volume that a scanner gives their edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.image import Box, Grid

Field = NDArray[Any]  # float32, of a shape that broadcasts to the voxels
WHOLE: Box = (slice(None),) * 3


def ellipsoid_distance(offsets_mm: Sequence[Any], radii_mm: Sequence[Any]) -> Field:
    """Roughly the millimetres outside an ellipse or ellipsoid; the sign is exact."""
    scaled = sum((offset / radius) ** 2 for offset, radius in zip(offsets_mm, radii_mm, strict=True))
    return (np.sqrt(scaled) - 1) * np.minimum(min(radii_mm[:-2], default=1e3), np.minimum(*radii_mm[-2:]))


class Canvas:
    """An image that is painted in patient millimetres, later solids over earlier ones."""

    def __init__(self, grid: Grid, background: float) -> None:
        self.grid = grid
        self.image = np.full(grid.shape, background, np.float32)
        self._edge_mm = float(grid.voxel_mm3 ** (1 / 3))

    def box_around(self, centre_mm: Sequence[float], reach_mm: Sequence[float]) -> Box:
        """The voxels within that reach of a point along each patient axis. There may be none."""
        centre = self.grid.to_indices(np.asarray(centre_mm, float))
        reach = np.abs(np.linalg.inv(self.grid.affine[:3, :3])) @ reach_mm + 2
        starts, stops = np.clip([centre - reach, centre + reach + 1], 0, self.grid.shape).astype(int)
        return tuple(map(slice, starts, stops))

    def points(self, box: Box = WHOLE) -> list[Field]:
        """The x, y and z of a box's voxels. Each spans only the array axes along which it varies."""
        ranges = (np.arange(n, dtype=np.float32)[part] for n, part in zip(self.grid.shape, box, strict=True))
        indices = np.meshgrid(*ranges, indexing="ij", sparse=True)
        return [
            sum(step * index for step, index in zip(row, indices, strict=False) if step) + row[3]
            for row in self.grid.affine[:3].tolist()
        ]

    def paint(self, outside_mm: Field, value: float, box: Box = WHOLE) -> None:
        """Fill the solid whose signed distance is given."""
        share = np.clip(0.5 - outside_mm / self._edge_mm, 0, 1)
        self.image[box] += share * (value - self.image[box])

    def ellipsoid(self, centre_mm: Sequence[float], radii_mm: Sequence[float], value: float) -> None:
        box = self.box_around(centre_mm, radii_mm)
        offsets = [along - centre for along, centre in zip(self.points(box), centre_mm, strict=True)]
        self.paint(ellipsoid_distance(offsets, radii_mm), value, box)
