"""Resizing over one field of view, as a matrix product along each axis."""

from collections.abc import Iterable, Iterator, Sequence
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from torch import Tensor

from legonet.core.image import Box, bounding_box

CHUNK_VOXELS = 1 << 22  # float32 values that are worked on at once

# One matrix (new size, old size) for each of the axes D, H and W.
Weights = Sequence[NDArray[np.float32]]


def axis_weights(old: int, new: int, *, kind: str) -> NDArray[np.float32]:
    """Interpolation along one axis: "nearest", "linear", or "smooth", which also averages when shrinking."""
    centres = (np.arange(new) + 0.5) * (old / new) - 0.5
    if kind == "nearest":
        return np.equal.outer(np.floor(centres + 0.5), np.arange(old)).astype(np.float32)
    reach = max(old / new, 1) if kind == "smooth" else 1
    weights = np.maximum(1 - np.abs(np.subtract.outer(centres, np.arange(old))) / reach, 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _multiply(values: Tensor, weights: Weights) -> Tensor:
    # The axis that shrinks most goes first, which leaves the least work for the others.
    for axis in sorted(range(3), key=lambda axis: weights[axis].shape[0] / weights[axis].shape[1]):
        matrix = weights[axis]
        if matrix.shape[0] == matrix.shape[1] and (matrix.diagonal() == 1).all():
            continue
        factor = torch.from_numpy(matrix).to(values.device)
        if axis == 0:
            values = (factor @ values.flatten(-2)).unflatten(-1, values.shape[-2:])
        else:
            values = factor @ values if axis == 1 else values @ factor.T
    return values


def _span(used: ArrayLike) -> slice:
    found = np.flatnonzero(used)
    return slice(found[0], found[-1] + 1) if found.size else slice(0, 0)


def _runs(rows: slice, length: float) -> Iterator[slice]:
    count = max(1, int(length))
    return (slice(start, min(start + count, rows.stop)) for start in range(rows.start, rows.stop, count))


def resize_image(image: NDArray[Any], weights: Weights, fill: Sequence[float]) -> NDArray[np.float32]:
    """Resize (C, D, H, W) a few slices at a time. NaN and infinity become their channel's `fill`."""
    depth, *plane = weights
    result = np.empty((len(image), *(len(matrix) for matrix in weights)), np.float32)
    for rows in _runs(slice(0, len(depth)), CHUNK_VOXELS * len(depth) / max(image.size, result.size)):
        columns = _span(depth[rows].any(axis=0))
        chunk = torch.from_numpy(image[:, columns].astype(np.float32, order="C"))
        if image.dtype.kind == "f":
            for channel, value in zip(chunk, fill, strict=True):
                channel.nan_to_num_(value, value, value)
        result[:, rows] = _multiply(chunk, [depth[rows, columns], *plane]).numpy()
    return result


def _reach(weights: Weights, box: Box) -> Box:
    """The new voxels that draw on the old ones in `box`."""
    return tuple(_span(matrix[:, part].any(axis=1)) for matrix, part in zip(weights, box, strict=True))


def resize_classes(classes: NDArray[Any], weights: Weights, *, any_part: bool = False) -> NDArray[Any]:
    """Resize a map of classes 0, 1, 2...; each new voxel takes the class with the largest share of it.

    With `any_part`, the background wins only where it has the whole voxel, so that nothing thin is lost.
    """
    shape = tuple(len(matrix) for matrix in weights)
    result = np.zeros(shape, classes.dtype)
    outer = bounding_box(classes)
    if outer is None:
        return result
    window = _reach(weights, outer)
    weights = [matrix[rows, columns] for matrix, rows, columns in zip(weights, window, outer, strict=True)]
    classes, inside = classes[outer], result[window]
    best, total = np.zeros(inside.shape, np.float32), np.zeros(inside.shape, np.float32)
    for value, box in enumerate(ndimage.find_objects(classes), start=1):
        if box is None or not inside[target := _reach(weights, box)].size:
            continue
        parts = [matrix[rows, columns] for matrix, rows, columns in zip(weights, target, box, strict=True)]
        share = resize_image((classes[box] == value)[None], parts, ())[0]
        inside[target][share > best[target]] = value
        np.maximum(best[target], share, out=best[target])
        total[target] += share
    if not any_part:
        inside[best < 1 - total] = 0
    return result


def in_bands(weights: Weights, count: int) -> Iterator[tuple[slice, slice, Weights]]:
    """Cut a resizing along H. Yields the old rows, the new rows, and the weights between those."""
    depth, height, width = weights
    for new in _runs(slice(0, len(height)), ceil(len(height) / count)):
        old = _span(height[new].any(axis=0))
        yield old, new, [depth, height[new, old], width]


def likeliest_labels(
    slabs: Iterable[Tensor], weights: Weights, values: NDArray[Any], out: NDArray[Any]
) -> None:
    """Resize probabilities linearly and write each voxel's likeliest label into `out`, which is zero.

    Args:
        slabs: Probabilities (classes, some D, H, W), background first, in order of depth. Neither they nor
            their resized copy are ever held whole.
        values: The label of each class.
    """
    depth, *plane = weights
    last_needed = depth.shape[1] - 1 - np.argmax(depth[:, ::-1] > 0, axis=1)
    done, stop, carried = 0, 0, None
    for slab in slabs:
        stop += slab.shape[1]
        ready = int(np.searchsorted(last_needed, stop))
        if carried is not None and depth[done:ready, : stop - slab.shape[1]].any():
            slab = torch.cat([carried, slab], dim=1)
        _label_slab(slab, [depth[done:ready, stop - slab.shape[1] : stop], *plane], values, out[done:ready])
        done, carried = ready, slab[:, -1:].clone()


def _label_slab(slab: Tensor, weights: Weights, values: NDArray[Any], out: NDArray[Any]) -> None:
    # Between voxels that are each more than half background, the background wins: skip those.
    contested = bounding_box((slab[0] <= 0.5).cpu().numpy())
    if contested is None or not out[target := _reach(weights, contested)].size:
        return
    source = [_span(matrix[rows].any(axis=0)) for matrix, rows in zip(weights, target, strict=True)]
    slab = slab[:, source[0], source[1], source[2]]
    # Nor can a class win that nowhere reaches an even share.
    contenders = torch.nonzero(slab.amax(dim=(1, 2, 3)) >= 0.99 / len(slab))[:, 0]
    depth, *plane = (matrix[:, part] for matrix, part in zip(weights, source, strict=True))
    plane = [matrix[rows] for matrix, rows in zip(plane, target[1:], strict=True)]
    for rows in _runs(
        target[0], CHUNK_VOXELS / len(contenders) / prod(max(matrix.shape) for matrix in plane)
    ):
        columns = _span(depth[rows].any(axis=0))
        resized = _multiply(slab[contenders, columns], [depth[rows, columns], *plane])
        out[rows, *target[1:]] = values[contenders[resized.max(dim=0).indices].cpu().numpy()]
