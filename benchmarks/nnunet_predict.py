"""nnU-Net's time to predict one large CT on this CPU, extrapolated from a few tiles.

Usage: python benchmarks/nnunet_predict.py DATA SCRATCH

It needs nnunetv2 2.8. nnU-Net plans its 3d_fullres network for DATA's images/ and masks/; the weights stay
random, which costs the same. Its reading, resampling and writing are left out, which favours it.
"""

import json
import os
import shutil
import sys
import timeit
from math import prod
from pathlib import Path

if __name__ == "__main__":
    data, scratch = map(Path, sys.argv[1:])
    os.environ.update({f"nnUNet_{part}": str(scratch / part) for part in ("raw", "preprocessed", "results")})

    import torch
    from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments
    from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
    from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

    raw, masks = scratch / "raw" / "Dataset001_chests", sorted((data / "masks").iterdir())
    shutil.copytree(data / "masks", raw / "labelsTr")
    (raw / "imagesTr").mkdir()
    for mask in masks:
        shutil.copy(data / "images" / mask.name, raw / "imagesTr" / mask.name.replace(".nii", "_0000.nii"))
    description = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "artery": 1}}
    description |= {"numTraining": len(masks), "file_ending": ".nii.gz"}
    (raw / "dataset.json").write_text(json.dumps(description))
    extract_fingerprints([1], num_processes=2, verbose=False)
    plan_experiments([1])
    plans = json.loads((scratch / "preprocessed" / raw.name / "nnUNetPlans.json").read_bytes())
    plan = plans["configurations"]["3d_fullres"]
    design, patch = plan["architecture"], plan["patch_size"]
    network = get_network_from_plans(
        design["network_class_name"],
        design["arch_kwargs"],
        design["_kw_requires_import"],
        1,
        2,
        deep_supervision=False,
    ).eval()
    with torch.inference_mode():
        tile_s = min(timeit.repeat(lambda: network(torch.randn(1, 1, *patch)), number=1, repeat=3))
    shape = [int(side) for side in plan["median_image_size_in_voxels"]]
    tiles = prod(map(len, compute_steps_for_sliding_window(shape, patch, 0.5)))
    print(f"{tiles} tiles of {patch} at {tile_s:.2f} s, for one fold:")
    print(f"{tiles * tile_s:.0f} s without mirroring, and {8 * tiles * tile_s:.0f} s by default")
