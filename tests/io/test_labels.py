"""Named structures: Slicer files, folders of binary masks, and --label."""

import numpy as np
import pytest
from helpers import cube, grid_of, save_nifti

from legonet import InputError, Mask, check, read_mask, write_mask
from legonet.io import LabelMap
from legonet.io.cases import find_data, load_mask

GRID = grid_of((8, 8, 8))


def corner():
    mask = np.zeros((8, 8, 8), np.uint8)
    mask[4:, 4:, 4:] = 1
    return mask


def counts(mask):
    return {name: int((mask.data == value).sum()) for value, name in mask.labels.items()}


@pytest.fixture
def layered(tmp_path):
    header = (
        "NRRD0004\ntype: uint8\ndimension: 4\nspace: right-anterior-superior\nsizes: 2 8 8 8\n"
        "space directions: none (1,0,0) (0,1,0) (0,0,1)\nkinds: list domain domain domain\nencoding: raw\n"
        "space origin: (0,0,0)\nSegment0_Name:=Cube\nSegment0_Layer:=0\nSegment0_LabelValue:=1\n"
        "Segment1_Name:=Corner\nSegment1_Layer:=1\nSegment1_LabelValue:=1\n\n"
    )
    path = tmp_path / "a.seg.nrrd"
    path.write_bytes(header.encode() + np.stack([cube(), corner()]).tobytes(order="F"))
    return path


def test_overlapping_layers_are_reported(layered):
    with pytest.raises(InputError, match=r"'Corner' and 'Cube' share 8 voxels.*--label"):
        read_mask(layered, like=GRID)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["cube", "corner"], {"cube": 64, "corner": 56}),
        (["corner", "cube"], {"corner": 64, "cube": 56}),
        (["both=CUBE,corner,other"], {"both": 120}),
        (["x=Corner"], {"x": 64}),
    ],
)
def test_label_options_pick_rename_merge_and_settle_overlaps(layered, options, expected):
    assert counts(read_mask(layered, like=GRID, labels=LabelMap.parse(options))) == expected


@pytest.mark.parametrize("options", [["a="], ["=a"], ["a=x", "b=X"], ["a=x", "A=y"], ["a=0"]])
def test_unclear_label_options_are_refused(options):
    with pytest.raises(InputError, match="--label"):
        LabelMap.parse(options)


def test_numbers_can_be_picked_and_merged():
    data = cube() + 2 * corner()  # 56 voxels of 1, 56 of 2 and 8 of 3
    mask = read_mask(Mask(data=data, grid=GRID), labels=LabelMap.parse(["corner=2,3"]))
    assert (mask.data == 2 * corner()).all()
    with pytest.raises(InputError, match="no names"):
        read_mask(Mask(data=data, grid=GRID), labels=LabelMap.parse(["corner"]))


@pytest.fixture
def mixed(tmp_path):
    """Three cases that spell and number the same two structures differently. One lacks the spleen."""
    liver, spleen = cube(), corner() * (1 - cube())
    for n, name in enumerate("abc"):
        save_nifti(tmp_path / "images" / f"{name}.nii.gz", cube() + np.uint8(n))
    save_nifti(tmp_path / "masks" / "a" / "left_liver.nii.gz", liver * 255)
    save_nifti(tmp_path / "masks" / "a" / "spleen.nii.gz", spleen)
    named = Mask(data=2 * liver + spleen, grid=GRID, labels={1: "SPLEEN", 2: "Left Liver"})
    write_mask(named, tmp_path / "masks" / "b.seg.nrrd")
    write_mask(Mask(data=liver * 5, grid=GRID, labels={5: "left-liver"}), tmp_path / "masks" / "c.nii.gz")
    return tmp_path


def test_names_are_matched_across_cases_and_a_missing_one_is_undrawn(mixed):
    dataset = find_data(mixed)
    assert dataset.labels == {1: "left_liver", 2: "spleen"}
    a, b, c = (load_mask(case, dataset, None) for case in dataset.cases)
    assert counts(a) == counts(b) == {"left_liver": 64, "spleen": 56}
    assert (c.data == cube()).all()
    assert (a.undrawn, b.undrawn, c.undrawn) == (set(), set(), {2})
    assert [(p.case, "'spleen' was not drawn" in p.message) for p in check(mixed).problems] == [("c", True)]


def test_a_misspelt_label_lists_the_names(mixed):
    assert "Choose from: Left Liver" in check(mixed, labels=["splen"]).errors[0].message


def test_bare_numbers_are_not_guessed_to_match_names(mixed):
    save_nifti(mixed / "masks" / "c.nii.gz", cube())
    assert "only numbers" in check(mixed).errors[0].message
    assert not check(mixed, labels=["liver=left liver,1", "spleen"]).errors


def test_label_options_understand_the_names_of_dataset_json(tmp_path):
    save_nifti(tmp_path / "images" / "a.nii", cube())
    save_nifti(tmp_path / "masks" / "a.nii", cube() + 2 * corner())
    (tmp_path / "dataset.json").write_text('{"labels": {"cube": 1, "corner": 2, "both": 3}}')
    dataset = find_data(tmp_path, labels=["all=corner,both"])
    assert (load_mask(dataset.cases[0], dataset, None).data == corner()).all()
