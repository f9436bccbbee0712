"""NIfTI-1 and NIfTI-2. nibabel parses the header; ISA-L inflates the voxels straight into their array."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import Grid, Volume
from legonet.io.sources import nifti_pair, require_one_volume, require_sane_size

_GEOMETRY_FIELDS = [
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
]
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_NAMES_MARK = b"legonet labels "  # starts the comment extension that keeps a mask's label names
_LONGEST_HEADER_BYTES = 1 << 26


@dataclass(frozen=True)
class NiftiSource:
    """What a mask needs in order to get exactly its scan's header."""

    header: Nifti1Header
    grid: Grid
    labels: Mapping[int, str]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            yield igzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (EOFError, isal_zlib.error, BadGzipFile):  # type: ignore[misc]  # isal's stub is wrong
            raise InputError("the file is cut short or damaged. Copy or export it again.") from None


def _read_header(file: Any) -> Nifti1Header:
    start = file.read(4)
    sizes = {int.from_bytes(start, "little"): "<", int.from_bytes(start, "big"): ">"}
    for kind in (Nifti1Header, Nifti2Header):
        if kind.sizeof_hdr in sizes:
            block = start + file.read(kind.sizeof_hdr - 4)
            if len(block) < kind.sizeof_hdr:
                raise EOFError
            header = kind(block, endianness=sizes[kind.sizeof_hdr], check=False)
            if not header["magic"].item().startswith((b"n+", b"ni")):
                raise InputError("it is Analyze, which cannot tell left from right. Export it as NIfTI.")
            return header
    raise InputError("it is not a NIfTI file, whatever its name says. Export it again.")


def _layout(header: Nifti1Header) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """The voxels' shape (i, j, k, volume), type and offset in bytes."""
    count, *sides = map(int, header["dim"])
    offset = float(header["vox_offset"])
    if not 2 <= count <= 7 or min(sides[:count]) < 1 or not 0 <= offset <= _LONGEST_HEADER_BYTES:
        raise InputError("its header is damaged, or describes no image. Export it again.")
    shape = (*sides[:count], 1)
    require_sane_size(tuple(sides[:count]))
    try:
        dtype = header.get_data_dtype()
    except KeyError:
        dtype = np.dtype("V")
    if dtype.kind not in "iuf":
        raise InputError("its voxels are not plain numbers (colour or complex?). Export it in grey values.")
    return (*shape[:3], prod(shape[3:])), dtype, int(offset)


def _label_names(extensions: bytes) -> dict[int, str]:
    text = extensions.partition(_NAMES_MARK)[2].partition(b"\n")[0]
    try:
        return {int(value): str(name) for value, name in json.loads(text).items()} if text else {}
    except (ValueError, AttributeError):
        raise InputError("the label names in its header are damaged. Save it again.") from None


def label_names(path: Path) -> dict[int, str]:
    """The names that legonet keeps in a mask's header, without reading the voxels."""
    with _opened(nifti_pair(path)[0]) as file:
        header = _read_header(file)
        return _label_names(file.read(max(_layout(header)[2] - header.sizeof_hdr, 0)))


def read(path: Path, channels: int = 1) -> Volume:
    header_path, voxels_path = nifti_pair(path)
    with _opened(header_path) as file:
        header = _read_header(file)
        shape, dtype, offset = _layout(header)
        if shape[3] != channels:
            require_one_volume(shape[3])
        if voxels_path == header_path:
            labels = _label_names(file.read(max(offset - header.sizeof_hdr, 4)))
            data = _read_voxels(file, shape, dtype)
        else:
            with _opened(voxels_path) as voxels:
                voxels.read(offset)
                labels, data = {}, _read_voxels(voxels, shape, dtype)
    affine, notes = _affine(header)
    grid = Grid(shape=data.shape[1:], affine=affine)
    return Volume(
        data=_scaled(data, header), grid=grid, source=NiftiSource(header, grid, labels), notes=notes
    )


def _read_voxels(file: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    raw = np.empty(prod(shape) * dtype.itemsize, np.uint8)
    if file.readinto(raw) != raw.size:
        raise EOFError
    file.read(1)  # Reaching the end is what checks a gzip file's CRC.
    data = raw.view(dtype)
    if not dtype.isnative:
        data = data.byteswap(inplace=True).view(dtype.newbyteorder())
    return np.moveaxis(data.reshape(shape, order="F"), 3, 0)


def _scaled(data: NDArray[Any], header: Nifti1Header) -> NDArray[Any]:
    slope, intercept = np.nan_to_num([header["scl_slope"], header["scl_inter"]], posinf=0, neginf=0).tolist()
    if slope == 0 or (slope, intercept) == (1, 0):
        return data
    scaled = data.astype(np.float32)
    scaled *= slope
    scaled += intercept
    return scaled


def _shear(affine: NDArray[Any]) -> float:
    """The largest cosine between two axes."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return float(np.abs(directions.T @ directions - np.eye(3)).max())


def _qform(header: Nifti1Header, pixdim: NDArray[Any]) -> NDArray[Any] | None:
    if header["qform_code"] <= 0:
        return None
    tidy = header.copy()  # nibabel refuses the zeros and signs that the standard tells readers to accept
    tidy["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *pixdim]
    try:
        return np.asarray(tidy.get_qform())
    except ValueError:
        return None


def _affine(header: Nifti1Header) -> tuple[NDArray[Any], tuple[str, ...]]:
    affine, note = _chosen_form(header)
    notes: tuple[str, ...] = (note,) if note else ()
    if scale := _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7):
        affine = np.diag([scale, scale, scale, 1]) @ affine
        notes += (f"the header is in {'metres' if scale > 1 else 'microns'}, which were converted to mm",)
    return affine, notes


def _chosen_form(header: Nifti1Header) -> tuple[NDArray[Any], str]:
    """A header states its geometry up to three times. Take the form that agrees with pixdim."""
    stated = np.abs(np.nan_to_num(header["pixdim"][1:4].astype(float)))
    sform = header.get_sform()
    if header["sform_code"] <= 0 or not np.isfinite(sform).all() or np.linalg.det(sform) == 0:
        pixdim = np.where(stated > 0, stated, 1)
        if (qform := _qform(header, pixdim)) is not None:
            return qform, ""
        return np.diag([*pixdim, 1]), "the header has no orientation, so left and right are unknown"

    lengths = np.linalg.norm(sform[:3, :3], axis=0)
    pixdim = np.where(stated > 0, stated, lengths)
    # On a sheared grid, writers give either the step along an axis or the gap between its planes.
    gaps = 1 / np.linalg.norm(np.linalg.inv(sform[:3, :3]), axis=1)
    sheared = _shear(sform) > 1e-4
    qform = _qform(header, pixdim)
    if np.all((pixdim > gaps * 0.999) & (pixdim < lengths * 1.001)):
        if sheared:
            return sform, "the axes are not at right angles; the shear is kept"
        differs = qform is not None and not np.allclose(qform, sform, atol=0.01)
        return sform, "the sform and qform differ; the sform is used" if differs else ""
    if qform is not None and not sheared:
        return qform, "the sform disagrees with pixdim, so the qform is used"
    if qform is None and np.all(pixdim == 1):
        return sform, "pixdim was left at 1, so the sform's spacing is used"
    rescaled = sform @ np.diag([*(pixdim / lengths), 1])
    return rescaled, "the sform disagrees with pixdim, so its directions are used with pixdim's spacing"


def _header_for(grid: Grid, source: object) -> Nifti1Header:
    if isinstance(source, NiftiSource) and source.grid.same_as(grid):
        header = type(source.header)()
        for name in _GEOMETRY_FIELDS:  # and nothing else: descriptions can hold a patient's name
            header[name] = source.header[name]
        return header
    header = Nifti1Header() if max(grid.shape) < 2**15 else Nifti2Header()
    header.set_xyzt_units("mm")
    header.set_qform(grid.affine, code=int(_shear(grid.affine) <= 1e-4))  # A qform cannot hold shear.
    header.set_sform(grid.affine, code=1)
    return header


def write(data: NDArray[Any], grid: Grid, path: Path, source: object, labels: Mapping[int, str]) -> None:
    header = _header_for(grid, source)
    header["dim"] = [3, *grid.shape, 1, 1, 1, 1]
    header.set_data_dtype(data.dtype)
    header.set_slope_inter(1, 0)
    if labels:
        names = json.dumps({int(value): labels[value] for value in sorted(labels)})
        header.extensions.append(Nifti1Extension("comment", _NAMES_MARK + names.encode() + b"\n"))
    start = BytesIO()
    header.write_to(start)
    with path.open("wb") as raw:
        # With no name or time in the gzip header, equal masks give equal files.
        zipped = path.name.lower().endswith(".gz")
        with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=raw, mtime=0) if zipped else raw as file:
            file.write(start.getvalue().ljust(int(header["vox_offset"]), b"\0"))
            step = max(1, (1 << 22) // (grid.shape[0] * grid.shape[1]))
            for first in range(0, grid.shape[2], step):
                file.write(data[:, :, first : first + step].tobytes(order="F"))
