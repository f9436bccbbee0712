import numpy as np
import pytest
import SimpleITK as sitk
from helpers import cube, grid_of

from legonet import Grid, Mask, Volume, read_mask, read_scan, write_mask
from legonet.io import write_scan
from legonet.io.placement import RESAMPLED


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("dtype", [">i2", "<u2", ">f8", "f2", "?", "i1", "i8"])
def test_an_array_of_any_type_comes_back_with_its_values(tmp_path, extension, dtype):
    data = np.arange(24).reshape(2, 3, 4).astype(dtype)
    write_scan(Volume(data=data, grid=grid_of(data.shape)), tmp_path / f"scan{extension}")
    np.testing.assert_array_equal(read_scan(tmp_path / f"scan{extension}").data[0], data)


def test_a_label_painted_in_after_the_first_writing_is_kept_with_its_name(tmp_path):
    mask = Mask(data=cube(), grid=grid_of((8, 8, 8)), labels={1: "aorta\\näher := 1"})
    write_mask(mask, tmp_path / "a.seg.nrrd")
    mask.data[0, 0, 0] = 2
    write_mask(mask, tmp_path / "a.seg.nrrd")
    again = read_mask(tmp_path / "a.seg.nrrd")
    assert np.array_equal(again.data, mask.data) and again.labels[1] == mask.labels[1]


@pytest.mark.parametrize("extension", [".nii.gz", ".nrrd"])
def test_a_file_has_the_same_bytes_on_any_number_of_cores(tmp_path, monkeypatch, extension):
    data = np.random.default_rng(0).integers(0, 50, (128, 128, 161), np.int16)
    for cores in (1, 3):
        monkeypatch.setattr("legonet.io.voxels.usable_cores", lambda cores=cores: cores)
        write_scan(Volume(data=data, grid=grid_of(data.shape)), tmp_path / f"{cores}{extension}")
    assert (tmp_path / f"1{extension}").read_bytes() == (tmp_path / f"3{extension}").read_bytes()
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"3{extension}")).T, data)


def test_a_folder_of_structures_says_when_it_was_resampled(tmp_path):
    own = grid_of((8, 8, 8))
    for name, place in (("aorta", 2), ("vein", 5)):
        data = np.zeros(own.shape, np.uint8)
        data[place, 2:6, 2:6] = 1
        write_mask(Mask(data=data, grid=own), tmp_path / f"{name}.nii.gz")
    finer = Grid(shape=(16, 16, 16), affine=own.affine @ np.diag([0.5, 0.5, 0.5, 1]))
    assert read_mask(tmp_path, like=own).notes == ()
    assert read_mask(tmp_path, like=finer).notes == (RESAMPLED,)
