"""Solids with known measurements, and the same solid stored in other ways."""

from dataclasses import replace

import numpy as np
from helpers import grid_of

from legonet.core.image import Grid, Mask, Orientation, Volume


def mask_of(data, spacing=(1, 1, 1)):
    return Mask(data=data, grid=grid_of(data.shape, spacing))


def scan_of(data, like, **more):
    return Volume(data=data, grid=like.grid, **more)


def artery(pixel_mm=0.5, radius_mm=2.0, slices=150):
    """A straight tube of +400 HU in fat of -100 HU, in 1 mm slices, with 5 empty ones at each end."""
    along = np.arange(-round(8 / pixel_mm), round(8 / pixel_mm) + 1) * pixel_mm
    disc = along[:, None] ** 2 + along**2 <= radius_mm**2
    mask = mask_of(np.pad(np.dstack([disc] * slices), [(0, 0), (0, 0), (5, 5)]), (pixel_mm, pixel_mm, 1))
    return mask, scan_of(np.where(mask.data, 400, -100).astype(np.int16), mask)


def airway():
    """Semi-axes of 10 and 6 mm, halved from 30 to 40 mm below the top. It fills z = 25 to 84."""
    x, y = np.ogrid[-24:25, -16:17]
    wide, narrow = (9 * x**2 + 25 * y**2 <= limit for limit in (3600, 900))
    stack = np.dstack([wide] * 20 + [narrow] * 10 + [wide] * 30)
    return mask_of(np.pad(stack, [(0, 0), (0, 0), (25, 25)]), (0.5, 0.5, 1))


def restored(image, order, flipped):
    """The same voxels at the same places, with the array's axes swapped and reversed."""
    turn = Orientation(order=tuple(order), flipped=tuple(flipped))
    grid = turn.of_grid(image.grid)
    rounded = Grid(shape=grid.shape, affine=grid.affine.astype(np.float32))  # as NIfTI stores it
    return replace(image, data=turn.apply(image.data).copy(), grid=rounded)
