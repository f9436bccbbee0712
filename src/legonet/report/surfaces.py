"""Masks as shaded solids, seen from three sides, drawn with a depth buffer in NumPy."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.core.image import Mask
from legonet.report.sheet import LABEL_COLOURS, Tile, colour_numbers, image_layer, rgb
from legonet.report.slices import foreground_box

# The RAS+ directions to the right of the picture and to its top. They match the slices' planes.
VIEWPOINTS = {
    "front": ((-1, 0, 0), (0, 0, 1)),
    "left": ((0, -1, 0), (0, 0, 1)),
    "below": ((-1, 0, 0), (0, 1, 0)),
}
_FILL = 0.78  # the share of a tile that the masks may take; the letters need the rest
_COLOUR_BITS = 4  # A pixel of the buffer is its nearness above these bits, and its colour in them.
_DEPTH_STEPS = 64  # for each pixel's width
_NOTHING = -(2**30)
_LIGHT = np.array([-0.35, -0.45, 0.82], np.float32)  # right, down and towards the viewer


def solid_views(masks: Sequence[Mask], labels: Sequence[int], pixels: int = 330) -> dict[str, list[Tile]]:
    """For each of VIEWPOINTS, a square tile of each mask. All share one grid, one centre and one scale."""
    turn = masks[0].grid.orientation_to()
    steps_mm = turn.of_grid(masks[0].grid).affine[:3, :3]
    arrays = [turn.apply(mask.data) for mask in masks]
    box = foreground_box(arrays) or (slice(0, 1),) * 3
    shells = [_outer_voxels(array[box]) for array in arrays]
    points_mm = [indices @ steps_mm.T for indices, _ in shells]
    colours = [colour_numbers(values, labels) for _, values in shells]

    every = np.concatenate(points_mm)
    low, high = (every.min(axis=0), every.max(axis=0)) if len(every) else np.zeros((2, 3))
    side_mm = float((high - low + np.abs(steps_mm).sum(axis=1)).max() / _FILL)
    pixel_mm = side_mm / pixels
    blur = float(np.median(np.linalg.norm(steps_mm, axis=0)) / pixel_mm)

    views: dict[str, list[Tile]] = {}
    for name, directions in VIEWPOINTS.items():
        right, up = np.array(directions, float)
        camera = np.array([right, -up, np.cross(right, up)]) / pixel_mm
        views[name] = []
        for points, colour in zip(points_mm, colours, strict=True):
            buffer = _depth_buffer((points - (low + high) / 2) @ camera.T, colour, camera @ steps_mm, pixels)
            layers = _shaded(buffer, blur, pixel_mm)
            views[name].append(Tile(layers=layers, size_mm=(side_mm, side_mm), right=right, up=up))
    return views


def _outer_voxels(labelled: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """The indices and labels of the voxels that can be seen from outside."""
    solid = labelled != 0
    hidden = solid[2:, 1:-1, 1:-1] & solid[:-2, 1:-1, 1:-1] & solid[1:-1, 2:, 1:-1]
    hidden &= solid[1:-1, :-2, 1:-1] & solid[1:-1, 1:-1, 2:] & solid[1:-1, 1:-1, :-2]
    solid[1:-1, 1:-1, 1:-1] &= ~hidden
    indices = np.unravel_index(np.flatnonzero(solid), solid.shape)
    return np.column_stack(indices), labelled[indices]


def _depth_buffer(
    centres: NDArray[np.float64], colours: NDArray[np.uint8], edges: NDArray[np.float64], pixels: int
) -> NDArray[np.int32]:
    """Plot one corner of each voxel, then sweep the picture along the voxel's three edges in turn.

    Positions and edges (the columns) are in pixels: right, down and towards the viewer.
    """
    corners = centres - edges.sum(axis=1) / 2
    columns, rows = np.floor(corners[:, :2].T + pixels / 2).astype(int)
    buffer = np.full(pixels * pixels, _NOTHING, np.int32)
    nearness = np.round(corners[:, 2] * _DEPTH_STEPS).astype(np.int32)
    np.maximum.at(buffer, rows * pixels + columns, (nearness << _COLOUR_BITS) + colours)
    for edge in edges.T:
        halvings = int(np.log2(max(np.abs(edge[:2]).max(), 1))) + 1
        stops = np.round(np.outer([0, *0.5 ** np.arange(halvings, -1, -1)], edge * [1, 1, _DEPTH_STEPS]))
        for across, down, nearer in np.diff(stops.astype(int), axis=0).tolist():
            moved = np.roll(buffer, down * pixels + across) + (nearer << _COLOUR_BITS)
            np.maximum(buffer, moved, out=buffer)
    for step in (1, pixels):  # closes the cracks that rounding leaves between voxels
        np.maximum(buffer, np.roll(buffer, step), out=buffer)
    return buffer.reshape(pixels, pixels)


def _shaded(buffer: NDArray[np.int32], blur: float, pixel_mm: float) -> tuple[str, ...]:
    """Light the surface. Only the light is smoothed, over `blur` pixels: the outline is the voxels' own."""
    box = foreground_box([buffer > _NOTHING // 2])
    if box is None:
        return ()
    buffer = buffer[box]
    seen = buffer > _NOTHING // 2
    stack = np.stack([np.where(seen, buffer, 0) / (_DEPTH_STEPS << _COLOUR_BITS), seen], dtype=np.float32)
    for _, axis in itertools.product(range(2), (1, 2)):
        ndimage.uniform_filter1d(stack, 2 * round(0.8 * blur) + 3, axis, stack, mode="constant")
    nearness = stack[0] / np.maximum(stack[1], 1e-6)
    down, across = np.gradient(nearness)
    facing = (_LIGHT[2] - _LIGHT[0] * across - _LIGHT[1] * down) / np.sqrt(1 + across**2 + down**2)

    colours = (buffer & (2**_COLOUR_BITS - 1)) * seen
    used = int(colours.max())
    shades = min(255 // used, 64)
    indices = (colours - 1) * shades + 1 + (facing.clip(0, 1) * (shades - 0.5)).astype(np.int32)
    lit = np.array([rgb(c) for c in LABEL_COLOURS[:used]])[:, None] * np.linspace(0.4, 1.1, shades)[:, None]
    table = np.full((1 + used * shades, 4), 255, np.uint8)
    table[0, 3], table[1:, :3] = 0, lit.clip(0, 255).reshape(-1, 3)
    matrix = np.array([1, 0, 0, 1, box[1].start, box[0].start]) * pixel_mm
    return (image_layer((indices * seen).astype(np.uint8), matrix, table),)
