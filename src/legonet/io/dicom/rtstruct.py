"""Reads RTSTRUCT. A voxel is inside if its centre is inside an odd number of its slice's contours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from legonet.core.errors import InputError
from legonet.core.image import LPS_TO_RAS, Grid
from legonet.io.dataset import some_of
from legonet.io.dicom.headers import Tags
from legonet.io.dicom.planes import OUTSIDE, References, SliceFinder, smallest_gap, uids, within
from legonet.io.dicom.stack import SAME_PLACE_MM, DicomSource, grid_from
from legonet.io.placement import place_part
from legonet.io.segments import Drawing, Part, Segment
from legonet.io.sources import require_sane_size

Contour = NDArray[np.float64]  # points, in RAS millimetres or in voxel indices

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
# Some tools draw through voxel centres. This settles such ties in the same way for any axis order.
_NUDGE_MM = np.array([1.3e-4, 1.7e-4, 1.1e-4])


def references(rt: Dataset) -> References:
    frames = within([rt], "ReferencedFrameOfReferenceSequence")
    series = within(frames, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
    images = within(series, "ContourImageSequence")
    images = images or within([rt], "ROIContourSequence", "ContourSequence", "ContourImageSequence")
    spaces = uids([rt, *frames], "FrameOfReferenceUID")
    spaces |= uids(within([rt], "StructureSetROISequence"), "ReferencedFrameOfReferenceUID")
    return References(spaces, uids(series, "SeriesInstanceUID"), uids(images, "ReferencedSOPInstanceUID"))


def _regions(rt: Dataset) -> tuple[list[tuple[int, str, list[Dataset]]], list[str]]:
    """The number, name and closed contours of each structure that was drawn, and the names of the rest."""
    drawn = {
        int(item.ReferencedROINumber): within([item], "ContourSequence") for item in rt.ROIContourSequence
    }
    if "RTROIObservationsSequence" not in rt and len(drawn) < len(rt.StructureSetROISequence):
        raise EOFError
    regions, others = [], []
    for item in rt.StructureSetROISequence:
        number = int(item.ROINumber)
        name, contours = str(item.get("ROIName") or f"ROI_{number}").strip(), drawn.get(number, [])
        closed = [contour for contour in contours if contour.get("ContourGeometricType") in _CLOSED]
        # A template's structure that nobody filled in was not drawn. A program that found nothing did look.
        looked = item.get("ROIGenerationAlgorithm") == "AUTOMATIC" or rt.get("Manufacturer") == "legonet"
        if closed or (looked and not contours):
            regions.append((number, name, closed))
        else:
            others.append(name)
    return regions, others


def structures(rt: Dataset) -> list[tuple[int, str]]:
    return [(number, name) for number, name, _ in _regions(rt)[0]]


def _points(items: Sequence[Dataset]) -> list[Contour]:
    # A contour that is there twice would cancel itself.
    texts = dict.fromkeys(Tags(item).text("ContourData") for item in items)
    contours = [np.array(text.split("\\"), dtype=float).reshape(-1, 3) for text in texts if text]
    if not all(np.isfinite(contour).all() for contour in contours):
        raise ValueError
    return [contour * LPS_TO_RAS + _NUDGE_MM for contour in contours if len(contour) > 2]


def _normal(contours: Sequence[Contour]) -> NDArray[np.float64] | None:
    """The normal of the contour with the largest area."""
    areas = [np.cross(c - c[0], np.roll(c, -1, axis=0) - c[0]).sum(axis=0) for c in contours]
    largest = max(areas, key=np.linalg.norm, default=np.zeros(3))
    return largest / np.linalg.norm(largest) if largest.any() else None


def _level_axis(contours: Sequence[Contour], grid: Grid) -> int | None:
    """The axis along which no contour rises or falls, if there is one."""
    rises = np.max([np.ptp(grid.to_indices(contour), axis=0) for contour in contours], axis=0)
    return int(rises.argmin()) if rises.min() < 0.2 else None


def read(rt: Dataset, like: Grid | None, source: object) -> Drawing:
    if like is None:
        raise InputError("an RTSTRUCT has no voxels of its own. Give its scan too, with --like or --scans.")
    regions, others = _regions(rt)
    contours = [_points(items) for _, _, items in regions]
    everything = [contour for own in contours for contour in own]
    other_series = isinstance(source, DicomSource) and not references(rt).name(source.frames)
    finders: dict[int, SliceFinder] = {}

    def parts(own: list[Contour]) -> Iterator[Part]:
        if (normal := _normal(own)) is None:
            return
        if (axis := _level_axis(own, like)) is None:
            yield from _across_slices(own, normal, like)
            return
        if axis not in finders:
            indices = (like.to_indices(contour)[:, axis] for contour in everything)
            places = [float(along.mean()) for along in indices if np.ptp(along) < 0.2]
            pitch = smallest_gap(places, 0.02) if other_series and len(set(np.round(places, 1))) > 2 else None
            finders[axis] = SliceFinder(like, axis, places, source, pitch=pitch)
        yield from _on_slices(own, like, axis, finders[axis])

    segments = [
        Segment(n, name, partial(parts, own)) for (n, name, _), own in zip(regions, contours, strict=True)
    ]
    notes = (f"left out, as they have no closed contour: {some_of(map(repr, others))}",) if others else ()
    return Drawing(like, segments, notes)


def _on_slices(contours: Sequence[Contour], grid: Grid, axis: int, finder: SliceFinder) -> Iterator[Part]:
    shape = np.delete(grid.shape, axis)
    planes: dict[tuple[int, ...], list[tuple[float, Contour]]] = {}
    for contour in map(grid.to_indices, contours):
        flat, place = np.delete(contour, axis, axis=1), float(contour[:, axis].mean())
        if (flat < -1.5).any() or (flat > shape + 0.5).any():
            raise InputError(f"a contour {OUTSIDE}")
        planes.setdefault(tuple(finder.slices(place)), []).append((place, flat))
    for slices, found in planes.items():
        # Planes closer together than the slices must not cancel one another: the nearest one counts.
        nearest = min((place for place, _ in found), key=lambda place: abs(place - np.mean(slices or 0)))
        box, inside = fill([flat for place, flat in found if abs(place - nearest) < 0.1], shape)
        for k in slices:
            yield (*box[:axis], slice(k, k + 1), *box[axis:]), np.expand_dims(inside, axis)


def _across_slices(contours: Sequence[Contour], normal: NDArray[Any], target: Grid) -> Iterator[Part]:
    """Contours from a series in another orientation are filled on a fine grid of their own, and resampled."""
    pixel_mm = target.spacing_mm.min() / 2
    along = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    along /= np.linalg.norm(along)
    axes = np.column_stack([along, np.cross(normal, along), normal])
    pitch_mm = smallest_gap([(contour @ normal).mean() for contour in contours], 5 * SAME_PLACE_MM)
    steps = np.array([pixel_mm, pixel_mm, pitch_mm or target.spacing_mm.max()])
    points = np.concatenate(contours) @ axes
    require_sane_size(shape := tuple((np.rint(np.ptp(points, axis=0) / steps).astype(int) + 1).tolist()))
    grid = grid_from(shape, axes * steps, normal * steps[2], axes @ points.min(axis=0))
    if _level_axis(contours, grid) != 2:
        raise InputError("the contours do not lie in parallel planes. Export it again from one series.")
    data = np.zeros(grid.shape, np.uint8)
    places = [float(grid.to_indices(contour)[:, 2].mean()) for contour in contours]
    for box, inside in _on_slices(contours, grid, 2, SliceFinder(grid, 2, places, None)):
        data[box] |= inside
    if part := place_part(data, grid, target):
        yield part[0], part[1].view(bool)


def fill(polygons: Sequence[Contour], shape: NDArray[Any]) -> tuple[tuple[slice, ...], NDArray[np.bool_]]:
    """The even-odd fill of polygons at whole-number points: a box within `shape`, and its content."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    low, high = np.clip(np.ceil([starts.min(axis=0), starts.max(axis=0)]), 0, shape).astype(int)
    # Each edge crosses the lines from `first` up to `stop`, and flips all that lies beyond each crossing.
    first, stop = np.clip(np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)), low[0], high[0]).astype(int)
    edge = np.repeat(np.arange(len(starts)), stop - first)
    line = first[edge] + np.arange(len(edge)) - np.searchsorted(edge, edge)
    (x0, y0), (x1, y1) = starts[edge].T, ends[edge].T
    crossing = np.clip(np.ceil(y0 + (line - x0) / (x1 - x0) * (y1 - y0)), low[1], high[1]).astype(int)
    flips = np.zeros(high - low + [0, 1], bool)
    np.logical_xor.at(flips, (line - low[0], crossing - low[1]), True)
    return tuple(map(slice, low.tolist(), high.tolist())), np.logical_xor.accumulate(flips, axis=1)[:, :-1]
