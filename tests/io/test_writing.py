import numpy as np
import pytest
from helpers import cube, grid_of

from legonet import Mask, Volume, read_mask, read_scan, write_mask
from legonet.io import write_scan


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
