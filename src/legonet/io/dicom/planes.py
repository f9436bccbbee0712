"""What SEG and RTSTRUCT share: they refer to a scan, and are drawn on planes that must find its slices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from legonet.core.errors import InputError
from legonet.core.image import Grid
from legonet.io.dicom.headers import Frame
from legonet.io.dicom.stack import DicomSource

OUTSIDE = (
    "lies outside the scan. Pair the mask with the scan that it was drawn on, or pick others with --label."
)
_ON_A_SLICE = 0.15  # of the distance between slices


@dataclass(frozen=True)
class References:
    """What a mask says about the scan that it was drawn on."""

    frames_of_reference: frozenset[str]
    series: frozenset[str]
    instances: frozenset[str]

    def name(self, frames: Sequence[Frame]) -> bool:
        """Whether the mask names these very images, or their series."""
        return frames[0].header.series_uid in self.series or self.count_in(frames) > 0

    def count_in(self, frames: Sequence[Frame]) -> int:
        return len(self.instances & {frame.header.sop_uid for frame in frames})

    def share_space_with(self, frames: Sequence[Frame]) -> bool:
        return frames[0].header.frame_uid in self.frames_of_reference


def within(items: Iterable[Dataset], *sequences: str) -> list[Dataset]:
    """The items at the end of a path of nested sequences, any of which may be missing."""
    for keyword in sequences:
        items = [inner for item in items for inner in item.get(keyword) or ()]
    return list(items)


def uids(items: Iterable[Dataset], keyword: str) -> frozenset[str]:
    return frozenset(str(found) for item in items if (found := item.get(keyword)))


def require_belongs(references: References, source: object) -> tuple[str, ...]:
    """Anonymisers renew some UIDs and not others, so either the slices or the frame of reference will do."""
    if not isinstance(source, DicomSource) or references.name(source.frames):
        return ()
    if references.share_space_with(source.frames):
        return ("the mask names other slices than its scan's, but has the same frame of reference",)
    raise InputError(
        "the mask was drawn on another scan: neither its frame of reference nor the slices that it names "
        "are this one's. Pair it with its own series; `legonet check --write-cases` finds the pairs."
    )


def parallel_axis(normal: NDArray[Any], grid: Grid) -> int | None:
    """The axis of the grid whose slices have this normal, if there is one."""
    rises_mm = np.abs(normal @ grid.affine[:3, :3])
    level = (n for n in range(3) if np.delete(rises_mm * grid.shape, n).sum() < 0.2 * rises_mm[n])
    return next(level, None)


def smallest_gap(places: Iterable[float], same: float) -> float | None:
    gaps = np.diff(np.sort(list(places)))
    return float(gaps[gaps > same].min()) if (gaps > same).any() else None


class SliceFinder:
    """Tells which slices of a grid each drawn plane stands for.

    On the scan's own slices, a plane stands for its slice and for any filled-in ones that are nearest to it.
    Otherwise it stands for those within half the distance between planes.
    """

    def __init__(
        self, grid: Grid, axis: int, places: Sequence[float], source: object, *, pitch: float | None = None
    ) -> None:
        """`places` are all the planes, and `pitch` the distance between them if known, in slices."""
        self.count = grid.shape[axis]
        own = isinstance(source, DicomSource) and source.grid.same_as(grid) and axis == 2
        self.acquired = source.places if own and isinstance(source, DicomSource) else np.arange(self.count)
        off = np.abs(np.subtract.outer(places, self.acquired)).min(axis=1, initial=np.inf)
        inside = (np.array(places) > -0.5) & (np.array(places) < self.count - 0.5)
        on_slices = bool((off[inside] < _ON_A_SLICE).all()) and (pitch or 1) < 1.5
        self.pitch = None if on_slices else pitch or smallest_gap(places, 0.02) or 1.0
        self.nearest = np.abs(np.subtract.outer(np.arange(self.count), self.acquired)).argmin(axis=1)

    def slices(self, place: float) -> list[int]:
        if not -0.5 - _ON_A_SLICE <= place <= self.count - 0.5 + _ON_A_SLICE:
            raise InputError(f"a part {OUTSIDE}")
        if self.pitch is None:
            return np.flatnonzero(self.nearest == np.abs(self.acquired - place).argmin()).tolist()
        first, stop = np.clip(np.ceil(place + np.array([-0.5, 0.5]) * self.pitch - 1e-3), 0, self.count)
        return list(range(int(first), int(stop)))
