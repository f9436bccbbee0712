"""Cohorts, and a model of the stub network in scale/, for tests of everything around the network."""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from helpers import save_nifti

from legonet.core.specs import Card, Member, Optimiser, Pass, Plan, Seen, WorkingGrid, to_json

PLUGIN = Path(__file__).parent / "scale" / "stub_network.py"
DEADLY_ONCE, DEADLY, SLOW = 555, 666, 777


def save_model(folder, *, labels=1, spacing_mm=None, patch=8):
    from safetensors.numpy import save_file

    spec = Pass(
        network="rounding",
        options={},
        dims=3,
        grid=WorkingGrid(spacing_mm=(spacing_mm,) * 3),
        patch=(patch,) * 3,
        batch=2,
        normalise=("ct",),
        stages=(),
        augments=(),
        optimiser=Optimiser(name="adam", rate=1, schedule="linear"),
    )
    card = Card(
        labels={label: f"label_{label}" for label in range(1, labels + 1)},
        modalities=("CT",),
        plan=Plan(
            method="rounding", recipe="auto", passes=(spec,), precision="float32", device="cpu", seed=0
        ),
        members=(Member(name="0", intensities=((-1e4, 1e4, 0, 1),)),),
        seen=Seen(salt=""),
        spacing_range_mm=((1, 1),) * 3,
    )
    folder.mkdir(parents=True)
    (folder / "card.json").write_text(to_json(card))
    save_file({"0.0.classes": np.arange(labels + 1).reshape(-1, 1, 1, 1)}, folder / "weights.safetensors")
    return folder


def pattern(number, side=8):
    """Zeros and ones, so it is both a scan and its own right mask."""
    return np.random.default_rng(number).integers(0, 2, (side,) * 3).astype(np.int16)


def save_scans(folder, count, *, side=8, marked=None):
    """`marked` gives some scans, by number, a value in one voxel that sets the stub off."""
    for number in range(count):
        data = pattern(number, side)
        data[0, 0, 0] = (marked or {}).get(number, data[0, 0, 0])
        save_nifti(folder / f"s{number:03}.nii.gz", data)
    return folder


def whole_masks(folder, side=8):
    """The numbers of the masks in a folder, each checked against its pattern but for the marked voxel."""
    masks = {int(path.name[1:4]): path for path in folder.glob("s*.nii.gz")}
    for number, path in masks.items():
        assert (np.asarray(nib.load(path).dataobj) == pattern(number, side)).ravel()[1:].all(), path
    return sorted(masks)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def stamps(folder):
    """Changes for each mask that is written again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("s*.nii.gz")}


def command(model, scans, out, *options):
    arguments = ["-m", "legonet", "predict", model, scans, "--out", out, "--plugin", PLUGIN, *options]
    return [sys.executable, *map(str, arguments)]
