import json
import os

import numpy as np
import pytest
from helpers import cube, grid_of, save_nifti

from legonet import InputError, Mask, Volume, check
from legonet.core.files import output_folder
from legonet.io.cases import find_data, find_masks, find_scans, input_key, load_scan, voxel_key


def image(seed=0):
    return np.random.default_rng(seed).integers(0, 100, (8, 8, 8)).astype(np.int16)


def fill(folder, *names, mask=False):
    for n, name in enumerate(names):
        save_nifti(folder / f"{name}.nii.gz", cube() if mask else image(n))
    return folder


def ids(cases):
    return [case.id for case in cases]


def test_dots_spaces_and_channel_numbers_in_names(tmp_path):
    fill(tmp_path / "images", "1.2.3", "1.2.4", "case 7", "b_0000")
    fill(tmp_path / "labels", "1.2.3", "1.2.4", "case 7", "b", mask=True)
    (tmp_path / "images" / "._b.nii.gz").write_text("macOS")
    cases = find_data(tmp_path).cases
    assert (
        ids(cases)
        == ids(find_scans(tmp_path))
        == list(find_masks(tmp_path))
        == ["1.2.3", "1.2.4", "b", "case 7"]
    )
    assert len({case.patient for case in cases}) == 4


@pytest.mark.parametrize("other", ["a.nii", "a_0000.nii.gz", "A.nii"])
def test_two_files_with_one_id_are_refused(tmp_path, other):
    save_nifti(fill(tmp_path, "a") / other, image())
    with pytest.raises(InputError, match="same case id"):
        find_scans(tmp_path)


def test_four_digits_may_count_cases_and_not_channels(tmp_path):
    assert len(find_scans(fill(tmp_path / "many", *(f"case_{n:04}" for n in range(6))))) == 6
    assert len(find_scans(fill(tmp_path / "from one", "case_0001", "case_0002"))) == 2
    two = fill(tmp_path / "images", "case_0000", "case_0001")
    assert [len(case.scans) for case in find_scans(two)] == [2]
    assert len(find_scans(two, channels=1)) == 2
    fill(tmp_path / "masks", "case_0000", "case_0001", mask=True)
    assert len(find_data(tmp_path).cases) == 2


def test_an_nnunet_folder_gives_channels_labels_and_splits(tmp_path):
    fill(tmp_path / "imagesTr", "a_0000", "a_0001", "b_0000", "b_0001")
    fill(tmp_path / "imagesTs", "c_0000", "c_0001")
    fill(tmp_path / "labelsTr", "a", "b", mask=True)
    description = {"channel_names": {"1": "PET", "0": "CT"}, "labels": {"background": 0, "tumour": 1}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    (tmp_path / "splits_final.json").write_text('[{"train": ["a"], "val": ["b"]}]')
    dataset = find_data(tmp_path)
    assert (dataset.labels, dataset.modalities) == ({1: "tumour"}, ("CT", "PET"))
    assert dataset.splits == [{"train": ["a"], "val": ["b"]}]
    assert (load_scan(dataset.cases[0]).data == [image(0), image(1)]).all()
    assert load_scan(find_scans(tmp_path / "imagesTs")[0]).modality == "CT"
    with pytest.raises(InputError, match="imagesTr and imagesTs"):
        find_scans(tmp_path)


def test_the_decathlon_keeps_channels_in_one_file(tmp_path):
    for folder in ("imagesTr", "new"):
        save_nifti(tmp_path / folder / "a.nii.gz", np.stack([image(0), image(1)], axis=-1))
    fill(tmp_path / "labelsTr", "a", mask=True)
    assert "2 volumes" in check(tmp_path).errors[0].message
    (tmp_path / "dataset.json").write_text('{"modality": {"0": "T2", "1": "ADC"}}')
    checked = check(tmp_path)
    assert (checked.problems, checked.dataset.modalities) == ([], ("MR", "MR"))
    assert (load_scan(find_scans(tmp_path / "new", channels=2)[0]).data == [image(0), image(1)]).all()


def test_a_missing_channel_is_an_error(tmp_path):
    fill(tmp_path / "images", "a_0000", "b_0000", "b_0001", "c_0000", "c_0001", "d_0000", "d_0002")
    fill(tmp_path / "masks", "a", "b", "c", "d", mask=True)
    assert sorted(problem.case for problem in check(tmp_path).errors) == ["a", "d"]


def test_a_case_list_gives_ids_patients_sites_and_corrections(tmp_path):
    fill(tmp_path / "s", "a", "b")
    fill(tmp_path / "m", "x", "y", mask=True)
    table = tmp_path / "cases.csv"
    table.write_text(
        "Scan;Mask;Patient ID;Site;Case;Modality;Corrected\n"
        "s\\a.nii.gz;m/x.nii.gz;007;North;;mri;\ns/b.nii.gz;m/y.nii.gz;007.0;NORTH;second;MR;Yes\n"
    )
    dataset = find_data(table)
    found = [(case.id, case.patient, case.site, case.corrected) for case in dataset.cases]
    assert found == [("a", "007", "North", False), ("second", "007", "North", True)]
    assert dataset.modalities == ("MR",)
    assert list(find_masks(table)) == ids(find_scans(table)) == ["a", "second"]


def test_an_id_from_a_table_cannot_leave_the_output_folder(tmp_path):
    (fill(tmp_path, "a") / "cases.csv").write_text("scan,case\na.nii.gz,../a\n")
    with pytest.raises(InputError, match="cannot be a file name"):
        find_scans(tmp_path / "cases.csv")


def test_masks_in_a_prediction_folder_count_as_corrected(tmp_path):
    fill(tmp_path / "images", "a")
    with output_folder(tmp_path / "masks", "predict", {}) as out:
        out.write("a.nii.gz", lambda path: save_nifti(path, cube()))
        out.write("cases.csv", "case\na\n")
    assert list(find_masks(tmp_path / "masks")) == ["a"]
    assert find_data(tmp_path).cases[0].corrected


def test_volumes_in_memory_are_cases():
    grid = grid_of((8, 8, 8))
    pair = Volume(data=np.stack([image(), image(1)]), grid=grid), Mask(data=cube(), grid=grid)
    assert ids(find_data([pair, pair]).cases) == ["case_000", "case_001"]
    assert find_data({"x": pair}).modalities == (None, None)
    assert ids(find_scans({"x": pair[0]})) == list(find_masks({"x": pair[1]})) == ["x"]


def test_the_input_key_follows_content_and_not_place_or_time(tmp_path):
    path = fill(tmp_path, "a") / "a.nii.gz"
    before = input_key(find_scans(path)[0])
    os.utime(moved := path.rename(tmp_path / "b.nii.gz"), (0, 0))
    assert input_key(find_scans(moved)[0]) == before
    assert input_key(find_scans(save_nifti(moved, image(1)))[0]) != before


def test_the_voxel_key_ignores_axis_order_and_type_but_no_voxel():
    def key(data):
        return voxel_key(Volume(data=data, grid=grid_of(data.shape)))

    data = image()[:5, :6]
    assert key(data) == key(data.transpose(2, 0, 1)[::-1].astype(float).copy())
    assert key(data) != key(np.roll(data, 1, axis=0))
    assert key(data) != key(data + (np.arange(data.size) == 17).reshape(data.shape))
