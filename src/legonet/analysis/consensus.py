"""A consensus of several readers' masks by STAPLE (Warfield, Zou and Wells, 2004)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from legonet.analysis.metrics import label_boxes
from legonet.core.image import Mask, label_dtype

MOST_READINGS = 20  # the table of voting patterns doubles with each
_ITERATIONS = 1000
_SETTLED = 1e-9


def staple(votes: Sequence[NDArray[np.bool_]], empty_voxels: int = 0) -> NDArray[np.float32]:
    """The probability that each voxel is in the structure, given each reader's vote.

    Voxels with the same votes have the same probability, so the iteration runs on a count of the patterns,
    and takes no longer for a large scan than for a small one.

    Args:
        empty_voxels: How many more voxels the scan has, outside these arrays, that nobody marked.
    """
    pattern = np.zeros(votes[0].shape, np.min_scalar_type(2 ** len(votes) - 1))
    for reader, vote in enumerate(votes):
        pattern |= vote.astype(pattern.dtype) << reader
    counts = np.zeros(2 ** len(votes))
    marked, times = np.unique(pattern[pattern != 0], return_counts=True)
    counts[marked], counts[0] = times, pattern.size - times.sum() + empty_voxels
    present = np.flatnonzero(counts)
    said_yes = (present[:, None] >> np.arange(len(votes))) & 1 == 1
    probability = np.zeros(len(counts), np.float32)
    probability[present] = _iterate(said_yes, counts[present])
    return probability[pattern]


def _iterate(said_yes: NDArray[np.bool_], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Estimate each reader's sensitivity and specificity from the truth, then the truth from those."""
    truth = said_yes.mean(axis=1)
    prior = counts @ truth / counts.sum()
    if prior in (0, 1):
        return truth
    for _ in range(_ITERATIONS):
        inside, outside = counts * truth, counts * (1 - truth)
        sensitivity, specificity = inside @ said_yes / inside.sum(), outside @ ~said_yes / outside.sum()
        if_inside = prior * np.where(said_yes, sensitivity, 1 - sensitivity).prod(axis=1)
        if_outside = (1 - prior) * np.where(said_yes, 1 - specificity, specificity).prod(axis=1)
        truth, before = if_inside / (if_inside + if_outside), truth
        if np.abs(truth - before).max() < _SETTLED:
            break
    return truth


def consensus(masks: Sequence[Mask], labels: Mapping[int, str]) -> Mask:
    """STAPLE for each label among the readers who drew it. A voxel takes its likeliest label above 0.5."""
    first = masks[0]
    data = np.zeros_like(first.data, label_dtype(list(labels)))
    best = np.zeros(first.data.shape, np.float32)  # Memory that is never touched costs nothing.
    for label, box in label_boxes([mask.data for mask in masks], labels).items():
        votes = [mask.data[box] == label for mask in masks if label not in mask.undrawn]
        probability = staple(votes, data.size - votes[0].size)
        wins = (probability > 0.5) & (probability > best[box])
        data[box][wins], best[box][wins] = label, probability[wins]
    undrawn = frozenset.intersection(*(mask.undrawn for mask in masks))
    return Mask(data=data, grid=first.grid, labels=labels, undrawn=undrawn)
