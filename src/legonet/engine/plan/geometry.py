"""Choosing spacing, 2D or 3D, patch and batch, and whether to find the structure before drawing it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.methods import Options
from legonet.core.specs import Reason, WorkingGrid
from legonet.engine.plan.cohort import Cohort

# Measured on two cores: many small steps beat few large ones. `scale` multiplies these.
PATCH_VOXELS = {2: 128 * 128, 3: 100_000}
BATCH_VOXELS = {2: 8 * 128 * 128, 3: 200_000}
_THICK = 3  # slice spacing over pixel size, from which neighbouring slices are little help
_CONTEXT = 1.4  # a patch should be this much larger than the structure
_LEAST_CONTEXT_VOXELS = 48
_VOXELS_ACROSS = 3.5  # the thinnest structure keeps at least so many
_LOCATE_PATCHES, _LOCATE_FILL = 8, 0.12  # worth it in scans of more patches, with a smaller share filled
_COARSE_VOXELS = 150_000
LOCATE_MARGIN_VOXELS = 2  # of the coarse grid


def times(values: Sequence[float] | NDArray[Any]) -> str:
    return " × ".join(f"{value:.3g}" for value in values)


def three_sides(value: Any, *, first: Any = None) -> tuple[Any, ...]:
    """Spell an option of one, two or three sides as (D, H, W). `first` is D where it is not given."""
    sides = list(value) if isinstance(value, list | tuple) else [value]
    if len(sides) == 1:
        return (sides[0] if first is None else first, sides[0], sides[0])
    return (first, *sides) if len(sides) == 2 else tuple(sides)


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """The usual case along the working axes (D, H, W), and the grid chosen for it."""

    dims: int
    grid: WorkingGrid
    spacing_mm: NDArray[Any]
    size_mm: NDArray[Any]  # of the scan, or of the region that a fine pass sees
    extent_mm: NDArray[Any]  # of all the labels together
    reasons: tuple[Reason, ...] = ()

    @cached_property
    def size_voxels(self) -> NDArray[Any]:
        return self.size_mm / self.spacing_mm


def _measure(cohort: Cohort, grid: WorkingGrid) -> tuple[NDArray[Any], ...]:
    """Spacing, scan size, extent of the labels and thickness of the thinnest, in mm along D, H and W."""
    layouts = cohort.layouts(grid)
    spacing = np.median([layout.oriented.spacing_mm for layout in layouts], axis=0)
    size = np.percentile(
        [layout.oriented.spacing_mm * layout.oriented.shape for layout in layouts], 75, axis=0
    )
    extents, chords = [], {label: [] for label in cohort.labels}  # type: ignore[var-annotated]
    for example, layout in zip(cohort.examples, layouts, strict=True):
        if found := example.structures:
            corners = [corner for one in found.values() for corner in (one.low_mm, one.high_mm)]
            extents.append(np.ptp(corners, axis=0)[list(layout.axes)])
            for label, one in found.items():
                chords[label].append(one.chord_mm[list(layout.axes)])
    if not extents:
        return spacing, size, size, spacing
    thinnest = np.min([np.median(own, axis=0) for own in chords.values() if own], axis=0)
    return spacing, size, np.percentile(extents, 75, axis=0), thinnest


def _spacing_to_fit(
    own_mm: NDArray[Any], span_mm: NDArray[Any], limit_mm: float, voxels: float
) -> NDArray[Any]:
    """Coarsen the finest axes first, until the span fits in so many voxels or the limit is reached."""
    level_mm = float(own_mm.min())
    while level_mm < limit_mm and prod(span_mm / np.maximum(own_mm, level_mm)) > voxels:
        level_mm *= 1.05
    # Resampling blurs, so it must save a good deal.
    return np.maximum(own_mm, level_mm) if level_mm > 1.25 * own_mm.min() else own_mm


def _choose_dims(spacing_mm: NDArray[Any], slices: float, stated: int | None) -> tuple[int, str]:
    ratio = spacing_mm[0] / spacing_mm[1:].max()
    if stated:
        return stated, "set by the network or an option"
    if slices < 4:
        return 2, "the scans are only a slice or so deep"
    if ratio >= _THICK:
        return 2, f"at the working spacing, slices are {ratio:.1f} pixels apart"
    return 3, f"at the working spacing, slices are only {ratio:.1f} pixels apart"


def choose_geometry(cohort: Cohort, stated_dims: int | None, settings: Options, scale: float) -> Geometry:
    grid = WorkingGrid(world_axes=cohort.slice_order, follow_slices=True)
    own, size, extent, thinnest = _measure(cohort, grid)
    span, limit = np.minimum(size, _CONTEXT * extent), thinnest.min() / _VOXELS_ACROSS
    spacing = _spacing_to_fit(own, span, limit, PATCH_VOXELS[3] * scale)
    dims, why_dims = _choose_dims(spacing, size[0] / own[0], stated_dims)
    if dims == 2:
        limit = thinnest[1:].min() / _VOXELS_ACROSS
        spacing = np.array([own[0], *_spacing_to_fit(own[1:], span[1:], limit, PATCH_VOXELS[2] * scale)])
    elif spacing[0] < 2 * spacing[1:].max():
        # Where voxels are near to cubes, the way in which a scan was sliced should make no difference.
        grid = replace(grid, follow_slices=False)
    why = "the scans' median"
    if (spacing > own).any():
        why = (
            f"coarser than the scans' {times(own)} mm, so that a patch sees more; thin parts keep their shape"
        )
    if "spacing" in settings:
        stated = three_sides(settings["spacing"])
        spacing, why = np.array([stated[0] or own[0], *stated[1:]], float), "as you asked"
    wanted = tuple(round(float(mm), 4) for mm in spacing)
    return Geometry(
        dims=dims,
        grid=replace(grid, spacing_mm=(None, *wanted[1:]) if dims == 2 else wanted),
        spacing_mm=spacing,
        size_mm=size,
        extent_mm=extent,
        reasons=(
            Reason(setting="Dimensions", value=f"{dims}D", why=why_dims),
            Reason(setting="Spacing", value=f"{times(spacing[-dims:])} mm", why=why),
        ),
    )


def coarse_geometry(fine: Geometry, stated: bool | None, scale: float) -> Geometry | None:
    """The grid of a pass that finds the structure first, if the scan is large and the structure is not."""
    spacing = _spacing_to_fit(fine.spacing_mm, fine.size_mm, np.inf, _COARSE_VOXELS * scale)
    region = np.minimum(fine.extent_mm + 2 * (1 + LOCATE_MARGIN_VOXELS) * spacing, fine.size_mm)
    fill = prod(region / fine.size_mm)
    worth_it = prod(fine.size_voxels) > _LOCATE_PATCHES * PATCH_VOXELS[3] and fill < _LOCATE_FILL
    if not ((worth_it and fine.dims == 3) if stated is None else stated):
        return None
    why = f"the labels and their surroundings fill {fill:.1%} of a scan" if stated is None else "as you asked"
    return replace(
        fine,
        dims=3,
        grid=replace(fine.grid, spacing_mm=tuple(round(float(mm), 4) for mm in spacing)),
        spacing_mm=spacing,
        extent_mm=fine.size_mm,
        reasons=(Reason(setting="Locate first", value=f"at {times(spacing)} mm", why=why),),
    )


def choose_levels(geometry: Geometry, scale: float) -> int:
    """As many halvings as leave a few voxels at the bottom."""
    sides = geometry.size_voxels[-geometry.dims :]
    side = min(np.median(sides), (PATCH_VOXELS[geometry.dims] * scale) ** (1 / geometry.dims))
    return int(np.clip(np.log2(side / (5 if geometry.dims == 2 else 4)) + 1, 2, 6))


def choose_patch(
    geometry: Geometry, divisor: int, settings: Options, scale: float
) -> tuple[tuple[int, ...], int]:
    """Return the patch (D, H, W) and the batch. The patch starts as the whole scan, and is cut to fit."""
    dims = geometry.dims
    if "patch" in settings:
        stated = three_sides(settings["patch"])[-dims:]
        sides = np.array([side or stated[-1] for side in stated])
        if (sides % divisor).any() or sides.max() < 2 * divisor:
            works = np.maximum(np.round(sides / divisor).astype(int), 2) * divisor
            raise InputError(
                f"This network needs sides that are multiples of {divisor}, from {2 * divisor}. "
                f"Try --option patch={'x'.join(map(str, works))}."
            )
    else:
        least = np.array([divisor, 2 * divisor, 2 * divisor])[-dims:]
        sides = np.maximum(np.ceil(geometry.size_voxels[-dims:] / divisor - 0.1).astype(int) * divisor, least)
        wanted = np.maximum(_CONTEXT * geometry.extent_mm / geometry.spacing_mm, _LEAST_CONTEXT_VOXELS)[
            -dims:
        ]
        while prod(sides) > PATCH_VOXELS[dims] * scale and (sides > least).any():
            sides[np.argmax(np.where(sides > least, sides / np.round(np.sqrt(wanted) / 2), 0))] -= divisor
    batch = settings.get("batch") or int(
        np.clip(BATCH_VOXELS[dims] * scale // prod(sides), 2, 4 * (5 - dims) * scale)
    )
    return (1, *sides.tolist())[-3:], max(batch, 2)
