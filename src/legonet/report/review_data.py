"""One case as the review page loads it: a script with the scan, the mask and its surfaces, compressed.

A page that is opened from disk may not fetch files, but it may load scripts.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.measure import block_reduce

from legonet.core.image import Box, Grid, Mask, Volume, bounding_box
from legonet.io.mesh import surface_mesh

# The scan is kept twice, finely around the mask and coarsely everywhere, unless it all fits in the first.
DETAIL_VOXELS, OVERVIEW_VOXELS, SURFACE_VOXELS = 3_000_000, 1_000_000, 150_000
MARGIN_MM = 25.0
SOFT_TISSUE_HU = (-250, 450)


def _packed(array: NDArray[Any], dtype: str) -> str:
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes(), 1)).decode()


def _steps(spacing_mm: NDArray[np.float64], shape: Sequence[int], share: float) -> NDArray[np.intp]:
    """Take every n-th voxel along the finest axes until at most that share is left."""
    steps = np.ones(3, int)
    while steps.prod() * share < 1:
        steps[np.argmin(np.where(steps < shape, (steps + 1) * spacing_mm, np.inf))] += 1
    return steps


def _thinned(
    image: NDArray[Any], box: Box, grid: Grid, most_voxels: int
) -> tuple[dict[str, Any], NDArray[Any]]:
    steps = _steps(grid.spacing_mm, image[box].shape, most_voxels / image[box].size)
    starts = [part.start + (step - 1) // 2 for part, step in zip(box, steps.tolist(), strict=True)]
    values = image[tuple(map(slice, starts, (part.stop for part in box), steps))].astype(np.float32)
    return {"start": starts, "step": steps.tolist(), "shape": values.shape}, values


def _grey_scale(values: NDArray[Any], in_mask: NDArray[Any]) -> tuple[float, float, list[float]]:
    """The values that become 0 and 255, and the window to start with, in those units."""
    finite = values[np.isfinite(values)]
    low, *window, high = np.percentile(
        finite[:: finite.size // 200_000 + 1] if finite.size else 0, [0.05, 0.5, 99.7, 99.99]
    )
    # A CT's air and bone would leave few greys for anything else.
    if low < -500 and in_mask.size and SOFT_TISSUE_HU[0] < np.median(in_mask) < SOFT_TISSUE_HU[1] + 200:
        low, high, window = max(low, -1024), min(high, 1500), list(SOFT_TISSUE_HU)
    high = high if high > low else low + 1
    black, white = np.clip(255 * (np.array(window) - low) / (high - low), 0, 255).round().tolist()
    return float(low), float(high), [black, white] if black < white else [0, 255]


def _surfaces(numbers: NDArray[Any], grid: Grid) -> list[dict[str, Any]]:
    """Large structures are coarsened, so that they still turn smoothly."""
    steps = _steps(grid.spacing_mm, numbers.shape, SURFACE_VOXELS / np.count_nonzero(numbers))
    surfaces = []
    for number in np.unique(numbers[numbers > 0]).tolist():
        box = bounding_box(numbers == number) or ()
        inside = block_reduce(numbers[box] == number, tuple(steps), np.any)
        affine = grid.affine @ np.diag([*steps, 1])
        affine[:3, 3] = grid.cropped(box).to_world((steps - 1) / 2)
        mesh = surface_mesh(inside, Grid(shape=inside.shape, affine=affine))
        surfaces.append(
            {"number": number, "xyz": _packed(mesh.vertices_mm.T, "<f4"), "ijk": _packed(mesh.faces.T, "<u4")}
        )
    return surfaces


def case_script(file: str, scan: Volume, mask: Mask) -> str:
    """Arrays are in patient order (right, front, head), last axis fastest. The first channel is shown.

    Args:
        file: The script's own name, by which the page knows it.
    """
    turn = scan.grid.orientation_to()
    grid, image, labels = turn.of_grid(scan.grid), turn.apply(scan.data[0]), turn.apply(mask.data)
    whole = tuple(slice(0, n) for n in grid.shape)
    tight = bounding_box(labels) or (slice(0, 1),) * 3
    around = bounding_box(labels, np.ceil(MARGIN_MM / grid.spacing_mm).tolist()) or whole
    if image.size <= DETAIL_VOXELS or around == whole:
        layers = [_thinned(image, whole, grid, DETAIL_VOXELS)]
    else:
        layers = [_thinned(image, whole, grid, OVERVIEW_VOXELS), _thinned(image, around, grid, DETAIL_VOXELS)]
    inside = labels[tight] != 0
    low, high, window = _grey_scale(layers[-1][1], image[tight][inside])
    # Labels may be any integers. The page gets each one's place in `labels`, counted from 1.
    numbers = np.zeros(inside.shape, np.uint16)
    numbers[inside] = np.searchsorted(mask.values, labels[tight][inside]) + 1
    content = {
        "file": file,
        "shape": grid.shape,
        "spacing": grid.spacing_mm.tolist(),
        "affine": grid.affine[:3].tolist(),
        "focus": _focus(inside, tight) if mask.values else [n // 2 for n in grid.shape],
        "around": [[part.start, part.stop] for part in around],
        "window": window,
        "images": [
            layer
            | {"data": _packed(np.nan_to_num(255 * (values - low) / (high - low)).clip(0, 255).round(), "u1")}
            for layer, values in layers
        ],
        "labels": mask.values,
        "mask": {"start": [part.start for part in tight], "step": [1, 1, 1], "shape": numbers.shape}
        | {"data": _packed(numbers, "<u2")},
        "surfaces": _surfaces(numbers, grid.cropped(tight)) if mask.values else [],
    }
    return f"caseLoaded({json.dumps(content)});\n"


def _focus(inside: NDArray[np.bool_], box: Box) -> list[int]:
    """A voxel of the mask near its middle, so that all three planes open on it."""
    counts = np.cumsum(inside.sum(axis=(0, 1)))
    k = int(np.searchsorted(counts, counts[-1] / 2))
    pixels = np.argwhere(inside[..., k])
    i, j = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()].tolist()
    return [index + part.start for index, part in zip((i, j, k), box, strict=True)]
