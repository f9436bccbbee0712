import numpy as np
import pytest
import torch
from helpers import grid_of, grids
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from legonet.core.image import resample
from legonet.core.specs import WorkingGrid
from legonet.engine.layout import Layout
from legonet.engine.resize import axis_weights, likeliest_labels, resize_classes, resize_image

shapes = st.tuples(*[st.integers(1, 12)] * 3)


def weights(old, new, kind):
    return [axis_weights(a, b, kind=kind) for a, b in zip(old, new, strict=True)]


@given(grids(), shapes, st.permutations(range(3)))
def test_the_working_image_agrees_with_scipy_in_world_coordinates(grid, shape, axes):
    image = np.random.default_rng(0).normal(size=(1, *grid.shape))
    layout = Layout(grid, WorkingGrid(world_axes=tuple(axes), shape=shape, smooth=False))
    ours = resize_image(layout.view(image), layout.to_working(), [0])
    np.testing.assert_allclose(ours[0], resample(image[0], grid, layout.grid, order=1), atol=1e-4)


@given(shapes, shapes, st.integers(1, 4), st.integers(2, 6))
def test_labelling_slab_by_slab_equals_labelling_all_at_once(old, new, depth, classes):
    logits = torch.randn(classes, *old, generator=torch.Generator().manual_seed(0)) * 3
    logits[0] += 3
    probabilities, values = logits.softmax(0), np.arange(classes) * 100
    whole = functional.interpolate(probabilities[None], new, mode="trilinear")[0].argmax(0)
    out = np.zeros(new, int)
    likeliest_labels(probabilities.split(depth, dim=1), weights(old, new, "linear"), values, out)
    np.testing.assert_array_equal(out, values[whole.numpy()])


def test_shrinking_keeps_a_thin_line_only_where_asked():
    line = np.zeros((16, 16, 16), np.uint8)
    line[:, 5, 5] = 1
    shrink = weights(line.shape, (4, 4, 4), "smooth")
    assert not resize_classes(line, shrink).any()
    assert resize_classes(line, shrink, any_part=True)[:, 1, 1].all()


def test_classes_are_never_averaged_into_a_third():
    classes = np.array([1, 1, 3, 3], np.uint8).reshape(4, 1, 1)
    assert (
        resize_classes(classes, weights((4, 1, 1), (8, 1, 1), "smooth")).ravel().tolist() == [1] * 4 + [3] * 4
    )


@pytest.mark.parametrize("axis", range(3))
def test_thick_slices_are_followed_wherever_the_file_stores_them(axis):
    grid = grid_of(np.roll([5, 20, 20], axis), np.roll([8, 1, 1], axis))
    layout = Layout(grid, WorkingGrid(follow_slices=True, spacing_mm=(None, 2, 2)))
    assert layout.grid.shape == (5, 10, 10)
