"""Segment a NIfTI scan with an exported model, without legonet or PyTorch.

    python predict_with_onnx.py model.onnx.json scan.nii.gz mask.nii.gz

This follows the numbered steps in the JSON for one channel, and holds every class at full size in memory.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Read when ONNX Runtime is imported.
import onnxruntime

TOUCHING = np.ones((3, 3, 3))


def working_order(scan, spacing, step):
    """Step 2, for a scan that is in RAS order: which of its axes become D, H and W."""
    order = ["RAS".index(axis) for axis in step["axes"]]
    shape, across = np.array(scan.shape), []
    if (shape == 1).sum() == 1:
        across.append(shape.argmin())
    for axis, own in enumerate(spacing):
        a, b = np.delete(spacing, axis)
        if own > 1.5 * max(a, b) or (abs(a / b - 1) < 0.01 and abs(own / a - 1) > 0.02):
            across.append(axis)
    if 3 * shape.min() < np.median(shape):
        across.append(shape.argmin())
    return sorted(order, key=lambda axis: axis != across[0]) if step["slice_axis_first"] and across else order


def resize(values, shape, antialias=False):
    for axis, old, new in zip((-3, -2, -1), values.shape[-3:], shape, strict=True):
        centres, reach = (np.arange(new) + 0.5) * old / new - 0.5, max(old / new, 1) if antialias else 1
        weights = (1 - abs(centres[:, None] - np.arange(old)) / reach).clip(0).astype(np.float32)
        values = (values.swapaxes(axis, -1) @ (weights.T / weights.sum(1))).swapaxes(axis, -1)
    return values


def resample(image, spacing, step):
    """Step 3."""
    ratios = [own / wanted if wanted else 1 for own, wanted in zip(spacing, step["spacing_mm"], strict=True)]
    sizes = zip(image.shape, np.round(ratios, 4), strict=True)
    tolerance = step["spacing_tolerance"]
    spaced = [int(np.ceil(n * ratio - 0.01)) if abs(ratio - 1) > tolerance else n for n, ratio in sizes]
    final = [fixed or n for fixed, n in zip(step["shape"], spaced, strict=True)]
    return resize(resize(image, spaced, step["antialias"]), final, step["antialias"])


def normalise(values, scan, kind):
    """Step 4."""
    if kind == "log-zscore":
        unit = 1 if scan.max() <= 200 else np.median(scan[scan >= scan.mean()])
        values, scan = (np.log1p(np.maximum(part, 0) / unit) for part in (values, scan))
    return values if kind == "none" else (values - scan.mean()) / (scan.std() or 1)


def moved(values, voxels, dims):
    for axis in range(-dims, 0):
        values = values.take(np.arange(values.shape[axis]) - voxels, axis, mode="clip")
    return values


def tiled(image, fill, order, step, session):
    """Steps 5 and 6."""
    patch, short = step["patch"], np.maximum(np.subtract(step["patch"], image.shape), 0)
    inside = tuple(
        slice((n + 1) // 2, (n + 1) // 2 + side) for n, side in zip(short, image.shape, strict=True)
    )
    image = np.pad(image, [((n + 1) // 2, n // 2) for n in short], constant_values=fill)
    starts = [
        np.unique(np.linspace(0, n - side, 1 + int(np.ceil((n - side) / (0.75 * side)))).round().astype(int))
        for n, side in zip(image.shape, patch, strict=True)
    ]
    weight = np.einsum("d,h,w", *(np.exp(-8 * np.linspace(-1, 1, side) ** 2) for side in patch))
    axes = [order.index("RAS".index(axis)) - 3 for axis in step["mirror"]]
    views = [flips for count in range(len(axes) + 1) for flips in itertools.combinations(axes, count)]
    total = np.zeros((len(step["classes"]), *image.shape), np.float32)
    shifts = range(1 + step.get("shifted", False))
    for corner, flips, shift in itertools.product(itertools.product(*starts), views, shifts):
        box = tuple(slice(start, start + side) for start, side in zip(corner, patch, strict=True))
        tile = moved(np.flip(image[box], flips), shift, step["dims"]).astype(np.float32)
        result = session.run(None, {step["input"]: tile.reshape(1, *step["input_shape"][1:])})[0]
        total[:, *box] += weight * np.flip(moved(result.reshape(-1, *patch), -shift, step["dims"]), flips)
    return (total / total.sum(0))[:, *inside]


def probabilities(scan, box, spacing, step, folder):
    """Of one box of the scan, on the working grid, with the axes back in RAS order."""
    order, kind = working_order(scan, spacing, step), step["normalise"][0]
    image = normalise(resample(scan[box].transpose(order), spacing[order], step), scan, kind)
    fill = normalise(np.percentile(scan, 0.5), scan, kind)
    result = tiled(image, fill, order, step, onnxruntime.InferenceSession(folder / step["file"]))
    return result.transpose(0, *np.argsort(order) + 1)


def regions(found, scan, spacing, margin_mm, fine):
    """Step 7."""
    order, shape, least = working_order(scan, spacing, fine), np.array(scan.shape), np.zeros(3)
    working = resample(np.zeros(shape[order], np.float32), spacing[order], fine).shape
    least[order] = fine["patch"] * shape[order] / working
    covered = np.zeros(scan.shape, bool)
    for part in ndimage.find_objects(ndimage.label(found > max(found.max() / 2, 0.05), TOUCHING)[0]):
        low, high = np.transpose([(side.start, side.stop) for side in part]) * shape / found.shape
        size = np.minimum(np.maximum(high - low + 2 * margin_mm / spacing, least), shape)
        start = np.clip((low + high - size) / 2, 0, shape - size)
        low, high = np.floor(start + 0.01).astype(int), np.ceil(start + size - 0.01).astype(int)
        covered[*map(slice, low, high)] = True
    return ndimage.find_objects(ndimage.label(covered)[0])


def clean_up(mask, spacing, label, gap_mm):
    """Step 9."""
    parts, count = ndimage.label(mask == label, TOUCHING)
    if count > 1:
        sizes = np.bincount(parts.ravel())[1:]
        ends = np.array([[(side.start, side.stop) for side in box] for box in ndimage.find_objects(parts)])
        apart = np.maximum(ends[:, None, :, 0] - ends[:, :, 1], ends[:, :, 0] - ends[:, None, :, 1]).clip(0)
        near, kept = np.linalg.norm(apart * spacing, axis=2) <= gap_mm, sizes == sizes.max()
        while gap_mm and (near[kept].any(0) != kept).any():
            kept = near[kept].any(0)
        mask[~np.append(True, kept)[parts]] = 0


def segment(description_path, scan_path):
    description, folder = json.loads(Path(description_path).read_text()), Path(description_path).parent
    file = nib.load(scan_path)
    canonical = nib.as_closest_canonical(file)
    scan, spacing = canonical.get_fdata(dtype=np.float32), nib.affines.voxel_sizes(canonical.affine)
    scan[~np.isfinite(scan)] = np.percentile(scan[np.isfinite(scan)], 0.5)
    *locating, fine = description["passes"]
    boxes, mask = [(slice(None),) * 3], np.zeros(scan.shape, np.int32)
    for step in locating:
        found = probabilities(scan, boxes[0], spacing, step, folder)[1]
        boxes = regions(found, scan, spacing, step["margin_mm"], fine)
    labels = np.array([one["label"] for one in fine["classes"]])
    for box in boxes:
        mask[box] = labels[resize(probabilities(scan, box, spacing, fine, folder), scan[box].shape).argmax(0)]
    for label, gap_mm in description["main_part_gap_mm"].items():
        clean_up(mask, spacing, int(label), gap_mm)
    back = nib.orientations.ornt_transform(*map(nib.io_orientation, (canonical.affine, file.affine)))
    return nib.Nifti1Image(nib.apply_orientation(mask, back), file.affine)


if __name__ == "__main__":
    nib.save(segment(*sys.argv[1:3]), sys.argv[3])
