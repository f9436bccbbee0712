"""What we write: round trips, other people's readers, and `convert`."""

import json
import runpy
import shutil
import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import enhanced, noise, rtstruct, save, save_series, slices, slices_on, square
from helpers import cube, grids, run_cli, save_nifti
from hypothesis import given, settings
from skimage.measure import points_in_poly

from legonet import InputError, Mask, Volume, convert, read_mask, read_scan, write_mask
from legonet.io import MASK_FORMATS, write_scan
from legonet.io.cases import find_scans
from legonet.io.writing import require_writable

NAMES = {1: "Aorta", 7: "Größe", 300: "left lung", 301: "absent"}


def speckled(grid):
    return Mask(data=np.random.default_rng(0).choice([0, 0, 1, 7, 300], grid.shape), grid=grid, labels=NAMES)


@pytest.mark.parametrize("extension", [".nii.gz", ".nii", ".nrrd", ".mha"])
@settings(max_examples=12)
@given(grid=grids(smallest=1))
def test_scans_round_trip(tmp_path_factory, extension, grid):
    path = tmp_path_factory.mktemp("Prüfung 测试") / f"scan{extension}"
    write_scan(Volume(data=noise(grid.shape), grid=grid), path)
    scan = read_scan(path)
    assert scan.grid.same_as(grid)
    assert (scan.data[0] == noise(grid.shape)).all()
    first_step = sitk.ReadImage(path).TransformIndexToPhysicalPoint((1, 1, 1))
    assert np.multiply(first_step, [-1, -1, 1]) == pytest.approx(grid.to_world(np.ones(3)), abs=1e-3)


@pytest.mark.parametrize("extension", MASK_FORMATS.values())
@settings(max_examples=12)
@given(grid=grids(smallest=3, largest=6))
def test_masks_round_trip_with_their_names_and_numbers(tmp_path_factory, extension, grid):
    folder = tmp_path_factory.mktemp("case")
    scan = read_scan(save_series(folder / "ct", slices_on(grid)))
    write_mask(speckled(grid), folder / f"mask{extension}", like=scan)
    for like in (scan, grid):
        mask = read_mask(read_mask(folder / f"mask{extension}", like=like), like=grid)
        assert (mask.data == speckled(grid).data).all()
        assert (mask.labels, mask.undrawn) == (NAMES, set())


KINDS = {
    "tilted": lambda: slices(noise(), orientation=(1, 0, 0, 0, 0.8, -0.6)),
    "enhanced": lambda: [enhanced(slices(noise())[::-1])],
    "gapped": lambda: slices(noise(), z=[0, 2, 6, 8]),
    "uneven": lambda: slices(noise(), z=[0, 2, 5, 8]),
    "anonymised": lambda: slices(noise(), FrameOfReferenceUID=None, SliceThickness=None),
    "one slice": lambda: slices(noise((1, 8, 8))),
}


@pytest.mark.parametrize("extension", MASK_FORMATS.values())
@pytest.mark.parametrize("kind", KINDS)
def test_masks_round_trip_on_awkward_scans(tmp_path, kind, extension):
    scan = read_scan(save_series(tmp_path / "ct", KINDS[kind]()))
    data = np.zeros(scan.grid.shape, np.uint8)
    write_mask(Mask(data=data, grid=scan.grid, labels={1: "a"}), tmp_path / f"empty{extension}", like=scan)
    empty = read_mask(tmp_path / f"empty{extension}", like=scan)
    assert (empty.values, empty.labels) == ((), {1: "a"})
    data[1:3, 2:7, :] = data[5, 5, 0] = 1
    write_mask(Mask(data=data, grid=scan.grid), tmp_path / f"mask{extension}", like=scan)
    assert (read_mask(tmp_path / f"mask{extension}", like=scan).data == data).all()


def test_highdicom_finds_our_seg_on_the_right_slices_and_world_points(tmp_path):
    images = slices(noise(), orientation=(1, 0, 0, 0, -1, 0))
    scan = read_scan(save_series(tmp_path / "ct", images))
    data = np.zeros(scan.grid.shape, np.uint8)
    data[:3, :2, -1] = 1  # The normal points to the feet, so the first file is the last slice.
    write_mask(Mask(data=data, grid=scan.grid), tmp_path / "a.seg.dcm", like=scan)
    seg = hd.seg.segread(tmp_path / "a.seg.dcm")
    first = seg.get_pixels_by_source_instance([images[0].SOPInstanceUID], combine_segments=True)[0]
    assert first[:2, :3].sum() == first.sum() == 6
    volume = seg.get_volume(combine_segments=True)
    points = volume.map_indices_to_reference(np.argwhere(volume.array)).round(3).tolist()
    assert sorted(points) == sorted([column, -row, 0] for row in range(2) for column in range(3))


def test_our_rtstruct_keeps_holes_for_another_reader(tmp_path):
    images = slices(noise((3, 16, 16)))
    scan = read_scan(save_series(tmp_path / "ct", images))
    data = np.zeros((16, 16, 3), np.uint8)
    data[4:12, 4:12], data[6:10, 6:10] = 1, 0
    write_mask(Mask(data=data, grid=scan.grid), tmp_path / "a.rtstruct.dcm", like=scan)
    assert read_mask(tmp_path / "a.rtstruct.dcm", like=scan).data.sum() == 144
    theirs = np.zeros_like(data, bool)
    for contour in pydicom.dcmread(tmp_path / "a.rtstruct.dcm").ROIContourSequence[0].ContourSequence:
        points = np.reshape(contour.ContourData, (-1, 3))
        k = round(points[0, 2] / 2)
        assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID == images[k].SOPInstanceUID
        theirs[:, :, k] ^= points_in_poly(np.argwhere(np.ones((16, 16))), points[:, :2]).reshape(16, 16)
    assert (theirs == data).all()


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
@pytest.mark.parametrize("extension", [".seg.dcm", ".rtstruct.dcm"])
def test_dciodvfy_finds_no_error(tmp_path, extension):
    scan = read_scan(save_series(tmp_path / "ct", slices(noise())))
    write_mask(speckled(scan.grid), tmp_path / f"a{extension}", like=scan)
    verdict = subprocess.run(["dciodvfy", tmp_path / f"a{extension}"], capture_output=True, check=False)
    lines = verdict.stderr.decode(errors="replace").splitlines()
    assert {"Segmentation", "RTStructureSet"} & set(lines)
    assert [line for line in lines if line.startswith("Error")] == []


def test_a_slicer_file_has_names_and_distinct_colours(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "scan.nii", cube()))
    write_mask(speckled(scan.grid), tmp_path / "a.seg.nrrd")
    image = sitk.ReadImage(tmp_path / "a.seg.nrrd")
    assert [image.GetMetaData(f"Segment{n}_Name") for n in range(4)] == list(NAMES.values())
    assert len({image.GetMetaData(f"Segment{n}_Color") for n in range(4)}) == 4


def test_convert_goes_between_mask_formats_and_overwrites_nothing(tmp_path):
    images = slices(noise())
    ct = save_series(tmp_path / "ct", images)
    contours = save(
        ct / "RS.dcm", rtstruct(images, {"Segment_1": [square(2, 4, 2)], "body": [square(0, 8, 2)]})
    )
    result = run_cli("convert", contours, tmp_path / "a.seg.dcm", "--like", ct, "--label", "rima=segment 1")
    assert result.returncode == 0, result.stderr
    assert "1 (rima)" in result.stdout
    for _ in range(2):
        assert convert(tmp_path / "a.seg.dcm", tmp_path / "a.nii.gz").data.sum() == 4
    before = (tmp_path / "a.nii.gz").read_bytes()
    with pytest.raises(InputError, match="already exists"):
        convert(ct, tmp_path / "a.nii.gz")
    with pytest.raises(InputError, match="DICOM scan"):
        convert(tmp_path / "a.nii.gz", tmp_path / "b.rtstruct.dcm")
    with pytest.raises(InputError, match="Choose from: Segment_1, body"):
        convert(contours, tmp_path / "b.nii", like=ct, labels=["rima"])
    assert (tmp_path / "a.nii.gz").read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"ct", "a.seg.dcm", "a.nii.gz"}


def test_dicom_output_for_other_scans_is_refused_before_any_work(tmp_path):
    scans = [case.scans[0] for case in find_scans(save_nifti(tmp_path / "a.nii", cube()))]
    require_writable(".seg.nrrd", scans)
    with pytest.raises(InputError, match=r"a\.nii.*--format nifti"):
        require_writable(".seg.dcm", scans)


def test_real_files_of_every_format(shared, tmp_path):
    judge = runpy.run_path(str(shared / "formats" / "check.py"))
    folder = shared / "formats" / "open"
    for case in json.loads((folder / "expected.json").read_text(encoding="utf-8")):
        out, like = tmp_path / f"{case['name']}.nii", folder / case["like"] if "like" in case else None
        if case["kind"] == "refuse":
            with pytest.raises(InputError) as refusal:
                convert(folder / case["path"], out, like=like)
            judge["check_refusal"](case, 2, str(refusal.value), out)
        else:
            convert(folder / case["path"], out, like=like)
            judge[f"check_{case['kind']}"](case, *judge["read_result"](out))
