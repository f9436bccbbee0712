"""Does shuffle-and-inpaint pretraining help when only 20 scans are labelled?

Usage: python benchmarks/pretraining.py DATA OUT

DATA is a Decathlon folder with imagesTs and a splits.json. Each fold keeps its held-out cases, and 20 of its
training cases. Pretraining sees imagesTs only, and its minute is not charged to the folds.
"""

import json
import random
import sys
from pathlib import Path

import legonet

SMALL_LEGO = {"blocks": "ux,se", "width": 8, "bottom": 2, "stem_kernel": 3, "ux_kernel": 5}

if __name__ == "__main__":
    data, out = map(Path, sys.argv[1:])
    folds = json.loads((data / "splits.json").read_bytes())
    splits = [fold | {"train": random.Random(n).sample(fold["train"], 20)} for n, fold in enumerate(folds)]
    start = legonet.pretrain(
        data / "imagesTs",
        task="shuffle-inpaint",
        model="lego",
        options=SMALL_LEGO,
        budget="60s",
        out=out / "start",
    )
    models = ["lego:name=from scratch", f"lego:init={start.out},name=pretrained"]
    result = legonet.compare(
        data, models=models, options=SMALL_LEGO, splits=splits, budget="14s", out=out / "compared"
    )
    print(result.verdict, result.table.to_string(), result.tests.to_string(), sep="\n")
