"""Exact distances, in patient millimetres, between the surfaces of two structures on one grid."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Voxels = NDArray[np.bool_]
Floats = NDArray[np.float64]

MARGIN = 3  # empty voxels around a structure, within which its neighbours can be looked up unchecked
_PAIRS_AT_ONCE = 300_000  # up to here, comparing all with all is quicker than building a tree
_SETTLED_SHARE = 0.02  # with fewer points than this left, more look-ups cost more than they save
_VOXELS_PER_QUERY = 60  # a far query of a tree takes about as long as a distance map does for so many


def padded(labelled: NDArray[Any], label: int) -> Voxels:
    """Where the label is, with MARGIN empty voxels on every side."""
    inside = np.zeros([n + 2 * MARGIN for n in labelled.shape], bool)
    np.equal(labelled, label, out=inside[(slice(MARGIN, -MARGIN),) * 3])
    return inside


def surface(inside: Voxels, axes: tuple[int, ...] = (0, 1, 2)) -> Voxels:
    """The voxels of a padded structure that have a face, along one of `axes`, towards its outside."""
    flat = inside.ravel()
    interior = flat.copy()
    for step in (inside.strides[axis] for axis in axes):
        interior[step:] &= flat[:-step]
        interior[:-step] &= flat[step:]
    interior ^= flat
    return interior.reshape(inside.shape)


@lru_cache(maxsize=32)
def _nearest_offsets(steps_mm: bytes) -> tuple[NDArray[np.intp], Floats]:
    """Voxel offsets and their lengths, shortest first, with none left out that is shorter than the last."""
    steps = np.frombuffer(steps_mm).reshape(3, 3)
    offsets = np.array(list(itertools.product(range(-MARGIN, MARGIN + 1), repeat=3)))
    lengths = np.linalg.norm(offsets @ steps.T, axis=1)
    # Whatever lies beyond the margin is at least MARGIN + 1 planes of voxels away along some axis.
    reach_mm = (MARGIN + 1) / np.linalg.norm(np.linalg.inv(steps), axis=1).max()
    order = np.argsort(lengths)[: np.count_nonzero(lengths <= reach_mm)]
    return offsets[order], lengths[order]


def directed_distances(source: Voxels, target: Voxels, steps_mm: Floats) -> Floats:
    """For each voxel of `source`, the distance to the nearest voxel of `target`.

    Most voxels of a fair segmentation are a step or two from the other surface, so they are settled by
    looking at their neighbours, nearest first. Only the rest need a search.

    Args:
        source, target: Padded, and neither empty.
        steps_mm: 3x3; column n is the step in patient space along array axis n. It may be sheared.
    """
    offsets, lengths = _nearest_offsets(steps_mm.tobytes())
    jumps, is_target = offsets @ target.strides, target.ravel()
    voxels = np.flatnonzero(source)
    distances = np.zeros(len(voxels))
    pending = np.flatnonzero(~is_target[voxels])
    start = 1
    while start < len(jumps) and len(pending) > _SETTLED_SHARE * len(voxels):
        stop = start + min(max(start, 6), 32)
        hits = is_target[voxels[pending, None] + jumps[start:stop]]
        settled = hits.any(axis=1)
        distances[pending[settled]] = lengths[start + hits[settled].argmax(axis=1)]
        pending, start = pending[~settled], stop
    if len(pending):
        distances[pending] = _search(voxels[pending], target, steps_mm)
    return distances


def _search(voxels: NDArray[np.intp], target: Voxels, steps_mm: Floats) -> Floats:
    def positions_mm(flat: NDArray[np.intp]) -> Floats:
        return (steps_mm @ np.array(np.unravel_index(flat, target.shape), float)).T

    starts, ends = positions_mm(voxels), positions_mm(np.flatnonzero(target))
    if len(starts) * len(ends) <= _PAIRS_AT_ONCE:
        nearest = ((ends**2).sum(axis=1) - 2 * starts @ ends.T).argmin(axis=1)
        return np.linalg.norm(starts - ends[nearest], axis=1)

    spacing_mm = np.linalg.norm(steps_mm, axis=0)
    cosines = (steps_mm / spacing_mm).T @ (steps_mm / spacing_mm)
    if len(starts) * _VOXELS_PER_QUERY > target.size and np.allclose(cosines, np.eye(3), atol=1e-6):
        from scipy.ndimage import distance_transform_edt

        found = distance_transform_edt(~target, spacing_mm, return_distances=False, return_indices=True)
        return np.linalg.norm(starts - found.reshape(3, -1)[:, voxels].T @ steps_mm.T, axis=1)

    from scipy.spatial import KDTree

    return KDTree(ends, leafsize=32, balanced_tree=False, compact_nodes=False).query(starts)[0]
