"""Reads DICOM SEG: binary, fractional or label map. Each frame is placed by its own position."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from legonet.core.errors import InputError
from legonet.core.image import LPS_TO_RAS, Grid
from legonet.io.dicom.headers import Tags
from legonet.io.dicom.planes import References, SliceFinder, parallel_axis, smallest_gap, uids, within
from legonet.io.dicom.stack import SAME_PLACE_MM, DicomSource, grid_from, plane_axes
from legonet.io.placement import place_part
from legonet.io.segments import Drawing, Part, Segment
from legonet.io.sources import require_sane_size


def references(seg: Dataset) -> References:
    series = within([seg], "ReferencedSeriesSequence")
    instances = uids(within(series, "ReferencedInstanceSequence"), "ReferencedSOPInstanceUID")
    return References(uids([seg], "FrameOfReferenceUID"), uids(series, "SeriesInstanceUID"), instances)


def _described(seg: Dataset) -> list[Dataset]:
    background = seg.get("PixelPaddingValue", 0) if seg.SegmentationType == "LABELMAP" else None
    return [item for item in seg.SegmentSequence if item.SegmentNumber != background]


def structures(seg: Dataset) -> list[tuple[int, str]]:
    return [(_number(item), _name(item)) for item in _described(seg)]


def _number(item: Dataset) -> int:
    """A SEG counts its segments from 1, so legonet keeps a label's own number in the description."""
    kept = re.fullmatch(r"legonet label (-?\d+)", item.get("SegmentDescription") or "")
    return int(kept[1] if kept else item.SegmentNumber)


def _name(item: Dataset) -> str:
    meanings = (code.get("CodeMeaning") for code in within([item], "SegmentedPropertyTypeCodeSequence"))
    return str(item.get("SegmentLabel") or next(meanings, None) or f"Segment_{item.SegmentNumber}").strip()


@dataclass(frozen=True)
class _Frames:
    seg: Dataset
    axes: NDArray[np.float64]
    origins: NDArray[np.float64]  # RAS
    segments: NDArray[Any]  # the number of the segment in each frame
    pitch_mm: float | None
    thickness_mm: float


def _frames(seg: Dataset) -> _Frames:
    require_sane_size((seg.Columns, seg.Rows))
    frames = list(Tags(seg).of_frames())
    if not all(frame.text("ImagePositionPatient") and frame.text("PixelSpacing") for frame in frames):
        raise InputError("its frames do not say where they lie. Export it again, with their positions.")
    planes = np.array([f.numbers("ImageOrientationPatient") + f.numbers("PixelSpacing") for f in frames])
    if np.ptp(planes, axis=0).max() > 2e-3:
        raise InputError("its frames are not parallel. Export a SEG for each series.")
    return _Frames(
        seg,
        plane_axes(planes[0, :6].tolist(), planes[0, 6:].tolist()),
        np.array([frame.numbers("ImagePositionPatient") for frame in frames]) * LPS_TO_RAS,
        np.array([frame.short("ReferencedSegmentNumber") for frame in frames]),
        abs(frames[0].number("SpacingBetweenSlices")) or None,
        abs(frames[0].number("SliceThickness")),
    )


def _own_grid(frames: _Frames) -> Grid:
    """From the first frame to the last. Empty frames are usually left out, so gaps prove nothing."""
    normal = frames.axes[:, 2]
    heights = frames.origins @ normal
    low, high = frames.origins[heights.argmin()], frames.origins[heights.argmax()]
    extent_mm, gap_mm = np.ptp(heights), smallest_gap(heights, SAME_PLACE_MM)

    def fits(step_mm: float) -> bool:
        places = (heights - heights.min()) / extent_mm * max(round(extent_mm / step_mm), 1)
        return bool(np.abs(places - np.rint(places)).max() < 0.1) and step_mm < 1.1 * (gap_mm or 0)

    if gap_mm is None:
        count, step = 1, normal * (frames.pitch_mm or frames.thickness_mm or 1)
    else:
        thickness_fits = frames.thickness_mm and abs((gap_mm / frames.thickness_mm + 0.5) % 1 - 0.5) < 0.02
        steps = (frames.pitch_mm, frames.thickness_mm if thickness_fits else None)
        count = round(extent_mm / next((s for s in steps if s and fits(s)), gap_mm)) + 1
        step = (high - low) / (count - 1)
    require_sane_size(shape := (frames.seg.Columns, frames.seg.Rows, count))
    return grid_from(shape, frames.axes, step, low)


def read(seg: Dataset, like: Grid | None, source: object) -> Drawing:
    """The segments on `like` where the frames are parallel to its slices, and otherwise on their own grid."""
    frames = _frames(seg)
    axis = parallel_axis(frames.axes[:, 2], like) if like else None
    grid, axis = (like, axis) if like and axis is not None else (_own_grid(frames), 2)
    places = grid.to_indices(frames.origins)[:, axis]
    step_mm = abs(float(frames.axes[:, 2] @ grid.affine[:3, axis]))
    own_slices = grid is not like or (isinstance(source, DicomSource) and references(seg).name(source.frames))
    pitch = frames.pitch_mm / step_mm if frames.pitch_mm and not own_slices else None
    finder = SliceFinder(grid, axis, places.tolist(), source, pitch=pitch)

    def parts(number: int) -> Iterator[Part]:
        for index, inside in _planes(frames, number):
            for k in finder.slices(places[index]) if inside.any() else ():
                step = grid.affine[:3, axis]
                origin = frames.origins[index] + (k - places[index]) * step
                plane = grid_from((seg.Columns, seg.Rows, 1), frames.axes, step, origin)
                if part := place_part(inside.T[:, :, None].view(np.uint8), plane, grid):
                    yield part[0], part[1].view(bool)

    segments = [Segment(_number(i), _name(i), partial(parts, int(i.SegmentNumber))) for i in _described(seg)]
    fractional = seg.SegmentationType == "FRACTIONAL"
    return Drawing(grid, segments, ("the SEG is fractional, and was cut at one half",) * fractional)


def _planes(frames: _Frames, number: int) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    seg, kind = frames.seg, frames.seg.SegmentationType
    every = kind == "LABELMAP" or len(seg.SegmentSequence) == 1
    if not every and not frames.segments.all():
        raise InputError("its frames do not say which segment they hold. Export it again.")
    indices = np.flatnonzero(every | (frames.segments == number)).tolist()
    for index, pixels in zip(indices, _pixels(seg, indices), strict=False):
        if kind == "FRACTIONAL":
            yield index, pixels >= seg.get("MaximumFractionalValue", 255) / 2
        else:
            yield index, pixels == number if kind == "LABELMAP" else pixels != 0


def _pixels(seg: Dataset, indices: list[int]) -> Iterator[NDArray[Any]]:
    size = seg.Rows * seg.Columns
    try:
        if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_compressed:
            yield from iter_pixels(seg, indices=indices, raw=True)
            return
        packed = np.frombuffer(seg.PixelData, np.uint8)
        for index in indices:  # A frame may start in the middle of a byte, which pydicom 3.0 gets wrong.
            first, skip = divmod(index * size, 8)
            bits = np.unpackbits(packed[first : first + size // 8 + 2], bitorder="little")
            yield bits[skip : skip + size].reshape(seg.Rows, seg.Columns)
    except (AttributeError, ValueError, RuntimeError, NotImplementedError):
        raise InputError("its frames are cut short or cannot be decoded. Export it again.") from None
