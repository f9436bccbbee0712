"""The pixels of DICOM frames, in physical units, read into one array."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels
from pydicom.uid import JPEGTransferSyntaxes

from legonet.core.errors import InputError
from legonet.core.threads import in_threads
from legonet.io.dicom.headers import Frame, Header, Pixels, read_dataset
from legonet.io.dicom.index import damage_message, grouped

_FILES_PER_TASK = 16
_JPEG_FAMILY = "1.2.840.10008.1.2.4."
_CORRUPT = re.compile(rb"Corrupt JPEG data: (?!\d extraneous)")  # A few spare bytes are only padding.
_STDERR_LOCK = threading.Lock()


def read_frames(frames: Sequence[Frame]) -> NDArray[Any]:
    """An array of (frame, row, column): 16-bit integers if the values allow, and float32 otherwise."""
    if all(frame.slope == 1 and float(frame.intercept).is_integer() for frame in frames):
        unscaled = all(frame.intercept == 0 and not frame.header.pixels.signed for frame in frames)
        if all(frame.header.pixels.bits_allocated <= 16 for frame in frames):
            try:
                return _read_as(frames, np.uint16 if unscaled else np.int16)
            except OverflowError:
                pass
    return _read_as(frames, np.float32)


def _read_as(frames: Sequence[Frame], dtype: type) -> NDArray[Any]:
    layout = frames[0].header.pixels
    stack: NDArray[Any] = np.empty((len(frames), layout.rows, layout.columns), dtype)
    by_file = list(grouped(zip(frames, stack, strict=True), lambda pair: pair[0].header).items())

    def read_some(first: int) -> list[Header]:
        return [h for h, planes in by_file[first : first + _FILES_PER_TASK] if not _read_file(h, planes)]

    tasks = in_threads(read_some, range(0, len(by_file), _FILES_PER_TASK))
    if damaged := [header.path for failed in tasks for header in failed]:
        raise InputError(damage_message(damaged))
    return stack


def _read_file(header: Header, planes: list[tuple[Frame, NDArray[Any]]]) -> bool:
    """Fill the planes from one file. False if it is cut short or cannot be decoded."""
    layout = header.pixels
    if layout.offset is None:
        return _decode_file(header, planes)
    dtype = np.dtype(f"<{'i' if layout.signed else 'u'}{layout.bits_allocated // 8}")
    with header.path.open("rb", buffering=0) as file:
        for frame, plane in planes:
            stored = (
                plane.view(dtype) if plane.itemsize == dtype.itemsize == 2 else np.empty(plane.shape, dtype)
            )
            file.seek(layout.offset + frame.index * stored.nbytes)
            if file.readinto(stored.data) != stored.nbytes:
                return False
            _rescale(stored, frame, plane)
    return True


def _decode_file(header: Header, planes: list[tuple[Frame, NDArray[Any]]]) -> bool:
    try:
        dataset = read_dataset(header.path)
        if _has_unfinished_jpeg(dataset, len(header.frames)):
            return False
        decoded = iter_pixels(dataset, indices=[frame.index for frame, _ in planes], raw=True)
        with (
            _heeding_libjpeg()
            if dataset.file_meta.TransferSyntaxUID in JPEGTransferSyntaxes
            else nullcontext()
        ):
            for (frame, plane), stored in zip(planes, decoded, strict=True):
                _rescale(stored, frame, plane)
    except (OverflowError, MemoryError):
        raise
    except Exception:  # Each decoder has errors of its own.
        return False
    return True


@contextmanager
def _heeding_libjpeg() -> Iterator[None]:
    """gdcm's libjpeg makes up what a corrupt stream lacks, and says so only on the C standard error."""
    if sys.__stderr__ is None:  # a Windows program without a console
        yield
        return
    with _STDERR_LOCK, tempfile.TemporaryFile(buffering=0) as heard:
        original = os.dup(2)
        os.dup2(heard.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            heard.seek(0)
            if said := heard.read():  # Other threads may have written too.
                os.write(2, said)
    if _CORRUPT.search(said):
        raise ValueError(said)


def _has_unfinished_jpeg(dataset: Dataset, frames: int) -> bool:
    """Decoders fill in the rest of a JPEG that was cut short. A whole one ends with a marker."""
    if not dataset.file_meta.TransferSyntaxUID.startswith(_JPEG_FAMILY):
        return False
    encoded = generate_frames(dataset.PixelData, number_of_frames=frames)
    return any(b"\xff\xd9" not in frame.rstrip(b"\0")[-16:] for frame in encoded)


def _without_spare_bits(stored: NDArray[Any], layout: Pixels) -> NDArray[Any]:
    """The bits above BitsStored may hold an overlay, or lack the sign."""
    spare = 8 * stored.itemsize - layout.bits_stored
    if spare <= 0 or stored.dtype.kind == "f":
        return stored
    stored = stored if stored.flags.writeable else stored.copy()
    if not layout.signed:
        return np.bitwise_and(stored, (1 << layout.bits_stored) - 1, out=stored)
    return np.right_shift(np.left_shift(stored, spare, out=stored), spare, out=stored)


def _rescale(stored: NDArray[Any], frame: Frame, plane: NDArray[Any]) -> None:
    stored = _without_spare_bits(stored, frame.header.pixels)
    if plane.dtype.kind == "f":
        np.multiply(stored, frame.slope, out=plane, dtype=np.float32)
        plane += frame.intercept
        return
    intercept, limits = int(frame.intercept), np.iinfo(plane.dtype)
    if int(stored.min()) + intercept < limits.min or int(stored.max()) + intercept > limits.max:
        raise OverflowError
    # The result fits, so whatever wraps around on the way there wraps back.
    np.add(stored, np.int64(intercept).astype(plane.dtype), out=plane, dtype=plane.dtype, casting="unsafe")
