"""Features of the intensities: statistics, the two histograms, and the peaks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.analysis.measure.radiomics import loops
from legonet.core.image import Grid

Array = NDArray[Any]
PEAK_RADIUS_MM = 10 * (3 / (4 * np.pi)) ** (1 / 3)  # a sphere of 1 cm³


def entropy(p: Array, axis: int | tuple[int, ...]) -> Array:
    """In bits."""
    return -(p * np.log2(p + (p == 0))).sum(axis=axis) + 0.0


def _statistics(ordered: Array) -> dict[str, float]:
    n, mean = len(ordered), ordered.mean()
    position = np.array([0.1, 0.25, 0.5, 0.75, 0.9]) * (n - 1)
    below, above = ordered[position.astype(int)], ordered[np.ceil(position).astype(int)]
    p10, p25, median, p75, p90 = below + position % 1 * (above - below)
    varied = ordered[0] < ordered[-1]
    centred = (ordered - mean) * varied
    squares = centred * centred
    variance = squares.mean()
    robust = ordered[np.searchsorted(ordered, p10) : np.searchsorted(ordered, p90, side="right")]
    return {
        "mean": mean,
        "var": variance,
        "skew": squares @ centred / n / variance**1.5 if varied else 0,
        "kurt": squares @ squares / n / variance**2 - 3 if varied else 0,
        "median": median,
        "min": ordered[0],
        "p10": p10,
        "p90": p90,
        "max": ordered[-1],
        "iqr": p75 - p25,
        "range": ordered[-1] - ordered[0],
        "mad": abs(centred).mean(),
        "rmad": abs(robust - robust.mean()).mean() if robust.size else np.nan,
        "medad": abs(ordered - median).mean(),
        "cov": np.sqrt(variance) / mean,
        "qcod": (p75 - p25) / (p75 + p25),
    }


def statistics_features(ordered: Array) -> dict[str, float]:
    """`ordered` holds the region's intensities in rising order."""
    energy = float(ordered @ ordered)
    features = _statistics(ordered) | {"energy": energy, "rms": np.sqrt(energy / len(ordered))}
    return {f"stat_{tag}": value for tag, value in features.items()}


def histogram_features(levels: Array, level_count: int) -> dict[str, float]:
    counts = np.bincount(levels, minlength=level_count + 1)[1:]
    p, grey = counts / len(levels), np.arange(1.0, level_count + 1)
    features = _statistics(np.repeat(grey, counts))
    modes = grey[counts == counts.max()]
    gradient = np.asarray(np.gradient(counts) if level_count > 1 else [0])
    features |= {
        "mode": modes[abs(modes - features["mean"]).argmin()],
        "entropy": float(entropy(p, axis=0)),
        "uniformity": float(p @ p),
        "max_grad": gradient.max(),
        "max_grad_g": grey[gradient.argmax()],
        "min_grad": gradient.min(),
        "min_grad_g": grey[gradient.argmin()],
    }
    return {f"ih_{tag}": value for tag, value in features.items()}


def volume_histogram_features(ordered: Array, low: float, high: float) -> dict[str, float]:
    """The intensity-volume histogram from `low` to `high`, in the scan's units.

    Whole numbers are taken as discrete levels, and other values as continuous.
    """
    n, step = len(ordered), float(np.array_equal(ordered, np.rint(ordered)))
    v10, v90 = (1 - np.searchsorted(ordered, low + (high - low) * tenths / 10) / n for tenths in (1, 9))
    i10, i90 = (min(ordered[n - n * tenths // 10 - 1] + step, high) for tenths in (1, 9))
    features = {
        "v10": v10,
        "v90": v90,
        "i10": i10,
        "i90": i90,
        "diff_v10_v90": v10 - v90,
        "diff_i10_i90": i10 - i90,
    }
    return {f"ivh_{tag}": value for tag, value in features.items()}


def peak_reach(grid: Grid) -> NDArray[np.intp]:
    """How many voxels the peaks' sphere reaches along each axis."""
    return (PEAK_RADIUS_MM * np.linalg.norm(np.linalg.inv(grid.affine[:3, :3]), axis=1)).astype(int)


def _lines(inside: NDArray[np.bool_]) -> tuple[Array, Array, Array, Array]:
    """The i, j, first k and last k of each line along the last axis that has a voxel inside."""
    i, j = np.nonzero(inside.any(axis=2))
    lines = inside[i, j]
    return i, j, lines.argmax(axis=1), inside.shape[2] - 1 - lines[:, ::-1].argmax(axis=1)


def peak_features(image: Array, region: NDArray[np.bool_], grid: Grid) -> dict[str, float]:
    """The mean in a sphere around the brightest voxel, and the highest such mean in the region.

    Args:
        image: With a margin of `peak_reach` and one more around the region; NaN beyond the scan.
    """
    reach = peak_reach(grid)
    offsets = np.moveaxis(np.indices(tuple(2 * reach + 1)), 0, -1) - reach
    sphere = ((offsets @ grid.affine[:3, :3].T) ** 2).sum(axis=-1) <= PEAK_RADIUS_MM**2
    i, j, first, last = _lines(sphere)
    row = ((i - reach[0]) * image.shape[1] + j - reach[1]) * image.shape[2] - reach[2]
    chords = np.column_stack([row + first - 1, row + last])
    # Where the flattened region turns on and off. Its border is empty, so no line runs on into the next.
    lines = (np.flatnonzero(np.diff(region.reshape(-1))) + 1).reshape(-1, 2)

    def sphere_sums(values: Array) -> Array:
        sums = np.zeros(np.count_nonzero(region))
        loops.sum_in_spheres(loops.running_sums(values).reshape(-1), lines, chords, sums)
        return sums

    finite = np.isfinite(image)
    if finite.all():
        means = sphere_sums(image.copy()) / sphere.sum()
    else:
        means = sphere_sums(np.where(finite, image, 0)) / sphere_sums(finite.astype(float))
    values = image[region]
    return {"loc_peak_loc": means[values == values.max()].max(), "loc_peak_glob": means.max()}
