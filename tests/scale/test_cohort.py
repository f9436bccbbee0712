"""What `predict` does again, keeps and refuses."""

import gc
import shutil
import tracemalloc

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from cohorts import PLUGIN, pattern, save_model, save_scans, stamps, whole_masks
from dicom_files import save_series, slices, study
from helpers import save_nifti

import legonet
from legonet.api import _mask_folder, _segmenting
from legonet.core.errors import InputError


def statuses(out):
    return list(pd.read_csv(out / "cases.csv")["status"])


def test_a_bad_scan_is_listed_and_a_rerun_does_only_that(predict, tmp_path):
    scans, out = save_scans(tmp_path / "Prüfung 测试", 3), tmp_path / "Prüfung 测试" / "masks"
    whole = (scans / "s000.nii.gz").read_bytes()
    (scans / "s000.nii.gz").write_bytes(whole[:-40])
    assert "s000.nii.gz" in predict(scans, out=out).failed["s000"]
    assert statuses(out) == ["failed", "done", "done"] and whole_masks(out) == [1, 2]

    before = stamps(out)
    (scans / "s000.nii.gz").write_bytes(whole)
    assert not predict(scans, out=out).failed
    assert whole_masks(out) == [0, 1, 2] and before.items() < stamps(out).items()


def test_a_fault_of_ours_on_one_scan_spares_the_rest(predict, tmp_path, monkeypatch):
    load = _segmenting.load_scan
    monkeypatch.setattr(_segmenting, "load_scan", lambda case: {}[1] if case.id == "s000" else load(case))
    result = predict(save_scans(tmp_path / "scans", 2))
    assert "KeyError" in result.failed["s000"] and list(result.masks) == ["s001"]


def test_changed_scans_are_redone_and_edited_masks_are_kept(predict, tmp_path):
    scans, out = save_scans(tmp_path / "scans", 5), tmp_path / "out"
    predict(scans, out=out)
    for name in ("s001", "s002"):
        save_nifti(out / f"{name}.nii.gz", pattern(50).astype(np.uint8))
    for name in ("s002", "s003"):
        save_nifti(scans / f"{name}.nii.gz", pattern(60))
    (scans / "s004.nii.gz").write_text("spoilt")
    before = stamps(out)

    rows = predict(shutil.move(scans, tmp_path / "moved"), out=out).cases
    assert list(rows["status"]) == ["done", "edited", "edited", "done", "failed"]
    assert list(rows["problem"][:3]) == ["", "", "the scan has changed since this mask was edited"]
    assert "earlier version" in rows["problem"][4]
    assert [name for name, stamp in stamps(out).items() if stamp != before.get(name)] == ["s003.nii.gz"]
    assert np.array_equal(nib.load(out / "s003.nii.gz").dataobj, pattern(60))


def test_another_model_or_format_is_refused(predict, tmp_path):
    scans, out = save_scans(tmp_path / "scans", 1), tmp_path / "out"
    predict(scans, out=out)
    with pytest.raises(InputError, match="different --format"):
        predict(scans, out=out, format="nrrd")
    with pytest.raises(InputError, match="different model"):
        legonet.predict(save_model(tmp_path / "other", labels=2), scans, out=out)


def test_a_second_batch_adds_to_the_table_and_the_key(predict, tmp_path):
    for number, name in enumerate(["Quillon", "Zabrowski"]):
        header = study(f"P{number}", PatientName=f"{name}^Xaver")
        save_series(tmp_path / f"batch{number}" / name, slices(pattern(number), **header))
        predict(tmp_path / f"batch{number}", out=tmp_path / "out")
    cases, key = (pd.read_csv(tmp_path / "out" / name) for name in ("cases.csv", "key.csv"))
    assert len(key) == 2 and set(key["case"]) == set(cases["case"])


def test_ctrl_c_leaves_a_table_of_the_masks_so_far(predict, tmp_path, monkeypatch):
    def interrupted(self, job):
        if job.case.id == "s003":
            raise KeyboardInterrupt
        return segment(self, job)

    segment = _segmenting.Segmenter._segment
    monkeypatch.setattr(_segmenting.Segmenter, "_segment", interrupted)
    with pytest.raises(KeyboardInterrupt):
        predict(save_scans(tmp_path / "scans", 6), out=tmp_path / "out")
    assert whole_masks(tmp_path / "out") == [0, 1, 2] and statuses(tmp_path / "out") == ["done"] * 3


def test_a_write_that_the_system_cuts_short_leaves_no_mask(predict, tmp_path):
    resource = pytest.importorskip("resource")
    scans, out = save_scans(tmp_path / "scans", 2, side=48), tmp_path / "out"
    predict(scans / "s000.nii.gz", out=out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))  # 48³ random bits need 13,824 bytes.
    try:
        with pytest.raises(OSError, match=r"s001\..* could not be written"):
            predict(scans, out=out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(out.glob("*s001*"))
    assert list(predict(scans, out=out).cases["status"]) == ["done"] * 2


def test_scans_are_let_go_as_the_cohort_goes_on(predict, tmp_path, monkeypatch):
    held, save = [], _mask_folder.MaskFolder.save

    def counting(self, row, mask, scan):
        held.append(tracemalloc.get_traced_memory()[0])
        save(self, row, mask, scan)

    scans = save_scans(tmp_path / "scans", 1, side=64)
    for number in range(1, 24):
        shutil.copy(scans / "s000.nii.gz", scans / f"s{number:03}.nii.gz")
    monkeypatch.setattr(_mask_folder.MaskFolder, "save", counting)
    gc.collect()
    tracemalloc.start()
    try:
        legonet.predict(
            save_model(tmp_path / "wide", patch=64), scans, out=tmp_path / "out", plugins=[PLUGIN]
        )
    finally:
        tracemalloc.stop()
    # Keeping only the masks of 20 more cases would take 20 x 64³ bytes.
    assert held[-1] - held[3] < 10 * 64**3
