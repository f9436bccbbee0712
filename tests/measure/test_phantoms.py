import numpy as np
import pytest
from scipy import ndimage

from legonet.io.phantom import airway_phantom, artery_phantom


@pytest.mark.parametrize("make", [artery_phantom, airway_phantom])
@pytest.mark.parametrize("shape", [(8, 8, 8), (24, 20, 6), (32, 32, 1)])
def test_tiny_phantoms_have_something_to_segment(make, shape):
    for seed in range(5):
        scan, mask = make(seed, shape=shape)
        assert scan.data.shape == (1, *shape)
        assert mask.values == (1,)


@pytest.mark.parametrize("make", [artery_phantom, airway_phantom])
def test_the_seed_alone_decides_a_phantom(make):
    first, again, other = (make(seed, shape=(16, 16, 8))[0].data for seed in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_the_artery_is_one_bright_vessel_on_the_right_from_the_arch_down():
    scan, mask = artery_phantom(0)
    x, _, z = mask.grid.to_world(np.argwhere(mask.data)).T
    assert x.min() > 15
    assert -2 < z.max() <= 0
    assert z.min() < -120
    assert ndimage.label(mask.data, np.ones((3, 3, 3)))[1] == 1
    assert scan.data[0][mask.data == 1].mean() > 200


def test_the_airway_is_dark_in_a_sagittal_oblique_scan():
    scan, mask = airway_phantom(0, shape=(80, 72, 12))
    assert scan.grid.world_axes[2] == 0
    assert 0.98 < scan.grid.affine[0, 2] / scan.grid.spacing_mm[2] < 1
    assert np.median(scan.data[0][mask.data == 1]) < np.median(scan.data) / 3
