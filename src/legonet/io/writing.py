"""Masks and scans to files, in the format that the extension names."""

from __future__ import annotations

import os
from pathlib import Path

from legonet.core.errors import InputError
from legonet.core.image import Mask, Volume, label_dtype
from legonet.io.reading import read_mask

MASK_FORMATS = {"nifti": ".nii.gz", "nrrd": ".seg.nrrd", "seg": ".seg.dcm", "rtstruct": ".rtstruct.dcm"}


def write_mask(mask: Mask, path: str | os.PathLike[str], *, like: Volume | Mask | None = None) -> None:
    from legonet.io import nifti

    mask = read_mask(mask, like=like)
    data = mask.data.astype(
        label_dtype([int(mask.data.min()), int(mask.data.max()), *mask.labels]), copy=False
    )
    nifti.write(data, mask.grid, Path(path), (like or mask).source, mask.labels)


def write_scan(volume: Volume, path: str | os.PathLike[str]) -> None:
    from legonet.io import nifti

    if len(volume.data) > 1:
        raise InputError("A file holds one channel. Write each channel on its own.")
    nifti.write(volume.data[0], volume.grid, Path(path), volume.source, {})
