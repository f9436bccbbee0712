"""Training and prediction straight from the clinic's formats."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from dicom_files import rtstruct, save, save_series, slices, slices_on, square, study
from helpers import save_nifti

import legonet
from legonet import Volume, read_mask, read_scan
from legonet.core.image import Orientation
from legonet.io import MASK_FORMATS, write_scan


def bright_block(seed, low):
    """Eight slices of 16 x 16, with 6 x 6 bright pixels on three of them."""
    pixels = np.random.default_rng(seed).normal(0, 20, (8, 16, 16)).astype(np.int16)
    pixels[1:4, low : low + 6, low : low + 6] += 400
    return pixels


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    export = tmp_path_factory.mktemp("export")
    for n in range(4):
        images = slices(bright_block(n, 2 + 2 * n), **study(f"P{n}", PatientName="Doe^Jane"))
        contours = {"Block" if n else "BLOCK": [square(2 + 2 * n, 8 + 2 * n, z) for z in (2, 4, 6)]}
        save(save_series(export / f"Doe_{n}", images) / "RS.dcm", rtstruct(images, contours))
    legonet.train(export, out=(out := tmp_path_factory.mktemp("run")), steps=40)
    return out


def test_a_model_learns_from_dicom_and_rtstruct_and_keeps_no_name(model):
    assert pd.read_csv(model / "scores.csv")["dice"].min() > 0.8
    holding = [file.name for file in model.rglob("*") if file.is_file() and b"Doe_" in file.read_bytes()]
    assert holding == ["key.csv"]


def test_any_format_and_axis_order_gives_the_same_mask_in_the_world(model, tmp_path):
    scan = read_scan(save_series(tmp_path / "scans" / "dicom", slices(bright_block(9, 1))))
    for n, order in enumerate(itertools.permutations(range(3))):
        turn = Orientation(order=order, flipped=(n % 3,))
        turned = Volume(data=turn.apply(scan.data), grid=turn.of_grid(scan.grid))
        write_scan(turned, tmp_path / "scans" / f"nifti{n}.nii.gz")
        write_scan(turned, tmp_path / "scans" / f"nrrd{n}.nrrd")
        save_series(tmp_path / "scans" / f"dicom{n}", slices_on(turned.grid, turned.data[0]))
    masks = legonet.predict(model, tmp_path / "scans").masks
    assert len(masks) == 19
    assert masks["dicom"].data[1:7, 1:7, 1:4].mean() > 0.8
    assert all((read_mask(mask, like=scan).data == masks["dicom"].data).all() for mask in masks.values())


def test_predictions_go_back_in_every_format_with_the_scans_details(model, tmp_path):
    images = slices(bright_block(9, 1), z=[0, 2, 4, 6, 8, 10, 12, 16], Manufacturer="Acme", KVP=120)
    scan = read_scan(save_series(tmp_path / "a", images))
    masks = []
    for name, extension in MASK_FORMATS.items():
        legonet.predict(model, tmp_path / "a", out=tmp_path / name, format=name)
        masks.append(read_mask(tmp_path / name / f"a{extension}", like=scan))
    assert masks[0].data.any()
    assert all((mask.data == masks[0].data).all() and mask.labels[1].lower() == "block" for mask in masks)
    row = pd.read_csv(tmp_path / "seg" / "cases.csv").iloc[0]
    assert (row["scanner"], row["kvp"]) == ("Acme", 120)
    assert "z = 14" in row.to_csv()


def test_a_script_without_a_main_guard_runs_once_under_spawn(model, tmp_path):
    folder = tmp_path / "Prüfung 测试"
    save_nifti(folder / "a.nii.gz", bright_block(0, 1)[:, :8, :8])
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys, legonet\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print('started')\n"
        "legonet.predict(sys.argv[1], sys.argv[2], out=sys.argv[3])\n"
    )
    command = [sys.executable, tmp_path / "script.py", model, folder, folder / "masks"]
    assert subprocess.check_output(command, text=True).split() == ["started"]
    assert [file.name for file in (folder / "masks").glob("*.nii.gz")] == ["a.nii.gz"]
