"""The size, place and shape of each labelled structure, for the planner."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.core.image import Mask, bounding_box

TOUCHING = np.ones((3, 3, 3), bool)  # voxels that share even a corner are one part
# A smaller second part than both of these is a slip of the brush.
_PART_VOXELS, _PART_SHARE = 8, 0.05


@dataclass(frozen=True, kw_only=True)
class Structure:
    """One label in one case. Triples run left to right, back to front and foot to head."""

    volume_ml: float
    low_mm: NDArray[np.float64]  # of its box, from the middle of the scan
    high_mm: NDArray[np.float64]
    chord_mm: NDArray[np.float64]  # the mean length of a straight run through it
    several_parts: bool

    @property
    def middle_mm(self) -> NDArray[np.float64]:
        return (self.low_mm + self.high_mm) / 2

    @property
    def extent_mm(self) -> NDArray[np.float64]:
        return self.high_mm - self.low_mm


def _run_count(inside: NDArray[Any], axis: int) -> int:
    along = np.moveaxis(inside, axis, 0)
    return int(np.count_nonzero(along[0]) + np.count_nonzero(along[1:] > along[:-1]))


def _has_several_parts(inside: NDArray[Any]) -> bool:
    parts, count = ndimage.label(inside, TOUCHING)
    if count == 1:
        return False
    sizes = np.sort(np.bincount(parts[inside]))
    return bool(sizes[-2] >= min(_PART_VOXELS, _PART_SHARE * sizes[-1]))


def describe_structures(mask: Mask) -> dict[int, Structure]:
    orientation = mask.grid.orientation_to()
    data, grid = orientation.apply(mask.data), orientation.of_grid(mask.grid)
    outer = bounding_box(data)
    if outer is None:
        return {}
    corner = np.array([part.start for part in outer]) - np.divide(grid.shape, 2)
    structures = {}
    for value in mask.values:
        everywhere = data[outer] == value
        box = bounding_box(everywhere)
        assert box
        inside = everywhere[box]
        voxels = np.count_nonzero(inside)
        structures[value] = Structure(
            volume_ml=voxels * grid.voxel_mm3 / 1000,
            low_mm=(corner + [part.start for part in box]) * grid.spacing_mm,
            high_mm=(corner + [part.stop for part in box]) * grid.spacing_mm,
            chord_mm=voxels / np.array([_run_count(inside, axis) for axis in range(3)]) * grid.spacing_mm,
            several_parts=_has_several_parts(inside),
        )
    return structures
