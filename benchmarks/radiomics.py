"""Radiomics beside pyradiomics and mirp: seconds for one mask, from arrays in memory to features.

    python benchmarks/radiomics.py PEER_PYTHON [pyradiomics | mirp]

PEER_PYTHON is the interpreter of an environment with pyradiomics and mirp. Each tool runs in a process of its
own, with 32 bins and no resampling or filters, and is warmed up on a small mask first.
"""

import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

HIPPOCAMPUS = Path(__file__).parents[2] / "shared" / "data" / "hippocampus"
BINS = 32
SECONDS_FOR_REPEATS = 1.5
# Features that all three define alike, as legonet and mirp tag them and as pyradiomics names them.
COMMON = {
    "stat_var": "firstorder_Variance",
    "cm_contrast": "glcm_Contrast",
    "rlm_lre": "glrlm_LongRunEmphasis",
    "szm_lze": "glszm_LargeAreaEmphasis",
    "ngt_busyness": "ngtdm_Busyness",
    "ngl_hde": "gldm_LargeDependenceEmphasis",
}


def tagged(row):
    return [float(next(row[name] for name in row if name.startswith(tag))) for tag in COMMON]


def with_legonet(image, inside, spacing):
    from legonet import Grid, Mask, Volume
    from legonet.analysis.measure import measure_case

    grid = Grid(shape=image.shape, affine=np.diag([*spacing, 1]))
    scan, mask = Volume(data=image, grid=grid), Mask(data=inside, grid=grid)
    return lambda: tagged(measure_case(mask, scan, "radiomics").rows[0])


def with_pyradiomics(image, inside, spacing):
    import SimpleITK
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    extractor = RadiomicsFeatureExtractor(binCount=BINS, additionalInfo=False)
    scan, mask = (SimpleITK.GetImageFromArray(array.T) for array in (image, inside))
    for each in (scan, mask):
        each.SetSpacing(spacing)

    def run():
        row = extractor.execute(scan, mask)
        return [float(row[f"original_{name}"]) for name in COMMON.values()]

    return run


def with_mirp(image, inside, spacing):
    from mirp import extract_features
    from mirp._images.generic_image import GenericImage
    from mirp._masks.base_mask import BaseMask

    place = {
        "image_modality": "generic",
        "image_origin": (0.0, 0.0, 0.0),
        "image_orientation": np.eye(3),
        "image_spacing": spacing[::-1],
        "image_dimensions": image.shape[::-1],
        "sample_name": "case",
    }
    options = {"base_discretisation_method": "fixed_bin_number", "base_discretisation_n_bins": BINS}

    def run():
        scan = GenericImage(image_data=image.T.astype(np.float32), **place)
        mask = BaseMask(roi_name="mask", image_data=inside.T.view(bool), **place)
        return tagged(extract_features(image=scan, mask=mask, **options)[0].iloc[0].to_dict())

    return run


TOOLS = {"legonet": with_legonet, "pyradiomics": with_pyradiomics, "mirp": with_mirp}


def time_tool(tool, folder):
    """Print each workload's median seconds and its common features."""
    logging.disable()
    warnings.simplefilter("ignore")
    results = []
    for number, file in enumerate(sorted(Path(folder).glob("*.npz"))):
        arrays = np.load(file)
        run = TOOLS[tool](arrays["image"], arrays["inside"], tuple(arrays["spacing"].tolist()))
        if number == 0:
            run()
        seconds = []
        while sum(seconds) < SECONDS_FOR_REPEATS:
            started = time.perf_counter()
            values = run()
            seconds.append(time.perf_counter() - started)
        results.append((statistics.median(seconds), values))
        print(f"{tool}, workload {number + 1}: {results[-1][0]:.4f} s", file=sys.stderr)
    print(json.dumps(results))


def workloads():
    from legonet import read_mask, read_scan
    from legonet.io.phantom import artery_phantom

    first = min((HIPPOCAMPUS / "labelsTr").glob("[!.]*"))
    scan = read_scan(HIPPOCAMPUS / "imagesTr" / first.name)
    yield "hippocampus MRI", scan, read_mask(first).data > 0
    scan, mask = artery_phantom(0, shape=(512, 512, 300))
    yield "artery in a synthetic CT", scan, mask.data > 0
    offsets = np.ogrid[-290:222, -200:312, -130:170]
    i, j, k = (
        (along * mm).astype(np.float32) ** 2 for along, mm in zip(offsets, scan.grid.spacing_mm, strict=True)
    )
    yield "ball of 60 mm in the same CT", scan, np.asfortranarray(i + j + k <= 30**2)


def main(peer_python, *tools):
    names, results = [], {}
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, scan, inside) in enumerate(workloads()):
            names.append(f"{name}, {'x'.join(map(str, inside.shape))}, {np.count_nonzero(inside):,} voxels")
            arrays = {"image": scan.data[0], "inside": inside.view(np.uint8), "spacing": scan.grid.spacing_mm}
            np.savez(Path(folder, f"{number}.npz"), **arrays)
        for tool in ("legonet", *(tools or list(TOOLS)[1:])):
            # -P, or this file's name would hide pyradiomics' module.
            command = [
                sys.executable if tool == "legonet" else peer_python,
                "-P",
                __file__,
                "--time",
                tool,
                folder,
            ]
            results[tool] = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    for number, name in enumerate(names):
        print(name)
        own_s, own = results["legonet"][number]
        for tool, found in results.items():
            seconds, values = found[number]
            apart = np.abs(np.divide(values, own) - 1).max()
            print(f"  {tool:12} {seconds:8.4f} s {seconds / own_s:7.1f}x  values differ by {apart:.0e}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    time_tool(*sys.argv[2:]) if sys.argv[1] == "--time" else main(*sys.argv[1:])
