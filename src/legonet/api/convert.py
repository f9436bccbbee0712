"""A scan or mask from one format to another."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from legonet.core.errors import InputError
from legonet.core.files import file_digest, made_by, write_atomically
from legonet.core.image import Mask, Volume
from legonet.io import LabelMap, read_mask, read_scan, write_mask, write_scan
from legonet.io.folders import narrowed_by, one_scan
from legonet.io.labels import require_few_labels
from legonet.io.reading import holds_structures, segments_of
from legonet.io.sources import PathLike, blaming, describe, existing
from legonet.io.writing import MASK_EXTENSIONS, SCAN_EXTENSIONS, require_extension

log = logging.getLogger(__name__)


def convert(
    source: PathLike | Volume | Mask,
    out: PathLike,
    *,
    like: PathLike | Volume | None = None,
    labels: Sequence[str] = (),
    series: str | None = None,
) -> Volume | Mask:
    """Write a scan or mask in the format that `out`'s extension names, and return it.

    Args:
        like: For a mask, its scan. The mask is put on that grid.
        labels: Which structures to take, as in `rima=Segment_1,RIMA`. Where they overlap, the first wins.
        series: Which DICOM series to take from the scan's folder.
    """
    out = Path(out).expanduser()
    mask_format = require_extension(out, MASK_EXTENSIONS) not in SCAN_EXTENSIONS
    source = source if isinstance(source, Volume | Mask) else existing(source)
    wants_mask = mask_format or like is not None or bool(labels)
    if isinstance(source, Volume) and wants_mask:
        raise InputError("A scan can be written only as NIfTI, NRRD or MHA, without like or labels.")
    result: Volume | Mask
    if isinstance(source, Volume) or not (wants_mask or holds_structures(source)):
        assert not isinstance(source, Mask)
        result = read_scan(source, series=series)
        _write_new(out, partial(write_scan, result))
    else:
        scan = None if like is None else _scan_of(source, like, series)
        result = _read_labels(source, scan, labels)
        predicted = isinstance(source, Path) and made_by(source) in ("predict", "train")
        _write_new(out, partial(write_mask, result, like=scan, automatic=predicted))
    for note in result.notes:
        log.info(f"{describe(source)}: {note}.")
    return result


def _scan_of(mask: Path | Mask, like: PathLike | Volume, series: str | None) -> Volume:
    if isinstance(like, Volume):
        return like
    return read_scan(narrowed_by(mask, one_scan(existing(like), series).scans[0]))


def _read_labels(source: Path | Mask, scan: Volume | None, labels: Sequence[str]) -> Mask:
    mask = read_mask(source, like=scan, labels=LabelMap.parse(labels))
    with blaming(source):
        require_few_labels(mask)
        if mask.undrawn:
            raise InputError(
                f"it has no structure for --label {mask.labels[min(mask.undrawn)]!r}. {_listed(source)}"
            )
    return mask


def _listed(source: Path | Mask) -> str:
    return f"Choose from: {', '.join(name for _, name in segments_of(source))}."


def _write_new(out: Path, write: Callable[[Path], None]) -> None:
    """A file that is already there is an error, unless it is just what would be written."""

    def write_and_compare(new: Path) -> None:
        write(new)
        if out.exists() and (out.is_dir() or file_digest(out) != file_digest(new)):
            raise InputError(f"{describe(out)} already exists. Give another name, or remove it first.")

    write_atomically(out, write_and_compare)
