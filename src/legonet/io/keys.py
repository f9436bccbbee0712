"""Fingerprints of inputs: to resume work, and to recognise a scan that a model has seen."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.files import digest, file_digest
from legonet.core.image import Mask, Volume
from legonet.io.dataset import Case
from legonet.io.reading import mask_files
from legonet.io.sources import MaskSource, ScanSource, Series, Study, blaming, nifti_pair

_SLAB_VOXELS = 1 << 18


def input_key(case: Case) -> str:
    """Changes with the content of the case's scans or mask, but not when they are moved or touched."""
    return digest([source_key(source) for source in (*case.scans, case.mask) if source is not None])


def source_key(source: ScanSource | MaskSource) -> str:
    if isinstance(source, Volume | Mask):
        voxels = hashlib.sha256(np.ascontiguousarray(source.data).data).hexdigest()
        names = sorted(source.labels.items()) if isinstance(source, Mask) else None
        return digest([voxels, source.data.dtype, source.data.shape, source.grid.affine.tolist(), names])
    with blaming(source):
        if isinstance(source, Series):
            files = {*source.files, *source.broken}
            return digest([source.part, sorted(map(file_digest, files))])
        if isinstance(source, Study):
            return digest([source.wanted, sorted(map(source_key, source.series))])
        if source.is_dir():  # File names are the names of structures.
            return digest([(file.name, source_key(file)) for file in mask_files(source)])
        return digest([file_digest(file) for file in _files(source)])


def _files(path: Path) -> list[Path]:
    """The file, and any that hold its voxels."""
    if path.suffix.lower() not in (".nhdr", ".mhd"):
        return list(dict.fromkeys(nifti_pair(path)))
    named = re.search(
        r"^(?:data ?file:|ElementDataFile *=)(.*)", path.read_text("utf-8", "replace"), re.MULTILINE
    )
    voxels = path.parent / named[1].strip() if named else path
    return [path, voxels] if voxels.is_file() else [path]


def voxel_key(volume: Volume) -> str:
    """A hash of the voxel values that is the same for any axis order, direction, type, header or format."""
    return digest([_plane_sums(channel) for channel in volume.data])


def _plane_sums(data: NDArray[Any]) -> list[list[int]]:
    """Along each axis, the exact sum of the float32 bit patterns in every plane, in a canonical order."""
    data = data.transpose(np.argsort(np.abs(data.strides))[::-1])  # so as to read memory in order
    first, second, third = sums = [np.zeros(n, np.uint64) for n in data.shape]
    step = max(1, _SLAB_VOXELS // data[0].size)
    for start in range(0, len(data), step):
        slab = data[start : start + step].astype(np.float32)
        if data.dtype.kind == "f":  # -0.0 and NaN have several bit patterns each
            slab += 0
            slab[np.isnan(slab)] = np.nan
        rows = slab.view(np.uint32).sum(axis=2, dtype=np.uint64)
        first[start : start + step] = rows.sum(axis=1)
        second += rows.sum(axis=0)
        third += slab.view(np.uint32).sum(axis=(0, 1), dtype=np.uint64)
    return sorted(min(along.tolist(), along[::-1].tolist()) for along in sums)
