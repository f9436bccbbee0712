"""Any supported file or folder as a Mask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import Grid, Mask, Volume, label_dtype
from legonet.io.labels import LabelMap, real_names, relabel
from legonet.io.placement import RESAMPLED, place, place_part, require_same_place, shares_voxels
from legonet.io.scans import read_volume_file
from legonet.io.segments import Drawing, Part, Segment, combine
from legonet.io.sources import (
    MaskSource,
    PathLike,
    blaming,
    existing,
    files_under,
    format_of,
    is_volume_file,
    looks_like_dicom,
    split_name,
)

# Scaling to 8 bits moves a label by less than this; a blurred or interpolated mask has values further off.
_LABEL_ROUNDING = 0.1


def read_mask(
    source: MaskSource | PathLike,
    *,
    like: Volume | Mask | Grid | None = None,
    labels: LabelMap | None = None,
) -> Mask:
    """Read a label map, a SEG, an RTSTRUCT, a .seg.nrrd, or a folder with a file for each structure.

    Args:
        like: Its scan. The mask is put on exactly that grid, or refused if it does not belong there.
        labels: Which structures to take, under which numbers.
    """
    source = source if isinstance(source, Mask) else existing(source)
    grid = like.grid if isinstance(like, Volume | Mask) else like
    with blaming(source):
        found = source if isinstance(source, Mask) else _read_any(source, grid, getattr(like, "source", None))
        mask = (
            combine(found, labels)
            if isinstance(found, Drawing)
            else relabel(found, labels)
            if labels
            else found
        )
        if grid is None or grid is mask.grid:
            return mask
        data, notes = place(mask.data, mask.grid, grid)
        return replace(mask, data=data, grid=grid, notes=mask.notes + notes)


def mask_files(folder: Path) -> list[Path]:
    """The files that hold a folder's structures. DICOM images among them are passed over."""
    files = files_under(folder)
    dicom = [f for f in files if format_of(f) == "dicom" or (format_of(f) is None and looks_like_dicom(f))]
    if dicom:
        from legonet.io.dicom.headers import read_header

        kinds = {file: read_header(file).kind for file in dicom}
        # A damaged file is kept, to be refused by name, unless it may well be one of the images.
        wanted = ("mask",) if "image" in kinds.values() else ("mask", "broken", "unknown")
        dicom = [file for file, kind in kinds.items() if kind in wanted]
    return dicom + [file for file in files if is_volume_file(file)]


def _read_any(path: Path, grid: Grid | None, scan_source: object) -> Mask | Drawing:
    if path.is_dir():
        return _read_folder(path, grid, scan_source)
    if format_of(path) == "itk" and (drawing := _read_slicer(path, grid)):
        return drawing
    if format_of(path) in ("nifti", "itk"):
        return _as_mask(read_volume_file(path))
    if format_of(path) is None and not looks_like_dicom(path):
        raise InputError("it is no mask that legonet reads. Give NIfTI, NRRD, MHA, DICOM SEG or RTSTRUCT.")
    from legonet.io.dicom import masks

    return masks.read(path, grid, scan_source)


def _placed(inside: NDArray[np.bool_], own: Grid, grid: Grid) -> Iterator[Part]:
    require_same_place(own, grid)
    if part := place_part(inside.view(np.uint8), own, grid):
        yield part[0], part[1].view(bool)


def _read_slicer(path: Path, like: Grid | None) -> Drawing | None:
    from legonet.io import itk

    if not (listed := itk.slicer_segments(path)):
        return None
    layers, own = itk.read_layers(path)
    grid = like or own

    def parts(segment: itk.SlicerSegment) -> Iterator[Part]:
        layer = layers[segment.layer]
        return _placed(layer != 0 if segment.value is None else layer == segment.value, own, grid)

    segments = [Segment(segment.value or 0, segment.name, partial(parts, segment)) for segment in listed]
    return Drawing(grid, segments, () if shares_voxels(own, grid) else (RESAMPLED,))


def _read_folder(folder: Path, like: Grid | None, scan_source: object) -> Mask | Drawing:
    if not (files := mask_files(folder)):
        raise InputError("it holds no masks. Give a folder with one binary file for each structure.")
    grid, segments = like, []
    notes: dict[str, None] = {}
    for file in files:
        with blaming(file):
            if grid is not None and len(files) > 1 and structures(file) is None:
                segments.append(
                    Segment(0, split_name(file.name)[0], partial(_read_binary, file, grid, notes))
                )
                continue
            found = _read_any(file, grid, scan_source)
            if len(files) == 1 and (
                isinstance(found, Drawing) or real_names(found.labels) or len(found.values) > 1
            ):
                return found
            grid = grid or found.grid
            notes.update(dict.fromkeys(found.notes))
            if isinstance(found, Mask):
                segments.append(
                    Segment(0, split_name(file.name)[0], partial(_read_binary, file, grid, notes))
                )
            elif found.grid is grid:
                segments += found.segments
            else:
                raise InputError("it lies across its scan's slices. Convert it to NIfTI first.")
    assert grid is not None
    return Drawing(grid, segments, notes)


def _read_binary(file: Path, grid: Grid, notes: dict[str, None]) -> Iterator[Part]:
    with blaming(file):
        mask = _as_mask(read_volume_file(file))
        if len(mask.values) > 1:
            raise InputError(
                f"it holds {len(mask.values)} labels, but lies in a folder that is read as one case with a "
                "binary file for each structure. Give the file itself, or remove it from that folder."
            )
        notes.update(dict.fromkeys([*mask.notes, *[RESAMPLED] * (not shares_voxels(mask.grid, grid))]))
        yield from _placed(mask.data != 0, mask.grid, grid)


def structures(source: MaskSource) -> list[tuple[int, str]] | None:
    """The number and name of each structure, from headers alone. None for a label map without names."""
    if isinstance(source, Mask):
        return [item for item in real_names(source.labels).items() if item[0] not in source.undrawn] or None
    with blaming(source):
        if source.is_dir():
            return _folder_structures(mask_files(source))
        if format_of(source) == "nifti":
            from legonet.io import nifti

            return list(real_names(nifti.label_names(source)).items()) or None
        if format_of(source) == "itk":
            from legonet.io import itk

            return [(segment.value or 0, segment.name) for segment in itk.slicer_segments(source)] or None
        from legonet.io.dicom import masks

        return masks.structures(source)


def segments_of(source: MaskSource) -> list[tuple[int, str]]:
    return structures(source) or []


def holds_structures(source: MaskSource) -> bool:
    """Whether it is evidently a mask. A label map without names cannot be told from a scan."""
    if isinstance(source, Mask):
        return True
    if source.is_file() and format_of(source) in ("nifti", "itk"):
        return structures(source) is not None
    from legonet.io.dicom.headers import read_header

    files = files_under(source) if source.is_dir() else [source]
    if any(header.kind == "image" for header in map(read_header, files)):
        return False
    return any(is_volume_file(file) or read_header(file).kind == "mask" for file in files)


def _folder_structures(files: list[Path]) -> list[tuple[int, str]] | None:
    if len(files) == 1 and (
        (named := structures(files[0])) is not None or len(read_mask(files[0]).values) > 1
    ):
        return named
    listed = ((None if format_of(file) == "nifti" else structures(file), file) for file in files)
    return [
        item for own, file in listed for item in ([(0, split_name(file.name)[0])] if own is None else own)
    ]


def _as_mask(volume: Volume) -> Mask:
    data, notes = _whole_numbers(volume.data[0])
    names = getattr(volume.source, "labels", {})
    return Mask(data=data, grid=volume.grid, labels=names, source=volume.source, notes=volume.notes + notes)


def _whole_numbers(data: NDArray[Any]) -> tuple[NDArray[Any], tuple[str, ...]]:
    if data.dtype == np.uint8:
        return data, ()
    extremes = np.array([data.min(), data.max()], dtype=float)
    if not (np.abs(extremes) < 2**31 - 1).all():
        raise InputError("the mask holds NaN or huge values. Save it with whole numbers, 0 as background.")
    dtype = label_dtype(np.rint(extremes).astype(int).tolist())
    if data.dtype.kind != "f":
        return data.astype(dtype, copy=False), ()
    whole, largest_error = np.empty_like(data, dtype), 0.0
    for k in range(data.shape[2]):
        whole[:, :, k] = rounded = np.rint(plane := data[:, :, k])
        errors = np.abs(plane - rounded)
        if (largest_error := max(largest_error, errors.max())) > _LABEL_ROUNDING:
            raise InputError(
                f"the mask holds the value {plane.flat[errors.argmax()]:.4g}, which is not a label. If it "
                "is a probability map, threshold it; if it was resampled, use the nearest neighbour."
            )
    return whole, ("the labels were not quite whole numbers, and were rounded",) if largest_error else ()
