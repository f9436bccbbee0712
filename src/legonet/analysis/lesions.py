"""Connected parts of a structure, counted on runs of voxels: several times quicker than labelling each."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from legonet.analysis.distances import Voxels

Indices = NDArray[np.intp]


def runs(inside: Voxels) -> tuple[Indices, Indices]:
    """Where each unbroken run along the last axis of a padded structure starts and stops, as flat indices."""
    flat = inside.ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    return changes[0::2].copy(), changes[1::2].copy()


def count_parts(inside: Voxels, marks: Indices) -> tuple[int, int]:
    """The number of 26-connected parts of a padded structure, and how many hold one of its voxels `marks`."""
    starts, stops = runs(inside)
    plane, row, _ = inside.strides
    later_rows = np.array([row, plane - row, plane, plane + row])[:, None]
    firsts = stops.searchsorted((starts + later_rows).ravel(), "left")
    touching = starts.searchsorted((stops + later_rows).ravel(), "right") - firsts
    one = np.concatenate([np.arange(len(starts))] * len(later_rows)).repeat(touching)
    other = (firsts + touching - touching.cumsum()).repeat(touching) + np.arange(len(one))
    roots = _roots(len(starts), one, other)
    marked = roots[stops.searchsorted(marks, "right")]
    return int(np.count_nonzero(np.bincount(roots))), int(np.count_nonzero(np.bincount(marked)))


def _roots(count: int, one: Indices, other: Indices) -> Indices:
    """For each node, the lowest node that the links from `one` to `other` join it to."""
    roots = np.arange(count)
    while len(one):
        np.minimum.at(roots, np.maximum(one, other), np.minimum(one, other))
        while np.count_nonzero(roots != (jumped := roots[roots])):
            roots = jumped
        one, other = roots[one], roots[other]
        apart = one != other
        one, other = one[apart], other[apart]
    return roots
