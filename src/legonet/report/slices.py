"""Slices through a scan and its masks, the way radiologists see them, whatever the order of storage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.image import Box, Mask, Volume, bounding_box
from legonet.report.sheet import ERROR_KEY, LABEL_COLOURS, Tile, colour_numbers, image_layer, rgb

# Patient axes (0 right, 1 front, 2 head): the one that is cut, the one across the picture, the one down it.
# Across and down both run backwards, which puts the patient's right, or else the front, on the left.
PLANES = {"axial": (2, 0, 1), "coronal": (1, 0, 2), "sagittal": (0, 1, 2)}

_CONTEXT = 1.5  # the field of view, as a multiple of the masks' extent
_FEWEST_PIXELS = 40


@dataclass(frozen=True, kw_only=True, eq=False)
class Slice:
    """One plane of voxels, in rows from the top. Its methods make tiles for `sheet`."""

    plane: str
    scan: NDArray[Any] | None
    masks: tuple[NDArray[Any], ...]
    across_mm: NDArray[np.float64]  # the step in patient space from one column to the next
    down_mm: NDArray[np.float64]

    def plain(self) -> Tile:
        return self._tile(self._grey)

    def labelled(self, mask: int, labels: Sequence[int]) -> Tile:
        """The mask with that place in the list, a colour for each of the sorted `labels`."""
        return self._painted(colour_numbers(self.masks[mask], labels), LABEL_COLOURS, opacity=0.55)

    def errors(self, reference: int, prediction: int) -> Tile:
        """One mask against another, in the colours of ERROR_KEY."""
        true, predicted = self.masks[reference], self.masks[prediction]
        kinds = [(true == 0) & (predicted == 0), true == predicted, predicted == 0, true == 0]
        colours = [colour for colour, _ in ERROR_KEY]
        return self._painted(np.select(kinds, [0, 1, 2, 3], 4).astype(np.uint8), colours, opacity=0.8)

    @cached_property
    def _frame(self) -> tuple[NDArray[np.float64], NDArray[np.float64], list[float]]:
        """The directions right and down, and the SVG matrix. A sheared slice is drawn as a parallelogram."""
        width = float(np.linalg.norm(self.across_mm))
        right = self.across_mm / width
        slide = float(self.down_mm @ right)
        down = self.down_mm - slide * right
        height = float(np.linalg.norm(down))
        return right, down / height, [width, 0, slide, height, max(-slide * len(self.masks[0]), 0), 0]

    @cached_property
    def _grey(self) -> tuple[str, ...]:
        if self.scan is None or not np.isfinite(self.scan).any():
            return ()
        values = self.scan.astype(np.float32)
        low, high = np.percentile(values[np.isfinite(values)], [0.5, 99.5])
        grey = np.nan_to_num((values - low) / ((high - low) or 1)).clip(0, 1)
        return (image_layer((255 * grey).round().astype(np.uint8), self._frame[2]),)

    def _painted(self, numbers: NDArray[np.uint8], colours: Sequence[str], opacity: float) -> Tile:
        alpha = round(255 * opacity) if self._grey else 255
        table = np.array([[0, 0, 0, 0], *([*rgb(colour), alpha] for colour in colours)], np.uint8)
        return self._tile((*self._grey, image_layer(numbers, self._frame[2], table, blocks=True)))

    def _tile(self, layers: tuple[str, ...]) -> Tile:
        right, down, (width, _, slide, height, _, _) = self._frame
        rows, columns = self.masks[0].shape
        size_mm = (columns * width + rows * abs(slide), rows * height)
        return Tile(layers=layers, size_mm=size_mm, right=right, up=-down)


def foreground_box(arrays: Sequence[NDArray[Any]]) -> Box | None:
    """The tightest box around the non-zero voxels of all the arrays."""
    boxes = [box for array in arrays if (box := bounding_box(array))]
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(p.start for p in parts), max(p.stop for p in parts)) for parts in axes) or None


def cut(scan: Volume | None, masks: Sequence[Mask]) -> list[Slice]:
    """In each plane, the slice with the most labelled voxels; those that masks disagree on count twice.

    Slices are the scan's own, so an oblique scan stays oblique. Planes that are one voxel wide are left out.
    All masks are on the scan's grid. The first channel is shown.
    """
    turn = masks[0].grid.orientation_to()
    grid = turn.of_grid(masks[0].grid)
    arrays = [turn.apply(mask.data) for mask in masks]
    busiest = _busiest_slices(arrays)
    slices = []
    for plane, (through, across, down) in PLANES.items():
        if min(grid.shape[across], grid.shape[down]) == 1:
            continue
        everything = arrays if scan is None else [*arrays, turn.apply(scan.data[0])]
        views = [a.transpose(through, down, across)[busiest[through], ::-1, ::-1] for a in everything]
        box = _field_of_view(views[: len(masks)], grid.spacing_mm[[down, across]])
        slices.append(
            Slice(
                plane=plane,
                scan=None if scan is None else views[-1][box],
                masks=tuple(view[box] for view in views[: len(masks)]),
                across_mm=-grid.affine[:3, across],
                down_mm=-grid.affine[:3, down],
            )
        )
    return slices


def _busiest_slices(arrays: Sequence[NDArray[Any]]) -> list[int]:
    box = foreground_box(arrays)
    if box is None:
        return [n // 2 for n in arrays[0].shape]
    first, *others = (array[box] for array in arrays)
    labelled, disputed = first != 0, np.zeros_like(first, bool)
    for other in others:
        disputed |= other != first
    weight = (labelled | disputed).view(np.uint8) + disputed
    chosen = []
    for axis, part in enumerate(box):
        profile = weight.sum(axis=tuple({0, 1, 2} - {axis}), dtype=np.uint32)
        ties = np.flatnonzero(profile == profile.max())
        chosen.append(part.start + int(ties[len(ties) // 2]))
    return chosen


def _field_of_view(views: Sequence[NDArray[Any]], pixel_mm: NDArray[np.float64]) -> Box:
    """A square around the masks, with some anatomy about them, moved to lie within the slice."""
    shape = np.array(views[0].shape)
    box = foreground_box(views) or tuple(slice(0, n) for n in shape)
    starts, stops = np.array([[part.start, part.stop] for part in box]).T
    side_mm = max(_CONTEXT * ((stops - starts) * pixel_mm).max(), _FEWEST_PIXELS * pixel_mm.min())
    sizes = np.minimum(np.round(side_mm / pixel_mm).astype(int), shape)
    firsts = np.clip((starts + stops - sizes) // 2, 0, shape - sizes)
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))
