"""SEG and RTSTRUCT files behind one door, and which series each was drawn on."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError

from legonet.core.errors import InputError
from legonet.core.image import Grid
from legonet.io.dicom import rtstruct, seg
from legonet.io.dicom.headers import read_dataset, read_header
from legonet.io.dicom.planes import References, require_belongs
from legonet.io.segments import Drawing
from legonet.io.sources import Series

_DAMAGE = (AttributeError, KeyError, IndexError, TypeError, ValueError, EOFError, OSError, struct.error)


@contextmanager
def _opened(path: Path, *, pixels: bool) -> Iterator[tuple[ModuleType, Dataset]]:
    header = read_header(path)  # which also learns the patient's name, so that no message shows it
    if header.kind in ("image", "other"):
        raise InputError("it is DICOM, but neither a SEG nor an RTSTRUCT. Give the file with the drawing.")
    try:
        dataset = read_dataset(path, pixels=pixels)
        yield seg if "SegmentSequence" in dataset else rtstruct, dataset
    except InputError:
        raise
    except (*_DAMAGE, BytesLengthException, InvalidDicomError, NotImplementedError):
        raise InputError(
            "the file is cut short or damaged, or holds no structures. Export it again."
        ) from None


def structures(path: Path) -> list[tuple[int, str]]:
    with _opened(path, pixels=False) as (reader, dataset):
        return reader.structures(dataset)


def references(path: Path) -> References:
    with _opened(path, pixels=False) as (reader, dataset):
        return reader.references(dataset)


def read(path: Path, like: Grid | None, source: object) -> Drawing:
    with _opened(path, pixels=True) as (reader, dataset):
        notes = require_belongs(reader.references(dataset), source)
        drawing = reader.read(dataset, like, source)
    return replace(drawing, notes=notes + drawing.notes)


def drawn_on(found: References, series: Sequence[Series]) -> list[Series]:
    """The series that a mask names most exactly: by slices, by series, or else by frame of reference."""
    series = [s for s in series if s.header.series_uid in found.series] or series  # Slices are many.
    return (
        [s for s in series if found.count_in(s.frames)]
        or [s for s in series if found.name(s.frames)]
        or [s for s in series if found.share_space_with(s.frames)]
    )
