"""NRRD, MHA and 3D Slicer's .seg.nrrd, through SimpleITK. Its axis order and LPS coordinates end here."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import LPS_TO_RAS, Grid, Volume
from legonet.io.sources import require_one_volume, require_sane_size

_TURN = np.diag([*LPS_TO_RAS, 1])


@dataclass(frozen=True)
class SlicerSegment:
    name: str
    layer: int
    value: int | None  # None in old files, where each segment has a layer to itself


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise InputError("the file is cut short or damaged. Copy or export it again.") from None


def _opened(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if path.suffix.lower() in (".mha", ".mhd") else "NrrdImageIO")
    reader.SetFileName(str(path))
    with _reading():
        reader.ReadImageInformation()
    layers = reader.GetNumberOfComponents()
    require_sane_size(reader.GetSize() + (layers,) * (layers > 1))
    require_one_volume(prod(reader.GetSize()[3:]))
    return reader


def _grid(reader: sitk.ImageFileReader) -> Grid:
    dims = reader.GetDimension()
    n = min(dims, 3)
    affine = np.eye(4)
    affine[:n, :n] = (np.reshape(reader.GetDirection(), (dims, dims)) * reader.GetSpacing())[:n, :n]
    affine[:n, 3] = reader.GetOrigin()[:n]
    i, j, k = [*reader.GetSize(), 1, 1][:3]
    return Grid(shape=(i, j, k), affine=_TURN @ affine)


def _layers(reader: sitk.ImageFileReader, grid: Grid) -> NDArray[Any]:
    """The voxels as (layer, i, j, k)."""
    with _reading():
        data = sitk.GetArrayFromImage(reader.Execute())
    if data.dtype.kind not in "iuf":
        raise InputError("its voxels are not plain numbers. Export it in grey values.")
    return data.reshape(*grid.shape[::-1], -1).T


def read(path: Path) -> Volume:
    reader = _opened(path)
    require_one_volume(reader.GetNumberOfComponents())
    grid = _grid(reader)
    return Volume(data=_layers(reader, grid), grid=grid)


def slicer_segments(path: Path) -> list[SlicerSegment]:
    """The segments that the header lists; none in a plain label map."""
    reader = _opened(path)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    numbers = sorted({int(m[1]) for key in fields if (m := re.fullmatch(r"Segment(\d+)_(?:Name|ID)", key))})
    try:
        segments = [
            SlicerSegment(
                name=fields.get(f"Segment{n}_Name") or fields.get(f"Segment{n}_ID") or f"Segment_{n + 1}",
                layer=int(fields.get(f"Segment{n}_Layer", 0 if f"Segment{n}_LabelValue" in fields else n)),
                value=int(fields[key]) if (key := f"Segment{n}_LabelValue") in fields else None,
            )
            for n in numbers
        ]
        if all(0 <= segment.layer < reader.GetNumberOfComponents() for segment in segments):
            return segments
    except ValueError:
        pass
    raise InputError("its list of segments does not fit its voxels. Save it again from 3D Slicer.")


def read_layers(path: Path) -> tuple[NDArray[Any], Grid]:
    reader = _opened(path)
    grid = _grid(reader)
    return _layers(reader, grid), grid


def write_mha(data: NDArray[Any], grid: Grid, path: Path) -> None:
    affine = _TURN @ grid.affine
    image = sitk.GetImageFromArray(data.T, isVector=False)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetDirection((affine[:3, :3] / grid.spacing_mm).ravel().tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    writer = sitk.ImageFileWriter()
    writer.SetImageIO("MetaImageIO")
    try:
        writer.Execute(image, str(path), True, 1)  # compressed, at the quickest level
    except RuntimeError:
        raise OSError(
            "The file could not be written. Check the folder's permissions and free space."
        ) from None
