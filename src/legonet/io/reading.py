"""Any supported file or folder as a Volume or a Mask."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.errors import InputError
from legonet.core.image import Grid, Mask, Volume, label_dtype
from legonet.io.labels import LabelMap, relabel
from legonet.io.placement import place
from legonet.io.sources import MaskSource, ScanSource, blaming, existing, format_of

# Scaling to 8 bits moves a label by less than this; a blurred or interpolated mask has values further off.
_LABEL_ROUNDING = 0.1


def read_scan(source: ScanSource | str | os.PathLike[str], *, series: str | None = None) -> Volume:
    """Read a scan in physical units. It keeps its stored type unless rescaling needs float32."""
    if isinstance(source, Volume):
        return _noting_gaps(source)
    path = existing(source)
    with blaming(path):
        return _noting_gaps(read_file(path))


def read_file(path: Path) -> Volume:
    if format_of(path) != "nifti":
        raise InputError("it is not NIfTI.")
    from legonet.io import nifti

    return nifti.read(path)


def _noting_gaps(scan: Volume) -> Volume:
    if scan.data.dtype.kind != "f" or np.isfinite([scan.data.min(), scan.data.max()]).all():
        return scan
    gaps = scan.data.size - np.count_nonzero(np.isfinite(scan.data))
    note = f"{gaps} non-finite voxel{'s' if gaps > 1 else ''} (NaN or infinite)"
    return scan if note in scan.notes else replace(scan, notes=(*scan.notes, note))


def read_mask(
    source: MaskSource | str | os.PathLike[str],
    *,
    like: Volume | Mask | Grid | None = None,
    labels: LabelMap | None = None,
) -> Mask:
    """Read a mask."""
    source = source if isinstance(source, Mask) else existing(source)
    grid = like.grid if isinstance(like, Volume | Mask) else like
    with blaming(source):
        mask = source if isinstance(source, Mask) else as_mask(read_file(source))
        if labels is not None:
            mask = relabel(mask, labels)
        if grid is None or grid is mask.grid:
            return mask
        data, notes = place(mask.data, mask.grid, grid)
        return replace(mask, data=data, grid=grid, notes=mask.notes + notes)


def as_mask(volume: Volume) -> Mask:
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
