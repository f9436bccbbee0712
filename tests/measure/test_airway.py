import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation
from shapes import airway, mask_of

from legonet.analysis.measure import measure_case
from legonet.core.image import Grid, Mask


def measured(mask, **options):
    (row,) = measure_case(mask, None, "airway", **options).rows
    return row


def test_the_narrowed_tube_has_its_exact_values():
    result = measure_case(airway(), None, "airway")
    expected = {
        "volume_ml": 9.825,
        "length_mm": 60,
        "mean_area_mm2": 163.75,
        "min_area_mm2": 46.25,
        "min_perpendicular_area_mm2": 46.25,
        "min_area_depth_mm": 35,
        "min_area_z_mm": 49.5,
        "ap_diameter_at_min_mm": 6.5,
        "lateral_diameter_at_min_mm": 10.5,
        "constriction": 1 - 46.25 / 187.25,
        "flags": "",
    }
    assert {name: result.rows[0][name] for name in expected} == approx(expected)
    profile = result.profiles[1]
    assert profile["area_mm2"].tolist() == [187.25] * 30 + [46.25] * 10 + [187.25] * 20
    assert profile["perpendicular_area_mm2"] == approx(profile["area_mm2"])
    assert (profile["ap_diameter_mm"][0], profile["lateral_diameter_mm"][0]) == (12.5, 20.5)


def test_a_box_of_uneven_voxels():
    row = measured(mask_of(np.pad(np.ones((10, 12, 40), bool), 1), (1.3, 0.5, 0.5)))
    names = "lateral_diameter_at_min_mm ap_diameter_at_min_mm min_area_mm2 length_mm volume_ml flags"
    assert [row[name] for name in names.split()] == approx([13, 6, 78, 20, 1.56, ""])


def test_an_empty_level_is_an_area_of_zero_and_a_flag():
    mask = airway()
    mask.data[..., 45:55] = 0
    row = measured(mask)
    assert (row["min_area_mm2"], row["length_mm"], row["constriction"], row["flags"]) == (0, 60, 1, "gap")


def test_the_taper_of_the_last_2_mm_is_ignored_and_a_longer_one_is_flagged():
    mask = airway()
    mask.data[..., 83:85] = 0
    mask.data[24, 16, 83:85] = 1
    assert (measured(mask)["min_area_mm2"], measured(mask)["flags"]) == (46.25, "")
    mask.data[..., 82] = mask.data[..., 83]
    assert (measured(mask)["min_area_mm2"], measured(mask)["flags"]) == (0.25, "minimum at an end")


def test_of_two_equal_narrowings_the_upper_one_is_reported():
    mask = airway()
    mask.data[..., 70:74] = mask.data[..., 50:51]
    assert measured(mask)["min_area_depth_mm"] == 13  # from 11 to 15 mm below the top


def test_an_island_sets_no_level_and_makes_no_gap():
    mask = airway()
    mask.data[22:27, 14:19, 100:104] = 1
    row = measured(mask)
    assert (row["length_mm"], row["min_area_mm2"], row["flags"]) == (60, 46.25, "stray islands")


def test_given_levels_are_both_included():
    row = measured(airway(), levels=(80, 61))
    assert (row["length_mm"], row["min_area_mm2"], row["upper_from"], row["flags"]) == (
        20,
        187.25,
        "given",
        "",
    )
    assert measured(airway(), levels=(90, 61))["flags"] == "short coverage"


@pytest.mark.parametrize("levels", [(10, 0), (None, 100), (10, None)])
def test_levels_that_miss_the_mask_give_blanks(levels):
    row = measured(airway(), levels=levels)
    assert np.isnan(row["volume_ml"])
    assert row["flags"] == "nothing between levels"


def tube_on(grid, degrees):
    """A round tube of radius 6 mm that leans forward, from z = -25 to 25."""
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))
    axis = np.array([0, np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    return Mask(
        data=(np.linalg.norm(np.cross(points, axis), axis=-1) <= 6) & (abs(points[..., 2]) < 25), grid=grid
    )


def centred(steps_mm, shape):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps_mm, -steps_mm @ (np.array(shape) - 1) / 2
    return Grid(shape=shape, affine=affine)


def test_a_tilt_inflates_the_axial_area_but_not_the_perpendicular_one():
    row = measured(tube_on(centred(np.eye(3) / 2, (30, 100, 104)), 30))
    assert row["median_area_mm2"] == approx(36 * np.pi / np.cos(np.radians(30)), rel=0.01)
    assert row["min_perpendicular_area_mm2"] == approx(36 * np.pi, rel=0.02)
    assert row["centreline_length_mm"] == approx(50 / np.cos(np.radians(30)), rel=0.01)


def test_an_oblique_scan_is_measured_in_the_patients_axial_planes():
    tilt = Rotation.from_rotvec([25, 0, 5], degrees=True).as_matrix()
    row = measured(tube_on(centred(tilt / 2, (40, 80, 120)), 0))
    assert row["median_area_mm2"] == approx(36 * np.pi, rel=0.01)  # The stored slices have 10% more.
    assert row["length_mm"] == approx(50, abs=1)
    assert row["volume_ml"] == approx(36 * np.pi * 50 / 1000, rel=0.01)
