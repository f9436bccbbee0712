"""The `airway` protocol: the area along the airway, and its narrowest point."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.measure.findings import Findings, Flag
from legonet.analysis.measure.structure import LEVEL_TOLERANCE_MM
from legonet.analysis.measure.tube import Tube, section_centres

END_MM = 2.0  # Masks taper at their ends, so the minimum is not sought there.
CENTRELINE_SMOOTHING_MM = 4.0  # a Gaussian's standard deviation


def _widths(inside: NDArray[np.bool_], axis: int) -> NDArray[np.intp]:
    """At each level, the voxels from the first occupied one to the last along an axis; 0 if it is empty."""
    occupied = inside.max(axis=1 - axis)
    return (len(occupied) - occupied.argmax(axis=0) - occupied[::-1].argmax(axis=0)) * occupied.any(axis=0)


def _centreline(tube: Tube, inner: NDArray[np.bool_]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each level's centre in voxels, and the unit vector along the smoothed line through them."""
    centres = section_centres(tube.structure.inside)
    known = np.flatnonzero(inner & ~np.isnan(centres[:, 0]))
    slopes = np.zeros_like(centres)
    if len(known) > 1:
        raw = np.gradient(centres[known] * tube.structure.grid.spacing_mm[:2], known * tube.step_mm, axis=0)
        slopes = np.column_stack([np.interp(np.arange(len(centres)), known, along) for along in raw.T])
        slopes = ndimage.gaussian_filter1d(slopes, CENTRELINE_SMOOTHING_MM / tube.step_mm, axis=0)
    tangents = np.column_stack([slopes, np.ones(len(slopes))])
    return centres, tangents / np.linalg.norm(tangents, axis=1, keepdims=True)


def _perpendicular_area_mm2(
    tube: Tube, level: int, centre: NDArray[np.float64], tangent: NDArray[np.float64]
) -> float:
    """The area of the cut across the centreline; NaN where that cut leaves through an end of the mask."""
    inside, spacing = tube.structure.inside, tube.structure.grid.spacing_mm
    # Four points in each column of voxels, at the height where the cutting plane passes.
    i, j = np.ogrid[: 2 * inside.shape[0], : 2 * inside.shape[1]]
    offsets_mm = [(index / 2 - 0.25 - centre[axis]) * spacing[axis] for axis, index in enumerate((i, j))]
    rise_mm = -(offsets_mm[0] * tangent[0] + offsets_mm[1] * tangent[1]) / tangent[2]
    k = level + np.rint(rise_mm / spacing[2]).astype(int)
    within = k.clip(0, inside.shape[2] - 1)
    cut, _ = ndimage.label(inside[i // 2, j // 2, within], np.ones((3, 3)))
    # Far from the centre, the plane may meet a bent airway again. Those pieces are not this section.
    own = np.unique(cut[inside[i // 2, j // 2, level]])
    section = np.isin(cut, own[own > 0])
    if not section.any() or (section & (k != within)).any():
        return np.nan
    return float(section.sum() * spacing[0] * spacing[1] / 4 / tangent[2])


def _first_run_of_minimum(areas: NDArray[np.float64], inner: NDArray[np.bool_]) -> tuple[int, int]:
    """The lowest and highest level of the topmost run of smallest areas."""
    runs, count = ndimage.label(inner & (areas == areas[inner].min()))
    levels = np.flatnonzero(runs == count)
    return int(levels[0]), int(levels[-1])


def measure_airway(tube: Tube) -> Findings:
    inside, spacing = tube.structure.inside, tube.structure.grid.spacing_mm
    areas, depth = tube.area_mm2, tube.depth_mm
    inner = np.minimum(depth, depth[::-1]) >= END_MM - LEVEL_TOLERANCE_MM
    too_short = not inner.any()
    inner |= too_short
    lateral, ap = _widths(inside, 0) * spacing[0], _widths(inside, 1) * spacing[1]
    centres, tangents = _centreline(tube, inner)
    across = np.zeros(len(areas))
    for level in np.flatnonzero(areas).tolist():
        across[level] = _perpendicular_area_mm2(tube, level, centres[level], tangents[level])

    low, high = _first_run_of_minimum(areas, inner)
    narrowest, median = (low + high + 1) // 2, float(np.median(areas))
    found = tube.findings(
        {
            "min_area_mm2": float(areas[narrowest]),
            "min_area_depth_mm": float(depth[[low, high]].mean()),
            "min_area_z_mm": float(tube.z_mm[[low, high]].mean()),
            "ap_diameter_at_min_mm": float(ap[narrowest]),
            "lateral_diameter_at_min_mm": float(lateral[narrowest]),
            "constriction": float(1 - areas[narrowest] / median) if median else np.nan,
            "mean_area_mm2": float(areas.mean()),
            "median_area_mm2": median,
            "min_perpendicular_area_mm2": float(np.fmin.reduce(across[inner])),
            "centreline_length_mm": float((tube.step_mm / tangents[:, 2]).sum()),
        },
        {
            "area_mm2": areas,
            "perpendicular_area_mm2": across,
            "ap_diameter_mm": ap,
            "lateral_diameter_mm": lateral,
        },
    )
    ends = np.flatnonzero(inner)[[0, -1]]
    at_end = (low == ends[0] or high == ends[1]) and areas[narrowest] < median
    found.flags[Flag.MINIMUM_AT_END] = bool(too_short or at_end)
    section = inside & (np.arange(len(areas)) == narrowest)
    found.parts = {"airway": tube.structure, "narrowest level": replace(tube.structure, inside=section)}
    return found
