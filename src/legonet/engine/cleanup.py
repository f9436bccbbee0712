"""Cutting a predicted label down to its main part, where the training masks show that it has only one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.core.image import Grid, bounding_box
from legonet.engine.anatomy import TOUCHING, Structure

_ODD_CASES = 0.05  # share of the masks that may have a stray part without that being the anatomy
_SLENDER = 12  # length over thickness, past which a prediction is apt to break
_FORGIVEN_GAP = 0.15  # of a slender structure's length


def choose_cleanup(cases: Sequence[Mapping[int, Structure]]) -> dict[int, float]:
    """For each label that is one piece in the training cases: the widest gap, in mm, to be forgiven in it."""
    gaps_mm = {}
    for label in sorted({label for case in cases for label in case}):
        found = [case[label] for case in cases if label in case]
        if np.mean([one.several_parts for one in found]) <= _ODD_CASES:
            length_mm = float(np.median([one.extent_mm.max() for one in found]))
            slender = length_mm > _SLENDER * np.median([one.chord_mm.min() for one in found])
            gaps_mm[label] = round(_FORGIVEN_GAP * length_mm, 1) if slender else 0.0
    return gaps_mm


def _main_parts(parts: NDArray[Any], spacing_mm: NDArray[Any], gap_mm: float) -> NDArray[np.bool_]:
    """Which parts to keep: the largest, and those that a chain of short gaps joins to it."""
    sizes = np.bincount(parts[parts > 0])[1:]
    kept = sizes == sizes.max()
    if gap_mm:
        boxes = np.array([[(part.start, part.stop) for part in box] for box in ndimage.find_objects(parts)])
        waiting = list(np.flatnonzero(kept))
        while waiting:
            box = boxes[waiting.pop()]
            apart = np.maximum(boxes[..., 0] - box[:, 1], box[:, 0] - boxes[..., 1]).clip(0)
            joined = ~kept & (np.linalg.norm(apart * spacing_mm, axis=1) <= gap_mm)
            waiting.extend(np.flatnonzero(joined))
            kept |= joined
    return np.concatenate([[True], kept])


def clean_up(labels: NDArray[Any], grid: Grid, gaps_mm: Mapping[int, float]) -> float:
    """Remove the stray parts of these labels in place, and return their volume in millilitres."""
    outer, removed = bounding_box(labels) if gaps_mm else None, 0
    if outer is None:
        return 0.0
    for label, gap_mm in gaps_mm.items():
        inside = labels[outer] == label
        if box := bounding_box(inside):
            parts, count = ndimage.label(inside[box], TOUCHING)
            if count > 1:
                stray = ~_main_parts(parts, grid.spacing_mm, gap_mm)[parts]
                labels[outer][box][stray] = 0
                removed += int(np.count_nonzero(stray))
    return removed * grid.voxel_mm3 / 1000
