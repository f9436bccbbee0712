"""The pixels of DICOM frames, in physical units, read into one array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.pixels import iter_pixels

from legonet.core.errors import InputError
from legonet.core.threads import in_threads
from legonet.io.dicom.headers import Frame, Header, Pixels, read_dataset
from legonet.io.dicom.index import damage_message, grouped

_FILES_PER_TASK = 16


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
    stack = np.empty((len(frames), layout.rows, layout.columns), dtype)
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
        decoded = iter_pixels(
            read_dataset(header.path), indices=[frame.index for frame, _ in planes], raw=True
        )
        for (frame, plane), stored in zip(planes, decoded, strict=True):
            _rescale(stored, frame, plane)
    except (OverflowError, MemoryError):
        raise
    except Exception:  # Each decoder has errors of its own.
        return False
    return True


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
