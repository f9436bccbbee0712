"""NIfTI-1 and NIfTI-2. nibabel parses the header, and ISA-L inflates the voxels."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from gzip import BadGzipFile
from io import BytesIO
from math import hypot, isfinite, prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Extension, Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.quaternions import quat2mat
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import Grid, Volume
from legonet.io.sources import nifti_pair, require_one_volume, require_sane_size
from legonet.io.voxels import gzipped, read_voxels, write_voxels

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
    count, *sides = header["dim"].tolist()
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
            data = read_voxels(file, shape, dtype)
        else:
            with _opened(voxels_path) as voxels:
                voxels.read(offset)
                labels, data = {}, read_voxels(voxels, shape, dtype)
    affine, notes = _affine(header)
    data = data.transpose(3, 0, 1, 2)
    grid = Grid(shape=data.shape[1:], affine=affine)
    return Volume(
        data=_scaled(data, header), grid=grid, source=NiftiSource(header, grid, labels), notes=notes
    )


def _or_zero(value: float) -> float:
    return value if isfinite(value) else 0.0


def _scaled(data: NDArray[Any], header: Nifti1Header) -> NDArray[Any]:
    slope, intercept = (_or_zero(header[name].item()) for name in ("scl_slope", "scl_inter"))
    if slope == 0 or (slope, intercept) == (1, 0):
        return data
    scaled = data.astype(np.float32)
    scaled *= slope
    scaled += intercept
    return scaled


def _shear(affine: NDArray[Any]) -> float:
    """The largest cosine between two axes."""
    dots = (affine[:3, :3].T @ affine[:3, :3]).tolist()
    return max(abs(dots[a][b]) / sqrt(dots[a][a] * dots[b][b]) for a, b in ((0, 1), (0, 2), (1, 2)))


def _qform(header: Nifti1Header, pixdim: Sequence[float]) -> NDArray[Any] | None:
    """nibabel's own `get_qform` refuses the zeros and signs that the standard tells readers to accept."""
    if header["qform_code"].item() <= 0:
        return None
    try:
        rotation = quat2mat(header.get_qform_quaternion())
    except ValueError:
        return None
    i, j, k = pixdim
    qform = np.eye(4)
    qform[:3, :3] = rotation * (i, j, -k if header["pixdim"][0] < 0 else k)
    qform[:3, 3] = [header[f"qoffset_{axis}"].item() for axis in "xyz"]
    return qform


def _affine(header: Nifti1Header) -> tuple[NDArray[Any], tuple[str, ...]]:
    affine, note = _chosen_form(header)
    notes: tuple[str, ...] = (note,) if note else ()
    if scale := _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7):
        affine = np.diag([scale, scale, scale, 1]) @ affine
        notes += (f"the header is in {'metres' if scale > 1 else 'microns'}, which were converted to mm",)
    return affine, notes


def _chosen_form(header: Nifti1Header) -> tuple[NDArray[Any], str]:
    """A header states its geometry up to three times. Take the form that agrees with pixdim."""
    # Three numbers are far quicker in Python than in NumPy, and a small mask costs little more than this.
    stated = [abs(_or_zero(step)) for step in header["pixdim"][1:4].tolist()]
    sform = header.get_sform()
    if header["sform_code"].item() <= 0 or not np.isfinite(sform).all() or np.linalg.det(sform) == 0:
        pixdim = [step or 1.0 for step in stated]
        if (qform := _qform(header, pixdim)) is not None:
            return qform, ""
        return np.diag([*pixdim, 1]), "the header has no orientation, so left and right are unknown"

    lengths = [hypot(*axis) for axis in sform[:3, :3].T.tolist()]
    pixdim = [step or length for step, length in zip(stated, lengths, strict=True)]
    sheared = _shear(sform) > 1e-4
    # On a sheared grid, writers give either the step along an axis or the gap between its planes.
    gaps = 1 / np.linalg.norm(np.linalg.inv(sform[:3, :3]), axis=1) if sheared else lengths
    qform = _qform(header, pixdim)
    if all(gaps[n] * 0.999 < pixdim[n] < lengths[n] * 1.001 for n in range(3)):
        if sheared:
            return sform, "the axes are not at right angles; the shear is kept"
        differs = qform is not None and not (abs(qform - sform) <= 0.01 + 1e-5 * abs(sform)).all()
        return sform, "the sform and qform differ; the sform is used" if differs else ""
    if qform is not None and not sheared:
        return qform, "the sform disagrees with pixdim, so the qform is used"
    if qform is None and pixdim == [1, 1, 1]:
        return sform, "pixdim was left at 1, so the sform's spacing is used"
    rescaled = sform @ np.diag([*np.divide(pixdim, lengths), 1])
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
    with path.open("wb") as raw, gzipped(raw) if path.name.lower().endswith(".gz") else raw as file:
        file.write(start.getvalue().ljust(int(header["vox_offset"]), b"\0"))
        write_voxels(file, data)
