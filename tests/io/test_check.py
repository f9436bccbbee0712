import subprocess
import sys

import numpy as np
from helpers import cube, run_cli, save_nifti

from legonet import check
from legonet.io.cases import find_data
from legonet.io.checks import check_data
from legonet.io.folds import make_folds


def add(folder, name, *, image=None, mask=None, mask_affine=None):
    noise = np.random.default_rng(list(name.encode())).normal(size=(8, 8, 8)).astype(np.float32)
    save_nifti(folder / "images" / f"{name}.nii.gz", noise if image is None else image)
    save_nifti(folder / "masks" / f"{name}.nii.gz", cube() if mask is None else mask, mask_affine)
    return noise


def test_every_problem_is_listed_in_one_go(tmp_path):
    add(tmp_path, "good")
    add(tmp_path, "flat", image=np.zeros((8, 8, 8), np.float32))
    add(tmp_path, "blurred", mask=cube() * np.float32(0.5))
    add(tmp_path, "elsewhere", mask_affine=np.diag([-1.0, 1, 1, 1]))
    add(tmp_path, "cut")
    (tmp_path / "images" / "cut.nii.gz").write_bytes(b"\x1f\x8b")
    save_nifti(tmp_path / "masks" / "orphan.nii.gz", cube())
    save_nifti(tmp_path / "images" / "undrawn.nii.gz", cube())
    result = run_cli("check", tmp_path)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    listed = result.stderr.partition("4 problems")[2]
    assert all(name in listed for name in ("blurred", "elsewhere", "cut.nii.gz", "orphan"))
    assert "flat: the image is constant" in result.stderr
    assert "undrawn: no mask" in result.stderr


def test_only_sound_cases_are_visited_and_labels_are_completed(tmp_path):
    add(tmp_path, "a", mask=cube(label=7))
    add(tmp_path, "b", mask=cube().astype(np.uint16) * 485)
    add(tmp_path, "c", image=np.full((8, 8, 8), np.nan, np.float32), mask=cube(label=7))
    visited = []
    checked = check_data(find_data(tmp_path), visit=lambda case, scan, mask: visited.append(case.id))
    assert sorted(visited) == ["a", "b"]
    assert checked.dataset.labels == {7: "label 7", 485: "label 485"}


def test_identical_voxels_are_one_patient_but_blank_images_are_not(tmp_path, caplog):
    add(tmp_path, "copy", image=add(tmp_path, "a")[::-1])
    for name in ("blank", "void"):
        add(tmp_path, name, image=np.zeros((8, 8, 8), np.int16))
    cases = check(tmp_path).dataset.cases
    assert [case.patient for case in cases] == ["a", "blank", "a", "void"]
    (fold,) = make_folds(cases, splits=[{"train": ["copy", "blank", "void"], "val": ["a"]}])
    assert fold.train == ("blank", "void")
    assert "does not train on copy" in caplog.text


def test_labels_must_be_those_of_dataset_json(tmp_path):
    add(tmp_path, "a", mask=cube(label=3))
    (tmp_path / "dataset.json").write_text('{"labels": {"0": "background", "1": "liver"}}')
    (error,) = check(tmp_path).errors
    assert "label 3" in error.message


def test_nothing_to_learn_is_an_error(tmp_path):
    add(tmp_path, "a", mask=cube(label=0))
    assert "Every mask is empty" in check(tmp_path).errors[0].message


def test_checking_nifti_loads_no_library_that_it_does_not_need(tmp_path):
    add(tmp_path, "a")
    heavy = "{'torch', 'SimpleITK', 'highdicom', 'scipy.ndimage'}"
    script = f"import legonet, sys; legonet.check(sys.argv[1]); print({heavy} & set(sys.modules))"
    (tmp_path / "dl").mkdir()  # On the import path, a folder of this name breaks gdcm.
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, cwd=tmp_path)
    assert output.strip() == "set()"
