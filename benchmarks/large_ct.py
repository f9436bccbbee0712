"""Full-size CT: locating first, against tiles everywhere and against the whole scan shrunk to 96³.

Usage: python benchmarks/large_ct.py FOLDER [--budget 60s] [--only locate] [--tissue CHEST_CT] [--limits]

It draws chest scans of 512 x 512 x 300 into FOLDER, trains the default network in each way for the same time,
and times `legonet predict`, file to file, on scans that were not trained on. The scans are phantoms or, with
--tissue, warped copies of a real CT with synthetic vessels. --limits then tries the finished models on a scan
that is ten times as large, and with 100 classes.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from chests import FULL_SIZE, save_chests, warped_chest
from stopwatch import timed

import legonet
from legonet.core.files import output_folder
from legonet.engine.model import Model, load_model, network_of
from legonet.io import write_scan
from legonet.io.phantom import artery_phantom

TRAINING_SEEDS, NEW_SEEDS = range(6), range(6, 8)
WAYS = {
    "locate": [],
    "tiles": ["--option", "locate=false"],
    "shrunk": ["--recipe", "paper"],
}


def benchmark(way, folder, budget):
    model, masks, new = folder / way, folder / f"{way}-masks", folder / "new"
    took = timed(
        "train", folder / "training", "--fold", "none", "--budget", budget, *WAYS[way], "--out", model
    )
    print(f"{way}: training {took.seconds:.0f} s, {took.gib:.2f} GiB", flush=True)
    took = timed("predict", model, new / "images", "--out", masks)
    dice = legonet.evaluate(masks, new / "masks").summary["dice"]
    each_s = took.seconds / len(NEW_SEEDS)
    print(f"{way}: Dice {dice:.3f}; {each_s:.1f} s a scan with start-up, {took.gib:.2f} GiB", flush=True)


def with_classes(model, labels, out):
    """The same network with a wider last layer. It is untrained, so every class is a contender everywhere."""
    card = replace(model.card, labels={label: f"label_{label}" for label in range(1, labels + 1)})
    with output_folder(out, "train", {}) as folder:
        Model(card, [[network_of(spec, labels) for spec in card.plan.passes]]).save(folder)
    return out


def try_limits(folder, ways):
    usual, tall = min((folder / "new" / "images").iterdir()), folder / "tall.nii.gz"
    scan = legonet.read_scan(usual)
    data = np.tile(scan.data[0].T, (10, 1, 1)).T
    write_scan(legonet.Volume(data=data, grid=replace(scan.grid, shape=data.shape)), tall)
    trials = [(f"{way}, {path.name}", folder / way, path) for way in ways for path in (usual, tall)]
    trials += [
        ("tiles, 100 classes", with_classes(load_model(folder / "tiles"), 100, folder / "many"), usual)
    ]
    for number, (title, model, path) in enumerate(trials):
        took = timed("predict", model, path, "--out", folder / f"limit-{number}")
        print(f"{title}: {took.seconds:.1f} s, {took.gib:.2f} GiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--only", nargs="*", choices=WAYS, default=WAYS)
    parser.add_argument("--tissue", type=Path)
    parser.add_argument("--limits", action="store_true")
    given = parser.parse_args()
    draw = partial(warped_chest, given.tissue) if given.tissue else partial(artery_phantom, shape=FULL_SIZE)
    save_chests(given.folder / "training", draw, TRAINING_SEEDS)
    save_chests(given.folder / "new", draw, NEW_SEEDS)
    if given.limits:
        try_limits(given.folder, [way for way in given.only if way != "shrunk"])
    else:
        for way in given.only:
            benchmark(way, given.folder, given.budget)
