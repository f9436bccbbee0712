"""Any supported file or folder as a Volume."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from legonet.core.image import Volume
from legonet.io.dataset import counted
from legonet.io.sources import (
    PathLike,
    ScanSource,
    Series,
    Study,
    blaming,
    existing,
    files_under,
    format_of,
)


def read_scan(source: ScanSource | PathLike, *, series: str | None = None, channels: int = 1) -> Volume:
    """Read a scan in physical units. It keeps its stored type unless rescaling needs float32.

    Args:
        source: A NIfTI, NRRD, MHA or multi-frame DICOM file, or a folder with DICOM at any depth.
        series: Which DICOM series, if there are several: a modality, words of its description, or #NUMBER.
        channels: A 4D NIfTI with this many volumes is read as channels. Any other 4D file is refused.
    """
    if isinstance(source, Volume):
        return _noting_gaps(source)
    if not isinstance(source, Series | Study):
        source = existing(source)
    with blaming(source):
        if isinstance(source, Path) and source.is_file() and format_of(source) in ("nifti", "itk"):
            return _noting_gaps(read_volume_file(source, channels))

        from legonet.io.dicom.index import index_files, require_one, whole_study
        from legonet.io.dicom.stack import read_series

        if isinstance(source, Path):
            source = whole_study(
                source, index_files(files_under(source) if source.is_dir() else [source]), series
            )
        if isinstance(source, Study):
            source = require_one(source)
    with blaming(source):
        return _noting_gaps(read_series(source))


def read_volume_file(path: Path, channels: int = 1) -> Volume:
    if format_of(path) == "nifti":
        from legonet.io import nifti

        return nifti.read(path, channels)
    from legonet.io import itk

    return itk.read(path)


def _noting_gaps(scan: Volume) -> Volume:
    if scan.data.dtype.kind != "f" or np.isfinite([scan.data.min(), scan.data.max()]).all():
        return scan
    gaps = scan.data.size - np.count_nonzero(np.isfinite(scan.data))
    note = f"{counted(int(gaps), 'non-finite voxel')} (NaN or infinite)"
    return scan if note in scan.notes else replace(scan, notes=(*scan.notes, note))
