"""A series of slices as one volume. Tilt stays as shear; uneven slices go onto an even grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import LPS_TO_RAS, Grid, Volume
from legonet.io.dataset import counted, modality_named, some_of
from legonet.io.dicom.headers import VARIANTS, Frame, scanner_details
from legonet.io.dicom.index import damage_message
from legonet.io.dicom.pixels import read_frames
from legonet.io.sources import Series, describe, require_sane_size

SAME_PLACE_MM = 0.02
_ROUNDING_MM = 0.11  # Some scanners give positions to one decimal.
_TYPE = list(VARIANTS).index("type")


@dataclass(frozen=True, repr=False)
class DicomSource:
    """The slices behind a volume, for reading and writing masks that refer to them."""

    frames: tuple[Frame, ...]  # in the order of the grid's third axis
    places: NDArray[np.float64]  # where each lies on that axis: 0, 1, 2, ... unless slices were uneven
    grid: Grid


def plane_axes(orientation: Sequence[float], spacing_mm: Sequence[float]) -> NDArray[np.float64]:
    """Three columns in RAS: the step to the next pixel in a row, the step to the next row, and the normal."""
    along, down = np.reshape(orientation, (2, 3)) * LPS_TO_RAS
    normal = np.cross(along, down)
    if abs(np.linalg.norm(normal) - 1) > 0.05 or min(spacing_mm) <= 0:
        raise InputError("its orientation or pixel spacing is not valid. Export it again.")
    return np.column_stack([along * spacing_mm[1], down * spacing_mm[0], normal / np.linalg.norm(normal)])


def grid_from(shape: Sequence[int], axes: NDArray[Any], step: NDArray[Any], origin: NDArray[Any]) -> Grid:
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes[:, :2], step, origin])
    return Grid(shape=(shape[0], shape[1], shape[2]), affine=affine)


def read_series(series: Series) -> Volume:
    first, layout = series.frames[0], series.header.pixels
    if series.broken:
        raise InputError(damage_message(series.broken))
    if "MOSAIC" in first.variants[_TYPE]:
        raise InputError("its slices are tiled into a mosaic. Convert it to NIfTI with dcm2niix.")
    require_sane_size((layout.columns, layout.rows, len(series.frames)))
    axes = plane_axes(first.orientation, first.spacing_mm)
    frames, notes = _one_per_place(series.frames, axes[:, 2])
    source, spacing_notes = _arranged(frames, axes)
    require_sane_size(source.grid.shape)
    details, value_notes = scanner_details(frames[0].header.path)
    return Volume(
        data=_on_even_slices(read_frames(frames), source.places).T,
        grid=source.grid,
        modality=modality_named(series.header.modality),
        source=source,
        details={**details, "series": series.description, "series_rule": series.rule},
        notes=(*series.notes, *notes, *spacing_notes, *value_notes),
    )


def _one_per_place(frames: Sequence[Frame], normal: NDArray[Any]) -> tuple[list[Frame], list[str]]:
    """The frames in order along the normal, without exact copies."""
    heights = np.array([frame.position for frame in frames]) * LPS_TO_RAS @ normal
    order = np.argsort(heights, kind="stable")
    is_new = np.diff(heights[order], prepend=-np.inf) > SAME_PLACE_MM
    kept: list[Frame] = []
    for n, new in zip(order, is_new, strict=True):
        if new:
            kept.append(frames[n])
        elif not np.array_equal(*read_frames([kept[-1], frames[n]])):
            names = " and ".join(dict.fromkeys(describe(f.header.path.name) for f in (kept[-1], frames[n])))
            raise InputError(
                f"it has {len(frames)} images at {counted(int(is_new.sum()), 'position')} (see {names}), "
                "so it is a time series or mixes scans. Export the one volume that you want."
            )
    copies = len(frames) - len(kept)
    return kept, [f"{counted(copies, 'duplicate slice')} left out"] if copies else []


def _arranged(frames: list[Frame], axes: NDArray[Any]) -> tuple[DicomSource, list[str]]:
    layout, normal = frames[0].header.pixels, axes[:, 2]
    points = np.array([frame.position for frame in frames]) * LPS_TO_RAS
    heights = (points - points[0]) @ normal
    if len(frames) == 1:
        step = normal * (abs(frames[0].thickness_mm) or 1)
        grid = grid_from((layout.columns, layout.rows, 1), axes, step, points[0])
        return DicomSource(tuple(frames), heights, grid), ["it is a single slice"]
    drift = (points[-1] - points[0]) / heights[-1]  # the normal, unless the gantry was tilted
    stray_mm = np.linalg.norm(points - points[0] - np.outer(heights, drift), axis=1).max()
    if stray_mm > max(min(frames[0].spacing_mm) / 2, 2 * _ROUNDING_MM):
        raise InputError(
            f"its slices are shifted sideways against one another by up to {stray_mm:.1f} mm, so they "
            "form no grid. Export each block as a series of its own."
        )
    places, invented = _places(heights, np.array([frame.thickness_mm for frame in frames]))
    shape = (layout.columns, layout.rows, round(places[-1]) + 1)
    source = DicomSource(
        tuple(frames), places, grid_from(shape, axes, drift * heights[-1] / places[-1], points[0])
    )
    notes = _spacing_notes(source, np.diff(heights), invented)
    if (tilt := np.degrees(np.arctan(np.linalg.norm(drift - normal)))) > 0.5:
        notes.append(f"the gantry was tilted by {tilt:.1f} degrees; the shear is kept")
    return source, notes


def _places(heights: NDArray[Any], thickness_mm: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """Where each slice lies on an even grid from first to last, and the share that no slice covers."""
    gaps = np.diff(heights)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    finest = gaps[gaps < gaps.min() * 1.25].mean() if gaps.min() > usual / 8 else usual / 2
    for steps in (np.ones(len(gaps)), np.maximum(np.rint(gaps / finest), 1)):
        places = np.concatenate([[0], np.cumsum(steps)])
        step_mm = heights[-1] / places[-1]
        if np.abs(places * step_mm - heights).max() <= min(_ROUNDING_MM, step_mm / 5):
            break
    else:
        places = heights / heights[-1] * round(heights[-1] / finest)
    covered_mm = np.maximum(thickness_mm[1:], thickness_mm[:-1]).clip(finest if thickness_mm.all() else usual)
    unseen_mm = gaps - covered_mm
    invented = unseen_mm[unseen_mm > 2 * _ROUNDING_MM].sum() / (heights[-1] + finest)
    if round(invented, 2) > 0.5:
        raise InputError(
            f"so many slices are missing that {invented:.0%} of the scan would be invented (the widest "
            f"gap is {gaps.max():.4g} mm). Export the whole series."
        )
    return places, invented


def _spacing_notes(source: DicomSource, gaps_mm: NDArray[Any], invented: float) -> list[str]:
    places, (step, origin) = source.places, source.grid.affine[:3, 2:].T
    if np.array_equal(places, np.arange(len(places))):
        return []
    if not np.array_equal(places, np.rint(places)) or (not invented and gaps_mm.max() > 2.5 * gaps_mm.min()):
        spread = f"{gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm"
        return [f"its slices lie {spread} apart, and were resampled to {gaps_mm.sum() / places[-1]:.3g} mm"]
    missing = np.setdiff1d(np.arange(places[-1]), places)
    axis = int(np.abs(step).argmax())
    at_mm = (origin[axis] + missing * step[axis]) * LPS_TO_RAS[axis]
    where = f"{'xyz'[axis]} = {some_of((f'{round(mm, 2) + 0:g}' for mm in at_mm), 10)} mm"
    return [f"{counted(missing.size, 'missing slice')} at {where}, filled in by interpolation"]


def _on_even_slices(stack: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    if np.array_equal(places, np.arange(len(places))):
        return stack
    even = np.empty((round(places[-1]) + 1, *stack.shape[1:]), stack.dtype)
    for plane, at in zip(even, np.interp(np.arange(len(even)), places, np.arange(len(places))), strict=True):
        below, share = int(at), np.float32(at % 1)
        mixed = (1 - share) * stack[below] + share * stack[below + 1] if share else stack[below]
        plane[:] = mixed if stack.dtype.kind == "f" else np.rint(mixed)
    return even
