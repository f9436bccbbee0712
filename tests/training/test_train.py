import json
import os
import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from blobs import blob, blobs, save_data
from helpers import grid_of, run_cli, save_nifti

import legonet
from legonet.core.errors import InputError, TrainingError
from legonet.core.image import Mask, Volume
from legonet.engine import device
from legonet.engine.learner import Learner


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def mask_of(run, scan):
    return legonet.predict(run, {"new": scan}).masks["new"].data


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = save_data(folder / "data", blobs(6, labels=(1, 485), spacing=(1.5, 1.5, 1.5)))
    return data, legonet.train(data, out=folder / "run", steps=80)


def test_a_run_learns_and_leaves_what_the_interface_promises(trained):
    _, run = trained
    summary, scores = json.loads((run.out / "summary.json").read_text()), pd.read_csv(run.out / "scores.csv")
    assert summary["dice"] == pytest.approx(scores.groupby("label")["dice"].mean().mean())
    assert summary["dice"] > 0.85
    assert set(scores["label"]) == {1, 485}
    assert {path.name for path in (run.out / "predictions").glob("*.gz")} == {
        f"{c}.nii.gz" for c in scores["case"]
    }
    page = (run.out / "report.html").read_text(encoding="utf-8")
    assert "quick look" in page and "--fold all" in page and "trained for 80 steps" in page
    assert "case_" not in (run.out / "card.json").read_text()


def test_predict_marks_those_trained_on_and_repeats_the_validation(trained, tmp_path):
    data, run = trained
    cases = legonet.predict(run, data / "images", out=tmp_path).cases.set_index("case")
    held_out = set(run.scores["case"])
    assert set(cases.index[~cases["seen_in_training"]]) == held_out
    for name in held_out:
        assert (tmp_path / f"{name}.nii.gz").read_bytes() == (
            run.out / f"predictions/{name}.nii.gz"
        ).read_bytes()


def test_the_mask_has_its_scans_exact_header(trained, tmp_path):
    affine = np.array([[-1, 0, 0, 0], [0, -1, 0, 318], [0, 0, 1, 0], [0, 0, 0, 1]], float)
    image = nib.Nifti1Image(blob(9, (21, 20, 13), labels=(1, 485))[0].data[0, ::-1], affine)
    image.set_qform(affine, 1), image.set_sform(affine, 1)
    nib.save(image, tmp_path / "scan.nii.gz")
    legonet.predict(trained[1], tmp_path / "scan.nii.gz", out=tmp_path / "out")
    mask = nib.load(tmp_path / "out/scan.nii.gz")
    for field in ("dim", "pixdim", "qform_code", "sform_code", "srow_y", "quatern_d", "qoffset_y"):
        np.testing.assert_array_equal(mask.header[field], nib.load(tmp_path / "scan.nii.gz").header[field])
    assert set(np.unique(mask.dataobj)) == {0, 1, 485}


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_any_storage_order_gives_the_same_mask_in_the_world(trained, axes):
    scan, _ = blob(11, (37, 20, 23), spacing=(0.8, 1.1, 1.3), labels=(1, 485))
    turn = replace(scan.grid.orientation_to(axes), flipped=(0, 2))
    stored = Volume(data=turn.apply(scan.data).copy(), grid=turn.of_grid(scan.grid))
    expected = mask_of(trained[1], scan)
    assert expected.any()
    np.testing.assert_array_equal(turn.undo(mask_of(trained[1], stored)), expected)


def test_a_scan_smaller_than_the_patch_with_a_nan_is_segmented(trained):
    scan, reference = blob(3, (14, 12, 6), spacing=(1.5, 1.5, 1.5), labels=(1, 485))
    scan.data[0, 0, 0, 0] = np.nan
    assert (mask_of(trained[1], scan) == reference.data).mean() > 0.9


def test_the_same_command_again_does_nothing_and_another_is_refused(trained):
    data, run = trained
    written = (run.out / "report.html").stat().st_mtime_ns
    assert legonet.train(data, out=run.out, steps=80).summary == run.summary
    assert (run.out / "report.html").stat().st_mtime_ns == written
    with pytest.raises(InputError, match="different --steps"):
        legonet.train(data, out=run.out, steps=81)


def test_a_seed_repeats_exactly(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        legonet.train(blobs(), out=tmp_path / name, steps=4, seed=seed, fold="none")
    assert weights(tmp_path / "a") == weights(tmp_path / "b") != weights(tmp_path / "c")


KILLED_WHILE_SAVING = """
import os, pathlib, sys, legonet
write, saves = pathlib.Path.write_bytes, []
def write_half(path, content):
    if path.parent.name == "checkpoints":
        saves.append(path)
        if len(saves) == 3:
            write(path, content[: len(content) // 2])
            os._exit(137)
    return write(path, content)
pathlib.Path.write_bytes = write_half
legonet.train(sys.argv[1], out=sys.argv[2], epochs=4, seed=3)
"""


def test_a_run_killed_while_saving_resumes_to_the_weights_of_an_unbroken_one(tmp_path):
    data = save_data(tmp_path / "data", blobs())
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_SAVING, data, tmp_path / "broken"], check=False
    )
    assert killed.returncode == 137
    resumed = run_cli("train", data, "--epochs", 4, "--seed", 3, "--out", tmp_path / "broken")
    assert "50% of the way" in resumed.stderr
    assert run_cli("train", data, "--epochs", 4, "--seed", 3, "--out", tmp_path / "whole").returncode == 0
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_single_slices_are_planned_in_2d(tmp_path):
    run = legonet.train(blobs(6, shape=(32, 32, 1), spacing=(0.5, 0.5, 5)), out=tmp_path, steps=60)
    assert run.card.plan.passes[0].dims == 2
    assert run.summary["dice"] > 0.8
    assert nib.load(next((tmp_path / "predictions").glob("*.gz"))).shape == (32, 32, 1)


def test_a_patch_larger_than_the_scans_is_padded(tmp_path):
    run = legonet.train(blobs(2, shape=(20, 24, 6)), out=tmp_path, steps=30, options=["patch=32x32x32"])
    assert run.scores["reference_ml"].tolist() == [pytest.approx(10 * 12 * 3 / 1000)]
    assert run.summary["dice"] > 0.5


def test_one_case_trains_but_gives_no_score(tmp_path):
    run = legonet.train(blobs(1), out=tmp_path, steps=2)
    assert run.summary["dice"] is None
    assert "at least two patients" in run.summary["caveats"][0]


def test_a_constant_image_is_named_and_does_no_harm(tmp_path, caplog):
    cases = blobs()
    cases["case_2"][0].data[:] = 0
    legonet.train(cases, out=tmp_path, steps=10, fold="none")
    assert "case_2: the image is constant" in caplog.text
    assert np.isfinite(pd.read_csv(tmp_path / "curve.csv")["loss"]).all()


def test_a_loss_that_stays_nan_stops_the_run_and_saves_nothing(tmp_path, monkeypatch):
    loss = Learner.loss
    monkeypatch.setattr(Learner, "loss", lambda self, batch: loss(self, batch) * torch.nan)
    with pytest.raises(TrainingError, match="by step 3"):
        legonet.train(blobs(), out=tmp_path, steps=50)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_cross_validation_by_site_with_two_channels_and_a_test_set(tmp_path):
    rows = []
    for name, (scan, mask) in blobs(8).items():
        number = int(name[-1])
        save_nifti(tmp_path / f"{name}.nii.gz", scan.data[0])
        save_nifti(tmp_path / f"{name}_b.nii.gz", 400 - scan.data[0])
        save_nifti(tmp_path / f"{name}_mask.nii.gz", mask.data)
        rows.append(
            [f"{name}.nii.gz", f"{name}_b.nii.gz", f"{name}_mask.nii.gz", f"p{number}", "AB"[number % 2]]
        )
    pd.DataFrame(rows, columns=["scan", "scan_2", "mask", "patient", "site"]).to_csv(
        tmp_path / "cases.csv", index=False
    )
    run = legonet.train(
        tmp_path / "cases.csv", out=tmp_path / "run", steps=40, folds="site", fold="all", test=0.25
    )
    tested = pd.read_csv(run.out / "test/scores.csv")
    taught = {name for fold in json.loads((run.out / "splits.json").read_text()) for name in fold["train"]}
    assert [member.name for member in run.card.members] == ["A", "B"]
    assert len(run.card.modalities) == 2
    assert (run.scores["site"] == run.scores["fold"]).all()
    assert len(tested) == 2 and len(taught) == 6 and taught.isdisjoint(tested["case"])
    assert run.summary["test"]["dice"] == pytest.approx(tested["dice"].mean())
    assert run.summary["test"]["dice"] > 0.7


def test_a_test_set_that_repeats_a_training_scan_is_refused(tmp_path):
    with pytest.raises(InputError, match="case_4 are in the test set too"):
        legonet.train(blobs(5), test={"other": blob(4)}, out=tmp_path, steps=1)


def test_bad_data_is_listed_whole_before_any_training(tmp_path):
    data = save_data(tmp_path / "data", blobs())
    (data / "images/case_1.nii.gz").write_bytes(b"not a scan")
    (data / "masks/case_3.nii.gz").write_bytes(b"")
    done = run_cli("train", data, "--out", tmp_path / "run")
    assert done.returncode == 2
    assert "case_1" in done.stderr and "case_3" in done.stderr and "Traceback" not in done.stderr
    assert "The plan" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": "0.2s"}, "least that will do is about --budget"),
        ({"budget": "1m", "steps": 5}, "only one of"),
        ({"options": ["widht=8"]}, "Did you mean 'width'"),
        ({"options": ["size=96"]}, "belongs to --recipe paper"),
        ({"options": ["patch=13"]}, "Try --option patch="),
        ({"model": "legonet-v2", "recipe": "paper", "options": {"size": 100}}, "size=96x96x96"),
        (
            {"model": "legonet-v2", "recipe": "paper", "options": {"size": 1024}},
            r"size=\S+ --option batch=1 fits",
        ),
        ({"fold": 7}, "no fold 7"),
        ({"device": "tpu"}, "Unknown device"),
    ],
)
def test_an_impossible_request_is_refused_with_a_remedy(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        legonet.train(blobs(), out=tmp_path, **arguments)


@pytest.mark.skipif(torch.cuda.is_available() or torch.backends.mps.is_available(), reason="has a usable GPU")
def test_a_gpu_that_torch_cannot_use_is_mentioned(monkeypatch, caplog):
    monkeypatch.setattr(device.shutil, "which", lambda name: os.devnull)
    assert device.choose_device().type == "cpu"
    assert "NVIDIA GPU" in caplog.text


def test_pickled_weights_and_newer_formats_are_refused(trained, tmp_path):
    scan = {"new": blob(0)[0]}
    torch.save({"weights": torch.zeros(2), "dice": np.float64(0.5)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="never opened"):
        legonet.predict(tmp_path / "model.pt", scan)
    card = json.loads((trained[1].out / "card.json").read_text())
    (tmp_path / "card.json").write_text(json.dumps(card))
    (tmp_path / "model.pt").rename(tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="never pickled"):
        legonet.predict(tmp_path, scan)
    (tmp_path / "card.json").write_text(json.dumps(card | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        legonet.predict(tmp_path, scan)


def kidneys(seed, names):
    image, labels = np.random.default_rng(seed).normal(0, 5, (32, 16, 16)), np.zeros((32, 16, 16), np.uint8)
    for value, start in zip(names, (4, 22), strict=False):
        labels[start : start + 6, 5:11, 5:11] = value
    image[4:10, 5:11, 5:11] += 100
    image[22:28, 5:11, 5:11] += 100
    grid = grid_of(labels.shape)
    return Volume(data=image, grid=grid), Mask(data=labels, grid=grid, labels=names)


@pytest.mark.parametrize("names", [{1: "kidney_left", 2: "kidney_right"}, {1: "a", 2: "b"}, {1: "one-sided"}])
def test_left_and_right_are_never_swapped(tmp_path, monkeypatch, names):
    targets, loss = [], Learner.loss
    monkeypatch.setattr(
        Learner, "loss", lambda self, batch: targets.extend(batch.target) or loss(self, batch)
    )
    cases = [kidneys(seed, names) for seed in range(4)]
    run = legonet.train(cases, out=tmp_path, steps=25, options={"augment": 3, "batch": 4}, fold="none")
    assert set(run.card.plan.passes[0].augments[0].flips) == {1, 2}
    # The last working axis runs to the patient's right.
    assert len(targets) == 100
    assert all(np.argwhere(target.numpy() == 1)[:, 2].mean() < 16 for target in targets)


def test_dicom_masks_for_nifti_scans_are_refused_before_any_work(trained, tmp_path):
    with pytest.raises(InputError, match="DICOM"):
        legonet.predict(trained[1], trained[0] / "images", format="seg", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
