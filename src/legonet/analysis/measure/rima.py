"""The `rima` protocol: the right internal mammary artery and the fat around it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.measure.findings import Findings, Flag
from legonet.analysis.measure.structure import Structure
from legonet.analysis.measure.tube import Tube
from legonet.analysis.measure.volume import describe
from legonet.core.errors import InputError
from legonet.core.image import Volume, bounding_box

LENGTH_MM = 120.0
FAT_HU = (-190.0, -30.0)  # both ends included
# Wide on purpose: it catches a wrong `mask_is`, which is out by a factor of three, and wrong voxel sizes.
PLAUSIBLE_DIAMETER_MM = (1.5, 5.5)
MASK_KINDS = ("vessel", "combined")


@dataclass(frozen=True, kw_only=True, eq=False)
class Perivascular:
    """The vessel and the space around it, on one upright grid with the tube's levels."""

    vessel: Structure
    space: Structure
    diameter_mm: NDArray[np.float64]  # at each level


def _ring(vessel: NDArray[np.bool_], width_mm: float, pixel_mm: NDArray[np.float64]) -> NDArray[np.bool_]:
    ring = np.zeros_like(vessel)
    if box := bounding_box(vessel, np.ceil(width_mm / pixel_mm).tolist()):
        distance = ndimage.distance_transform_edt(~vessel[box], sampling=pixel_mm)
        ring[box] = (distance > 0) & (distance <= width_mm)
    return ring


def _central_ninth(section: NDArray[np.bool_], pixel_mm: NDArray[np.float64]) -> NDArray[np.bool_]:
    core, pixels = np.zeros_like(section), np.argwhere(section)
    if len(pixels):
        # Rounded, so that a header's last digit cannot reorder pixels that are equally far.
        distance = np.linalg.norm((pixels - pixels.mean(axis=0)) * (pixel_mm / pixel_mm[0]).round(4), axis=1)
        nearest = np.argsort(distance.round(9), kind="stable")[: max(1, round(len(pixels) / 9))]
        core[tuple(pixels[nearest].T)] = True
    return core


def find_perivascular(tube: Tube, mask_is: str) -> Perivascular:
    """Grow the space from a vessel's mask, or estimate the vessel inside a mask of both."""
    drawn, pixel_mm = tube.structure, tube.structure.grid.spacing_mm[:2]
    diameter_mm = 2 * np.sqrt(tube.area_mm2 / np.pi)
    levels = range(len(diameter_mm))
    if mask_is == "combined":
        core = np.dstack([_central_ninth(drawn.inside[..., k], pixel_mm) for k in levels])
        vessel, space = replace(drawn, inside=core), replace(drawn, inside=drawn.inside & ~core)
        return Perivascular(vessel=vessel, space=space, diameter_mm=diameter_mm / 3)
    vessel = drawn.padded(np.array([*np.ceil(diameter_mm.max() / pixel_mm), 0], int))
    ring = np.dstack([_ring(vessel.inside[..., k], diameter_mm[k], pixel_mm) for k in levels])
    return Perivascular(vessel=vessel, space=replace(vessel, inside=ring), diameter_mm=diameter_mm)


def require_ct(scan: Volume) -> None:
    """Refuse a scan that is not in HU. NIfTI and NRRD name no modality, so there the values decide."""
    if scan.modality not in (None, "CT"):
        raise InputError(f"The scan is {scan.modality}, but fat is defined in HU. Give the CT.")
    # Magnitude MRI, normalised scans and CT without its intercept all start near zero.
    if scan.modality is None and abs(lowest := float(np.fmin.reduce(scan.data, axis=None))) < -FAT_HU[1]:
        raise InputError(
            f"The scan's lowest value is {lowest:g}, so it is not a CT in HU, in which fat is -190 to -30. "
            "Give the CT as the scanner wrote it, not normalised or shifted."
        )


def measure_rima(tube: Tube, image: NDArray[Any], mask_is: str) -> Findings:
    regions = find_perivascular(tube, mask_is)
    hu = regions.space.sample(image)
    space = regions.space.inside & np.isfinite(hu)
    fat = space & (hu >= FAT_HU[0]) & (hu <= FAT_HU[1])
    space_pixels, fat_pixels = space.sum(axis=(0, 1)), fat.sum(axis=(0, 1))
    voxel_ml = regions.space.grid.voxel_mm3 / 1000
    diameter_mm = float(regions.diameter_mm[regions.diameter_mm > 0].mean())
    with np.errstate(invalid="ignore"):
        found = tube.findings(
            {
                "mean_diameter_mm": diameter_mm,
                "vessel_volume_ml": regions.vessel.volume_ml,
                "space_volume_ml": float(space_pixels.sum() * voxel_ml),
                "fat_volume_ml": float(fat_pixels.sum() * voxel_ml),
                "fat_fraction": float(fat_pixels.sum() / space_pixels.sum()),
                **{f"fat_{name}_hu": value for name, value in describe(hu[fat]).items()},
                "vessel_from": "mask" if mask_is == "vessel" else "estimate",
            },
            {
                "diameter_mm": regions.diameter_mm,
                "fat_mean_hu": np.where(fat, hu, 0).sum(axis=(0, 1)) / fat_pixels,
                "fat_fraction": fat_pixels / space_pixels,
                "fat_area_mm2": fat_pixels * regions.space.grid.spacing_mm[:2].prod(),
            },
        )
    both = replace(regions.vessel, inside=regions.vessel.inside | regions.space.inside)
    at_edge = both.touches_edge()
    found.parts = {
        "vessel": regions.vessel,
        "perivascular fat": replace(regions.space, inside=fat),
        "rest of the space": replace(regions.space, inside=regions.space.inside & ~fat),
    }
    found.flags |= {
        Flag.AT_EDGE: at_edge,
        Flag.NON_FINITE: bool(space.sum() < regions.space.inside.sum()) and not at_edge,
        Flag.DIAMETER: not PLAUSIBLE_DIAMETER_MM[0] <= diameter_mm <= PLAUSIBLE_DIAMETER_MM[1],
        Flag.NO_FAT: not fat.any(),
    }
    lower_mm = tube.levels.lower_mm
    if not tube.short and (lower_mm is None or lower_mm <= tube.z_mm[0] - tube.step_mm):
        found.values["lower_from"] = "protocol"
    return found
