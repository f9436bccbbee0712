"""Cases that are read once, and kept for every fold: in memory while they fit, and mapped from disk after."""

import itertools
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from legonet.core.image import Box, Mask, Volume, bounding_box
from legonet.core.limits import free_memory_bytes
from legonet.core.specs import Pass
from legonet.engine.anatomy import Structure, describe_structures
from legonet.engine.intensity import background, sample_voxels
from legonet.engine.layout import WHOLE, Layout
from legonet.engine.resize import resize_classes, resize_image

MEMORY_BYTES = 1 << 30
_POINTS = 512  # kept for each label of each case, to place patches on
_LABELLED_VOXELS = 4096
_OPEN_FILES = (65_536, 10_240)  # elsewhere, and the most that macOS allows


@cache
def _allow_many_open_files() -> None:
    """Each mapped array holds a file open, and the usual limit is 256 on macOS and 1,024 on Linux."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_FILES[sys.platform == "darwin"]
        if 0 <= soft < most:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (most if hard == resource.RLIM_INFINITY else min(most, hard), hard)
            )


class Shelf:
    """Keeps arrays. Those past the memory limit stream from a folder, through the system's file cache."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names, self._lock = folder, itertools.count(), threading.Lock()
        self.room_bytes = min(MEMORY_BYTES, free_memory_bytes() // 4)

    def keep(self, array: NDArray[Any]) -> NDArray[Any]:
        with self._lock:
            if array.nbytes <= self.room_bytes:
                self.room_bytes -= array.nbytes
                return array
            path = self._folder / f"{next(self._names)}.npy"
        self._folder.mkdir(exist_ok=True)
        _allow_many_open_files()
        np.save(path, array)
        return np.asarray(np.load(path, mmap_mode="r"))


@contextmanager
def open_shelf(folder: Path) -> Iterator[Shelf]:
    shutil.rmtree(folder, ignore_errors=True)  # A killed run leaves its own behind.
    try:
        yield Shelf(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """A case on its own grid, with what the planner needs to know of it."""

    scan: Volume
    mask: Mask | None
    samples: Sequence[NDArray[np.float32]]  # of each channel
    labelled: NDArray[np.float32]  # (channels, some voxels inside the labels)
    structures: Mapping[int, Structure] = field(default_factory=dict)


def make_example(scan: Volume, mask: Mask | None, shelf: Shelf) -> Example:
    labelled = np.zeros((len(scan.data), 0), np.float32)
    if mask is not None and (box := bounding_box(mask.data)):
        orient = scan.grid.orientation_to().apply
        labelled = orient(scan.data[:, *box])[:, orient(mask.data[box]) != 0]
        labelled = labelled[:, :: 1 + labelled.shape[1] // _LABELLED_VOXELS].astype(np.float32)
    return Example(
        samples=sample_voxels(scan),
        labelled=labelled[:, np.isfinite(labelled).all(axis=0)],
        structures=describe_structures(mask) if mask else {},
        scan=replace(scan, data=shelf.keep(scan.data)),
        mask=mask and replace(mask, data=shelf.keep(mask.data)),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Item:
    """A case, or a region of one, on a working grid. It is not normalised, so folds can share it."""

    example: Example
    layout: Layout
    image: NDArray[np.float32]  # (C, D, H, W)
    fill: Sequence[float]  # what lies beyond the scan
    classes: NDArray[Any] | None  # (D, H, W): 0, or a label's place in the list of labels, from 1
    drawn: NDArray[np.bool_]  # for each label

    @cached_property
    def points(self) -> list[NDArray[Any]]:
        """Voxels of each class that is present, with as many from a small slice as from a large one."""
        points: list[NDArray[Any]] = []
        if self.classes is None or (outer := bounding_box(self.classes)) is None:
            return points
        for value, box in enumerate(ndimage.find_objects(self.classes[outer]), start=1):
            if box:
                found = np.argwhere(self.classes[outer][box] == value)
                weight = np.cumsum(1 / np.bincount(found[:, 0])[found[:, 0]])
                chosen = np.searchsorted(weight, (np.arange(_POINTS) + 0.5) * weight[-1] / _POINTS)
                points.append(found[chosen] + [a.start + b.start for a, b in zip(outer, box, strict=True)])
        return points


def _to_classes(values: NDArray[Any], labels: Sequence[int]) -> NDArray[Any]:
    classes = np.zeros(values.shape, np.min_scalar_type(len(labels)))
    if box := bounding_box(values):
        classes[box] = np.where(values[box] != 0, np.searchsorted(labels, values[box]) + 1, 0)
    return classes


def make_item(example: Example, spec: Pass, labels: Sequence[int], shelf: Shelf, box: Box = WHOLE) -> Item:
    """Bring a box of a case to the pass's grid. `labels` are in rising order."""
    layout, fill = Layout(example.scan.grid, spec.grid, box), background(example.samples)
    image = resize_image(layout.view(example.scan.data), layout.to_working(), fill)
    classes, drawn = None, np.ones(len(labels), bool)
    if example.mask is not None:
        classes = _to_classes(layout.view(example.mask.data), labels)
        classes = resize_classes(classes, layout.to_working(mask=True), any_part=spec.locates)
        drawn = np.array([label not in example.mask.undrawn for label in labels])
        if spec.locates:
            classes, drawn = (classes > 0).astype(np.uint8), np.array([drawn.any()])
        classes = shelf.keep(classes)
    return Item(
        example=example, layout=layout, image=shelf.keep(image), fill=fill, classes=classes, drawn=drawn
    )
