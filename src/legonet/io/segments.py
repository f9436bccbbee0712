"""Masks that come as named structures, which may overlap, and how they become one label map."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import Box, Grid, Mask, label_dtype
from legonet.io.dataset import counted, some_of
from legonet.io.labels import LabelMap
from legonet.io.sources import NamedError

Part = tuple[Box, NDArray[np.bool_]]


@dataclass(frozen=True)
class Segment:
    number: int  # in its own file; 0 where it has none
    name: str
    parts: Callable[[], Iterable[Part]]  # its voxels, worked out only if it is wanted


@dataclass(frozen=True)
class Drawing:
    grid: Grid
    segments: Sequence[Segment]
    notes: Iterable[str] = ()  # complete only once the segments' parts have been read


def combine(drawing: Drawing, wanted: LabelMap | None) -> Mask:
    """Paint the wanted segments into a label map. Overlaps are refused unless the user gave an order."""
    wanted = wanted or LabelMap((), chosen=False)
    wanted = wanted.covering([(segment.number, segment.name) for segment in drawing.segments])
    labels = [wanted.find(s.name, s.number if wanted.chosen else None) for s in drawing.segments]
    names = wanted.names
    data = np.zeros(drawing.grid.shape, label_dtype(list(names)), order="F")
    shared: Counter[tuple[int, int]] = Counter()
    for label in wanted.labels:
        for segment in (s for s, own in zip(drawing.segments, labels, strict=True) if own is label):
            _paint(data, segment, label.value, shared)
    overlaps = [f"{names[a]!r} and {names[b]!r} share {counted(n, 'voxel')}" for (a, b), n in shared.items()]
    if overlaps and not wanted.chosen:
        first, second = (names[value] for value in next(iter(shared)))
        raise InputError(
            f"its structures overlap, and a voxel can have only one label: {some_of(overlaps, 12)}. List the "
            f'ones that you want with --label, as in --label "{second}" --label "{first}"; the first wins.'
        )
    undrawn = frozenset(label.value for label in wanted.labels if label not in labels)
    notes = (*drawing.notes, *(f"{overlap}, which went to the first" for overlap in overlaps))
    return Mask(data=data, grid=drawing.grid, labels=names, undrawn=undrawn, notes=notes)


def _paint(data: NDArray[Any], segment: Segment, value: int, shared: Counter[tuple[int, int]]) -> None:
    try:
        for box, inside in segment.parts():
            region = data[box]
            taken = inside & (region != 0)
            if taken.any():
                for other, count in zip(*np.unique(region[taken], return_counts=True), strict=True):
                    if other != value:
                        shared[int(other), value] += int(count)
            np.copyto(region, value, where=inside & ~taken, casting="unsafe")
    except NamedError:
        raise
    except InputError as error:
        raise InputError(f"in {segment.name!r}, {error}") from None


def colour_of(value: int) -> tuple[float, float, float]:
    """Red, green and blue from 0 to 1. Steps of the golden ratio keep neighbouring labels' hues apart."""
    from colorsys import hsv_to_rgb

    return hsv_to_rgb((value - 1) * 0.618034 % 1, 0.7, 0.95)
