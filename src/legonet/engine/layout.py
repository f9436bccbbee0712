"""A scan, or a region of it, on a network's working grid."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from numpy.typing import NDArray

from legonet.core.image import Box, Grid, Orientation
from legonet.core.specs import WorkingGrid
from legonet.engine.resize import Weights, axis_weights

WHOLE: Box = (slice(None),) * 3


def working_axes(grid: Grid, working: WorkingGrid) -> tuple[int, ...]:
    """The patient axes along D, H and W for this scan."""
    if not working.follow_slices or grid.slice_axis is None:
        return working.world_axes
    across = grid.world_axes[grid.slice_axis]
    return (across, *(axis for axis in working.world_axes if axis != across))


@dataclass(frozen=True)
class Layout:
    """The way from a box of a scan's voxels to the working grid, and back."""

    scan: Grid
    working: WorkingGrid
    box: Box = WHOLE

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return working_axes(self.scan, self.working)

    @cached_property
    def orientation(self) -> Orientation:
        return self.scan.orientation_to(self.axes)

    @cached_property
    def oriented(self) -> Grid:
        return self.orientation.of_grid(self.scan.cropped(self.box))

    @cached_property
    def _sizes(self) -> list[tuple[int, int, int]]:
        """For each axis: its length in the scan, at the working spacing, and at the end."""
        sizes = []
        for axis, (wanted_mm, fixed) in enumerate(
            zip(self.working.spacing_mm, self.working.shape, strict=True)
        ):
            own = spaced = self.oriented.shape[axis]
            # Rounding keeps formats that store the same spacing with different precision in step.
            ratio = round(self.oriented.spacing_mm[axis] / wanted_mm, 4) if wanted_mm else 1
            if abs(ratio - 1) > self.working.spacing_tolerance:
                spaced = ceil(own * ratio - 0.01)
            sizes.append((own, max(spaced, 1), fixed or max(spaced, 1)))
        return sizes

    @cached_property
    def grid(self) -> Grid:
        return self.oriented.resized([final for _, _, final in self._sizes])

    def view(self, array: NDArray[Any]) -> NDArray[Any]:
        """The box of an array on the scan's grid, along the working axes. Writing to it writes through."""
        i, j, k = self.box
        return self.orientation.apply(array[..., i, j, k])

    def to_working(self, *, mask: bool = False) -> Weights:
        kind = "smooth" if self.working.smooth else "nearest" if mask else "linear"
        weights = []
        for own, spaced, final in self._sizes:
            matrix = axis_weights(own, spaced, kind=kind)
            weights.append(matrix if final == spaced else axis_weights(spaced, final, kind=kind) @ matrix)
        return weights

    def to_scan(self) -> Weights:
        return [axis_weights(final, own, kind="linear") for own, _, final in self._sizes]
