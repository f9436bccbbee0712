"""Features of the region's shape, and of where its intensities lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from legonet.analysis.measure.radiomics import loops
from legonet.core.image import Grid
from legonet.io.mesh import surface_mesh

Array = NDArray[Any]
PAIRS_PER_FFT_VOXEL = 500  # This many voxel pairs take as long as one voxel of the box takes by FFT.
FFT_CHUNK_VOXELS = 1_000_000


def _ellipsoid_area(semi_axes: Array) -> float:
    """The IBSI's Legendre series in closed form. It falls short of the true area, but it is the standard."""
    return float(4 * np.pi * semi_axes[1] * special.elliprg(*semi_axes**2))


def _hull_candidates(points: Array) -> Array:
    """Drop the points that lie between two others on a line of the lattice: they are no hull's corner."""
    side = 3 * (int(points.max()) + 1)
    return points[: loops.keep_line_ends(points, loops.DIRECTIONS, np.empty((side, side, 2), np.int32))]


def shape_features(inside: NDArray[np.bool_], grid: Grid) -> tuple[dict[str, float], Array]:
    """The features of the morphological mask, and its centroid in voxels."""
    mesh = surface_mesh(inside, grid)
    volume, area = mesh.volume_and_area()
    half_voxels = _hull_candidates(np.rint(2 * grid.to_indices(mesh.vertices_mm) + 1).astype(np.int64))
    hull = ConvexHull(grid.to_world(half_voxels / 2))
    corners = hull.points[hull.vertices]
    diameter = max(cdist(part, corners).max() for part in np.array_split(corners, len(corners) // 500 + 1))
    box = np.ptp(half_voxels, axis=0) / 2 * grid.spacing_mm

    voxels = np.array(np.nonzero(inside), float)
    centroid, count = voxels.mean(axis=1), voxels.shape[1]
    voxels -= centroid[:, None]
    covariance = grid.affine[:3, :3] @ (voxels @ voxels.T / max(count - 1, 1)) @ grid.affine[:3, :3].T
    variances = np.linalg.eigvalsh(covariance)
    least, minor, major = semi_axes = 2 * np.sqrt(variances * (variances > 1e-9 * variances[-1]) + 0.0)
    sphericity = (36 * np.pi * volume**2) ** (1 / 3) / area
    features = {
        "volume": volume,
        "vol_approx": count * grid.voxel_mm3,
        "area_mesh": area,
        "av": area / volume,
        "comp_1": volume / np.sqrt(np.pi * area**3),
        "comp_2": sphericity**3,
        "sph_dispr": 1 / sphericity,
        "sphericity": sphericity,
        "asphericity": 1 / sphericity - 1,
        "diam": diameter,
        "pca_maj_axis": 2 * major,
        "pca_min_axis": 2 * minor,
        "pca_least_axis": 2 * least,
        "pca_elongation": minor / major,
        "pca_flatness": least / major,
        "vol_dens_aabb": volume / box.prod(),
        "area_dens_aabb": area / (2 * box @ np.roll(box, 1)),
        "vol_dens_aee": volume / (4 / 3 * np.pi * semi_axes.prod()),
        "area_dens_aee": area / _ellipsoid_area(semi_axes) if least else np.nan,
        "vol_dens_conv_hull": volume / hull.volume,
        "area_dens_conv_hull": area / hull.area,
    }
    return {f"morph_{tag}": value for tag, value in features.items()}, centroid


def _weight_rows(shape: Array, size: list[int], to_mm: Array) -> Array:
    """1 / distance for the offsets with i >= 0, transformed along the last axis. The others mirror them."""
    j, k = np.meshgrid(
        *(fft.fftfreq(n, 1 / n).astype(np.float32) for n in size[1:]), indexing="ij", sparse=True
    )
    (ii, ij, ik), (_, jj, jk), (_, _, kk) = (to_mm.T @ to_mm).tolist()
    in_plane, across = jj * j * j + 2 * jk * j * k + kk * k * k, 2 * (ij * j + ik * k)
    rows = np.empty((shape[0], size[1], size[2] // 2 + 1), np.complex64)
    for i in range(shape[0]):
        squared_mm = in_plane + i * across + ii * i * i
        if i == 0:
            squared_mm[0, 0] = np.inf  # A voxel is no pair with itself.
        rows[i] = fft.rfft((2 if i else 1) / np.sqrt(squared_mm))
    return rows


def sum_over_pairs_by_fft(voxels: Array, values: Array, to_mm: Array) -> tuple[float, float, float]:
    """The sums of `loops.sum_over_pairs` by Parseval's theorem, in time that grows with the box."""
    voxels = voxels - voxels.min(axis=1, keepdims=True)
    shape = voxels.max(axis=1) + 1
    size = [fft.next_fast_len(2 * int(n) - 1, real=True) for n in shape]
    rows, box = [_weight_rows(shape, size, to_mm)], np.zeros(shape, np.float32)
    for content in (1, values, values * values):
        box[tuple(voxels)] = content
        rows.append(fft.rfft(box, size[2]))
    frequency = np.arange(size[2] // 2 + 1)
    copies = np.where((frequency == 0) | (2 * frequency == size[2]), 1, 2).astype(np.float32)
    sums, step = np.zeros(3), max(1, FFT_CHUNK_VOXELS // (size[0] * size[1]))
    for start in range(0, len(frequency), step):
        part = slice(start, start + step)
        weights, ones, first, second = (
            fft.fft(fft.fft(row[..., part], size[1], axis=1), size[0], axis=0) for row in rows
        )
        scale = weights.real * copies[part]
        for index, (a, b) in enumerate(((ones, ones), (first, first), (ones, second))):
            sums[index] += ((a * b.conj()).real * scale).sum(dtype=np.float64)
    weight, product, square = sums / np.prod(size)
    return weight, product, 2 * (square - product)


def placement_features(
    image: Array, region: NDArray[np.bool_], grid: Grid, centroid: Array
) -> dict[str, float]:
    """The shift of the centre of mass, Moran's I and Geary's C, over every pair of voxels."""
    voxels, values, to_mm = np.array(np.nonzero(region)), image[region], grid.affine[:3, :3]
    count, moran, geary = len(values), np.nan, np.nan
    if values.min() < values.max():
        scores = ((values - values.mean()) / values.std()).astype(np.float32)
        if count**2 / 2 < PAIRS_PER_FFT_VOXEL * (np.ptp(voxels, axis=1) + 1).prod():
            x, y, z = (to_mm @ (voxels - centroid[:, None])).astype(np.float32)
            weight, product, difference = loops.sum_over_pairs(x, y, z, scores)
        else:
            weight, product, difference = sum_over_pairs_by_fft(voxels, scores, to_mm)
        moran, geary = product / weight, (count - 1) / count * difference / (2 * weight)
    shift = np.linalg.norm(to_mm @ (voxels @ values / values.sum() - centroid))
    return {"morph_com": float(shift), "morph_moran_i": moran, "morph_geary_c": geary}
