"""Labelled chest scans of any size, from warped copies of one real CT with synthetic vessels in them."""

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from legonet import Grid, Mask, Volume, read_scan
from legonet.io import write_mask, write_scan

FULL_SIZE = (512, 512, 300)
LUNG_HU, VESSEL_SPAN = -500, (0.1, 0.65)  # the latter as shares of the scan's height


def _front_of_lung(image, column):
    """For each slice, the row at which this column enters the lung, coming from the front."""
    body = ndimage.binary_opening(image[:, :, column] > LUNG_HU, np.ones((1, 15)))
    rows = np.argmax(~body & (np.cumsum(body, axis=1) > 0), axis=1)
    return ndimage.gaussian_filter1d(ndimage.median_filter(rows, 9).astype(float), 2)


def warped_chest(source, seed, shape=FULL_SIZE):
    """A synthetic vessel of about 3 mm lies on each side, in front of the lung. The right one is labelled.

    The source is axial, with rows that run to the back and columns to the left. Fewer columns and rows than
    it has show the surroundings of the labelled vessel.
    """
    ct, rng = read_scan(source), np.random.default_rng(seed)
    image, (pixel_mm, _, slice_mm) = ct.data[0].T.clip(-1024).astype(np.float32), ct.grid.spacing_mm
    depth, side = len(image), image.shape[-1]
    columns = (side / 2 + np.array([-1, 1]) * rng.uniform(38, 48, 2) / pixel_mm).astype(int)
    rows = _front_of_lung(image, columns[0]) - rng.uniform(2, 4) / pixel_mm
    radius_mm, blood_hu, wave = rng.uniform(1.3, 1.8), rng.uniform(200, 350), rng.uniform(0, 2 * np.pi)
    middle = np.array([side / 2] * 2 if shape[0] >= side else [columns[0], np.median(rows[: depth // 2])])
    plane = np.stack(np.meshgrid(*(np.arange(n) - n / 2 for n in shape[:2]))).astype(np.float32)
    turn, zoom = np.radians(rng.uniform(-8, 8)), rng.uniform(0.9, 1.1)
    matrix = zoom * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    plane = np.tensordot(matrix, plane, 1) + (middle + rng.uniform(-12, 12, 2))[:, None, None]
    nodes = torch.from_numpy(rng.normal(0, 5 * shape[0] / side, (2, 2, 5, 5)))
    bends = functional.interpolate(nodes, plane.shape[1:], mode="bicubic").float()
    plane = torch.from_numpy(plane).float()

    data, labels = np.empty(shape[::-1], np.int16), np.zeros(shape[::-1], np.uint8)
    first, last = rng.uniform(0, 0.08) * depth, rng.uniform(0.92, 1) * (depth - 1)
    for index, z in enumerate(np.linspace(first, last, shape[2])):
        x, y = points = plane + torch.lerp(*bends, z / depth)
        between = torch.lerp(*torch.from_numpy(image[int(z) : int(z) + 2]), z % 1)
        grid = (points * 2 / (side - 1) - 1).movedim(0, -1)[None]
        pixels = functional.grid_sample(between[None, None], grid, "bilinear", "border", True)[0, 0]
        for column in columns if VESSEL_SPAN[0] < z / depth < VESSEL_SPAN[1] else ():
            centre = column + 4 * np.sin(z * slice_mm / 15 + wave), np.interp(z, range(depth), rows)
            outside_mm = torch.hypot(x - centre[0], y - centre[1]) * pixel_mm - radius_mm
            pixels += (0.5 - outside_mm / (2 * pixel_mm)).clamp(0, 1) * (blood_hu - pixels)
            labels[index] |= (outside_mm <= 0).numpy() & (column == columns[0])
        data[index] = pixels.numpy() + 15 * rng.standard_normal(pixels.shape, np.float32)
    grid = Grid(shape=shape, affine=np.diag([-pixel_mm, -pixel_mm, depth * slice_mm / shape[2], 1]))
    return Volume(data=data.T, grid=grid, modality="CT"), Mask(data=labels.T, grid=grid)


def save_chests(folder, draw, seeds):
    """Fill images/ and masks/ with `draw(seed)`, where they are not there yet."""
    for seed in seeds:
        scan_path, mask_path = (folder / part / f"synthetic{seed}.nii.gz" for part in ("images", "masks"))
        if not mask_path.exists():
            scan, mask = draw(seed)
            for write, volume, path in ((write_scan, scan, scan_path), (write_mask, mask, mask_path)):
                path.parent.mkdir(parents=True, exist_ok=True)
                write(volume, path)
    return folder
