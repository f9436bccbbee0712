import copy

import numpy as np
import pytest
from dicom_files import enhanced, noise, save, save_series, slices, slices_on
from helpers import grids
from hypothesis import given
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from legonet import InputError, read_scan
from legonet.io.placement import reoriented

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


def planes(scan):
    return scan.data[0].T


@given(grid=grids())
def test_every_voxel_lands_at_its_place_in_the_world(tmp_path_factory, grid):
    data = noise(grid.shape)
    scan = read_scan(save_series(tmp_path_factory.mktemp("ct"), slices_on(grid, data)[::-1]))
    assert (reoriented(scan.data[0], scan.grid, grid) == data).all()
    assert not scan.notes


def test_a_missing_slice_is_filled_and_named(tmp_path):
    pixels = np.array([0, 20, 60, 80], np.int16)[:, None, None] + np.zeros((8, 8), np.int16)
    scan = read_scan(save_series(tmp_path, slices(pixels, z=[0, 2, 6, 8])))
    assert scan.grid.spacing_mm == pytest.approx([1, 1, 2])
    assert list(scan.data[0, 0, 0]) == [0, 20, 40, 60, 80]
    assert "1 missing slice at z = 4 mm" in scan.notes[0]


@pytest.mark.parametrize("z", [[0, 2, 4, 40], [0, 2, 12, 22]])
def test_a_scan_that_would_be_mostly_invented_is_refused(tmp_path, z):
    with pytest.raises(InputError, match="invented"):
        read_scan(save_series(tmp_path, slices(noise(), z=z)))


def test_uneven_slices_are_interpolated_at_their_true_heights(tmp_path):
    z = np.array([0, 2, 5, 8])
    scan = read_scan(
        save_series(tmp_path, slices(np.tile(10 * z[:, None, None], (8, 8)).astype(np.int16), z=z))
    )
    assert list(scan.data[0, 0, 0]) == [0, 20, 40, 60, 80]
    assert "2 to 3 mm apart" in scan.notes[0]


def test_rounded_positions_and_wide_even_gaps_are_not_uneven(tmp_path):
    rounded = slices(noise((9, 8, 8)), z=np.round(np.arange(9) * 0.625, 1))
    assert read_scan(save_series(tmp_path / "a", rounded)).notes == ()
    assert read_scan(save_series(tmp_path / "b", slices(noise(), z=[0, 10, 20, 30]))).notes == ()


def test_tilt_is_kept_as_shear(tmp_path):
    scan = read_scan(save_series(tmp_path, slices(noise(), orientation=(1, 0, 0, 0, 0.8, -0.6))))
    assert scan.grid.affine[:3, 2] == pytest.approx([0, 0, 2])
    assert scan.grid.voxel_mm3 == pytest.approx(1.6)


@pytest.mark.parametrize(
    ("stored", "elements", "value", "dtype"),
    [
        (np.uint16(24), {"RescaleIntercept": -1024, "RescaleSlope": 1}, -1000, np.int16),
        (np.uint16(60000), {"RescaleIntercept": -1024}, 58976, np.float32),
        (np.int16(-32768), {"RescaleIntercept": -1024}, -33792, np.float32),
        (np.uint16(60000), {}, 60000, np.uint16),
        (np.uint16(0x8005), {"BitsStored": 12, "HighBit": 11}, 5, np.uint16),
        (np.int16(0x0FFE), {"BitsStored": 12, "HighBit": 11}, -2, np.int16),
        (np.uint8(200), {"RescaleIntercept": -300}, -100, np.int16),
        (np.int32(-70000), {}, -70000, np.float32),
        (np.int16(7), {"PhotometricInterpretation": "MONOCHROME1"}, 7, np.int16),
    ],
)
def test_stored_bits_become_physical_values(tmp_path, stored, elements, value, dtype):
    scan = read_scan(save_series(tmp_path, slices(np.full((2, 4, 4), stored), **elements)))
    assert (scan.data == value).all()
    assert scan.data.dtype == dtype


def test_pet_has_a_slope_for_each_slice_and_states_its_unit(tmp_path):
    series = slices(np.full((3, 4, 4), 10, np.int16), Modality="PT", Units="BQML", Manufacturer="Acme")
    for one, slope in zip(series, (0.5, 2, 30), strict=True):
        one.RescaleSlope = slope
    scan = read_scan(save_series(tmp_path, series))
    assert list(scan.data[0, 0, 0]) == [5, 20, 300]
    assert (scan.modality, scan.details["units"], scan.details["scanner"]) == ("PET", "Bq/ml", "Acme")


@pytest.mark.parametrize(
    "syntax",
    [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless],
)
def test_transfer_syntaxes_and_a_cut_in_each(tmp_path, syntax):
    pixels = noise((4, 32, 32))
    series = slices(pixels)
    save_series(tmp_path, series, syntax=uid.ExplicitVRLittleEndian if syntax.is_compressed else syntax)
    if syntax.is_compressed:
        for one in series:
            one.compress(syntax)
        save_series(tmp_path, series)
    assert (planes(read_scan(tmp_path)) == pixels).all()
    (tmp_path / "IM3").write_bytes((tmp_path / "IM3").read_bytes()[:-200])
    with pytest.raises(InputError, match="IM3 cannot be read"):
        read_scan(tmp_path)


def test_a_jpeg_that_stops_early_inside_a_whole_file_is_named(tmp_path):
    series = slices(noise((2, 32, 32)))
    save_series(tmp_path, series)
    series[1].compress(uid.JPEGLSLossless)
    series[1].PixelData = encapsulate([next(generate_frames(series[1].PixelData, number_of_frames=1))[:-100]])
    with pytest.raises(InputError, match="IM1 cannot be read"):
        read_scan(save_series(tmp_path, series))


def test_a_corrupt_lossless_jpeg_is_named_though_its_decoder_carries_on(shared, tmp_path):
    series = [dcmread(file) for file in sorted((shared / "formats/open/mr-jpeg-lossless").iterdir())]
    stream = next(generate_frames(series[1].PixelData, number_of_frames=1))
    series[1].PixelData = encapsulate([stream[:20000] + stream[30000:]])
    with pytest.raises(InputError, match="IM1 cannot be read"):
        read_scan(save_series(tmp_path, series))


def test_a_slice_cut_anywhere_is_named_even_at_the_end_of_the_stack(tmp_path):
    whole = (save_series(tmp_path, slices(noise())) / "IM3").read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / "IM3").write_bytes(whole[:length])
        with pytest.raises(InputError, match="IM3 cannot be read"):
            read_scan(tmp_path)


def test_files_without_a_preamble(tmp_path):
    for n, one in enumerate(slices(noise())):
        one.save_as(tmp_path / str(n), implicit_vr=True, little_endian=True)
    assert (planes(read_scan(tmp_path)) == noise()).all()


def test_an_enhanced_file_is_sorted_by_frame_position(tmp_path):
    path = save(tmp_path / "scan.dcm", enhanced(slices(noise())[::-1]))
    assert (planes(read_scan(path)) == noise()).all()


def test_copies_localisers_reports_and_strays_are_passed_over(tmp_path):
    series = slices(noise())
    scout = slices(noise((1, 9, 9)), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    key_picture = slices(noise((1, 6, 6)), orientation=(0, 1, 0, 0, 0, -1))[0]
    for keyword in ("SeriesInstanceUID", "StudyInstanceUID"):
        key_picture[keyword] = series[0][keyword]
    report = copy.deepcopy(scout[0])
    del report.PixelData, report.ImageType
    report.SOPClassUID = uid.XRayRadiationDoseSRStorage
    save_series(tmp_path, [*series, series[1], *scout, key_picture, report])
    (tmp_path / "README.txt").write_text("A viewer is on this disc.")
    scan = read_scan(tmp_path)
    assert (planes(scan) == noise()).all()
    assert scan.notes == ("left out for another size or orientation: IM6", "1 duplicate slice left out")


def test_different_images_at_one_place_are_refused(tmp_path):
    with pytest.raises(InputError, match="4 images at 2 positions"):
        read_scan(save_series(tmp_path, slices(noise(), z=[0, 2, 0, 2])))


def test_echoes_are_listed_and_can_be_chosen(tmp_path):
    series = slices(noise(), z=[0, 2, 0, 2], Modality="MR", SeriesDescription="Dual")
    for one, echo in zip(series, (1, 1, 2, 2), strict=True):
        one.EchoNumbers = echo
    with pytest.raises(InputError, match=r"Dual echo 1.*Dual echo 2"):
        read_scan(save_series(tmp_path, series))
    assert (planes(read_scan(tmp_path, series="echo 2")) == noise()[2:]).all()


def test_a_header_past_the_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="4 billion"):
        read_scan(save_series(tmp_path, slices(noise(), Rows=60000, Columns=60000)))
