"""The boxes of a scan on which a fine pass runs, around what a coarse pass or a mask marks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.core.image import Box, Grid, bounding_box
from legonet.core.specs import Pass
from legonet.engine.anatomy import TOUCHING
from legonet.engine.layout import Layout


def _merged(boxes: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Join boxes (low corner, high corner) until none overlap."""
    apart: list[NDArray[Any]] = []
    for box in boxes:
        while meets := [(box[0] < other[1]).all() and (other[0] < box[1]).all() for other in apart]:
            if not any(meets):
                break
            other = apart.pop(meets.index(True))
            box = np.array([np.minimum(box[0], other[0]), np.maximum(box[1], other[1])])
        apart.append(box)
    return apart


def regions_around(
    marked: NDArray[Any], marked_grid: Grid, scan: Grid, margin_mm: float, fine: Pass
) -> list[Box]:
    """Boxes of the scan's voxels that hold every marked part with a margin, each at least a patch in size."""
    outer = bounding_box(marked)
    if outer is None:
        return []
    layout = Layout(scan, fine.grid)
    least = np.zeros(3)
    least[list(layout.orientation.order)] = fine.patch * layout.grid.spacing_mm / layout.oriented.spacing_mm
    inner, boxes = marked_grid.cropped(outer), []
    for part in ndimage.find_objects(ndimage.label(marked[outer], TOUCHING)[0]):
        edges = np.array([[side.start for side in part], [side.stop for side in part]]) - 0.5
        low, high = np.sort(scan.to_indices(inner.to_world(edges)) + 0.5, axis=0)
        size = np.minimum(np.maximum(high - low + 2 * margin_mm / scan.spacing_mm, least), scan.shape)
        # Rounding outwards on both sides gives the same box whichever way the file stores an axis.
        start = np.clip((low + high - size) / 2, 0, scan.shape - size)
        boxes.append(np.array([np.floor(start + 0.01), np.ceil(start + size - 0.01)], int))
    return [tuple(map(slice, *box.tolist())) for box in _merged(boxes)]
