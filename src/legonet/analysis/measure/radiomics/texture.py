"""Features of the six texture matrices, in 3D and at a distance of one voxel.

Where there is a matrix for each of the 13 directions, the features are averaged over the directions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.analysis.measure.radiomics import loops
from legonet.analysis.measure.radiomics.intensity import entropy

Array = NDArray[Any]

# Four families count things by grey level and by a size: run length, zone size, depth, or equal neighbours.
# They share their formulae. These are each family's tags, in the order of `_size_features`.
SIZE_TAGS = {
    "rlm_{}_3D_avg": "sre lre lgre hgre srlge srhge lrlge lrhge "
    "glnu glnu_norm rlnu rlnu_norm r_perc gl_var rl_var rl_entr",
    "szm_{}_3D": "sze lze lgze hgze szlge szhge lzlge lzhge "
    "glnu glnu_norm zsnu zsnu_norm z_perc gl_var zs_var zs_entr",
    "dzm_{}_3D": "sde lde lgze hgze sdlge sdhge ldlge ldhge "
    "glnu glnu_norm zdnu zdnu_norm z_perc gl_var zd_var zd_entr",
    "ngl_{}_3D": "lde hde lgce hgce ldlge ldhge hdlge hdhge "
    "glnu glnu_norm dcnu dcnu_norm dc_perc gl_var dc_var dc_entr dc_energy",
}


def _mean_and_variance(p: Array, values: Array) -> tuple[Array, Array]:
    mean = p @ values
    return mean, (p * (values - mean[:, None]) ** 2).sum(axis=1)


def _size_features(counts: Array, sizes: Array, voxels: int) -> list[float]:
    """`counts` is (matrices, grey levels from 1, sizes)."""
    used = counts.any(axis=(0, 1))
    total = counts.sum(axis=(1, 2))
    p, j = counts[..., used] / total[:, None, None], sizes[used].astype(float)
    i = np.arange(1.0, p.shape[1] + 1)
    by_level, by_size = p.sum(axis=2), p.sum(axis=1)
    small, large = p @ j**-2, p @ j**2
    level_uniformity, size_uniformity = (by_level**2).sum(axis=1), (by_size**2).sum(axis=1)
    features = [
        *(small.sum(axis=1), large.sum(axis=1), by_level @ i**-2, by_level @ i**2),
        *(small @ i**-2, small @ i**2, large @ i**-2, large @ i**2),
        *(level_uniformity * total, level_uniformity, size_uniformity * total, size_uniformity),
        total / voxels,
        *(_mean_and_variance(by_level, i)[1], _mean_and_variance(by_size, j)[1]),
        *(entropy(p, axis=(1, 2)), (p**2).sum(axis=(1, 2))),
    ]
    return list(np.mean(features, axis=1).tolist())


def _summed_by(p: Array, index: Array) -> Array:
    """Add up the cells of each matrix that have the same index."""
    width = index.max() + 1
    cells = index + width * np.arange(len(p))[:, None, None]
    return np.bincount(cells.ravel(), p.ravel()).reshape(len(p), width)


def _cooccurrence_features(pairs: Array) -> dict[str, float]:
    has_pairs = pairs.any(axis=(1, 2))  # A single slice has none in most directions.
    pairs = pairs[has_pairs] if has_pairs.any() else pairs[:1]
    p = (pairs + pairs.transpose(0, 2, 1)) / (2 * pairs.sum(axis=(1, 2), keepdims=True))
    levels = p.shape[1]
    index, i = np.arange(levels), np.arange(1.0, levels + 1)
    by_level, k, s = p.sum(axis=2), i - 1, np.arange(2.0, 2 * levels + 1)
    by_difference, by_sum = _summed_by(p, abs(index[:, None] - index)), _summed_by(p, index[:, None] + index)
    mean, variance = _mean_and_variance(by_level, i)
    difference_mean, difference_variance = _mean_and_variance(by_difference, k)
    sum_mean, sum_variance = _mean_and_variance(by_sum, s)
    cluster = s - sum_mean[:, None]
    joint_entropy, level_entropy = entropy(p, axis=(1, 2)), entropy(by_level, axis=1)
    information = np.maximum(2 * level_entropy - joint_entropy, 0)
    autocorrelation = p @ i @ i
    varied = np.where(np.count_nonzero(by_level, axis=1) > 1, 1, np.nan)
    features = {
        "joint_max": p.max(axis=(1, 2)),
        "joint_avg": mean,
        "joint_var": variance,
        "joint_entr": joint_entropy,
        "diff_avg": difference_mean,
        "diff_var": difference_variance,
        "diff_entr": entropy(by_difference, axis=1),
        "sum_avg": sum_mean,
        "sum_var": sum_variance,
        "sum_entr": entropy(by_sum, axis=1),
        "energy": (p**2).sum(axis=(1, 2)),
        "contrast": by_difference @ k**2,
        "dissimilarity": difference_mean,
        "inv_diff": by_difference @ (1 / (1 + k)),
        "inv_diff_norm": by_difference @ (1 / (1 + k / levels)),
        "inv_diff_mom": by_difference @ (1 / (1 + k**2)),
        "inv_diff_mom_norm": by_difference @ (1 / (1 + (k / levels) ** 2)),
        "inv_var": by_difference[:, 1:] @ k[1:] ** -2 + 0 * mean,
        "corr": varied * (autocorrelation - mean**2) / variance,
        "auto_corr": autocorrelation,
        "clust_tend": sum_variance,
        "clust_shade": (by_sum * cluster**2 * cluster).sum(axis=1),
        "clust_prom": (by_sum * (cluster**2) ** 2).sum(axis=1),
        "info_corr1": varied * -information / level_entropy,
        "info_corr2": np.sqrt(1 - np.exp(-2 * information)),
    }
    means = np.mean(list(features.values()), axis=1).tolist()
    return {f"cm_{tag}_3D_avg": value for tag, value in zip(features, means, strict=True)}


def _tone_features(tones: Array) -> dict[str, float]:
    present = np.flatnonzero(tones[:, 0])
    i, (n, s) = present.astype(float), tones[present].T
    voxels = n.sum()
    p = n / voxels
    apart, weighted = abs(i[:, None] - i), p * s
    pair_share, total = p[:, None] + p, weighted.sum()
    varied = len(i) > 1
    # The IBSI sets the values for a region of one grey level.
    features = {
        "coarseness": 1 / total if total else 1e6,
        "contrast": p @ apart**2 @ p / (len(i) * (len(i) - 1)) * s.sum() / voxels if varied else 0,
        "busyness": total / abs((i * p)[:, None] - i * p).sum() if varied else 0,
        "complexity": (apart * (weighted[:, None] + weighted) / pair_share).sum() / voxels,
        "strength": (pair_share * apart**2).sum() / s.sum() if total else 0,
    }
    return {f"ngt_{tag}_3D": float(value) if voxels else np.nan for tag, value in features.items()}


def _zone_counts(levels: Array, sizes: Array, level_count: int) -> tuple[Array, Array]:
    """A matrix with a column for each size that occurs, since one zone may hold millions of voxels."""
    distinct, column = np.unique(sizes, return_inverse=True)
    counts = np.bincount((levels - 1) * len(distinct) + column, minlength=level_count * len(distinct))
    return counts.reshape(1, level_count, -1), distinct


def texture_features(grey: NDArray[np.int16], shape: NDArray[np.bool_], level_count: int) -> dict[str, float]:
    """GLCM, GLRLM, GLSZM, GLDZM, NGTDM and NGLDM.

    Args:
        grey: Grey levels from 1, and 0 outside the intensity mask. It has an empty border, and is erased.
        shape: The morphological mask, from whose edge the GLDZM counts its distances.
    """
    steps = loops.DIRECTIONS @ (grey.shape[1] * grey.shape[2], grey.shape[2], 1)
    flat = grey.reshape(-1)
    voxels, rows = np.flatnonzero(flat > 0), level_count + 1
    pairs, runs = np.zeros((13, rows, rows), np.int64), np.zeros((13, rows, max(grey.shape)), np.int64)
    loops.count_pairs_and_runs(flat, voxels, steps, pairs, runs)
    dependence, tones = np.zeros((rows, 27), np.int64), np.zeros((rows, 2))
    loops.count_neighbours(flat, voxels, steps, dependence, tones)
    depth = ndimage.distance_transform_cdt(shape, metric="taxicab").reshape(-1)
    zones = np.empty((len(voxels), 3), np.int32)
    levels, sizes, depths = zones[
        : loops.find_zones(flat, voxels, steps, depth, np.empty_like(voxels), zones)
    ].T

    features = _cooccurrence_features(pairs[:, 1:, 1:])
    matrices = (
        (runs[:, 1:], np.arange(runs.shape[2])),
        _zone_counts(levels, sizes, level_count),
        _zone_counts(levels, depths, level_count),
        (dependence[None, 1:], np.arange(1, 28)),
    )
    for (pattern, tags), (counts, columns) in zip(SIZE_TAGS.items(), matrices, strict=True):
        values = _size_features(counts, columns, len(voxels))
        features |= {pattern.format(tag): value for tag, value in zip(tags.split(), values, strict=False)}
    return features | _tone_features(tones)
