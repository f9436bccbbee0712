"""What holds for every protocol, and for meshes, however the voxels are stored."""

from collections import Counter

import numpy as np
import pytest
from helpers import cube, grid_of, grids
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx
from shapes import mask_of, restored, scan_of

from legonet.analysis.measure import HEADLINES, RadiomicsSettings, measure_case
from legonet.core.image import Grid, Mask
from legonet.io.mesh import surface_mesh

RUNS = {
    "volume": ("volume", {}),
    "airway": ("airway", {}),
    "vessel": ("rima", {"mask_is": "vessel"}),
    "combined": ("rima", {"mask_is": "combined"}),
    "radiomics": ("radiomics", {}),
    "resampled": ("radiomics", {"radiomics": RadiomicsSettings(resample_mm=2)}),
    "fat": ("radiomics", {"mask_is": "vessel"}),
}


@pytest.mark.parametrize("run", RUNS)
@given(
    grid=grids(), order=st.permutations(range(3)), flipped=st.sets(st.integers(0, 2)), seed=st.integers(0, 99)
)
def test_axis_order_changes_no_number(run, grid, order, flipped, seed):
    protocol, options = RUNS[run]
    random = np.random.default_rng(seed)
    grid = Grid(shape=grid.shape, affine=grid.affine.astype(np.float32))
    mask = Mask(data=random.random(grid.shape) < random.uniform(0.05, 0.9), grid=grid)
    scan = scan_of(random.integers(-200, 0, grid.shape), mask)
    (row,) = measure_case(mask, scan, protocol, **options).rows
    (other,) = measure_case(
        restored(mask, order, flipped), restored(scan, order, flipped), protocol, **options
    ).rows
    close = {"rel": 1e-4, "abs": 1e-3, "nan_ok": True}
    assert other == {name: approx(v, **close) if isinstance(v, float) else v for name, v in row.items()}


@pytest.mark.parametrize("run", RUNS)
def test_an_empty_mask_gets_a_flagged_row_of_blanks(run):
    protocol, options = RUNS[run]
    mask = mask_of(0 * cube())
    (row,) = measure_case(mask, scan_of(np.full((8, 8, 8), -100), mask), protocol, **options).rows
    assert row["flags"] == "empty mask"
    assert np.isnan([row[name] for name in HEADLINES[protocol]]).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 1, 1), (4, 5, 1), (3, 3, 3)])
@pytest.mark.parametrize("run", RUNS)
def test_a_point_a_line_a_slice_and_a_full_grid_are_measured(run, shape):
    protocol, options = RUNS[run]
    mask = mask_of(np.ones(shape, bool))
    (row,) = measure_case(mask, scan_of(np.full(shape, -100), mask), protocol, **options).rows
    assert row["volume_ml"] == approx(np.prod(shape) / 1000)
    assert not any(np.isinf(value) for value in row.values() if isinstance(value, float))


def test_volume_place_pieces_and_intensities():
    data = cube((8, 8, 10), label=7)
    data[3, 3, 8] = 7
    mask = mask_of(data, (0.5, 1, 2))
    (row,) = measure_case(mask, scan_of(np.indices(data.shape)[2], mask), "volume").rows
    expected = {
        "label": 7,
        "volume_ml": 0.065,
        "centroid_r_mm": 0.5 * (64 * 3.5 + 3) / 65,
        "centroid_s_mm": 2 * (64 * 3.5 + 8) / 65,
        "extent_lr_mm": 2,
        "extent_ap_mm": 4,
        "extent_si_mm": 14,
        "components": 2,
        "intensity_mean": (64 * 3.5 + 8) / 65,
        "intensity_median": 4,
        "intensity_max": 8,
        "flags": "",
    }
    assert {name: row[name] for name in expected} == approx(expected)


def test_gantry_tilt_does_not_inflate_volume():
    affine = np.array([[0.5, 0, 0, 0], [0, 0.5, 1, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    mask = Mask(data=np.ones((4, 5, 10), bool), grid=Grid(shape=(4, 5, 10), affine=affine))
    assert measure_case(mask, None, "volume").rows[0]["volume_ml"] == approx(0.1)


def test_levels_cut_a_volume_too():
    (row,) = measure_case(mask_of(cube()), None, "volume", levels=(3, None)).rows
    assert (row["volume_ml"], row["upper_from"], row["lower_from"]) == (approx(0.032), "given", "mask")


@pytest.mark.parametrize("mirror", [1, -1])
def test_the_mesh_of_a_ball_has_a_positive_volume_under_a_mirror_too(mirror):
    ball = (np.square(np.indices((21, 21, 21)) - 10).sum(axis=0)) <= 100
    assert ball.sum() == 4169
    volume, _ = surface_mesh(ball, grid_of(ball.shape, (mirror, 1, 1))).volume_and_area()
    assert volume == approx(4147.8, abs=0.05)


@given(grid=grids(), seed=st.integers(0, 999))
@example(grid=grid_of((16, 16, 16)), seed=0)
def test_every_mesh_is_closed(grid, seed):
    inside = np.random.default_rng(seed).random(grid.shape) < 0.5
    inside[0, 0, 0] = True
    mesh = surface_mesh(inside, grid)
    edges = Counter((face[n - 1], face[n]) for face in mesh.faces.tolist() for n in range(3))
    assert all(count == 1 and edges[second, first] == 1 for (first, second), count in edges.items())
    assert mesh.volume_and_area()[0] > 0
