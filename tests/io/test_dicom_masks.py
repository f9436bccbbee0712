import numpy as np
import pytest
from dicom_files import noise, rtstruct, save, save_series, seg, slices, square
from helpers import grid_of
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import points_in_poly

from legonet import Grid, InputError, read_mask, read_scan
from legonet.io import LabelMap
from legonet.io.dicom.rtstruct import fill

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


@pytest.fixture
def images():
    return slices(noise((4, 16, 16)))


def on_scan(tmp_path, images, drawing, **options):
    scan = read_scan(save_series(tmp_path / "ct", images))
    return read_mask(save(tmp_path / "mask.dcm", drawing), like=scan, **options)


def per_slice(mask, value=1):
    return (mask.data == value).sum(axis=(0, 1)).tolist()


def world_points(mask):
    return sorted(map(tuple, mask.grid.to_world(np.argwhere(mask.data)).round(3).tolist()))


def block(rows=2, columns=3, side=16, value=1):
    plane = np.zeros((side, side), np.uint8)
    plane[:rows, :columns] = value
    return plane


def test_a_seg_on_mirrored_slices_keeps_its_world_points(tmp_path):
    images = slices(noise(), orientation=(1, 0, 0, 0, -1, 0))
    mask = on_scan(tmp_path, images, seg(images, {1: "a"}, [(1, images[0], block(side=8))]))
    # Columns run towards the left, which is -x in RAS; rows run towards the front, which is +y.
    expected = sorted((-column, row, 0) for row in range(2) for column in range(3))
    assert world_points(mask) == world_points(read_mask(tmp_path / "mask.dcm")) == expected


def test_omitted_frames_stay_empty_and_frames_may_start_inside_a_byte(tmp_path):
    images = slices(noise((4, 5, 5)))
    frames = [(1, images[3], block(side=5)), (1, images[0], block(1, 1, 5))]
    assert per_slice(on_scan(tmp_path, images, seg(images, {1: "a"}, frames))) == [1, 0, 0, 6]
    assert per_slice(read_mask(tmp_path / "mask.dcm")) == [1, 0, 0, 6]


def test_a_fractional_seg_is_cut_at_one_half(tmp_path, images):
    drawing = seg(images, {1: "a"}, [(1, images[1], block(4, 3, value=40) + block(value=20))], "FRACTIONAL")
    drawing.MaximumFractionalValue = 100
    assert per_slice(on_scan(tmp_path, images, drawing)) == [0, 6, 0, 0]


def test_a_label_map_seg(tmp_path, images):
    frames = [(None, images[2], block(4, 3, value=2) + block(value=3))]
    mask = on_scan(tmp_path, images, seg(images, {0: "Background", 2: "a", 5: "b"}, frames, "LABELMAP"))
    assert mask.labels == {2: "a", 5: "b"}
    assert per_slice(mask, 2) == per_slice(mask, 5) == [0, 0, 6, 0]


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR"])
def test_a_contour_inside_a_contour_is_a_hole(tmp_path, images, kind):
    ring = [square(4, 12, 2), square(6, 10, 2), square(7, 8, 2)]
    assert per_slice(on_scan(tmp_path, images, rtstruct(images, {"a": ring}, kind))) == [0, 64 - 16 + 1, 0, 0]


def test_a_keyhole_and_a_repeated_contour(tmp_path, images):
    outer, inner = square(4, 12, 0), square(6, 10, 0)
    keyhole = [*outer, outer[0], inner[0], *inner[::-1]]
    drawing = rtstruct(images, {"a": [keyhole, square(0, 2, 6), square(0, 2, 6)]})
    assert per_slice(on_scan(tmp_path, images, drawing)) == [48, 0, 0, 4]


def test_points_open_lines_and_empty_templates_are_not_structures(tmp_path, images):
    drawing = rtstruct(
        images, {"iso": [[(1, 1, 0)]], "a": [square(0, 2, 0)], "wire": [square(4, 8, 0)], "b": []}
    )
    drawing.ROIContourSequence[2].ContourSequence[0].ContourGeometricType = "OPEN_PLANAR"
    mask = on_scan(tmp_path, images, drawing)
    assert mask.labels == {2: "a"}
    assert "'iso', 'wire', 'b'" in mask.notes[0]
    assert on_scan(tmp_path, images, drawing, labels=LabelMap.parse(["a", "b"])).undrawn == {2}


@given(st.integers(0, 1000))
def test_the_fill_agrees_with_a_point_in_polygon_test(seed):
    polygon = np.random.default_rng(seed).uniform(-2, 13, (9, 2))
    box, inside = fill([polygon], np.array([12, 11]))
    filled = np.zeros((12, 11), bool)
    filled[box] = inside
    assert (filled.ravel() == points_in_poly(np.argwhere(np.ones((12, 11))), polygon)).all()


def test_a_filled_in_slice_takes_the_contours_of_its_neighbour(tmp_path):
    images = slices(noise(), z=[0, 2, 6, 8])
    drawing = rtstruct(images, {"a": [square(0, 2, z) for z in (2, 6)]})
    assert per_slice(on_scan(tmp_path, images, drawing)) == [0, 4, 4, 4, 0]


@pytest.mark.parametrize("as_seg", [False, True])
@pytest.mark.parametrize(("z", "expected"), [(np.arange(-1, 7) + 0.5, [4] * 8), ([1, 5], [4, 4])])
def test_a_drawing_keeps_its_extent_on_other_slices_of_the_same_space(tmp_path, images, z, expected, as_seg):
    other = slices(noise((len(z), 16, 16)), z=z, FrameOfReferenceUID=images[0].FrameOfReferenceUID)
    drawing = rtstruct(images, {"a": [square(0, 2, height) for height in (0, 2, 4, 6)]})
    if as_seg:
        drawing = seg(images, {1: "a"}, [(1, image, block(2, 2)) for image in images])
    assert per_slice(on_scan(tmp_path, other, drawing)) == expected


def test_contours_across_the_slices_keep_their_volume_and_centre(tmp_path, images):
    turned = np.array([[1, 0, 0, -20], [0, 0.8, -0.6, -12], [0, 0.6, 0.8, -25], [0, 0, 0, 1]])
    path = save(tmp_path / "rt.dcm", rtstruct(images, {"a": [square(2, 12, z) for z in (0, 2, 4, 6)]}))
    mask = read_mask(path, like=Grid(shape=(40, 40, 40), affine=turned))
    assert mask.data.sum() == pytest.approx(10 * 10 * 8, rel=0.05)
    assert np.mean(world_points(mask), axis=0) == pytest.approx([-6.5, -6.5, 3], abs=0.3)


@pytest.mark.parametrize("as_seg", [False, True])
def test_a_mask_of_another_scan_is_refused_though_it_would_fit(tmp_path, images, as_seg):
    others = slices(noise((4, 16, 16)))
    drawing = (
        seg(others, {1: "a"}, [(1, others[0], block())])
        if as_seg
        else rtstruct(others, {"a": [square(0, 2, 0)]})
    )
    with pytest.raises(InputError, match=r"mask\.dcm.*another scan"):
        on_scan(tmp_path, images, drawing)


@pytest.mark.parametrize("contour", [square(0, 2, 10), square(10, 20, 0)])
def test_a_contour_outside_the_scan_is_refused_unless_it_is_not_wanted(tmp_path, images, contour):
    drawing = rtstruct(images, {"a": [square(0, 2, 0)], "couch": [contour]})
    with pytest.raises(InputError, match=r"'couch'.*outside"):
        on_scan(tmp_path, images, drawing)
    assert on_scan(tmp_path, images, drawing, labels=LabelMap.parse(["a"])).data.sum() == 4


@pytest.mark.parametrize("as_seg", [False, True])
def test_a_mask_cut_anywhere_is_refused(tmp_path, images, as_seg):
    drawing = rtstruct(images, {"a": [square(0, 2, 0), square(0, 2, 2)], "b": [square(4, 6, 0)]})
    if as_seg:
        drawing = seg(images, {1: "a"}, [(1, image, block()) for image in images[:2]])
    scan = read_scan(save_series(tmp_path / "ct", images))
    whole = save(tmp_path / "mask.dcm", drawing).read_bytes()
    for length in range(0, len(whole), 11):
        (tmp_path / "mask.dcm").write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"mask\.dcm"):
            read_mask(tmp_path / "mask.dcm", like=scan)


def test_an_rtstruct_needs_its_scan(tmp_path, images):
    path = save(tmp_path / "rt.dcm", rtstruct(images, {"a": [square(0, 2, 0)]}))
    with pytest.raises(InputError, match="--like"):
        read_mask(path)
    with pytest.raises(InputError, match="outside"):
        read_mask(path, like=grid_of((2, 2, 2)).cropped((slice(1, 2),) * 3))
