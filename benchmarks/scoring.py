"""Time scoring against MONAI and surface-distance, and check that the values are MONAI's.

    pip install monai surface-distance
    python benchmarks/scoring.py [--only NAME] [--files | --report]

Every tool gets the same masks, already in memory, one case after another. The peers compute Dice and HD95.
legonet computes those and all its other scores. surface-distance weights surface elements by their area,
which is another convention, so only its Dice is compared. The predictions are the references, deformed.
With --files the masks are .nii.gz files, and the whole of `evaluate` is timed against nibabel and a peer.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

import legonet
from legonet.analysis.metrics import score_case
from legonet.core.image import Grid, Mask, bounding_box
from legonet.io import read_mask, read_scan, write_mask

HIPPOCAMPUS = Path(__file__).parents[2] / "shared/data/hippocampus"
CT_GRID = Grid(shape=(512, 512, 300), affine=np.diag([0.7, 0.7, 1.25, 1]))


def deformed(reference, voxels, seed):
    """The mask moved by a smooth random field with a standard deviation of so many voxels."""
    box = bounding_box(reference.data, margin=round(4 * voxels))
    part, rng = reference.data[box], np.random.default_rng(seed)
    sources = []
    for axis, indices in enumerate(np.indices(part.shape, sparse=True)):
        coarse = rng.normal(0, voxels, (6, 6, 6)).astype(np.float32)
        shift = ndimage.zoom(coarse, np.divide(part.shape, 6), order=1)
        sources.append(np.rint(indices + shift).astype(np.int16).clip(0, part.shape[axis] - 1))
    data = np.zeros_like(reference.data)
    data[box] = part[tuple(sources)]
    return Mask(data=data, grid=reference.grid)


def hippocampus_files():
    return sorted((HIPPOCAMPUS / "labelsTr").glob("h*.nii.gz"))[:52]


def hippocampi():
    masks = [read_mask(path) for path in hippocampus_files()]
    return [(deformed(mask, 1, seed), mask) for seed, mask in enumerate(masks)]


def on_ct_grid(inside, voxels):
    reference = Mask(
        data=np.asfortranarray(inside(*np.indices(CT_GRID.shape, np.float32, True))), grid=CT_GRID
    )
    return [(deformed(reference, voxels, 0), reference)]


def organ():
    return on_ct_grid(lambda x, y, z: (x - 200) ** 2 / 1.6 + (y - 256) ** 2 + 2 * (z - 150) ** 2 < 100**2, 3)


def artery():
    return on_ct_grid(lambda x, y, z: np.hypot(x - 230 - z / 9, y - 380 - 20 * np.sin(z / 70)) < 7, 2)


def stray():
    ((prediction, reference),) = artery()
    prediction.data[330:340, 250:260, 40:60] = 1
    return [(prediction, reference)]


WORKLOADS = {
    "hippocampus": ("52 hippocampi, 2 labels", hippocampi, 3),
    "organ": ("512x512x300, a large organ", organ, 1),
    "artery": ("512x512x300, an artery", artery, 3),
    "stray": ("512x512x300, an artery and a stray island", stray, 1),
}


def with_legonet(prediction, reference):
    rows = score_case(prediction, reference, dict.fromkeys(reference.values, ""))
    return [(row["dice"], row["hd95_mm"]) for row in rows]


def cropped_pairs(prediction, reference):
    """Each label's two masks, cut to their box as a careful user of a peer would."""
    for label in reference.values:
        pair = prediction.data == label, reference.data == label
        box = bounding_box(pair[0] | pair[1], margin=1)
        yield [np.ascontiguousarray(mask[box]) for mask in pair]


def with_monai(prediction, reference):
    import torch
    from monai.metrics import compute_dice, compute_hausdorff_distance

    rows, spacing = [], reference.grid.spacing_mm.tolist()
    for pair in cropped_pairs(prediction, reference):
        tensors = [torch.from_numpy(mask)[None, None] for mask in pair]
        hd95 = compute_hausdorff_distance(*tensors, include_background=True, percentile=95, spacing=spacing)
        rows.append((compute_dice(*tensors).item(), hd95.item()))
    return rows


def with_surface_distance(prediction, reference):
    import surface_distance as peer

    rows = []
    for pair in cropped_pairs(prediction, reference):
        distances = peer.compute_surface_distances(*pair, reference.grid.spacing_mm)
        rows.append((peer.compute_dice_coefficient(*pair), peer.compute_robust_hausdorff(distances, 95)))
    return rows


def timed(tool, cases, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        values = [row for case in cases for row in tool(*case)]
        seconds.append(time.perf_counter() - start)
    return min(seconds), np.array(values)


def compare(names):
    tools = (with_legonet, with_monai, with_surface_distance)
    warm_up = hippocampi()[:1]
    for tool in tools:
        timed(tool, warm_up, 1)
    print("| Masks | legonet, s | MONAI, s | surface-distance, s | Times faster | Largest HD95 gap, mm |")
    print("|---|---|---|---|---|---|")
    for title, make, repeats in (WORKLOADS[name] for name in names):
        cases = make()
        assert all(reference.values for _, reference in cases)  # listed now, on no tool's clock
        (ours, values), (monai, expected), (other, others) = (timed(tool, cases, repeats) for tool in tools)
        np.testing.assert_allclose(values, expected, rtol=1e-5)
        np.testing.assert_allclose(values[:, 0], others[:, 0])
        ratio = min(monai, other) / ours
        gap_mm = np.abs(values - expected)[:, 1].max()
        print(f"| {title} | {ours:.3f} | {monai:.3f} | {other:.3f} | {ratio:.1f} | {gap_mm:.0e} |")


def read_with_nibabel(path):
    image = nib.load(path)
    return Mask(data=np.asarray(image.dataobj), grid=Grid(shape=image.shape, affine=image.affine))


def seconds_from_files(cases, root):
    folders = root / "predictions", root / "references"
    for folder, masks in zip(folders, zip(*cases, strict=True), strict=True):
        folder.mkdir()
        for number, mask in enumerate(masks):
            write_mask(mask, folder / f"{number}.nii.gz")
    files, labels = (
        list(zip(*(sorted(folder.iterdir()) for folder in folders), strict=True)),
        cases[0][1].values,
    )

    def with_peer(tool):
        for pair in files:
            prediction, reference = map(read_with_nibabel, pair)
            vars(reference)["values"] = labels  # a peer is told the labels, and need not look for them
            tool(prediction, reference)

    command = [sys.executable, "-m", "legonet", "evaluate", *folders, "--out", root / "out"]
    jobs = [
        lambda: legonet.evaluate(*folders),
        lambda: with_peer(with_monai),
        lambda: with_peer(with_surface_distance),
        lambda: subprocess.run(command, check=True, capture_output=True),
    ]
    return [min(timeit.repeat(job, number=1, repeat=2)) for job in jobs]


def compare_files(names):
    print(
        "| Files | `evaluate()`, s | MONAI, s | surface-distance, s | Times faster | Command with report, s |"
    )
    print("|---|---|---|---|---|---|")
    for title, make, _ in (WORKLOADS[name] for name in names):
        with tempfile.TemporaryDirectory() as root:
            ours, monai, other, whole = seconds_from_files(make(), Path(root))
        ratio = min(monai, other) / ours
        print(f"| {title} | {ours:.2f} | {monai:.2f} | {other:.2f} | {ratio:.1f} | {whole:.1f} |")


def time_report():
    """What `train` spends after predicting, with the imports that it has not already paid for."""
    pairs = dict(zip((path.name for path in hippocampus_files()), hippocampi(), strict=True))
    start = time.perf_counter()
    from legonet.analysis.summary import summarise

    names = {1: "anterior", 2: "posterior"}
    scores = pd.DataFrame({"case": case, **row} for case in pairs for row in score_case(*pairs[case], names))
    summary = summarise(scores)
    scored = time.perf_counter()
    from legonet.report.accuracy import TrainingStory, accuracy_report

    def load(case):
        return read_scan(HIPPOCAMPUS / "imagesTr" / case), *pairs[case][::-1]

    curve = pd.DataFrame({"fold": 0, "stage": "", "step": range(999), "loss": np.geomspace(1, 0.1, 999)})
    page = accuracy_report(scores, summary, load, title="", training=TrainingStory([], curve, ""))
    print(f"52 cases scored and summarised in {scored - start:.2f} s")
    print(f"Report of {len(page) / 1e6:.2f} MB in {time.perf_counter() - scored:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, action="append")
    parser.add_argument("--report", action="store_true", help="time the summary and the report instead")
    parser.add_argument("--files", action="store_true", help="start from files, not from memory")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    if options.report:
        time_report()
    else:
        (compare_files if options.files else compare)(options.only or WORKLOADS)
