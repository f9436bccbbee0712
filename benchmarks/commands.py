"""Every command and its Python function, on a small and a large cohort, beside a peer where there is one.

Usage: python benchmarks/commands.py CHEST_CT FOLDER [--size small] [--only train predict]

The cohorts are warped copies of a real chest CT with synthetic vessels, and stay in FOLDER. Each figure is
one run in a new process. A command's time includes starting Python; a function's leaves out importing it
and nibabel.
"""

import argparse
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from chests import FULL_SIZE, save_chests, warped_chest
from stopwatch import timed, timed_python

from legonet import read_mask, write_mask

PEERS = Path(__file__).with_name("peers.py")
COHORTS = {"small": (24, (96, 96, 64)), "large": (4, FULL_SIZE)}
# Title: the command, the function's arguments, and a function of peers.py. In the arguments, DATA is the
# cohort, OUT is new, and RUN and RUN2 are what the command and the function of `train` left.
ROWS = {
    "check": ("check DATA", "'DATA'", "check"),
    "convert": (
        "convert DATA/images/synthetic0.nii.gz OUT.nrrd",
        "'DATA/images/synthetic0.nii.gz', 'OUT.nrrd'",
        "convert",
    ),
    "train, 100 steps": (
        "train DATA --steps 100 --folds 4 --out RUN",
        "'DATA', steps=100, folds=4, seed=1, out='RUN2'",
        None,
    ),
    "pretrain, 20 steps": (
        "pretrain DATA/images --task masked --steps 20 --out OUT",
        "'DATA/images', task='masked', steps=20, out='OUT'",
        None,
    ),
    "predict": ("predict RUN DATA/images --out OUT", "'RUN', 'DATA/images', out='OUT'", None),
    "evaluate": ("evaluate DATA/shifted DATA/masks --out OUT", "'DATA/shifted', 'DATA/masks'", "evaluate"),
    "compare two runs": ("compare RUN RUN2 --out OUT", "'RUN', 'RUN2'", None),
    "measure volume": ("measure DATA/masks --out OUT", "'DATA/masks'", "volume"),
    "measure rima": (
        "measure DATA/masks --scans DATA/images --protocol rima --mask-is vessel --out OUT",
        "'DATA/masks', scans='DATA/images', protocol='rima', mask_is='vessel'",
        None,
    ),
    "measure radiomics": (
        "measure DATA/masks --scans DATA/images --protocol radiomics --out OUT",
        "'DATA/masks', scans='DATA/images', protocol='radiomics'",
        None,
    ),
    "agree": (
        "agree --reader a=DATA/masks --reader b=DATA/shifted --out OUT",
        "{'a': 'DATA/masks', 'b': 'DATA/shifted'}",
        None,
    ),
    "review": (
        "review DATA/shifted --scans DATA/images --out OUT",
        "'DATA/shifted', scans='DATA/images', out='OUT'",
        None,
    ),
    "export": ("export RUN OUT.onnx", "'RUN', 'OUT.onnx'", None),
}
WITHOUT_DATA = {
    "models": ("models", "", None),
    "demo, 100 steps": ("demo --steps 100 --out OUT", "steps=100, out='OUT'", None),
}
CALL = """
import time, legonet, legonet.io.nifti  # as the peer has loaded SimpleITK before its clock starts
function = legonet.{}
started = time.perf_counter()
function({})
print(time.perf_counter() - started)
"""


def make_cohort(source, folder, count, shape):
    save_chests(folder, partial(warped_chest, source, shape=shape), range(count))
    (folder / "shifted").mkdir(exist_ok=True)
    for path in (folder / "masks").iterdir():
        mask = read_mask(path)
        write_mask(replace(mask, data=np.roll(mask.data, 1, axis=0)), folder / "shifted" / path.name)


def inner_seconds(timing):
    return float(timing.printed.split()[-1])


def time_row(command, arguments, peer, data):
    scratch = data / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)

    def placed(text, out):
        places = {"DATA": data, "RUN": data / "run", "OUT": scratch / out}
        for name, path in places.items():
            text = text.replace(name, path.as_posix())
        return text

    words = [placed(word, "command") for word in command.split()]
    for run in data.glob("run*") if words[0] == "train" else ():
        shutil.rmtree(run)
    whole = timed(*words)
    function = timed_python("-c", CALL.format(words[0], placed(arguments, "function")))
    cells = [whole.seconds, inner_seconds(function), whole.gib]
    if peer:
        other = timed_python(PEERS, peer, data, scratch)
        cells += [other.seconds, inner_seconds(other)]
    return [f"{value:.2f}" for value in cells] + [""] * (5 - len(cells))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", nargs="*", choices=[*COHORTS, "none"], default=[*COHORTS, "none"])
    parser.add_argument("--only", nargs="*", help="commands; some need an earlier train")
    given = parser.parse_args()
    print("| Work | Cohort | Command, s | Function, s | Peak GiB | Peer's script, s | Peer's function, s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for size in given.size:
        if size in COHORTS:
            make_cohort(given.source, given.folder / size, *COHORTS[size])
        for title, row in (ROWS if size in COHORTS else WITHOUT_DATA).items():
            if not given.only or row[0].split()[0] in given.only:
                print("|", " | ".join([title, size, *time_row(*row, given.folder / size)]), "|", flush=True)
