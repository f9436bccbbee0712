"""The `radiomics` protocol, in the IBSI's order: resample, re-segment, bin, compute."""

import threading
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.measure.findings import Findings, Flag
from legonet.analysis.measure.radiomics import intensity, morphology
from legonet.analysis.measure.radiomics.settings import DEFAULT_BINS, MAX_GREY_LEVELS, RadiomicsSettings
from legonet.analysis.measure.radiomics.texture import texture_features
from legonet.analysis.measure.structure import Structure
from legonet.core.errors import InputError
from legonet.core.image import Grid, bounding_box

Array = NDArray[Any]
MAX_BOX_VOXELS = 200_000_000
# Cases are measured side by side, but a box of this size takes most of a gigabyte.
_LARGE_BOX_VOXELS, _ONE_LARGE_BOX = 10_000_000, threading.Lock()


def _with_margin(structure: Structure, image: Array) -> tuple[Structure, Array]:
    padded = structure.padded(intensity.peak_reach(structure.grid) + 1)
    return padded, padded.sample(image)


def _resampled(structure: Structure, image: Array, side_mm: float) -> tuple[Structure, Array]:
    """Trilinear, on a grid that has the scan's centre. The mask keeps what is at least half inside."""
    # Rounded, so that a header's last digit cannot decide a voxel that is exactly half inside.
    step = side_mm / structure.grid.spacing_mm.round(5)
    margin = (
        np.ceil((intensity.PEAK_RADIUS_MM * 1.5 + 2 * side_mm) / structure.grid.spacing_mm).astype(int) + 2
    )
    source = structure.padded(margin)
    corner = np.rint(source.whole.to_indices(source.grid.affine[:3, 3]))
    old = np.array(source.whole.shape)
    new = np.ceil((old / step).round(6))
    origin = (old - 1) / 2 - step * (new - 1) / 2 - corner  # of the whole new grid, in the source's voxels
    first = np.ceil(-origin / step)
    offset = origin + first * step
    shape = ((np.array(source.grid.shape) - 1 - offset) // step + 1).astype(int)
    if shape.prod(dtype=float) > MAX_BOX_VOXELS:
        raise InputError(f"--resample {side_mm:g} gives this region too many voxels. Choose larger ones.")

    values = source.sample(image)
    # The outermost new voxels lie up to half a voxel beyond the scan, and take its nearest values.
    starts, stops = np.maximum(-corner, 0).astype(int), np.minimum(old - corner, values.shape).astype(int)
    seen = tuple(map(slice, starts, stops))

    def interpolate(array: Array) -> Array:
        return ndimage.affine_transform(
            array[seen], step, offset - starts, tuple(shape), order=1, mode="nearest"
        )

    scan, inside = interpolate(values), interpolate(source.inside.astype(np.float32)) >= 0.5 - 1e-6
    if np.array_equal(values, np.rint(values), equal_nan=True):
        scan = np.rint(scan)  # HU stay whole numbers
    for axis in range(3):
        index = first[axis] + np.arange(shape[axis])
        beyond = (slice(None),) * axis + ((index < 0) | (index >= new[axis]),)
        scan[beyond], inside[beyond] = np.nan, False
    affine = source.grid.affine @ np.diag([*step, 1])
    affine[:3, 3] = source.grid.to_world(offset)
    return replace(structure, inside=inside, grid=Grid(shape=inside.shape, affine=affine)), scan


def _resegmented(region: NDArray[np.bool_], image: Array, settings: RadiomicsSettings) -> NDArray[np.bool_]:
    if settings.intensity_range:
        region = region & (image >= settings.intensity_range[0]) & (image <= settings.intensity_range[1])
    if settings.outlier_sd and region.any():
        values = image[region]
        region = region & (abs(image - values.mean()) <= settings.outlier_sd * values.std())
    return region


def _is_binned(values: Array, scan: Array) -> bool:
    """Whether the whole scan already holds grey levels, as a digital phantom does."""
    few = 1 <= values.min() <= values.max() <= DEFAULT_BINS
    return few and all(np.isin(part, np.arange(DEFAULT_BINS + 1)).all() for part in (values, scan))


def _binned(values: Array, scan: Array, low: float, settings: RadiomicsSettings) -> tuple[Array, int, str]:
    """Grey levels from 1, how many there could be, and the method in words."""
    if width := settings.bin_width:
        levels = np.floor((values - low) / width) + 1
        if levels.max() > MAX_GREY_LEVELS:
            raise InputError(
                f"--bin-width {width:g} gives {levels.max():.0f} grey levels, and {MAX_GREY_LEVELS} is the "
                "limit. Choose wider bins."
            )
        return levels.astype(np.int16), int(levels.max()), f"width {width:g}"
    if settings.bins is None and _is_binned(values, scan):
        return values.astype(np.int16), int(values.max()), "none"
    bins, span = settings.bins or DEFAULT_BINS, np.ptp(values) or 1
    levels = np.minimum(np.floor(bins * (values - values.min()) / span) + 1, bins)
    return levels.astype(np.int16), bins, f"{bins} bins"


def _record(settings: RadiomicsSettings, grid: Grid) -> dict[str, str]:
    steps = []
    if settings.intensity_range:
        steps.append("from {:g} to {:g}".format(*settings.intensity_range))
    if settings.outlier_sd:
        steps.append(f"within {settings.outlier_sd:g} SD")
    return {
        "voxel_mm": " x ".join(f"{side:.4g}" for side in grid.spacing_mm),
        "resampling": "trilinear" if settings.resample_mm else "none",
        "resegmentation": ", then ".join(steps) or "none",
    }


def measure_radiomics(structure: Structure, scan: Array, settings: RadiomicsSettings) -> Findings:
    """All features of one structure. Those that are undefined, as by a division by zero, are NaN."""
    if structure.inside.size > MAX_BOX_VOXELS:
        raise InputError(
            f"The box around a label holds over {MAX_BOX_VOXELS:,} voxels. Remove stray islands from it."
        )
    with _ONE_LARGE_BOX if structure.inside.size > _LARGE_BOX_VOXELS else nullcontext():
        return _measure(structure, scan, settings)


def _measure(structure: Structure, scan: Array, settings: RadiomicsSettings) -> Findings:
    side_mm = settings.resample_mm
    shape, image = _resampled(structure, scan, side_mm) if side_mm else _with_margin(structure, scan)
    finite = shape.inside & np.isfinite(image)
    region = _resegmented(finite, image, settings)
    values = image[region]
    found = Findings(
        values={"volume_ml": structure.volume_ml, **_record(settings, shape.grid)},
        flags={
            Flag.AT_EDGE: structure.touches_edge(),
            Flag.NON_FINITE: not np.array_equal(finite, shape.inside),
            Flag.NO_VOXELS: not values.size,
        },
        measured=structure,
    )
    if not values.size:
        return found
    ordered = np.sort(values)
    limits = settings.intensity_range or (-np.inf, np.inf)
    low, high = np.where(np.isfinite(limits), limits, ordered[[0, -1]])
    levels, level_count, found.values["binning"] = _binned(values, scan, low, settings)

    box = bounding_box(shape.inside, margin=1) or ()
    tight = tuple(slice(part.start + 1, part.stop - 1) for part in box)
    grey = np.zeros(region[box].shape, np.int16)
    grey[region[box]] = levels
    with np.errstate(divide="ignore", invalid="ignore"):
        features, centroid = morphology.shape_features(shape.inside[tight], shape.grid)
        features["morph_integ_int"] = features["morph_volume"] * values.mean()
        features |= morphology.placement_features(image[tight], region[tight], shape.grid, centroid)
        features |= intensity.peak_features(image, region, shape.grid)
        features |= intensity.statistics_features(ordered)
        features |= intensity.histogram_features(levels, level_count)
        features |= intensity.volume_histogram_features(ordered, low, high)
        features |= texture_features(grey, shape.inside[box], level_count)
    found.values |= {tag: float(value) if np.isfinite(value) else np.nan for tag, value in features.items()}
    return found
