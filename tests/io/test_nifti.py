import gzip

import nibabel as nib
import numpy as np
import pytest
from helpers import cube, grid_of, save_nifti

from legonet import InputError, Mask, read_mask, read_scan, write_mask


def save_forms(path, *, sform, qform=None, pixdim=None, data=None):
    header = nib.Nifti1Header()
    data = cube() if data is None else data
    header.set_data_shape(data.shape)
    header.set_data_dtype(data.dtype)
    header.set_qform(qform, code=int(qform is not None))
    header.set_sform(sform, code=2)
    if pixdim:
        header["pixdim"][1:4] = pixdim
    nib.save(nib.Nifti1Image(data, None, header), path)
    return path


def affine_of(spacing, origin=(0, 0, 0)):
    return nib.affines.from_matvec(np.diag(np.array(spacing, float)), origin)


def mm3(mask):
    return np.count_nonzero(mask.data) * mask.grid.voxel_mm3


def test_rounding_in_a_header_is_not_another_grid_but_five_millimetres_is(tmp_path):
    image = np.full((8, 8, 8), 100, np.int16)
    scan = read_scan(save_nifti(tmp_path / "scan.nii", image, affine_of((0.8, 0.8, 2.5), (-100, -100, 50))))
    near = save_nifti(tmp_path / "a.nii", cube(), affine_of((0.80001, 0.8, 2.5), (-100.0001, -100, 50)))
    mask = read_mask(near, like=scan)
    assert (mask.data == cube()).all()
    assert mm3(mask) == pytest.approx(102.4)
    assert not mask.notes
    moved = save_nifti(tmp_path / "b.nii", cube(), affine_of((0.8, 0.8, 2.5), (-100, -100, 55)))
    with pytest.raises(InputError, match=r"b\.nii.* 5 mm away"):
        read_mask(moved, like=scan)


@pytest.mark.parametrize("shear", [0.001, 0.3])
def test_shear_is_noted_and_reaches_the_output(tmp_path, shear):
    sform = np.eye(4)
    sform[0, 1] = shear
    scan = read_scan(save_forms(tmp_path / "scan.nii", sform=sform))
    assert scan.grid.affine == pytest.approx(sform)
    assert "shear" in scan.notes[0]
    write_mask(Mask(data=cube(), grid=scan.grid), tmp_path / "mask.nii.gz", like=scan)
    assert nib.load(tmp_path / "mask.nii.gz").get_sform() == pytest.approx(sform)


@pytest.mark.parametrize("qform", [affine_of((-1.25, -1.25, 10)), None])
def test_the_form_that_agrees_with_pixdim_wins(tmp_path, qform):
    mask = read_mask(
        save_forms(tmp_path / "a.nii", sform=affine_of((-1, -1, 1)), qform=qform, pixdim=(1.25, 1.25, 10))
    )
    assert mm3(mask) == pytest.approx(1000)
    assert np.diag(mask.grid.affine)[:3] == pytest.approx([-1.25, -1.25, 10])
    assert "pixdim" in mask.notes[0]


def test_disagreeing_with_pixdim_does_not_drop_shear(tmp_path):
    sform = np.eye(4)
    sform[1, 2] = 0.75  # The third axis has the direction (0, 0.6, 0.8).
    path = save_forms(tmp_path / "a.nii", sform=sform, qform=affine_of((2, 2, 10)))
    assert read_scan(path).grid.affine[:3, 2] == pytest.approx([0, 6, 8])


def test_metres_become_millimetres(tmp_path):
    image = nib.Nifti1Image(cube(), affine_of((0.002, 0.002, 0.002)))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "a.nii")
    assert mm3(read_mask(tmp_path / "a.nii")) == pytest.approx(64 * 8)


def three_blocks(values, dtype):
    data = np.zeros((8, 8, 8), dtype)
    for n, value in enumerate(values):
        data[2 * n : 2 * n + 2, :2, :2] = value
    return data


def test_scaled_labels_are_rounded_and_a_half_is_refused(tmp_path):
    nib.save(nib.Nifti1Image(three_blocks((1, 2, 12), float), np.eye(4), dtype=np.uint8), tmp_path / "a.nii")
    mask = read_mask(tmp_path / "a.nii")
    assert (mask.data == three_blocks((1, 2, 12), int)).all()
    assert "rounded" in mask.notes[0]
    with pytest.raises(InputError, match=r"value 0\.5"):
        read_mask(save_nifti(tmp_path / "b.nii", three_blocks((1, 0.5), np.float32)))


def test_labels_above_255_keep_their_numbers(tmp_path):
    data = three_blocks((1, 256, 485), np.uint16)
    write_mask(read_mask(save_nifti(tmp_path / "a.nii", data)), tmp_path / "b.nii.gz")
    written = nib.load(tmp_path / "b.nii.gz")
    assert written.get_data_dtype() == np.uint16
    assert (written.get_fdata() == data).all()


def test_nan_stays_and_is_counted(tmp_path):
    data = np.ones((8, 8, 8), np.float32)
    data[0, 0, 0] = np.nan
    scan = read_scan(save_nifti(tmp_path / "a.nii", data))
    assert np.isnan(scan.data).sum() == 1
    assert scan.notes == ("1 non-finite voxel (NaN or infinite)",)


def test_a_fourth_axis_is_dropped_only_if_it_has_one_volume(tmp_path):
    assert read_scan(save_nifti(tmp_path / "a.nii", cube()[..., None])).data.shape == (1, 8, 8, 8)
    with pytest.raises(InputError, match=r"3 volumes.*channels or frames"):
        read_scan(save_nifti(tmp_path / "b.nii", np.zeros((8, 8, 8, 3), np.int16)))


def test_a_mask_gets_its_scans_header_exactly_and_nothing_private(tmp_path):
    image = nib.Nifti1Image(np.zeros((21, 20, 13), np.int16), None)
    image.set_qform(affine_of((-1, -1, 1), (0, 318, 0)), code=1)
    image.set_sform(affine_of((-1, -1, 1), (0, 318, 0)), code=1)
    image.header["descrip"] = "private"
    nib.save(image, tmp_path / "scan.nii")
    scan = read_scan(tmp_path / "scan.nii")
    mask = Mask(data=cube((21, 20, 13)).astype(int), grid=scan.grid, labels={1: "Aorta"})
    for name in ("a.nii.gz", "b.nii.gz"):
        write_mask(mask, tmp_path / name, like=scan)
    theirs, ours = nib.load(tmp_path / "scan.nii").header, nib.load(tmp_path / "a.nii.gz").header
    assert {key for key in ours if ours[key].tobytes() != theirs[key].tobytes()} == {
        "datatype",
        "bitpix",
        "descrip",
    }
    assert ours.get_data_dtype() == np.uint8
    assert (tmp_path / "a.nii.gz").read_bytes() == (tmp_path / "b.nii.gz").read_bytes()
    assert read_mask(tmp_path / "a.nii.gz").labels == {1: "Aorta"}


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-4], lambda b: b[:60], lambda b: b[:-8] + bytes(8), lambda b: b""]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    path = save_nifti(tmp_path / "broken.nii.gz", cube())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"broken\.nii\.gz.*(damaged|not a NIfTI)"):
        read_scan(path)


def test_a_header_past_the_limit_is_refused_in_every_format(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2000 2000 2000\nendian: little\nencoding: raw\n\n"
    )
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 2000 2000 2000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"2000 x 2000 x 2000.*4 billion"):
            read_scan(path)


def test_masks_on_other_grids_are_placed_by_world_coordinates(tmp_path):
    grid = grid_of((8, 8, 8))
    lopsided = np.zeros((8, 8, 8), np.uint8)
    lopsided[:2, 2:6, 2:6] = 1
    flipped = save_nifti(tmp_path / "flipped.nii", lopsided[::-1], affine_of((-1, 1, 1), (7, 0, 0)))
    assert (read_mask(flipped, like=grid).data == lopsided).all()
    cropped = save_nifti(
        tmp_path / "cropped.nii", np.ones((4, 4, 4), np.uint8), affine_of((1, 1, 1), (2, 2, 2))
    )
    assert (read_mask(cropped, like=grid).data == cube()).all()
    coarse = save_nifti(
        tmp_path / "coarse.nii", np.ones((2, 2, 2), np.uint8), affine_of((2, 2, 2), (2.5, 2.5, 2.5))
    )
    assert (read_mask(coarse, like=grid).data == cube()).all()
    assert "resampled" in read_mask(coarse, like=grid).notes[0]
    beyond = save_nifti(
        tmp_path / "beyond.nii", np.ones((4, 4, 4), np.uint8), affine_of((1, 1, 1), (5, 0, 0))
    )
    with pytest.raises(InputError, match="16 of the mask's 64 voxels lie outside"):
        read_mask(beyond, like=grid)
