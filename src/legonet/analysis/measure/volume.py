"""The `volume` protocol: size, place and intensities of a whole label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.analysis.measure.findings import Findings, Flag
from legonet.analysis.measure.structure import Structure, pieces

PERCENTILES = {"min": 0, "p5": 5, "p25": 25, "median": 50, "p75": 75, "p95": 95, "max": 100}


def describe(values: NDArray[np.float64]) -> dict[str, float]:
    """Mean, standard deviation (over n) and percentiles; all NaN if there are no values."""
    if not values.size:
        return dict.fromkeys(["mean", "sd", *PERCENTILES], np.nan)
    percentiles = np.percentile(values, list(PERCENTILES.values())).tolist()
    return {"mean": float(values.mean()), "sd": float(values.std())} | dict(
        zip(PERCENTILES, percentiles, strict=True)
    )


def measure_volume(structure: Structure, channels: NDArray[Any] | None) -> Findings:
    inside, grid = structure.inside, structure.grid
    _, sizes = pieces(inside)
    counts = (inside.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    centroid = grid.to_world(np.array([np.arange(len(along)) @ along for along in counts]) / sizes.sum())
    extent = np.ptp(structure.outer_points_mm(), axis=0) + np.abs(grid.affine[:3, :3]).sum(axis=1)
    found = Findings(
        values={"volume_ml": structure.volume_ml, "voxels": int(sizes.sum())}
        | {f"centroid_{axis}_mm": mm for axis, mm in zip("ras", centroid.tolist(), strict=True)}
        | {f"extent_{axis}_mm": mm for axis, mm in zip(("lr", "ap", "si"), extent.tolist(), strict=True)}
        | {"components": len(sizes), "largest_component_share": float(sizes.max() / sizes.sum())},
        flags={Flag.AT_EDGE: structure.touches_edge(), Flag.NON_FINITE: False},
        measured=structure,
    )
    if channels is None:
        return found
    for number, image in enumerate(channels):
        values = structure.sample(image)[inside]
        finite = values[np.isfinite(values)]
        prefix = "intensity" if len(channels) == 1 else f"channel{number}"
        found.values |= {f"{prefix}_{name}": value for name, value in describe(finite).items()}
        found.values[f"{prefix}_non_finite_voxels"] = values.size - finite.size
        found.flags[Flag.NON_FINITE] |= finite.size < values.size
    return found
