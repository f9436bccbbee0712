"""Dice against wall time: the whole `legonet train` command with default settings, on public data.

Usage: python benchmarks/accuracy.py DATA_ROOT [hippocampus:60s acdc:5m sarcoma_pet:2m:1 ...]

Each run is NAME:BUDGET[:SEED[:CASES]], for a folder of DATA_ROOT that has a splits.json; fold 0 is scored.
CASES keeps only so many of its training cases, which the seed draws. Otherwise, where the folder has
imagesTs, predicting those is timed too.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

import pandas as pd
from stopwatch import timed

RUNS = ["hippocampus:60s", "hippocampus:5m", "hippocampus:30m", "acdc:5m", "acdc:30m"]
RUNS += [f"sarcoma_pet:2m:{seed}" for seed in range(3)]


def benchmark(run, root, out):
    name, budget, seed, cases = [*run.split(":"), "", ""][:4]
    data, seed, splits = root / name, int(seed or 0), root / name / "splits.json"
    if cases:
        fold, splits = json.loads(splits.read_bytes())[0], out.with_suffix(".json")
        splits.parent.mkdir(parents=True, exist_ok=True)
        splits.write_text(
            json.dumps([fold | {"train": random.Random(seed).sample(fold["train"], int(cases))}])
        )
    seconds, gib, _ = timed(
        "train", data, "--splits", splits, "--budget", budget, "--seed", seed, "--out", out
    )
    summary = json.loads((out / "summary.json").read_bytes())
    low, high = summary["dice_ci95"]
    print(
        f"{run}: Dice {summary['dice']:.4f} ({low:.3f} to {high:.3f}), {summary['steps']['0']:,} steps, "
        f"{seconds:.1f} s, {gib:.2f} GiB",
        flush=True,
    )
    dice = pd.read_csv(out / "scores.csv").groupby("case")["dice"].mean()
    quality = pd.read_csv(out / "predictions" / "cases.csv", index_col="case")["quality"]
    print(f"{run}: quality estimate against true Dice, Spearman {dice.corr(quality, method='spearman'):.2f}")
    if (data / "imagesTs").is_dir() and not cases:
        seconds, gib, _ = timed("predict", out, data / "imagesTs", "--out", f"{out}-masks")
        print(f"{run}: predicting imagesTs, {seconds:.1f} s, {gib:.2f} GiB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("root", type=Path)
    parser.add_argument("runs", nargs="*", default=RUNS)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the runs")
    given = parser.parse_args()
    print(f"--help: {min(timed('--help')[0] for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        for run in given.runs:
            benchmark(run, given.root, (given.keep or Path(scratch)) / run.replace(":", "-"))
