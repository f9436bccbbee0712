"""Which tokens a Swin block lets attend to one another.

Padding, rolling and cutting into windows are all done once, on the tokens' numbers, and never on the data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Added to the logit of two tokens that share a window only because the maps were rolled.
APART = -100.0
HEAD = 8  # the channels of an attention head


@dataclass(frozen=True, eq=False)
class Windows:
    slots: NDArray[np.int32]  # (windows, n): the token in each place of each window; -1 for padding
    kinds: NDArray[np.int32]  # (windows,): each window's row of `regions`
    regions: NDArray[np.float32]  # (kinds, n): places with equal numbers were neighbours before the roll
    offsets: NDArray[np.int64]  # (n, n): the row of the position table for each query and key


def tiles(array: NDArray, sides: Sequence[int]) -> NDArray:
    """Cut (N, ...) into (N · tiles, values in a tile)."""
    pairs = [n for length, side in zip(array.shape[1:], sides, strict=True) for n in (length // side, side)]
    order = (0, *range(1, len(pairs), 2), *range(2, len(pairs) + 1, 2))
    return array.reshape(len(array), *pairs).transpose(order).reshape(-1, math.prod(sides))


@lru_cache(maxsize=32)
def lay_out(batch: int, shape: tuple[int, ...], window: int, shifted: bool) -> Windows:
    """Pad each axis at its far end, roll by half a window if `shifted`, and cut.

    An axis no longer than `window` is one window, and is not rolled.
    """
    sides = [min(length, window) for length in shape]
    shifts = [window // 2 if shifted and length > window else 0 for length in shape]
    tokens = np.arange(batch * math.prod(shape), dtype=np.int32).reshape(batch, *shape)
    padding = [(0, -length % side) for length, side in zip(shape, sides, strict=True)]
    tokens = np.pad(tokens, [(0, 0), *padding], constant_values=-1)
    tokens = np.roll(tokens, [-shift for shift in shifts], axis=tuple(range(1, tokens.ndim)))

    # One bit for each axis: whether the place holds a token that was rolled round from the other end.
    wrapped = np.zeros(tokens.shape[1:], np.uint8)
    axes: Sequence[NDArray] = np.indices(wrapped.shape, sparse=True)
    for axis, places in enumerate(axes):
        wrapped |= (places >= wrapped.shape[axis] - shifts[axis]).astype(np.uint8) << axis
    regions = tiles(wrapped[None], sides)
    _, examples, kinds = np.unique(regions[:, -1], return_index=True, return_inverse=True)

    within = np.indices(sides).reshape(len(sides), -1)
    steps = within[:, :, None] - within[:, None, :] + window - 1
    return Windows(
        slots=np.ascontiguousarray(tiles(tokens, sides)),
        kinds=np.tile(kinds, batch).astype(np.int32),
        regions=regions[examples].astype(np.float32),
        offsets=np.ravel_multi_index(tuple(steps), (2 * window - 1,) * len(sides)).astype(np.int64),
    )
