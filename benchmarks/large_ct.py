"""Full-size CT: locating first, against tiles everywhere and against the whole scan shrunk to 96³.

Usage: python benchmarks/large_ct.py FOLDER [--budget 2m] [--only locate]

It draws synthetic 512 x 512 x 300 chest scans into FOLDER, trains the default network in each way for the
same time, and times `legonet predict`, file to file, on scans that were not trained on.
"""

import argparse
from pathlib import Path

from accuracy import timed

import legonet
from legonet.io import write_mask, write_scan
from legonet.io.phantom import artery_phantom

TRAINING_SCANS, NEW_SCANS = 6, 2
WAYS = {
    "locate": [],
    "tiles": ["--option", "locate=false"],
    "shrunk": ["--recipe", "paper"],
}


def draw_scans(folder):
    for seed in range(TRAINING_SCANS + NEW_SCANS):
        part, name = folder / ("training" if seed < TRAINING_SCANS else "new"), f"synthetic_{seed}.nii.gz"
        if not (part / "masks" / name).exists():
            scan, mask = artery_phantom(seed, shape=(512, 512, 300))
            for kind, write, volume in (("images", write_scan, scan), ("masks", write_mask, mask)):
                (part / kind).mkdir(parents=True, exist_ok=True)
                write(volume, part / kind / name)


def benchmark(way, folder, budget):
    model, masks, new = folder / way, folder / f"{way}-masks", folder / "new"
    seconds, gib = timed(
        "train", folder / "training", "--fold", "none", "--budget", budget, *WAYS[way], "--out", model
    )
    print(f"{way}: training {seconds:.0f} s, {gib:.2f} GiB", flush=True)
    seconds, gib = timed("predict", model, new / "images", "--out", masks)
    dice = legonet.evaluate(masks, new / "masks").summary["dice"]
    print(
        f"{way}: Dice {dice:.3f}; {seconds / NEW_SCANS:.1f} s a scan with start-up, {gib:.2f} GiB", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", default="2m")
    parser.add_argument("--only", nargs="*", choices=WAYS, default=WAYS)
    given = parser.parse_args()
    draw_scans(given.folder)
    for way in given.only:
        benchmark(way, given.folder, given.budget)
