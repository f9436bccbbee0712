"""Scores of one mask against another, label by label, in millimetres and millilitres."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.distances import Floats, Voxels, directed_distances, padded, surface
from legonet.analysis.lesions import count_parts, runs
from legonet.core.errors import InputError
from legonet.core.image import Box, Grid, Mask, bounding_box

TOLERANCE_MM = 1.0
HD95_CONVENTION = (
    "HD95 is the larger of the two directed 95th percentiles of the distances between surface voxels, "
    "in millimetres on the scan's own grid."
)
COLUMNS = (
    *("label", "name", "dice", "precision", "recall", "hd95_mm", "mean_surface_mm", "surface_dice"),
    *("tolerance_mm", "reference_ml", "predicted_ml", "overlap_ml", "volume_error_ml"),
    *("lesions", "lesions_found", "lesions_false", "outcome"),
)

_HEADER_ROUNDING = 1e-4  # a step of 1.00001 mm is within a tolerance of 1 mm
_FEW_LABELS = 4
_LARGEST_INDEXED_LABEL = 2**16


def score_case(
    prediction: Mask, reference: Mask, labels: Mapping[int, str], *, tolerance_mm: float = TOLERANCE_MM
) -> list[dict[str, Any]]:
    """A row of COLUMNS for each label that was drawn in the reference. Undefined scores are NaN.

    `outcome` is "scored", "missed" (only in the reference), "invented" (only in the prediction) or
    "absent" (in neither). `tolerance_mm` is how far apart surfaces may lie and agree, for surface Dice.
    """
    grid = reference.grid
    if prediction.grid is not grid and not prediction.grid.same_as(grid):
        raise InputError("The two masks are on different grids. Read one with `like=` the other.")
    # No score depends on the order of the axes, and NumPy is far quicker in the order of memory.
    axes = np.argsort(np.abs(reference.data.strides))[::-1]
    predicted, true = prediction.data.transpose(axes), reference.data.transpose(axes)
    steps_mm = np.ascontiguousarray(grid.affine[:3, axes])
    # A single slice has an outline, not a top and a bottom.
    thick_axes = tuple(axis for axis, n in enumerate(true.shape) if n > 1) or (0,)

    drawn = [label for label in labels if label not in reference.undrawn]
    boxes = label_boxes([predicted, true], drawn)
    rows = []
    for label in drawn:
        box = boxes.get(label, (slice(0, 0),) * 3)
        pair = padded(predicted[box], label), padded(true[box], label)
        row = dict.fromkeys(COLUMNS, math.nan) | {"label": label, "name": labels[label]}
        row |= _overlap_scores(*pair, grid.voxel_mm3 / 1000) | {"tolerance_mm": tolerance_mm}
        if row["outcome"] == "scored":
            one, other = (surface(part, thick_axes) for part in pair)
            row |= _surface_scores(one, other, steps_mm, tolerance_mm)
        elif row["outcome"] != "absent":
            row["surface_dice"] = 0.0
        rows.append(row)
    return rows


def absent_rows(labels: Mapping[int, str], *, tolerance_mm: float = TOLERANCE_MM) -> list[dict[str, Any]]:
    """The rows of labels that are in neither mask."""
    empty = Mask(data=np.zeros((1, 1, 1), np.uint8), grid=Grid(shape=(1, 1, 1), affine=np.eye(4)))
    return score_case(empty, empty, labels, tolerance_mm=tolerance_mm)


def label_boxes(arrays: Collection[NDArray[Any]], labels: Collection[int]) -> dict[int, Box]:
    """For each label that occurs, the tightest box that holds it in all of the arrays."""
    boxes: dict[int, Box] = {}
    for array in arrays:
        for label, box in _own_boxes(array, labels).items():
            parts = zip(box, boxes.get(label, box), strict=True)
            boxes[label] = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in parts)
    return boxes


def _own_boxes(array: NDArray[Any], labels: Collection[int]) -> dict[int, Box]:
    # One pass over the whole scan finds the shadow of everything in it. The view saves a conversion.
    shadow = bounding_box(np.logical_or.reduce(array.view(bool) if array.itemsize == 1 else array, axis=0))
    if shadow is None or not labels:
        return {}
    outer = (slice(0, len(array)), *shadow)
    crop = array[outer]
    indexable = min(labels) > 0 and max(labels) <= _LARGEST_INDEXED_LABEL
    if indexable and (len(labels) > _FEW_LABELS or crop.size < 2**16):
        every = ndimage.find_objects(crop, max(labels))
        inner = {label: every[label - 1] for label in labels}
    else:
        inner = {label: bounding_box(crop == label) for label in labels}
    return {
        label: tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(outer, box, strict=True))
        for label, box in inner.items()
        if box
    }


def _overlap_scores(predicted: Voxels, true: Voxels, voxel_ml: float) -> dict[str, Any]:
    both = predicted & true
    n_predicted, n_true, n_both = (int(np.count_nonzero(part)) for part in (predicted, true, both))
    shared, _ = runs(both)
    lesions, found = count_parts(true, shared)
    predicted_parts, confirmed = count_parts(predicted, shared)
    outcomes = [["absent", "missed"], ["invented", "scored"]]
    return {
        "dice": _share(2 * n_both, n_predicted + n_true),
        "precision": _share(n_both, n_predicted),
        "recall": _share(n_both, n_true),
        "reference_ml": n_true * voxel_ml,
        "predicted_ml": n_predicted * voxel_ml,
        "overlap_ml": n_both * voxel_ml,
        "volume_error_ml": (n_predicted - n_true) * voxel_ml,
        "lesions": lesions,
        "lesions_found": found,
        "lesions_false": predicted_parts - confirmed,
        "outcome": outcomes[n_predicted > 0][n_true > 0],
    }


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan


def _surface_scores(one: Voxels, other: Voxels, steps_mm: Floats, tolerance_mm: float) -> dict[str, float]:
    there, back = directed_distances(one, other, steps_mm), directed_distances(other, one, steps_mm)
    pooled = np.concatenate([there, back])
    return {
        "hd95_mm": max(_percentile_95(there), _percentile_95(back)),
        "mean_surface_mm": float(pooled.mean()),
        "surface_dice": int(np.count_nonzero(pooled <= tolerance_mm * (1 + _HEADER_ROUNDING))) / len(pooled),
    }


def _percentile_95(values: Floats) -> float:
    """`np.percentile`'s linear rule, whose overhead would be a fifth of the time for a small structure."""
    rank, fraction = divmod(0.95 * (len(values) - 1), 1)
    around = np.sort(values)[int(rank) : int(rank) + 2]
    return float(around[0] + fraction * (around[-1] - around[0]))
