"""For commands.py: what a careful user would write with SimpleITK and surface-distance."""

import csv
import sys
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk


def shapes(mask):
    statistics = sitk.LabelShapeStatisticsImageFilter()
    statistics.ComputePerimeterOff()
    statistics.Execute(mask)
    return statistics


def check(data):
    """The checks of nnU-Net's verify_dataset_integrity: geometry, labels and NaN."""
    for path in (data / "masks").iterdir():
        scan, mask = sitk.ReadImage(data / "images" / path.name), sitk.ReadImage(path)
        finite = np.isfinite(sitk.GetArrayViewFromImage(scan)).all()
        yield path.name, scan.IsSameImageGeometryAs(mask), finite, shapes(mask).GetLabels()


def convert(data):
    sitk.WriteImage(sitk.ReadImage(data / "images" / "synthetic0.nii.gz"), out / "peer.nrrd", True, 1)
    return ()


def volume(data):
    for path in (data / "masks").iterdir():
        found = shapes(sitk.ReadImage(path))
        yield from ((path.name, label, found.GetPhysicalSize(label) / 1000) for label in found.GetLabels())


def evaluate(data):
    for path in (data / "masks").iterdir():
        images = sitk.ReadImage(path), sitk.ReadImage(data / "shifted" / path.name)
        pair = [sitk.GetArrayViewFromImage(image) == 1 for image in images]
        distances = surface_distance.compute_surface_distances(*pair, images[0].GetSpacing()[::-1])
        hd95 = surface_distance.compute_robust_hausdorff(distances, 95)
        yield path.name, surface_distance.compute_dice_coefficient(*pair), hd95


if __name__ == "__main__":
    name, data, out = sys.argv[1], *map(Path, sys.argv[2:])
    if name == "evaluate":
        import surface_distance
    started = time.perf_counter()
    with (out / "peer.csv").open("w", newline="") as file:
        csv.writer(file).writerows(globals()[name](data))
    print(time.perf_counter() - started)
