"""Voxels to and from the raw or gzipped streams of NIfTI and NRRD, a small piece at a time."""

from math import prod
from typing import Any, BinaryIO

import numpy as np
from isal import igzip
from numpy.typing import NDArray

_PIECE_BYTES = 1 << 18
_EMPTY = bytes(_PIECE_BYTES)


def read_voxels(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The first axis runs fastest. Raises EOFError if the stream is too short."""
    raw = np.zeros(prod(shape) * dtype.itemsize, np.uint8)
    for start in range(0, raw.size, _PIECE_BYTES):
        target = raw[start : start + _PIECE_BYTES]
        if len(piece := file.read(target.size)) < target.size:
            raise EOFError
        if piece != _EMPTY:  # Most of a mask is never touched, and so takes no memory.
            target.data[:] = piece
    file.read(1)  # Reaching the end is what checks a gzip file's CRC.
    data = raw.view(dtype)
    if not dtype.isnative:
        data = data.byteswap(inplace=True).view(dtype.newbyteorder())
    return data.reshape(shape, order="F")


def gzipped(file: BinaryIO) -> Any:
    """With no name or time in the header, equal voxels give equal files."""
    return igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)


def write_voxels(file: BinaryIO, data: NDArray[Any]) -> None:
    step = max(1, (1 << 22) // prod(data.shape[:2]))
    for first in range(0, data.shape[2], step):
        file.write(data[:, :, first : first + step].tobytes(order="F"))
