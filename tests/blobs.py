"""Tiny data sets that a network learns in a few dozen steps."""

import numpy as np
from helpers import grid_of, save_nifti

from legonet.core.image import Mask, Volume


def blob(seed, shape=(16, 16, 16), spacing=(1, 1, 1), labels=(1,)):
    """Noise with a bright box for each label, each brighter than the last."""
    rng = np.random.default_rng(seed)
    image, mask = rng.normal(100, 5, shape).astype(np.float32), np.zeros(shape, np.uint16)
    width = shape[0] // len(labels)
    for place, label in enumerate(labels):
        sides = np.maximum(np.array([width, *shape[1:]]) // 2, 1)
        low = rng.integers(0, np.array([width, *shape[1:]]) - sides + 1) + np.array([place * width, 0, 0])
        box = tuple(map(slice, low, low + sides))
        mask[box] = label
        image[box] += 60 * (place + 1)
    grid = grid_of(shape, spacing)
    return Volume(data=image, grid=grid), Mask(data=mask, grid=grid)


def blobs(count=5, *, start=0, **options):
    return {f"case_{n}": blob(n, **options) for n in range(start, start + count)}


def save_data(folder, cases):
    for name, (scan, mask) in cases.items():
        save_nifti(folder / "images" / f"{name}.nii.gz", scan.data[0], scan.grid.affine)
        save_nifti(folder / "masks" / f"{name}.nii.gz", mask.data, mask.grid.affine)
    return folder
