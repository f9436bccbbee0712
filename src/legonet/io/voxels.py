"""Voxels to and from the raw or gzipped streams of NIfTI and NRRD, a small piece at a time."""

from io import BufferedIOBase
from math import prod
from typing import Any, BinaryIO

import numpy as np
from isal import igzip_threaded
from numpy.typing import NDArray

from legonet.core.limits import usable_cores

_PIECE_BYTES = 1 << 18
_MOST_THREADS = 4


def read_voxels(file: BufferedIOBase, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The first axis runs fastest. Raises EOFError if the stream is too short."""
    raw, piece = np.zeros(prod(shape) * dtype.itemsize, np.uint8), np.empty(_PIECE_BYTES, np.uint8)
    for start in range(0, raw.size, _PIECE_BYTES):
        piece = piece[: raw.size - start]
        if file.readinto(piece.data) < piece.size:
            raise EOFError
        # Empty pieces of a mask are never touched, and so take no memory. NumPy copies without the GIL.
        if piece.max():
            raw[start : start + piece.size] = piece
    file.read(1)  # Reaching the end is what checks a gzip file's CRC.
    data = raw.view(dtype)
    if not dtype.isnative:
        data = data.byteswap(inplace=True).view(dtype.newbyteorder())
    return data.reshape(shape, order="F")


def gzipped(file: BinaryIO) -> Any:
    """Equal voxels give equal files, on any number of threads: the header has no name or time."""
    return igzip_threaded.open(file, "wb", compresslevel=1, threads=min(usable_cores(), _MOST_THREADS))


def write_voxels(file: BinaryIO, data: NDArray[Any]) -> None:
    step = max(1, (1 << 22) // prod(data.shape[:2]))
    for first in range(0, data.shape[2], step):
        file.write(data[:, :, first : first + step].tobytes(order="F"))
