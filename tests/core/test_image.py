import itertools

import numpy as np
import pytest
from helpers import grid_of, grids
from hypothesis import given
from hypothesis import strategies as st

from legonet.core.errors import InputError
from legonet.core.image import Grid, Mask, bounding_box, label_dtype, resample


def test_gantry_tilt_does_not_inflate_a_voxel():
    affine = np.array([[0.5, 0, 0, 0], [0, 0.5, 1, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    assert Grid(shape=(4, 5, 10), affine=affine).voxel_mm3 == pytest.approx(0.5 * 0.5 * 2)


@given(grids(), st.permutations(range(3)))
def test_reorienting_moves_no_voxel_in_the_world(grid, axes):
    orientation = grid.orientation_to(axes)
    points = np.moveaxis(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)), -1, 0)
    turned = orientation.of_grid(grid)
    expected = turned.to_world(np.moveaxis(np.indices(turned.shape), 0, -1))
    np.testing.assert_allclose(np.moveaxis(orientation.apply(points), 0, -1), expected, atol=1e-9)
    np.testing.assert_array_equal(orientation.undo(orientation.apply(points)), points)
    assert all(turned.affine[axis, place] > 0 for place, axis in enumerate(axes))


@given(grids(), st.tuples(*[st.integers(1, 20)] * 3))
def test_resizing_keeps_the_field_of_view(grid, shape):
    def corners(one):
        return one.to_world(np.array(list(itertools.product(*((-0.5, n - 0.5) for n in one.shape)))))

    np.testing.assert_allclose(corners(grid.resized(shape)), corners(grid), atol=1e-9)


@given(st.lists(st.tuples(*[st.integers(0, 6)] * 3), min_size=1, max_size=5), st.sampled_from("CF"))
def test_the_bounding_box_is_tight(voxels, order):
    array = np.zeros((7, 7, 7), np.uint8, order=order)
    array[tuple(np.transpose(voxels))] = 3
    expected = tuple(slice(min(along), max(along) + 1) for along in zip(*voxels, strict=True))
    assert bounding_box(array) == expected


@pytest.mark.parametrize(
    ("shape", "spacing", "axis"),
    [
        ((64, 64, 64), (1, 1, 1), None),
        ((64, 9, 64), (1.5, 10, 1.5), 1),
        ((512, 512, 600), (0.7, 0.7, 0.5), 2),
        ((1, 32, 32), (1, 1, 1), 0),
        ((320, 36, 290), (1, 1, 1), 1),
    ],
)
def test_the_slice_axis_is_the_odd_one_out(shape, spacing, axis):
    assert grid_of(shape, spacing).slice_axis == axis


def test_resampling_fills_beyond_the_source():
    ramp = np.arange(4.0).reshape(4, 1, 1)
    shifted = Grid(shape=(4, 1, 1), affine=np.eye(4) + np.eye(4, k=3) * 1.25)
    result = resample(ramp, grid_of((4, 1, 1)), shifted, order=1, fill=-1)
    assert result.ravel().tolist() == [1.25, 2.25, 3, -1]


def test_large_labels_get_a_wider_type():
    assert [label_dtype(labels).name for labels in ([1], [1, 256], [-1], [70000])] == [
        "uint8",
        "uint16",
        "int16",
        "int32",
    ]


def test_a_mask_of_fractions_is_refused():
    with pytest.raises(InputError, match="integers"):
        Mask(data=np.zeros((2, 2, 2)), grid=grid_of((2, 2, 2)))
