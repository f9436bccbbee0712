import os
import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import cube, run_cli, save_nifti
from pytest import approx
from shapes import airway, artery, mask_of, restored, scan_of

import legonet
from legonet.api.measure import measure_cohort
from legonet.core.errors import InputError
from legonet.io import write_mask, write_scan
from legonet.io.phantom import airway_phantom, artery_phantom


def one_row(mask, scan=None, **options):
    (row,) = legonet.measure(mask, scans=scan, **options).to_dict("records")
    return row


def test_a_header_that_differs_by_rounding_is_the_same_grid(tmp_path):
    affine = np.diag([0.8, 0.8, 2.5, 1])
    affine[:3, 3] = -100, -100, 50
    scan = save_nifti(tmp_path / "scan.nii", np.full((8, 8, 8), 100, np.int16), affine)
    affine[0] = 0.80001, 0, 0, -100.0001
    row = one_row(save_nifti(tmp_path / "mask.nii", cube(), affine), scan)
    assert (row["volume_ml"], row["intensity_mean"], row["notes"]) == (approx(0.1024), 100, "")
    affine[0, 3] += 5
    with pytest.raises(InputError, match=r"moved\.nii"):
        legonet.measure(save_nifti(tmp_path / "moved.nii", cube(), affine), scans=scan)


@pytest.mark.parametrize("qform_code", [0, 1])
def test_an_sform_that_contradicts_the_voxel_size_is_not_believed(tmp_path, qform_code):
    image = nib.Nifti1Image(cube(), None)
    image.header.set_qform(np.diag([-1.25, -1.25, 10, 1]), qform_code)
    image.header.set_sform(np.diag([-1, -1, 1, 1]), 2)
    nib.save(image, tmp_path / "mask.nii")
    row = one_row(tmp_path / "mask.nii")
    assert row["volume_ml"] == approx(1)
    assert "sform" in row["notes"]


def test_a_nan_voxel_is_counted_and_enters_no_mean(tmp_path):
    ones = np.ones((8, 8, 8), np.float32)
    ones[0, 0, 0] = np.nan
    files = save_nifti(tmp_path / "m.nii", np.ones((8, 8, 8), np.uint8)), save_nifti(tmp_path / "s.nii", ones)
    row = one_row(*files)
    assert (row["intensity_mean"], row["intensity_non_finite_voxels"]) == (1, 1)
    assert "non-finite" in row["flags"]
    assert one_row(*files, protocol="radiomics")["stat_energy"] == 511


def test_a_fourth_axis_of_one_volume_is_dropped(tmp_path):
    scan = save_nifti(tmp_path / "scan.nii", np.ones((8, 8, 8, 1), np.int16))
    assert one_row(save_nifti(tmp_path / "mask.nii", cube()), scan)["volume_ml"] == approx(0.064)


def test_a_single_slice_has_an_area_and_a_volume(tmp_path):
    data = np.zeros((32, 32, 1), np.uint8)
    data[8:16, 8:16] = 1
    mask = save_nifti(tmp_path / "mask.nii", data, np.diag([0.5, 0.5, 5, 1]))
    row = one_row(mask, protocol="airway", out=tmp_path / "out")
    assert (row["min_area_mm2"], row["volume_ml"]) == approx((16, 0.08))


def test_every_case_gets_a_row_for_every_label_of_the_cohort(tmp_path):
    masks = {"a": mask_of(cube(label=128)), "b": mask_of(cube(label=3)), "c": mask_of(0 * cube())}
    table = legonet.measure(masks, out=tmp_path)
    assert table[["case", "label"]].to_numpy().tolist() == [[c, n] for c in "abc" for n in (3, 128)]
    assert table["volume_ml"].tolist() == approx([np.nan, 0.064, 0.064, np.nan, np.nan, np.nan], nan_ok=True)
    assert (table["flags"] == "empty mask").tolist() == table["volume_ml"].isna().tolist()
    assert pd.read_csv(tmp_path / "measurements.csv")["volume_ml"].isna().sum() == 4


def test_a_cohort_of_empty_masks_still_gets_its_report(tmp_path):
    cohort = measure_cohort([mask_of(0 * cube())] * 2, protocol="airway", out=tmp_path, mesh=True)
    assert cohort.sentence == "Measured 0 of 2 cases."
    assert "empty mask" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("make", "options"),
    [(artery_phantom, {"protocol": "rima", "mask_is": "vessel"}), (airway_phantom, {"protocol": "airway"})],
)
def test_the_file_format_changes_no_number(tmp_path, make, options):
    scan, mask = make(1, shape=(40, 40, 24))
    for n, (extension, order) in enumerate(
        [(".nii.gz", (0, 1, 2)), (".nrrd", (2, 0, 1)), (".mha", (1, 2, 0))]
    ):
        for kind, image, write in (("images", scan, write_scan), ("masks", mask, write_mask)):
            (tmp_path / kind).mkdir(exist_ok=True)
            write(restored(image, order, range(n)), tmp_path / kind / f"case{n}{extension}")
    numbers = legonet.measure(tmp_path, **options).select_dtypes("number").to_numpy()
    assert numbers.shape[0] == 3
    assert numbers == approx(numbers[[0, 0, 0]], rel=1e-5, abs=1e-4, nan_ok=True)


def test_mixed_tube_voltages_are_flagged_beside_fat():
    mask, scan = artery(1)
    for voltages, flag in (((100, 120), "mixed tube voltages"), ((120, 120), "")):
        scans = [scan_of(scan.data, mask, modality="CT", details={"kvp": kvp}) for kvp in voltages]
        table = legonet.measure([mask, mask], scans=scans, protocol="rima", mask_is="vessel")
        assert (table["kvp"].tolist(), table["flags"].tolist()) == (list(voltages), [flag, flag])


def test_mixed_voxel_sizes_are_flagged_beside_texture():
    masks = [mask_of(cube()), mask_of(cube(), (1, 1, 2))]
    table = legonet.measure(masks, scans=[scan_of(cube(), mask) for mask in masks], protocol="radiomics")
    assert set(table["flags"]) == {"mixed voxel sizes"}


def test_of_several_channels_none_is_picked_silently():
    mask = mask_of(cube())
    scan = scan_of(np.stack([cube() * 100, cube() * 200]), mask)
    assert legonet.measure(mask, scans=scan)[["channel0_mean", "channel1_mean"]].sum().tolist() == [100, 200]
    with pytest.raises(InputError, match="--channel"):
        legonet.measure(mask, scans=scan, protocol="radiomics")
    assert legonet.measure(mask, scans=scan, protocol="radiomics", channel=1)["stat_mean"][0] == 200


def test_levels_come_from_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "levels.csv").write_text("Levels\n\nCase;Upper mm;Lower mm\na;80,5;61\nb;;\n", "utf-8-sig")
    table = legonet.measure({"a": airway(), "b": airway()}, protocol="airway", levels=tmp_path / "levels.csv")
    assert table[["length_mm", "upper_from"]].to_numpy().tolist() == [[20, "file"], [60, "mask"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("case,upper_mm,lower_mm\na,10,20", "lies below"),
        ("case,upper_mm\n,10", "line 2: the case is blank"),
        ("case,top\na,10", "upper_mm"),
        ("case,upper_mm\na,10\na,20", "two different"),
        ("case,upper_mm\nz,10", "no case in common"),
        ("case,upper_mm\na,high", "not a number"),
    ],
)
def test_bad_levels_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "levels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        legonet.measure({"a": airway()}, protocol="airway", levels=tmp_path / "levels.csv")


def test_the_stl_file_lies_where_the_structure_is(tmp_path):
    affine = np.diag([-2.0, 1, 1, 1])
    affine[:3, 3] = 100, 0, -50
    legonet.measure(save_nifti(tmp_path / "a.nii", cube(), affine), mesh=True, out=tmp_path / "out")
    content = (tmp_path / "out" / "meshes" / "a_label1.stl").read_bytes()
    faces = np.frombuffer(content, np.dtype([("v", "<f4", (4, 3)), ("", "<u2")]), offset=84)["v"]
    assert len(faces) == int.from_bytes(content[80:84], "little")
    corners = faces[:, 1:].reshape(-1, 3)
    assert (corners.min(axis=0).tolist(), corners.max(axis=0).tolist()) == (
        [89, 1.5, -48.5],
        [97, 5.5, -44.5],
    )
    assert (np.einsum("ij,ij->i", faces[:, 0], faces[:, 1] - corners.mean(axis=0)) > 0).all()


def test_training_labels_are_written_on_the_scans_grid(tmp_path):
    mask, scan = (restored(image, (2, 0, 1), [0]) for image in artery(1))
    options = {"protocol": "rima", "mask_is": "vessel", "training_labels": True}
    legonet.measure({"a": mask}, scans={"a": scan}, out=tmp_path, **options)
    label = legonet.read_mask(tmp_path / "training-labels" / "a.nii.gz")
    assert label.grid.same_as(scan.grid)
    assert label.data.sum(axis=(1, 2)).tolist() == [0] * 5 + [13 + 88] * 120 + [0] * 35


def test_a_second_run_redoes_only_what_changed(tmp_path):
    masks, out = tmp_path / "masks", tmp_path / "out"
    for name in "abc":
        save_nifti(masks / f"{name}.nii", cube())
    legonet.measure(masks, mesh=True, out=out)
    os.utime(out / "meshes" / "a_label1.stl", (0, 0))
    save_nifti(masks / "b.nii", cube(), np.diag([2, 1, 1, 1]))
    save_nifti(masks / "c.nii", 0 * cube())
    assert legonet.measure(masks, mesh=True, out=out)["volume_ml"][:2].tolist() == approx([0.064, 0.128])
    redone = {file.name: file.stat().st_mtime > 0 for file in (out / "meshes").iterdir()}
    assert redone == {"a_label1.stl": False, "b_label1.stl": True}
    with pytest.raises(InputError, match="--protocol"):
        legonet.measure(masks, protocol="airway", out=out)


def test_the_command_goes_on_past_a_broken_file_and_exits_with_1(tmp_path):
    save_nifti(tmp_path / "masks" / "good.nii.gz", cube())
    (tmp_path / "masks" / "broken.nii.gz").write_bytes(b"no image")
    result = run_cli("measure", tmp_path / "masks", "--out", tmp_path / "out")
    assert (result.returncode, "Measured 1 of 2 cases" in result.stdout) == (1, True)
    table = pd.read_csv(tmp_path / "out" / "measurements.csv", index_col="case")
    assert (table.loc["broken", "flags"], table.loc["good", "volume_ml"]) == ("failed", 0.064)
    refused = run_cli("measure", tmp_path / "masks", "--scans", tmp_path / "masks", "--protocol", "rima")
    assert (refused.returncode, "--mask-is" in refused.stderr, "Traceback" in refused.stderr) == (
        2,
        True,
        False,
    )


def test_measuring_and_reviewing_load_neither_torch_nor_numba(tmp_path):
    mask = save_nifti(tmp_path / "a.nii", cube())
    code = "import sys, legonet; legonet.review; legonet.measure(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, mask], text=True).split()
    assert "legonet.api.measure" in loaded
    assert {"torch", "numba"}.isdisjoint(loaded)


def test_names_stay_text_in_the_report_and_the_table(tmp_path, browser):
    mask = legonet.Mask(data=cube(), grid=mask_of(cube()).grid, labels={1: "<script>window.ran=1</script>"})
    legonet.measure({"=1+1": mask, "<script>": mask}, protocol="airway", out=tmp_path)
    assert pd.read_csv(tmp_path / "measurements.csv")["case"].tolist() == ["<script>", "'=1+1"]
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert {"<script>", "=1+1", mask.labels[1]} <= set(page.locator("td").all_inner_texts())
    assert page.evaluate("[window.ran, [...document.images].every(i => i.naturalWidth)]") == [None, True]
    page.close()


def test_a_new_mesh_stays_beside_one_that_was_edited(tmp_path):
    for data in (cube(), np.roll(cube(), 1, 0)):
        legonet.measure(save_nifti(tmp_path / "a.nii", data), out=tmp_path / "out", mesh=True)
        (tmp_path / "out/meshes/a_label1.stl").write_text("smoothed by hand")
    assert (tmp_path / "out/meshes/a_label1-new.stl").stat().st_size > 1000
