"""Masks and scans to files, in the format that the extension names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import Grid, Mask, Volume, label_dtype
from legonet.io import nrrd
from legonet.io.dataset import some_of
from legonet.io.labels import default_name
from legonet.io.reading import read_mask
from legonet.io.sources import PathLike, ScanSource, describe, split_name

MASK_FORMATS = {"nifti": ".nii.gz", "nrrd": ".seg.nrrd", "seg": ".seg.dcm", "rtstruct": ".rtstruct.dcm"}
_WIDER = {"bool": "uint8", "float16": "float32"}  # which no format has
SCAN_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".mha")
MASK_EXTENSIONS = tuple(dict.fromkeys([*SCAN_EXTENSIONS, *MASK_FORMATS.values()]))


def require_extension(path: Path, allowed: tuple[str, ...]) -> str:
    extension = split_name(path.name)[1]
    if extension not in allowed:
        raise InputError(
            f"{describe(path)}: the name must end in {', '.join(allowed[:-1])} or {allowed[-1]}."
        )
    return extension


def require_writable(extension: str, scans: Iterable[ScanSource]) -> None:
    """Refuse, before any work is done, to write DICOM masks for scans that are not DICOM."""
    others = [describe(scan) for scan in scans if isinstance(scan, Path)]
    if extension.endswith(".dcm") and others:
        raise InputError(
            f"DICOM SEG and RTSTRUCT refer to the slices of a DICOM scan, which {some_of(others, 3)} cannot "
            "supply. Give the DICOM folders, or choose --format nifti or nrrd."
        )


def write_mask(
    mask: Mask, path: PathLike, *, like: Volume | Mask | None = None, automatic: bool = True
) -> None:
    """Write a mask, replacing any file of that name.

    Args:
        like: Its scan. NIfTI takes the scan's exact geometry; SEG and RTSTRUCT need it, read from DICOM.
        automatic: Whether DICOM is to say that a model drew the mask.
    """
    path = Path(path)
    extension = require_extension(path, MASK_EXTENSIONS)
    mask = read_mask(replace(mask), like=like)  # A copy forgets which labels there were before any edit.
    source = (like or mask).source
    names = {value: name for value, name in mask.labels.items() if value and value not in mask.undrawn}
    data = mask.data
    if data.dtype != (dtype := label_dtype([int(data.min()), int(data.max()), *names])):
        data = data.astype(dtype)
    if extension.startswith(".nii"):
        from legonet.io import nifti

        return nifti.write(data, mask.grid, path, source, names)
    # These formats list every segment, and at least one.
    names = dict(sorted(({value: default_name(value) for value in mask.values} | names).items()))
    names = names or {1: default_name(1)}
    if not extension.endswith(".dcm"):
        return _write_nrrd_or_mha(data, mask.grid, path, names if extension == ".seg.nrrd" else {})
    from legonet.io.dicom import export
    from legonet.io.dicom.stack import DicomSource

    if not isinstance(source, DicomSource):
        raise InputError(
            "DICOM SEG and RTSTRUCT refer to the slices of a DICOM scan, and there is none here. "
            "Give the scan's DICOM folder, or write NIfTI or NRRD."
        )
    write = export.write_seg if extension == ".seg.dcm" else export.write_rtstruct
    return write(read_mask(mask, like=source.grid).data, names, source, path, automatic=automatic)


def write_scan(volume: Volume, path: PathLike) -> None:
    """Write a scan of one channel as NIfTI, NRRD or MHA, replacing any file of that name."""
    path = Path(path)
    extension = require_extension(path, SCAN_EXTENSIONS)
    if len(volume.data) > 1:
        raise InputError(f"{describe(path)}: a file holds one channel. Write each on its own.")
    kind = volume.data.dtype
    data = volume.data[0].astype(np.dtype(_WIDER.get(kind.name, kind)).newbyteorder("="), copy=False)
    if extension.startswith(".nii"):
        from legonet.io import nifti

        # Few tools open NIfTI-2, so a scan becomes NIfTI-1 where it fits.
        first_version = (
            isinstance(volume.source, nifti.NiftiSource) and volume.source.header.sizeof_hdr == 348
        )
        return nifti.write(data, volume.grid, path, volume.source if first_version else None, {})
    return _write_nrrd_or_mha(data, volume.grid, path, {})


def _write_nrrd_or_mha(data: NDArray[Any], grid: Grid, path: Path, names: dict[int, str]) -> None:
    if path.suffix.lower() == ".nrrd":
        return nrrd.write(data, grid, path, names)
    from legonet.io import itk

    return itk.write_mha(data, grid, path)
